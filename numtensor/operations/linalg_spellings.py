"""PyTorch's older names for linear algebra, at the top level and as methods.

Each imports what it needs when it is called, so that `import numtensor` does not load all of `linalg`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from numtensor.core.tensor import Tensor
from numtensor.operations import solvers
from numtensor.operations.arguments.dims import Dims, as_flag, as_int, as_ints
from numtensor.operations.arguments.tensors import as_tensors, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.random import Generator
from numtensor.operations.statistics import matrix_norm, vector_norm
from numtensor.primitives.copies import clone, full
from numtensor.primitives.solvers import adjoint
from numtensor.primitives.views import expand, swap

if TYPE_CHECKING:
    from numtensor.operations.linalg.results import LuFactors, QrFactors, Reflectors, SolutionAndMatrix, SvdFactorsWithV


@op("numtensor", "Tensor", out=True)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SvdFactorsWithV:
    """`linalg.svd` with `full_matrices=not some`, and V in place of Vh. Without `compute_uv`, U and V are zeros."""
    from numtensor.operations.linalg import results, spectra

    if not as_flag("compute_uv", compute_uv):
        values = spectra.svdvals(input)
        *leading, m, n = input._layout.shape
        u, v = (full(input._layout.resized((*leading, side, side)), 0) for side in (m, n))
        return results.SvdFactorsWithV(u, values, v)
    u, values, vh = spectra.svd(input, not as_flag("some", some))
    return results.SvdFactorsWithV(u, values, adjoint(vh))


@op("numtensor", "Tensor", out=True)
def qr(input: Tensor, some: bool = True) -> QrFactors:
    """`linalg.qr` in the mode "reduced", or with `some=False` "complete"."""
    from numtensor.operations.linalg import factorisations

    return factorisations.qr(input, "reduced" if as_flag("some", some) else "complete")


@op("numtensor", "Tensor")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a smaller tolerance."""
    from numtensor.operations.linalg import spectra

    return spectra.pinv(input, rcond)


@op("numtensor", "Tensor")
def matrix_exp(A: Tensor) -> Tensor:
    """`linalg.matrix_exp`"""
    from numtensor.operations.linalg import products

    return products.matrix_exp(A)


@op("numtensor", "Tensor", out=True)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`"""
    from numtensor.operations.linalg import products

    return products.matrix_power(input, n)


@op("numtensor", out=True)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot` of one or more matrices."""
    from numtensor.operations.linalg import products

    factors = [require_rank("each tensor", each, 2, 2) for each in as_tensors(matrices)]
    return clone(factors[0]) if len(factors) == 1 else products.multi_dot(factors)


@op("numtensor", out=True)
def frobenius_norm(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`linalg.vector_norm` over one or two dims."""
    if len(as_ints("dim", dim)) > 2:
        raise RuntimeError(f"dim must name at most two dims, not {dim}; linalg.vector_norm takes more")
    return vector_norm(input, 2, dim, keepdim)


@op("numtensor", out=True)
def nuclear_norm(input: Tensor, dim: Dims | bool = (-2, -1), keepdim: bool = False) -> Tensor:
    """The sum of the singular values of the matrices over the two dims `dim`."""
    if isinstance(dim, bool):  # PyTorch's other signature, (input, keepdim)
        return matrix_norm(input, "nuc", keepdim=dim)
    return matrix_norm(input, "nuc", dim, keepdim)


@op("numtensor", "Tensor")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, without overflow. For a real matrix it is NaN where that is negative."""
    sign, log = solvers.slogdet(input)
    return log + sign.log()


@op("numtensor", "Tensor", out=True)
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The factors and pivots of `linalg.lu_factor_ex`, and with `get_infos` its `info` too."""
    from numtensor.operations.linalg import factorisations

    if as_flag("get_infos", get_infos):
        return factorisations.lu_factor_ex(A, pivot=pivot)
    return factorisations.lu_factor(A, pivot=pivot)


@op("numtensor", "Tensor", out=True)
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve(LU_data, LU_pivots, b)`"""
    from numtensor.operations.linalg import factorisations

    return factorisations.lu_solve(LU_data, LU_pivots, b)


@op("numtensor", out=True)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> LuFactors:
    """The P, L and U of `linalg.lu`, from the results of `linalg.lu_factor`. Those that are not asked for are empty."""
    from numtensor.operations.linalg import factorisations

    pivots = LU_pivots if as_flag("unpack_pivots", unpack_pivots) else None
    return factorisations.unpack_lu(LU_data, pivots, as_flag("unpack_data", unpack_data))


@op("numtensor", "Tensor", out=True)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`"""
    return solvers.cholesky_factor(input, upper, True)


@op("numtensor", "Tensor", out=True)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X such that A @ X = input, where `input2` is the Cholesky factor of A. It reads one triangle of that."""
    from numtensor.operations.linalg import factorisations

    return factorisations.solve_by_cholesky(input, input2, as_flag("upper", upper))


@op("numtensor", "Tensor", out=True)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`. It reads one triangle of that."""
    from numtensor.operations.linalg import factorisations

    return factorisations.invert_by_cholesky(input, as_flag("upper", upper))


@op("numtensor", "Tensor", out=True)
def triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> SolutionAndMatrix:
    """`linalg.solve_triangular` with A or its `transpose`, and a copy of A with the solution's leading dims."""
    from numtensor.operations.linalg.results import SolutionAndMatrix

    is_transposed = as_flag("transpose", transpose)
    a = swap(solvers.square(A)) if is_transposed else A
    x = solvers.solve_triangular(a, b, upper=as_flag("upper", upper) != is_transposed, unitriangular=unitriangular)
    return SolutionAndMatrix(x, clone(expand(A, x._layout.shape[:-2] + A._layout.shape[-2:])))


@op("numtensor", "Tensor", out=True)
def geqrf(input: Tensor) -> Reflectors:
    """A QR factorisation as LAPACK keeps it: R with the vectors of Q's reflections below it, and their scales."""
    from numtensor.operations.linalg import reflections

    return reflections.reflectors(input)


@op("numtensor", "Tensor", out=True)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`"""
    from numtensor.operations.linalg import reflections

    return reflections.householder_product(input, input2)


@op("numtensor", "Tensor", out=True)
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Q @ input3, or with `left=False` input3 @ Q, for the square Q of `geqrf`. With `transpose` it is Q.mH."""
    from numtensor.operations.linalg import reflections

    other = require_rank("input3", input3, 2)
    is_adjoint = as_flag("transpose", transpose)
    if as_flag("left", left):
        return reflections.reflected(input, input2, other, is_adjoint)
    return adjoint(reflections.reflected(input, input2, adjoint(other), not is_adjoint))


@op("numtensor")
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int = 2, M: Tensor | None = None, *, generator: Generator | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V for about the `q` largest singular values of A - M, from a random sketch.

    Choose `q` a little above the rank that you need. Each of the `niter` rounds, up to 10,000, adds accuracy.
    """
    from numtensor.operations.linalg import sketches

    a = A if M is None else solvers.matrices(A) - M
    return sketches.leading_factors(a, 6 if q is None else q, niter, generator)


@op("numtensor")
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2, *, generator: Generator | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of samples in rows, less their mean. The columns of V are the principal directions."""
    least = min(solvers.matrices(A)._layout.shape[-2:])
    if q is not None and not 0 <= as_int("q", q) <= least:
        raise ValueError(f"q must lie between 0 and {least}, the smaller side of A, but is {q}")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if as_flag("center", center) else None, generator=generator)


@op("numtensor")
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """`linalg.vander` of a vector, by default with the highest power first."""
    from numtensor.operations.linalg import products

    powers = products.vander(require_rank("x", x, 1, 1), N)
    return powers if as_flag("increasing", increasing) else powers.flip(-1)
