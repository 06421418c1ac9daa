"""Small dense linear algebra on stacks of matrices."""

from __future__ import annotations

from collections import namedtuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import broadcast_shapes
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims, as_ints
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.statistics import matrix_norm, vector_norm
from numtensor.primitives import linalg
from numtensor.primitives.views import expand, reshape, swap

SignAndLog = namedtuple("SignAndLog", "sign logabsdet")


def _square(A: Tensor) -> Tensor:
    shape = require_floats(require_rank("A", A, 2))._layout.shape
    if shape[-1] != shape[-2]:
        raise RuntimeError(f"A must hold square matrices, but has shape {list(shape)}")
    return A


def _solved(A: Tensor, B: Tensor, left: bool, triangle: linalg.Triangle | None = None) -> Tensor:
    if not left:
        return swap(_solved(swap(A), swap(B), True, triangle and triangle.transposed()))
    if (A.shape[-1], A.dtype) != (B.shape[-2], B.dtype):
        raise RuntimeError(f"the sizes and dtypes of A and B must fit, unlike {A._layout} and {B._layout}")
    batch = broadcast_shapes("A and B", [A._layout.shape[:-2], B._layout.shape[:-2]])
    A, B = expand(A, batch + A._layout.shape[-2:]), expand(B, batch + B._layout.shape[-2:])
    return linalg.solve(A, B) if triangle is None else linalg.substitute(A, B, triangle)


@op("linalg", out=True)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The solution X of A @ X = B, or with `left=False` of X @ A = B.

    B is treated as one or more vectors if it has one dim, or the shape `A.shape[:-1]`.
    """
    shape = require_rank("B", B, 1)._layout.shape
    if len(shape) > 1 and shape != _square(A)._layout.shape[:-1]:
        return _solved(A, B, left)
    result = _solved(_square(A) if left else swap(_square(A)), reshape(B, (*shape, 1)), True)
    return reshape(result, result._layout.shape[:-1])


@op("linalg", out=True)
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` by substitution. It reads one triangle of A, and with `unitriangular` takes its diagonal as ones."""
    return _solved(_square(A), require_rank("B", B, 2), left, linalg.Triangle(bool(upper), bool(unitriangular)))


@op("linalg", out=True, aliases=["numtensor.inverse", "Tensor.inverse"])
def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return linalg.inverse(_square(A))


@op("linalg", out=True)
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The Cholesky factor of a symmetric positive definite A: the lower triangular L with L @ L.mT = A.

    With `upper`, it returns the transpose of L.
    """
    return swap(apply1(linalg.CHOLESKY, swap(_square(A)))) if upper else apply1(linalg.CHOLESKY, _square(A))


@op("numtensor", "Tensor", "linalg", out=True)
def slogdet(A: Tensor) -> SignAndLog:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return SignAndLog(apply1(linalg.DET_SIGN, _square(A)), apply1(linalg.LOG_ABS_DET, A))


@op("numtensor", "Tensor", "linalg", out=True)
def det(A: Tensor) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
    return apply1(linalg.DET, _square(A))


@op("linalg", out=True)
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """`matrix_norm` over two dims, `vector_norm` over one; with neither `ord` nor `dim`, the 2-norm of everything."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(input._layout.ndim)) if dim is None else as_ints("dim", dim)
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(input, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
