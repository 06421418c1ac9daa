"""QR, LU and LDL factors, solutions by them, and the forms of the solvers that report a failure in place of raising."""

from __future__ import annotations

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations import solvers
from numtensor.operations.arguments.dims import as_flag
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.linalg.results import (
    CholeskyAndInfo,
    InverseAndInfo,
    LdlAndInfo,
    LdlAndPivots,
    LuAndInfo,
    LuAndPivots,
    LuFactors,
    QrFactors,
    SolutionAndInfo,
)
from numtensor.operations.padding import pad
from numtensor.operations.solvers import matrices, over_batches, square
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.decompositions.packed import (
    Decomposition,
    as_column,
    columns,
    diagonal,
    identity,
    is_diagonal,
    rows,
)
from numtensor.primitives.decompositions.triangular import (
    LDL,
    LDL_SOLVE,
    LU,
    QR,
    UNIT_LOWER,
    exchanged,
    exchanged_back,
    row_order,
)
from numtensor.primitives.indexing import positions
from numtensor.primitives.pointwise import where
from numtensor.primitives.solvers import (
    LOWER,
    UPPER,
    adjoint,
    adjoint_times,
    constant_lu,
    inverse,
    substitute,
    substitute_adjoint,
    times_adjoint,
)
from numtensor.primitives.views import detach, swap

_adjoint = adjoint  # `lu_solve` has an argument of that name


def _nothing(like: Tensor) -> Tensor:
    return full(like._layout.resized((0,)), 0)


def _first(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first place along the last dim, counted from 1, or 0 if there is none."""
    before = (has_failed.cumsum(-1) == 0).sum(-1)
    return cast(where(before < has_failed._layout.shape[-1], before + 1, 0), dtypes.int32)


@op("linalg", out=True)
def qr(A: Tensor, mode: str = "reduced") -> QrFactors:
    """Q with orthonormal columns and an upper triangular R, such that A = Q @ R.

    Q has min(m, n) columns. In the mode "complete" it is square, and in the mode "r" it is empty.
    """
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    m, n = matrices(A)._layout.shape[-2:]
    needs_q = mode != "r" or has_derivatives(A)
    params = (m if mode == "complete" else min(m, n) if needs_q else 0,)
    r, q = QR.unpacked(apply1(QR, A, params), A._layout, params)
    r = pad(r, (0, 0, 0, m - n)) if mode == "complete" and m > n else clone(r)
    return QrFactors(_nothing(A) if mode == "r" else clone(q), r)


def _with_pivots(primitive: Decomposition, a: Tensor, params: tuple[bool, bool]) -> tuple[Tensor, Tensor]:
    factors, pivots = primitive.unpacked(apply1(primitive, a, params), a._layout, params)
    return clone(factors), cast(detach(pivots), dtypes.int32)


@op("linalg", out=True)
def lu_factor(A: Tensor, *, pivot: bool = True) -> LuAndPivots:
    """The factors of `lu` in one matrix, and LAPACK's pivots, for `lu_solve`. It raises if U's diagonal holds a 0."""
    return LuAndPivots(*_with_pivots(LU, matrices(A), (as_flag("pivot", pivot), True)))


@op("linalg", out=True)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LuAndInfo:
    """`lu_factor`, with the place of the first 0 on U's diagonal as `info`. It counts from 1, and is 0 for none."""
    factors, pivots = _with_pivots(LU, matrices(A), (as_flag("pivot", pivot), as_flag("check_errors", check_errors)))
    return LuAndInfo(factors, pivots, _first(diagonal(factors) == 0))


def _require_pivots(pivots: Tensor, factors: Tensor) -> Tensor:
    *leading, m, n = factors._layout.shape
    wanted: Ints = (*leading, min(m, n))
    if pivots._layout.shape != wanted or not pivots._layout.dtype.is_integer:
        raise RuntimeError(f"the pivots must be integers of shape {list(wanted)}, not {pivots._layout}")
    return pivots


def unpack_lu(factors: Tensor, pivots: Tensor | None, unpacks_factors: bool = True) -> LuFactors:
    """What is not asked for is empty."""
    m, n = matrices(factors, "LU_data")._layout.shape[-2:]
    permutation, lower, upper = (_nothing(factors) for _ in range(3))
    if pivots is not None:
        order = swap(row_order(_require_pivots(pivots, factors), m))
        permutation = cast(order == as_column(positions(order._layout, order._layout.ndim - 1)), factors._layout.dtype)
    if unpacks_factors:
        left = columns(factors, 0, min(m, n))
        lower = where(is_diagonal(left), 1, LOWER.of(left))
        upper = UPPER.of(rows(factors, 0, min(m, n)))
    return LuFactors(permutation, lower, upper)


@op("linalg", out=True)
def lu(A: Tensor, *, pivot: bool = True) -> LuFactors:
    """A permutation P, a lower triangular L with ones on its diagonal and an upper triangular U, with A = P @ L @ U.

    With `pivot=False` no rows are exchanged and P is empty. That is unstable for most matrices.
    """
    factors, pivots = _with_pivots(LU, matrices(A), (as_flag("pivot", pivot), False))
    return unpack_lu(factors, pivots if pivot else None)


@op("linalg", out=True)
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, the system has A.mH in place of A."""
    is_adjoint = as_flag("adjoint", adjoint)
    if not as_flag("left", left):
        return _adjoint(lu_solve(LU, pivots, _adjoint(require_rank("B", B, 2)), adjoint=not is_adjoint))
    order = row_order(_require_pivots(pivots, square(LU, "LU")), LU._layout.shape[-1])

    def solver(sides: Tensor, factors: Tensor, order: Tensor) -> Tensor:
        if not is_adjoint:
            return substitute(factors, substitute(factors, exchanged(sides, order), UNIT_LOWER), UPPER)
        return exchanged_back(substitute_adjoint(factors, substitute_adjoint(factors, sides, UPPER), UNIT_LOWER), order)

    return over_batches(solver, require_rank("B", B, 2), LU, order)


@op("linalg", out=True)
def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LdlAndInfo:
    """`ldl_factor`, with the place of the first pivot that is 0 as `info`. It counts from 1, and is 0 for none."""
    params = as_flag("hermitian", hermitian), as_flag("check_errors", check_errors)
    factors, pivots = _with_pivots(LDL, square(A), params)
    return LdlAndInfo(factors, pivots, _first((diagonal(factors) == 0) & (pivots > 0)))


@op("linalg", out=True)
def ldl_factor(A: Tensor, *, hermitian: bool = False) -> LdlAndPivots:
    """LAPACK's factors of a symmetric or Hermitian matrix that need not be definite, for `ldl_solve`.

    It reads the lower triangle. The factors have no derivatives.
    """
    return LdlAndPivots(*_with_pivots(LDL, square(A), (as_flag("hermitian", hermitian), True)))


@op("linalg", out=True)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve`, from the results of `ldl_factor`. It has derivatives by B."""
    params = (as_flag("hermitian", hermitian),)
    column = as_column(_require_pivots(pivots, square(LD, "LD")))
    return over_batches(lambda b, ld, p: LDL_SOLVE(ld, b, p, params=params), require_rank("B", B, 2), LD, column)


def _info_of(factors: Tensor, a: Tensor) -> Tensor:
    return _first(diagonal(LU.unpacked(factors, a._layout, None)[0]) == 0)


@op("linalg", out=True)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionAndInfo:
    """`solve`, with the `info` of `lu_factor_ex`. The solution of a singular system is NaN."""
    factors = constant_lu(square(A))
    return SolutionAndInfo(
        solvers.solved(A, factors, B, left, as_flag("check_errors", check_errors)), _info_of(factors, A)
    )


@op("linalg", out=True)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv`, with the `info` of `lu_factor_ex`. The inverse of a singular matrix is NaN."""
    factors = constant_lu(square(A))
    return InverseAndInfo(inverse(A, factors, as_flag("check_errors", check_errors)), _info_of(factors, A))


@op("linalg", out=True)
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyAndInfo:
    """`cholesky`, with the size of the first leading block that is not positive definite as `info`, or 0.

    From that row on, the lower factor is NaN.
    """
    factor = solvers.cholesky_factor(A, upper, as_flag("check_errors", check_errors))
    return CholeskyAndInfo(factor, _first(diagonal(factor).isnan()))


def solve_by_cholesky(B: Tensor, factor: Tensor, upper: bool) -> Tensor:
    def solver(sides: Tensor, factor: Tensor) -> Tensor:
        if upper:
            return substitute(factor, substitute_adjoint(factor, sides, UPPER), UPPER)
        return substitute_adjoint(factor, substitute(factor, sides, LOWER), LOWER)

    return over_batches(solver, require_rank("B", B, 2), square(factor, "L"))


def invert_by_cholesky(factor: Tensor, upper: bool) -> Tensor:
    root = substitute(square(factor, "L"), identity(factor._layout), UPPER if upper else LOWER)
    return times_adjoint(root, root) if upper else adjoint_times(root, root)
