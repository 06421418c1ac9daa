"""Complex tensors in PyTorch's optimisers and files, and the cases in which PyTorch is wrong."""

import io

import numpy as np
import pytest
import torch

import numtensor

MATRIX = [[1 + 2j, 3 - 1j], [0.5j, -2 + 0.25j]]
OPTIMIZERS = {
    "SGD": dict(lr=0.01, momentum=0.9, weight_decay=0.1),
    "Adam": dict(lr=0.1, amsgrad=True, weight_decay=0.1),
    "AdamW": dict(lr=0.1, maximize=True),
    "RMSprop": dict(centered=True, momentum=0.5),
    "Adagrad": dict(initial_accumulator_value=0.5),
    "Adadelta": dict(),
    "LBFGS": dict(max_iter=2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_take_the_same_steps(name):
    def trained(lib):
        param = lib.tensor(MATRIX, dtype=lib.complex128, requires_grad=True)
        optimizer = getattr(lib.optim, name)([param], **OPTIMIZERS[name])

        def closure():
            optimizer.zero_grad()
            loss = (param * param - 1j).abs().square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return param.tolist()

    np.testing.assert_allclose(trained(numtensor), trained(torch), rtol=1e-9)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_pytorchs_files_load_with_their_lazy_conjugates(dtype, is_zip):
    z, file = torch.tensor(MATRIX, dtype=getattr(torch, dtype)), io.BytesIO()
    values = [z, z.T[1], z.mH, z.clone().conj().imag]
    torch.save(values, file, _use_new_zipfile_serialization=is_zip)
    loaded = numtensor.load(io.BytesIO(file.getvalue()))
    assert [each.tolist() for each in loaded] == [each.tolist() for each in values]
    assert loaded[0].dtype.name == dtype


def test_pytorch_adds_a_real_mean_to_the_imaginary_parts_too():
    def mean(lib):
        return lib.empty(4, dtype=lib.complex128).normal_(5, 1e-9).mean().item()

    assert mean(numtensor) == pytest.approx(5) and mean(torch) == pytest.approx(5 + 5j)


@pytest.mark.filterwarnings("ignore:Casting complex")
def test_pytorch_drops_the_imaginary_part_of_a_numpy_scalar():
    assert (numtensor.ones((), dtype=numtensor.complex64) * np.complex64(2j)).item() == 2j
    assert (torch.ones((), dtype=torch.complex64) * np.complex64(2j)).item() == 0


def test_pytorchs_cholesky_has_a_gradient_by_a_part_that_it_does_not_read():
    def value_and_gradient(lib, imag):
        a = lib.tensor([[complex(4, imag)]], dtype=lib.complex128, requires_grad=True)
        loss = lib.linalg.cholesky(a).imag.sum()
        return loss.item(), lib.autograd.grad(loss, a)[0].item()

    assert value_and_gradient(numtensor, 0) == value_and_gradient(numtensor, 0.1) == (0, 0)
    assert value_and_gradient(torch, 0) == value_and_gradient(torch, 0.1) == (0, 0.25j)


def test_pytorchs_vectorised_jacobian_sees_only_the_real_parts_of_results():
    def jacobian(lib, **options):
        return lib.autograd.functional.jacobian(lambda x: x * 1j, lib.ones(1), vectorize=True, **options).item()

    assert jacobian(torch) == 0 and jacobian(numtensor, strategy="forward-mode") == 1j
    with pytest.raises(RuntimeError, match="must be real"):
        jacobian(numtensor)
