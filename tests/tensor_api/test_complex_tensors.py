"""Complex tensors outside the ops: as text, in modules, in files and in other libraries."""

import copy
import io
import pickle

import numpy as np
import pytest
import safetensors.numpy

import numtensor as torch
from numtensor import nn
from numtensor.testing import assert_close
from tests.support.checkpoints.in_memory import reloaded, saved

both_dtypes = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)


def matrix(dtype=torch.complex128):
    return torch.tensor([[1 + 2j, 3 - 1j], [0.5j, -2 + 0.25j]], dtype=dtype)


def test_each_part_is_printed_in_a_style_of_its_own():
    assert repr(matrix(torch.complex64)) == "tensor([[ 1.+2.0000j,  3.-1.0000j],\n        [ 0.+0.5000j, -2.+0.2500j]])"
    assert repr(torch.tensor(1e-6 - 1j, dtype=torch.complex128)) == "tensor(1.0000e-06-1.j, dtype=numtensor.complex128)"
    assert repr(torch.tensor([1 + 1j, complex("nan+infj")])) == "tensor([  1.+1.j, nan+infj])"
    assert repr(torch.zeros(0, dtype=torch.complex64)) == "tensor([], dtype=numtensor.complex64)"


def test_assert_close_compares_both_parts():
    assert_close(matrix(), matrix() + 1e-9j)
    assert_close(1j, 1j + 1e-9)
    with pytest.raises(AssertionError, match=r"greatest difference is 0\.001"):
        assert_close(matrix(), matrix() + 1e-3j)


@both_dtypes
@pytest.mark.parametrize("again", [reloaded, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_values_and_shared_memory(again, dtype):
    z, sparse = matrix(dtype), torch.cat([matrix(dtype), matrix(dtype)])[::2, 0].expand(3, 2)
    values = [z, z.T[1], z, z.mH, z.imag, z[0, 0].clone(), z[:0], z.T.clone(), sparse, nn.Parameter(matrix(dtype))]
    copies = again(values)
    assert_close(copies, values, rtol=0, atol=0)
    assert copies[2] is copies[0] and type(copies[-1]) is nn.Parameter and copies[-1].requires_grad
    copies[0][0, 1] = 9j
    assert copies[1][0].item() == 9j


def test_other_readers_find_complex128_as_pairs():
    assert (
        safetensors.numpy.load(saved({"z": matrix()}, ".safetensors"))["z"].tolist()
        == torch.view_as_real(matrix()).tolist()
    )


def test_a_complex128_entry_that_holds_no_pairs_is_refused():
    with pytest.raises(RuntimeError, match="no pairs of float64"):
        torch.load(io.BytesIO(saved(matrix(), ".safetensors").replace(b'"F64"', b'"I64"')))


@both_dtypes
def test_numpy_and_dlpack_share_the_memory(dtype):
    z = matrix(dtype)
    for place, array in enumerate([z.numpy(), np.from_dlpack(z)]):
        torch.from_numpy(array)[place, 0] = 7j
        torch.from_dlpack(array.T).imag[1, place] = 8
    assert z.tolist() == [[7j, 3 + 8j], [7j, -2 + 8j]]


def test_losing_the_imaginary_parts_of_an_array_warns():
    with pytest.warns(UserWarning, match="discards the imaginary part"):
        assert torch.tensor(np.array([2 + 1j]), dtype=torch.float64).tolist() == [2]


def test_only_to_changes_the_dtype_of_complex_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, dtype=torch.complex64))
    weight = model[1].weight.clone()
    assert model.double()[0].weight.dtype is torch.float64
    assert_close(model.float()[1].weight, weight)
    assert {each.dtype for each in model.to(torch.complex128).parameters()} == {torch.complex128}


def test_layers_compute_with_complex_weights():
    torch.manual_seed(0)
    linear, conv = nn.Linear(2, 3, dtype=torch.complex128), nn.Conv1d(2, 3, 2, dtype=torch.complex128)
    assert linear.weight.imag.ne(0).all() and conv.bias.imag.ne(0).all()
    x = matrix()
    with torch.no_grad():
        assert_close(linear(x).numpy(), x.numpy() @ linear.weight.numpy().T + linear.bias.numpy())
        assert_close(conv(x).numpy()[:, 0], (conv.weight.numpy() * x.numpy()).sum((1, 2)) + conv.bias.numpy())


def test_normal_numbers_have_the_mean_and_the_deviation_that_were_asked_for():
    torch.manual_seed(0)
    z = nn.init.normal_(torch.empty(40_000, dtype=torch.complex128), 1.0, 2.0).numpy()
    assert z.mean() == pytest.approx(1, abs=0.04) and z.std() == pytest.approx(2, abs=0.04)
    assert z.real.var() == pytest.approx(z.imag.var(), abs=0.1)
