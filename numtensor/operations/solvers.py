"""Systems, inverses and determinants of stacks of matrices. The rest of `linalg` is in a package of that name."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable

from numtensor.base.dtypes import dtype
from numtensor.base.layout import broadcast_shapes
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims, as_ints
from numtensor.operations.arguments.tensors import require_inexact, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.statistics import matrix_norm, vector_norm
from numtensor.primitives import solvers
from numtensor.primitives.solvers import adjoint, constant_lu
from numtensor.primitives.views import expand, reshape, swap

SignAndLog = namedtuple("SignAndLog", "sign logabsdet")


def matrices(A: Tensor, what: str = "A") -> Tensor:
    """A stack in one of LAPACK's four dtypes."""
    element = require_inexact(require_rank(what, A, 2))._layout.dtype
    if element.is_half:
        raise RuntimeError(f"{element.name} has too few digits for a factorisation; convert with .float()")
    return A


def require_square(A: Tensor, what: str = "A") -> Tensor:
    shape = require_rank(what, A, 2)._layout.shape
    if shape[-1] != shape[-2]:
        raise RuntimeError(f"{what} must hold square matrices, but has shape {list(shape)}")
    return A


def square(A: Tensor, what: str = "A") -> Tensor:
    return require_square(matrices(A, what), what)


def require_same_dtype(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other._layout.dtype is not first._layout.dtype:
            raise RuntimeError(f"the dtypes must match, unlike those of {first._layout} and {other._layout}")


def holds_vectors(B: Tensor, A: Tensor) -> bool:
    return B._layout.ndim == 1 or B._layout.shape == A._layout.shape[:-1]


def over_batches(solver: Callable[..., Tensor], B: Tensor, A: Tensor, *others: Tensor) -> Tensor:
    """`solver(B, A, *others)` with the leading dims broadcast. The `others` have the leading dims of A."""
    a, b = A._layout, B._layout
    if (a.shape[-1], a.dtype) != (b.shape[-2], b.dtype):
        raise RuntimeError(f"the sizes and dtypes of A and B must fit, unlike {a} and {b}")
    own = a.shape[:-2]
    if own == b.shape[:-2]:
        return solver(B, A, *others)
    leading = broadcast_shapes("A and B", [own, b.shape[:-2]])
    if math.prod(own) == 1:
        alone = [reshape(each, each._layout.shape[len(own) :]) for each in (A, *others)]
        sides = reshape(B, (math.prod(leading), *b.shape[-2:]))
        return reshape(solvers.as_more_columns(lambda x: solver(x, *alone), sides), leading + b.shape[-2:])
    expanded = [expand(each, leading + each._layout.shape[len(own) :]) for each in (A, *others)]
    return solver(expand(B, leading + b.shape[-2:]), *expanded)


def solved(A: Tensor, factors: Tensor, B: Tensor, left: bool, checks: bool) -> Tensor:
    system = solvers.System(not left, checks)

    def solver(b: Tensor, a: Tensor, factors: Tensor) -> Tensor:
        return solvers.SOLVE(a, b, factors, params=system)

    if holds_vectors(require_rank("B", B, 1), A):
        x = over_batches(solver, reshape(B, (*B._layout.shape, 1)), A, factors)
        return reshape(x, x._layout.shape[:-1])
    return over_batches(solver, B, A, factors) if left else swap(over_batches(solver, swap(B), A, factors))


@op("linalg", out=True)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The solution X of A @ X = B, or with `left=False` of X @ A = B.

    B is treated as one or more vectors if it has one dim, or the shape `A.shape[:-1]`.
    """
    return solved(A, constant_lu(square(A)), B, left, True)


@op("linalg", out=True)
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` by substitution. It reads one triangle of A, and with `unitriangular` takes its diagonal as ones."""
    triangle = solvers.Triangle(bool(upper) == bool(left), bool(unitriangular))
    a, b = square(A), require_rank("B", B, 2)
    if not left:
        a, b = swap(a), swap(b)
    x = over_batches(lambda b, a: solvers.substitute(a, b, triangle), b, a)
    return x if left else swap(x)


@op("linalg", out=True, aliases=["numtensor.inverse", "Tensor.inverse"])
def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return solvers.inverse(A, constant_lu(square(A)))


def cholesky_factor(A: Tensor, upper: bool, checks: bool) -> Tensor:
    if upper:
        return adjoint(apply1(solvers.CHOLESKY, adjoint(square(A)), (checks,)))
    return apply1(solvers.CHOLESKY, square(A), (checks,))


@op("linalg", out=True)
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The Cholesky factor of a symmetric or Hermitian positive definite A: the lower triangular L with L @ L.mH = A.

    With `upper`, it returns L.mH.
    """
    return cholesky_factor(A, upper, True)


@op("numtensor", "Tensor", "linalg", out=True)
def slogdet(A: Tensor) -> SignAndLog:
    """The sign of the determinant, and the logarithm of its absolute value. A complex sign has the modulus 1."""
    factors = constant_lu(square(A))
    sign = solvers.DET_PHASE if A._layout.dtype.is_complex else solvers.DET_SIGN
    return SignAndLog(apply2(sign, A, factors), apply2(solvers.LOG_ABS_DET, A, factors))


@op("numtensor", "Tensor", "linalg", out=True)
def det(A: Tensor) -> Tensor:
    """The determinant. Its derivatives are right at singular matrices, too; for large ones `slogdet` is faster."""
    return apply2(solvers.DET, A, constant_lu(square(A)))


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
