"""Derivatives where eigenvalues or singular values repeat, against formulas that need no decomposition."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, linalg
from numtensor.testing import assert_close
from tests.support.op_table.calculus import weights

each_dtype = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)


def orthonormal(rows, columns, dtype, seed=0):
    return torch.tensor(np.linalg.qr(weights(torch.empty(rows, columns, dtype=dtype), seed).numpy()).Q)


def with_values(values, rows, dtype):
    count = len(values)
    return orthonormal(rows, count, dtype) * torch.tensor(values, dtype=dtype) @ orthonormal(count, count, dtype, 1).mH


def hermitian(x):
    return (x + x.mH) / 2


def derivatives(function, x, modes):
    """Each mode, "f" or "r", differentiates once more along a direction of its own."""
    if not modes:
        return function(x)
    direction = weights(x, len(modes))

    def inner(x):
        y = derivatives(function, x, modes[1:])
        return (y * weights(y)).real.sum()

    return func.jvp(inner, (x,), (direction,))[1] if modes[0] == "f" else func.grad(inner)(x)


def assert_same_derivatives(function, formula, x, *all_modes):
    for modes in all_modes:
        assert_close(derivatives(function, x, modes), derivatives(formula, x, modes), rtol=1e-9, atol=1e-9)


@pytest.fixture
def orders(slow):
    return ["", "f", "r", "rr", "ff", "rfr"] + ["fr", "rf", "rrr", "fff", "frfr"] * slow


@each_dtype
@pytest.mark.parametrize("values", [[1, 1, 1], [2, 2, 0.5], [0, 0, 3], [0, 0, 0]], ids=str)
def test_first_derivatives_of_values(values, dtype):
    basis = orthonormal(3, 3, dtype)
    a = basis * torch.tensor(values, dtype=dtype) @ basis.mH
    for spectrum in (linalg.eigvalsh, lambda a: linalg.eigh(a).eigenvalues):
        assert_same_derivatives(
            lambda a, spectrum=spectrum: (spectrum(hermitian(a)) ** 3).sum(),
            lambda a: (hermitian(a) @ hermitian(a) @ hermitian(a)).trace().real, a, "f", "r",
        )  # fmt: skip
    for spectrum in (linalg.eigvals, lambda a: linalg.eig(a).eigenvalues):
        assert_same_derivatives(
            lambda a, spectrum=spectrum: (spectrum(a) ** 3).sum().real, lambda a: (a @ a @ a).trace().real, a, "f", "r"
        )
    for spectrum in (linalg.svdvals, lambda a: linalg.svd(a).S):
        assert_same_derivatives(
            lambda a, spectrum=spectrum: (spectrum(a) ** 4).sum(),
            lambda a: (a.mH @ a @ a.mH @ a).trace().real, with_values(values, 4, dtype), "f", "r",
        )  # fmt: skip


def test_the_nuclear_norm_of_an_orthogonal_matrix_has_that_matrix_as_its_gradient():
    q = orthonormal(3, 3, torch.float64)
    assert_close(func.grad(lambda a: linalg.matrix_norm(a, "nuc"))(q), q)


def test_a_vector_whose_value_is_single_has_a_gradient_though_others_repeat():
    def top_vector(a):
        return linalg.eigh(hermitian(a)).eigenvectors[:, -1]

    a = torch.tensor([1.0, 1.0, 3.0], dtype=torch.float64).diag()
    assert torch.autograd.gradcheck(top_vector, a.requires_grad_())


def test_a_derivative_through_the_vectors_of_a_repeated_value_is_nan_and_not_wrong():
    def logarithm(a):
        values, vectors = linalg.eigh(a)
        return vectors * values.log() @ vectors.mT

    assert derivatives(logarithm, torch.eye(2, dtype=torch.float64), "r").isnan().any()
    assert derivatives(lambda a: linalg.eigvalsh(a).exp(), torch.eye(2, dtype=torch.float64), "rr").isnan().any()


def test_a_value_that_lacks_vectors_has_no_derivative():
    jordan_block = torch.tensor([[1.0, 1.0], [0.0, 1.0]], dtype=torch.float64)
    assert derivatives(linalg.eigvals, jordan_block, "r").isnan().all()


@each_dtype
@pytest.mark.parametrize("entries", [[[0, 0], [0, 0]], [[1, 0], [0, 1]], [[-1, 1], [0, -1]]], ids=str)
def test_matrix_exp(entries, dtype, orders):
    def series(a):
        total = torch.eye(2, dtype=dtype)
        for degree in range(12, 0, -1):
            total = torch.eye(2, dtype=dtype) + a @ total / (8 * degree)
        return linalg.matrix_power(total, 8)

    assert_same_derivatives(linalg.matrix_exp, series, torch.tensor(entries, dtype=dtype), *orders)


def test_matrix_exp_of_many_turns_and_of_a_matrix_far_from_normal():
    turned = linalg.matrix_exp(torch.tensor([[0, -100.0], [100, 0]], dtype=torch.float64))
    assert_close(turned[:, 0].tolist(), [math.cos(100), math.sin(100)], rtol=0, atol=1e-13)
    sheared = linalg.matrix_exp(torch.tensor([[1, 1e12], [0, -1]], dtype=torch.float64))
    assert_close(sheared.flatten().tolist(), [math.e, 1e12 * math.sinh(1), 0.0, 1 / math.e], rtol=1e-12, atol=0)


def by_normal_equations(tall):
    return linalg.solve(tall.mH @ tall, tall.mH)


@each_dtype
def test_pinv_and_lstsq_at_full_rank(dtype, orders):
    a = with_values([2, 2, 2], 4, dtype)
    assert_same_derivatives(linalg.pinv, by_normal_equations, a, *orders)
    assert_same_derivatives(
        lambda a: linalg.lstsq(a.mH, a[:3].sin()).solution,
        lambda a: by_normal_equations(a).mH @ a[:3].sin(),
        a,
        *orders,
    )


@each_dtype
def test_pinv_and_lstsq_along_matrices_of_lower_rank(dtype, orders):
    def formula(factor):
        return by_normal_equations(factor[:3]).mH @ by_normal_equations(factor)

    factor = torch.cat([orthonormal(3, 2, dtype), torch.zeros(1, 2, dtype=dtype)])  # the values are 1, 1 and 0
    assert_same_derivatives(lambda x: linalg.pinv(x @ x[:3].mH), formula, factor, *orders)
    assert_same_derivatives(
        lambda x: linalg.lstsq(x @ x[:3].mH, x.cos()).solution, lambda x: formula(x) @ x.cos(), factor, *orders
    )


@each_dtype
def test_pinv_that_drops_values_which_are_not_0(dtype):
    a = with_values([2, 2, 0.5, 0.5], 4, dtype).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda a: linalg.pinv(a, rtol=0.5), a, order=3, fast_mode=True, check_forward_ad=True
    )
