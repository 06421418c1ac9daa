"""Empty matrices, and what `linalg` refuses."""

import numpy as np
import pytest

import numtensor as torch
from numtensor import linalg
from numtensor.kernels.cpu.matrices import spectral
from tests.support.op_table import as_list
from tests.support.op_table.calculus import gradients
from tests.support.processes import python

OF_ANY_MATRIX = ["svd", "svdvals", "qr", "pinv", "matrix_rank", "lu", "lu_factor", "lu_factor_ex", "cond"]
OF_SQUARES = [
    "eigh", "eigvalsh", "eig", "eigvals", "inv", "inv_ex", "det", "slogdet", "cholesky", "cholesky_ex", "ldl_factor",
]  # fmt: skip


@pytest.mark.parametrize("name", [*OF_ANY_MATRIX, *OF_SQUARES, "matrix_exp"])
def test_empty_stacks_and_matrices(name):
    function = getattr(linalg, name)
    for shape in [(0, 3, 3), (2, 0, 0)] + [(2, 3, 0), (2, 0, 3), (0, 3, 2), (0, 2, 3)] * (name in OF_ANY_MATRIX):
        a = torch.zeros(shape, dtype=torch.float64, requires_grad=name != "ldl_factor")
        results = as_list(function(a))
        assert all(len(each) == shape[0] and each.isfinite().all() for each in results)
        if hasattr(np.linalg, name) and name not in ("cond", "matrix_rank"):
            assert [each.shape for each in results] == [
                each.shape for each in as_list(getattr(np.linalg, name)(np.zeros(shape)))
            ]
        assert gradients(results, [a])[0].shape == shape


def test_empty_matrices_have_the_neutral_answers():
    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.float64)

    assert linalg.det(zeros(0, 0)) == 1
    assert linalg.matrix_rank(zeros(3, 0)) == 0
    assert linalg.matrix_norm(zeros(3, 0), "nuc") == 0
    assert linalg.svd(zeros(3, 0)).U.equal(torch.eye(3, dtype=torch.float64))
    assert linalg.lstsq(zeros(0, 3), zeros(0, 2)).solution.equal(zeros(3, 2))
    assert linalg.lstsq(zeros(3, 0), zeros(3, 2) + 2, driver="gelsd").residuals.tolist() == [12, 12]


@pytest.mark.parametrize("name", OF_ANY_MATRIX + OF_SQUARES)
def test_other_dtypes_are_refused(name):
    for dtype, words in [(torch.int64, "int64"), (torch.bool, "bool"), (torch.bfloat16, r"convert with \.float\(\)")]:
        with pytest.raises(RuntimeError, match=rf"{name}: .*{words}"):
            getattr(linalg, name)(torch.tensor([[1, 0], [0, 1]], dtype=dtype))


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals", "pinv", "matrix_rank"])
def test_an_iteration_that_does_not_converge_raises(name, monkeypatch):
    """No finite matrix is known to do that in every LAPACK, so the status is set as LAPACK would."""

    def failing(routine, *arguments):
        arguments[-1][...] = [[0], [1]]

    monkeypatch.setattr(spectral, "call", failing)
    with pytest.raises(linalg.LinAlgError, match=r"batch element \[1\], the iteration did not converge; try float64"):
        getattr(linalg, name)(torch.ones(1, 1, dtype=torch.float64).expand(2, 300, 300))


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "eig", "svd", "svdvals", "qr", "lu", "inv"])
def test_a_matrix_too_large_for_lapack_is_refused_before_any_work(name):
    with pytest.raises(RuntimeError, match="too large for LAPACK"):
        getattr(linalg, name)(torch.ones(1, 1, dtype=torch.float64).expand(46341, 46341))


def test_lstsq_gives_the_shortest_solution_whatever_the_driver():
    a = torch.tensor([[1.0, 1.0], [1.0, 1.0], [0.0, 0.0]], dtype=torch.float64)
    for driver in (None, "gels", "gelsy", "gelsd", "gelss"):
        torch.testing.assert_close(linalg.lstsq(a, a.sum(1), driver=driver).solution.tolist(), [1.0, 1.0])


def test_scipy_is_imported_only_when_lapack_is_needed():
    script = """
import sys, numtensor
numtensor.linalg.svd
print("scipy" in sys.modules, end=" ")
numtensor.linalg.eigvals(numtensor.ones(1, 1, dtype=numtensor.float64))
print("scipy" in sys.modules)
"""
    assert python(script).split() == ["False", "True"]
