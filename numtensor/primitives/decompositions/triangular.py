"""Decompositions with a triangular factor: LU, QR and LDL. At a singular factor the derivatives are NaN."""

from __future__ import annotations

import math
from typing import NoReturn

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.complex import conjugate
from numtensor.primitives.copies import cast
from numtensor.primitives.decompositions.functions import pseudoinverse
from numtensor.primitives.decompositions.packed import (
    Decomposition,
    as_column,
    columns,
    identity,
    is_diagonal,
    pack,
    rounding,
    rows,
    side_by_side,
    stacked,
)
from numtensor.primitives.decompositions.spectral import SVD, decompose
from numtensor.primitives.indexing import gather, scatter
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.solvers import (
    LOWER,
    UPPER,
    MatrixPrimitive,
    Triangle,
    adjoint,
    adjoint_times,
    lower_half,
    substitute,
    substitute_adjoint,
    times_adjoint,
    with_nan_pivots,
)
from numtensor.primitives.views import detach, expand, swap, zeros

UNIT_LOWER = Triangle(upper=False, unit=True)


def _over_upper(x: Tensor, upper: Tensor) -> Tensor:
    """x @ inv(upper)"""
    return swap(substitute(swap(upper), swap(x), LOWER))


def _over_adjoint_of_upper(x: Tensor, upper: Tensor) -> Tensor:
    """x @ inv(upper).mH"""
    return adjoint(substitute(upper, adjoint(x), UPPER))


class RowOrder(MatrixPrimitive):
    """From a column of pivots, for each row of L @ U the row of the matrix that it is. params: the count of rows."""

    may_raise = True
    differentiable = False

    def result(self, operands: Values, params: int) -> Layout:
        return operands[0].resized((*operands[0].shape[:-2], params, 1), dtypes.int64)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return super().kernel(backend, out, operands, None)


def row_order(pivots: Tensor, count: int) -> Tensor:
    return apply1(ROW_ORDER, as_column(pivots), count)


def exchanged(x: Tensor, order: Tensor) -> Tensor:
    """P.mT @ x"""
    return gather(x, expand(order, x._layout.shape), x._layout.ndim - 2)


def exchanged_back(x: Tensor, order: Tensor) -> Tensor:
    """P @ x"""
    return scatter(zeros(x._layout), expand(order, x._layout.shape), x, x._layout.ndim - 2, "sum")


class Lu(Decomposition):
    """L and U in one matrix, and the pivots. params: whether rows are exchanged, and whether a pivot of 0 raises.

    In the leading square, inv(L) @ da @ inv(U) is the sum of inv(L) @ dL below the diagonal and dU @ inv(U) above it.
    """

    may_raise = True
    saves = ((OUT,),)

    def _parts(self, plan: Plan, packed: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Both factors, their square parts L and U, and the order of the rows."""
        both, pivots = self.unpacked(packed, plan.operands[0], plan.params)
        least = pivots._layout.shape[-1]
        square = columns(rows(both, 0, least), 0, least)
        lower = where(is_diagonal(square), 1, LOWER.of(square))
        return both, lower, UPPER.of(square), row_order(cast(detach(pivots), dtypes.int32), both._layout.shape[-2])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        m, n = plan.operands[0].shape[-2:]
        k = min(m, n)
        both, lower, upper, order = self._parts(plan, saved[OUT])
        by_both = self.unpacked(g, plan.operands[0], plan.params)[0]
        by_square = columns(rows(by_both, 0, k), 0, k)
        below = adjoint_times(lower, UNIT_LOWER.of(by_square))
        above = times_adjoint(UPPER.of(by_square), upper)
        if n > k:
            below = below - times_adjoint(columns(by_both, k, n), columns(both, k, n))
        if m > k:
            above = above - adjoint_times(rows(both, k, m), rows(by_both, k, m))
        by_a = substitute_adjoint(lower, UNIT_LOWER.of(below) + UPPER.of(above), UNIT_LOWER)
        if m > k:
            by_a = stacked(by_a, rows(by_both, k, m))
        by_a = _over_adjoint_of_upper(by_a, with_nan_pivots(upper, upper == 0))
        if n > k:
            by_a = side_by_side(by_a, substitute_adjoint(lower, columns(by_both, k, n), UNIT_LOWER))
        return (exchanged_back(by_a, order),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        m, n = plan.operands[0].shape[-2:]
        k = min(m, n)
        both, lower, upper, order = self._parts(plan, out)
        da = exchanged(tangents[0], order)
        divided = _over_upper(columns(da, 0, k), with_nan_pivots(upper, upper == 0))
        inner = substitute(lower, rows(divided, 0, k), UNIT_LOWER)
        below = UNIT_LOWER.of(inner)
        above = UPPER.of(inner)
        moved = matmul(lower, below) + matmul(above, upper)
        if m > k:
            moved = stacked(moved, rows(divided, k, m) - matmul(rows(both, k, m), above))
        if n > k:
            beside = substitute(lower, columns(da, k, n), UNIT_LOWER) - matmul(below, columns(both, k, n))
            moved = side_by_side(moved, beside)
        return pack(plan.layout, moved, zeros(out._layout.resized((*out._layout.shape[:-1], k))))


class Qr(Decomposition):
    """R without its rows of zeros, and Q. params: (the count of Q's columns,), which for the rules is not 0.

    In the leading square, Q.mH @ da @ inv(R) is the sum of Q.mH @ dQ, which is skew, and the triangle dR @ inv(R).
    """

    saves = ((OUT,),)

    def _parts(self, plan: Plan, packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """R, and Q's columns that multiply it and that do not."""
        r, q = self.unpacked(packed, plan.operands[0], plan.params)
        k = r._layout.shape[-2]
        return r, columns(q, 0, k), columns(q, k, plan.params[0])

    def _divisor(self, r: Tensor) -> Tensor:
        """R's leading square. A column that depends on the earlier ones leaves a pivot that is mere rounding."""
        square = columns(r, 0, r._layout.shape[-2])
        sizes = detach(square).abs()
        return with_nan_pivots(square, sizes <= sizes.amax(-2, True) * rounding(r))

    def _fixed_vectors(self, q: Tensor, rest: Tensor) -> Tensor:
        """Z such that the complete Q maps the columns of [[Z], [I]] to themselves.

        A product of k reflections moves only k dimensions. That it goes on doing so settles how its last columns turn
        among themselves, which the matrix alone would leave open.
        """
        k = q._layout.shape[-1]
        top = rows(q, 0, k)
        moved = identity(top._layout) - top
        values, u, vh = decompose(SVD, detach(moved), has_derivatives=False)
        is_kept = values > math.sqrt(rounding(q))  # LAPACK skips the reflection of a column that needs none
        return matmul(pseudoinverse(moved, u, values, vh, is_kept), rows(rest, 0, k))

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        a = plan.operands[0]
        if not a.numel:
            return (zeros(a),)
        m, n = a.shape[-2:]
        r, q, rest = self._parts(plan, saved[OUT])
        by_r, by_q, by_rest = self._parts(plan, g)
        by_r = UPPER.of(by_r)
        if rest._layout.numel:
            fixed = self._fixed_vectors(q, rest)
            leaning = times_adjoint(rest, fixed)
            along = times_adjoint(by_rest, fixed)
            across = adjoint_times(by_rest, leaning - q) - adjoint_times(rest, along)
            by_q = by_q + matmul(rest, across) - matmul(q, adjoint_times(leaning, along))
        if n > m:
            by_q = by_q + matmul(q, times_adjoint(columns(r, m, n), columns(by_r, m, n)))
        k = min(m, n)
        half = lower_half(times_adjoint(columns(r, 0, k), columns(by_r, 0, k)) - adjoint_times(by_q, q))
        by_a = _over_adjoint_of_upper(by_q + matmul(q, half + adjoint(half)), self._divisor(r))
        return (side_by_side(by_a, matmul(q, columns(by_r, m, n))) if n > m else by_a,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        if not plan.operands[0].numel:
            return zeros(plan.layout)
        (da,) = tangents
        r, q, rest = self._parts(plan, out)
        divided = _over_upper(columns(da, 0, q._layout.shape[-1]), self._divisor(r))
        inner = adjoint_times(q, divided)
        triangle = adjoint(lower_half(inner + adjoint(inner)))
        turning = inner - triangle
        dq = divided - matmul(q, triangle)
        dr = UPPER.of(adjoint_times(q, da) - matmul(turning, r))
        if rest._layout.numel:
            fixed = self._fixed_vectors(q, rest)
            leaning = times_adjoint(rest, fixed)
            across = adjoint_times(rest, dq)
            among = matmul(matmul(rest, across) + matmul(leaning, turning), fixed)
            dq = side_by_side(dq, times_adjoint(leaning - q, across) - among)
        return pack(plan.layout, dr, dq)


class Reflectors(Decomposition):
    """R and the Householder vectors in one matrix, and their scales."""

    differentiable = False


def _no_derivative_of_ldl() -> NoReturn:
    raise NotImplementedError("LDL factors have no derivatives; use linalg.solve, lu_factor or cholesky")


class Ldl(Decomposition):
    """L and D in one matrix, and the pivots. params: whether it is Hermitian, and whether a pivot of 0 raises."""

    may_raise = True

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        _no_derivative_of_ldl()

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        _no_derivative_of_ldl()


class LdlSolve(MatrixPrimitive):
    """(factors, b, a column of pivots). params: (whether the matrix is Hermitian,), or else it is symmetric."""

    may_raise = True
    dependence = DependenceKind.SOLVE
    saves = ((OUT,), (0, 2), ())
    like = 1

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if wanted[0]:
            _no_derivative_of_ldl()
        if plan.params[0]:
            return None, self(saved[0], g, saved[2], params=plan.params), None
        return None, conjugate(self(saved[0], conjugate(g), saved[2], params=plan.params)), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        if tangents[0] is not None:
            _no_derivative_of_ldl()
        return self(args[0], tangents[1], args[2], params=plan.params)


ROW_ORDER = RowOrder("row_order")
LU = Lu("lu")
QR = Qr("qr")
GEQRF = Reflectors("geqrf")
LDL = Ldl("ldl")
LDL_SOLVE = LdlSolve("ldl_solve")
