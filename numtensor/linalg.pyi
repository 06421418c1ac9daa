# Generated from the ops' declarations by `python -m tests.support.api_files`. Do not edit.
"""Linear algebra, with the signatures of `torch.linalg`."""

import builtins
from collections.abc import Sequence
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims
from numtensor.operations.solvers import SignAndLog
from typing import overload

from numtensor.base.namespaces import publish
from numtensor.errors import LinAlgError
from numtensor.operations.declaring.declaration import ops_in

__all__ = [
    "LinAlgError",
    "cholesky",
    "det",
    "inv",
    "matmul",
    "matrix_norm",
    "norm",
    "slogdet",
    "solve",
    "solve_triangular",
    "vector_norm",
]

def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The Cholesky factor of a symmetric positive definite A: the lower triangular L with L @ L.mT = A.

    With `upper`, it returns the transpose of L.
    """
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input @ other. Leading dims broadcast, and a vector counts as a row on the left and a column on the right."""
def matrix_norm(A: Tensor, ord: float | str = 'fro', dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """The Frobenius norm, or the largest or smallest sum of a column (ord 1, -1) or a row (inf, -inf).

    The spectral and nuclear norms exist only for a matrix of one row or column.
    """
def norm(input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """`matrix_norm` over two dims, `vector_norm` over one; with neither `ord` nor `dim`, the 2-norm of everything."""
def slogdet(A: Tensor, *, out: Tensor | Sequence[Tensor] | None = None) -> SignAndLog:
    """The sign of the determinant, and the logarithm of its absolute value."""
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The solution X of A @ X = B, or with `left=False` of X @ A = B.

    B is treated as one or more vectors if it has one dim, or the shape `A.shape[:-1]`.
    """
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False, out: Tensor | None = None) -> Tensor:
    """`solve` by substitution. It reads one triangle of A, and with `unitriangular` takes its diagonal as ones."""
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None, out: Tensor | None = None, axis: Dims = ..., keepdims: bool = ...) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or its limit for 0 and the infinities, without overflow on the way.

    At 0 the derivative is 0, and the second derivative is NaN.
    """
