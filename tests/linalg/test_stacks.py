"""Our own kernels for stacks of matrices, against LAPACK in double precision and by the size of their residuals."""

import numpy as np
import pytest

import numtensor as torch
from numtensor import linalg
from numtensor.kernels.cpu.matrices import direct, spectral


@pytest.fixture(
    params=["float64", "complex128", *(pytest.param(name, marks=pytest.mark.slow) for name in ("float32", "complex64"))]
)
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def without_lapack(monkeypatch):
    """A kernel that handed its stack to LAPACK would pass every comparison with it."""

    def refuse(*arguments):
        raise AssertionError("the stack went to LAPACK")

    monkeypatch.setattr(spectral, "call", refuse)
    monkeypatch.setattr(direct, "call", refuse)


def drawn(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.conj().mT


def hard_matrices(rows, columns, dtype):
    """19 of them, which leave the last vector's lanes partly empty."""
    limits = np.finfo(dtype)
    x = drawn((19, rows, columns), dtype)
    eye = np.eye(rows, columns)
    grades = np.geomspace(1, limits.eps, max(rows, columns))
    x[0] = 0
    x[1] = eye
    x[2] = 1
    x[3] = x[3, :, :1] * x[3, :1]
    x[4] = x[4, :, : columns // 2] @ x[4, : columns // 2] if rows >= columns else x[4]
    x[5] *= limits.max / (100 * rows)
    x[6] *= limits.tiny / limits.eps
    x[7] *= grades[:columns]
    x[8] *= grades[:rows, None] * grades[:columns]
    x[9] *= (grades[:rows, None] * grades[:columns])[::-1, ::-1]
    x[10] = eye + limits.eps * x[10]
    x[11] = np.eye(rows, columns, 1)
    x[12] = eye[::-1]
    x[13, :, 0] = 0
    x[14] = np.eye(rows, columns, -1) + eye * abs(np.arange(columns) - columns // 2)  # Wilkinson's close pairs
    x[15] = 1 / (1 + np.add.outer(np.arange(rows), np.arange(columns)))
    x[16] *= np.geomspace(limits.max**0.4, limits.tiny**0.4, columns)
    return x


def widened(*arrays):
    return [np.asarray(each).astype(np.result_type(np.asarray(each), np.float64)) for each in arrays]


def assert_small(errors, scales, side, dtype):
    """Each matrix is measured by its own scale."""
    worst = abs(errors).reshape(len(errors), -1).max(1)
    bounds = (8 + 2 * side) * float(np.finfo(dtype).eps) * np.broadcast_to(scales, len(errors))
    assert (worst <= bounds).all(), f"matrices {np.flatnonzero(~(worst <= bounds))}: {worst} beside {bounds}"


def assert_orthonormal(vectors, dtype):
    assert_small(adjoint(vectors) @ vectors - np.eye(vectors.shape[-1]), 1, vectors.shape[-2], dtype)


def largest(values):
    return abs(values).max(1)


@pytest.mark.parametrize("side", [1, 2, 3, 8, 13, 45])
def test_eigh(side, dtype, request):
    if side <= 13 or dtype.kind == "f":
        request.getfixturevalue("without_lapack")
    x = hard_matrices(side, side, dtype)
    (a,) = widened(np.tril(x, -1) + adjoint(np.tril(x, -1)) + x.real * np.eye(side, dtype=dtype))
    x[:, *np.triu_indices(side, 1)] = np.nan  # never read
    values, vectors = widened(*linalg.eigh(torch.tensor(x)))
    wanted = np.linalg.eigvalsh(a)
    assert (np.diff(values) >= 0).all()
    assert_small(values - wanted, largest(wanted), side, dtype)
    assert_small(a @ vectors - vectors * values[:, None], largest(wanted), side, dtype)
    assert_orthonormal(vectors, dtype)
    if side <= 13:
        assert_small(linalg.eigvalsh(torch.tensor(x)).numpy() - wanted, largest(wanted), side, dtype)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 1), (2, 7), (13, 8), (45, 45), (70, 33)], ids=str)
def test_svd(shape, dtype, request):
    if max(shape) <= 13 or dtype.kind == "f":
        request.getfixturevalue("without_lapack")
    x = hard_matrices(*shape, dtype)
    a, u, values, vh = widened(x, *linalg.svd(torch.tensor(x), full_matrices=False))
    wanted = np.linalg.svdvals(a)
    assert (np.diff(values) <= 0).all() and not np.signbit(values).any()
    assert_small(values - wanted, largest(wanted), max(shape), dtype)
    assert_small(u * values[:, None] @ vh - a, largest(wanted), max(shape), dtype)
    assert_orthonormal(u, dtype)
    assert_orthonormal(adjoint(vh), dtype)
    if max(shape) <= 13:
        assert_small(linalg.svdvals(torch.tensor(x)).numpy() - wanted, largest(wanted), max(shape), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("side", [128, 280])
def test_the_largest_matrices_of_the_qr_algorithm(side, dtype, request):
    test_eigh(side, dtype, request)
    test_svd((side, side), dtype, request)


@pytest.mark.parametrize("side", [4, 45])
def test_each_kernel_chooses_the_signs_that_lapack_is_given(side, dtype):
    x = drawn((19, side, side), dtype)
    tolerance = np.finfo(dtype).eps ** 0.5 * 10
    vectors, u, vh = np.empty((3, *x.shape), dtype).mT
    values = np.empty(x.shape[:2], dtype)
    spectral.eigh(values, vectors, x)
    np.testing.assert_allclose(linalg.eigh(torch.tensor(x)).eigenvectors, vectors, rtol=0, atol=tolerance)
    spectral.svd(values, u, vh, x)
    np.testing.assert_allclose(linalg.svd(torch.tensor(x)).U, u, rtol=0, atol=tolerance)


@pytest.mark.parametrize("side", [1, 3, 13])
def test_elimination(side, dtype, without_lapack):
    limits = np.finfo(dtype)
    x = drawn((19, side, side), dtype)
    x[0] = np.eye(side)[::-1]
    x[1] *= limits.max**0.9
    x[2] *= limits.tiny**0.9
    x[3] *= np.geomspace(1, limits.eps, side)[:, None]
    sides = drawn((19, side, 2), dtype, 1)
    a, solution = widened(x, linalg.solve(torch.tensor(x), torch.tensor(sides)))
    scales = abs(a).max((1, 2))
    assert_small(a @ solution - sides, scales * abs(solution).max((1, 2)), side, dtype)
    (solution,) = widened(linalg.solve(torch.tensor(x), torch.tensor(sides.mT), left=False))
    assert_small(solution @ a - sides.mT, scales * abs(solution).max((1, 2)), side, dtype)
    (inverse,) = widened(linalg.inv(torch.tensor(x)))
    assert_small(a @ inverse - np.eye(side), scales * abs(inverse).max((1, 2)), side, dtype)
    assert_small(linalg.slogdet(torch.tensor(x)).logabsdet.numpy() - np.linalg.slogdet(a)[1], 1e3 * side, side, dtype)
    gram = x[4:] @ adjoint(x[4:]) + np.eye(side, dtype=dtype)
    wanted = np.linalg.cholesky(*widened(gram))
    assert_small(linalg.cholesky(torch.tensor(gram)).numpy() - wanted, abs(gram).max((1, 2)), side, dtype)


@pytest.mark.parametrize("side", [3, 45])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_is_named(side, spoiler):
    x = torch.eye(side, dtype=torch.float64).repeat(4, 5, 1, 1)
    x[2, 3, 1, 0] = spoiler
    for function in (linalg.eigh, linalg.eigvalsh, linalg.eig, linalg.eigvals, linalg.svd, linalg.svdvals, linalg.pinv):
        with pytest.raises(linalg.LinAlgError, match=r"batch element \[2, 3\], the matrix holds NaN or infinity"):
            function(x)


@pytest.mark.parametrize("side", [3, 70])
def test_a_failure_stays_in_its_own_matrix(side):
    x = torch.eye(side, dtype=torch.float64).repeat(19, 1, 1) * 4
    x[5, 1, 1] = 0
    x[7, 0, 0] = np.nan
    others = [place for place in range(19) if place not in (5, 7)]
    for function, factor in ((linalg.inv_ex, 1 / 16), (linalg.cholesky_ex, 1 / 2)):
        result, info = function(x)
        assert result[others].equal(x[others] * factor) and not info[others].any()
        assert info[5] == 2 and result[5].isnan().any() and result[7].isnan().any()
    assert linalg.matrix_exp(x).isnan().any((1, 2)).nonzero().tolist() == [[7]]
    with pytest.raises(linalg.LinAlgError, match=r"batch element \[5\], the matrix is singular"):
        linalg.inv(x)


@pytest.mark.parametrize("side", [3, 45])
def test_a_result_depends_on_no_other_matrix_and_on_no_count_of_threads(side, three_threads):
    x = torch.tensor(hard_matrices(side, side, np.dtype("float64"))).repeat(8, 1, 1)
    for function in (linalg.eigh, linalg.svd):
        for together, alone in zip(function(x), function(x[17])):
            assert together[17::19].equal(alone.expand(8, *alone.shape))
