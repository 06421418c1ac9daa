"""`linalg` has PyTorch's names. Where its answers differ, they are not unique or PyTorch's are wrong."""

import numpy as np
import pytest
import torch

import numtensor
from tests.peers import conformance

pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_function_is_there():
    theirs = {name for name, value in vars(torch.linalg).items() if callable(value) and not name.startswith("_")}
    assert len(theirs) > 40 and theirs <= set(numtensor.linalg.__all__)


@pytest.mark.parametrize("name", sorted(conformance.FACTORISATIONS))
def test_the_unique_parts_of_factorisations_agree(name):
    assert conformance.main([name, "-c", "strided,grad", "--most", "4"]) == 0


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_vectors_differ_from_pytorchs_only_by_signs_or_phases(imaginary):
    real, imag = np.random.default_rng(0).normal(size=(2, 5, 4, 4))
    a = real + imaginary * imag
    for name, place in (("eigh", 1), ("eig", 1), ("svd", 0)):
        ours, theirs = (getattr(lib.linalg, name)(lib.tensor(a))[place].numpy() for lib in (numtensor, torch))
        overlaps = abs(ours.conj().mT @ theirs).max(-1)  # 1 for parallel unit vectors, in whichever order they come
        np.testing.assert_allclose(overlaps, 1, rtol=1e-12)


def test_pytorch_has_the_wrong_derivative_of_a_pinv_that_drops_values():
    def matches_differences(lib):
        a = lib.tensor([[2.0, 0.25], [0.0, 0.5]], dtype=lib.float64, requires_grad=True)
        return lib.autograd.gradcheck(lambda a: lib.linalg.pinv(a, rtol=0.5), a, raise_exception=False)

    assert matches_differences(numtensor) and not matches_differences(torch)


def test_pytorch_loses_digits_in_the_exponential_of_a_matrix_far_from_normal():
    def error(lib):
        return abs(lib.linalg.matrix_exp(lib.tensor([[1, 1e12], [0, -1]], dtype=lib.float64))[0, 0].item() - np.e)

    assert error(numtensor) < 1e-11 and error(torch) > 1e-8


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, a: lib.linalg.qr(a, "complete").Q,
        lambda lib, a: lib.linalg.qr(a, "r").R,
        lambda lib, a: lib.geqrf(a)[0],
        lambda lib, a: lib.linalg.svd(a * (1 + 2j), False).U,
    ],
    ids=["complete qr", "only r", "geqrf", "phases"],
)
def test_derivatives_that_pytorch_refuses(function):
    def leaf(lib):
        return lib.tensor(np.random.default_rng(0).normal(size=(4, 2)), requires_grad=True)

    assert numtensor.autograd.gradcheck(lambda a: function(numtensor, a), leaf(numtensor))
    with pytest.raises(RuntimeError):
        torch.autograd.gradcheck(lambda a: function(torch, a), leaf(torch))


def test_the_columns_that_complete_an_svd_have_a_derivative_which_pytorch_drops():
    def matches_differences(lib):
        def projector(a):
            rest = lib.linalg.svd(a).U[:, 2:]
            return rest @ rest.mT  # whichever basis they are

        a = lib.tensor(np.random.default_rng(0).normal(size=(4, 2)), requires_grad=True)
        return lib.autograd.gradcheck(projector, a, raise_exception=False)

    assert matches_differences(numtensor) and not matches_differences(torch)


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, a: lib.cholesky_solve(lib.ones(2, 1, dtype=lib.float64), a),
        lambda lib, a: lib.cholesky_inverse(a),
        lambda lib, a: lib.triangular_solve(lib.ones(2, 1, dtype=lib.float64), a, upper=False)[0],
    ],
    ids=["cholesky_solve", "cholesky_inverse", "triangular_solve"],
)
def test_pytorch_has_a_derivative_by_the_triangle_that_is_not_read(function):
    def change_and_derivative(lib):
        lower = lib.tensor([[2.0, 0.0], [1.0, 3.0]], dtype=lib.float64)
        above = lib.tensor([[0.0, 1.0], [0.0, 0.0]], dtype=lib.float64)
        result, derivative = lib.func.jvp(lambda a: function(lib, a), (lower,), (above,))
        return bool((function(lib, lower + above) != result).any()), bool(derivative.any())

    assert change_and_derivative(numtensor) == (False, False)
    assert change_and_derivative(torch) == (False, True)


def test_pytorch_differentiates_a_hermitian_pinv_with_the_triangle_that_is_not_read():
    def matches_differences(lib):
        lower = lib.tensor([[2.0, 0.0], [1.0, 3.0]], dtype=lib.float64)
        step = lib.zeros(2, 2, dtype=lib.float64, requires_grad=True)
        return lib.autograd.gradcheck(
            lambda step: lib.linalg.pinv(lower + step + step.mT, hermitian=True), step, raise_exception=False
        )

    assert matches_differences(numtensor) and not matches_differences(torch)


@pytest.mark.parametrize("upper", [False, True])
def test_the_derivatives_of_a_complex_cholesky_differ_only_outside_the_hermitian_matrices(upper):
    def derivatives(lib):
        a = lib.tensor([[2, 1j], [-1j, 3]], dtype=lib.complex128, requires_grad=True)
        direction = lib.tensor([[1, 2 + 1j], [2 - 1j, 0]], dtype=lib.complex128)
        (lib.linalg.cholesky(a, upper=upper) * (1 + 2j)).real.sum().backward()
        _, tangent = lib.func.jvp(lambda a: lib.linalg.cholesky(a, upper=upper), (a.detach(),), (direction,))
        return a.grad.numpy(force=True), tangent.numpy(force=True)

    (our_gradient, our_tangent), (gradient, tangent) = derivatives(numtensor), derivatives(torch)
    assert not np.allclose(gradient, gradient.conj().T)  # so a step along it leaves the function's domain
    np.testing.assert_allclose(our_gradient, (gradient + gradient.conj().T) / 2, atol=1e-14)
    np.testing.assert_allclose(our_tangent, tangent, atol=1e-14)


def test_pytorch_has_derivatives_for_the_imaginary_diagonal_of_a_cholesky_factor_which_is_always_0():
    def value_gradient_and_tangent(lib):
        def constant(a):
            return lib.linalg.cholesky(a)[1, 1].imag

        a = lib.tensor([[2, 1 - 1j], [1 + 1j, 3]], dtype=lib.complex128)
        below = lib.tensor([[0, 0], [1j, 0]], dtype=lib.complex128)  # the triangle that is read
        tangents = [lib.func.jvp(constant, (a,), (each,))[1].item() for each in (below, below + below.mT)]
        return constant(a + below / 4).item(), abs(lib.func.grad(constant)(a)[1, 0].item()), max(map(abs, tangents))

    assert value_gradient_and_tangent(numtensor) == pytest.approx((0, 0, 0), abs=1e-15)
    value, gradient, tangent = value_gradient_and_tangent(torch)
    assert value == 0 and gradient > 0.1 and tangent > 0.1


def test_pytorch_has_the_wrong_forward_derivative_of_cholesky_inverse():
    def error(lib):
        lower, direction = (lib.tensor(each) for each in np.tril(np.random.default_rng(0).uniform(1, 2, (2, 3, 3))))
        ahead, behind = (lib.cholesky_inverse(lower + step * direction) for step in (1e-6, -1e-6))
        _, tangent = lib.func.jvp(lib.cholesky_inverse, (lower,), (direction,))
        return (tangent - (ahead - behind) / 2e-6).abs().max().item()

    assert error(numtensor) < 1e-7 and error(torch) > 1e-3
