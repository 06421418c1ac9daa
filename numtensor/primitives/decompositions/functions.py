"""Functions of a matrix whose rules are written with the functions themselves, and so hold where values repeat."""

from __future__ import annotations

from numtensor.core.dispatch import apply1, apply2
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.primitives.decompositions.packed import (
    KnownValue,
    as_column,
    as_row,
    columns,
    rows,
    side_by_side,
    stacked,
)
from numtensor.primitives.linalg import MATMUL, matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.rule_helpers import sum_of_terms
from numtensor.primitives.solvers import MatrixPrimitive, adjoint, adjoint_times, times_adjoint
from numtensor.primitives.views import detach, zeros


class MatrixExp(MatrixPrimitive):
    saves = ((0,),)

    def _along(self, a: Tensor, direction: Tensor) -> Tensor:
        """The exponential of [[a, direction], [0, a]] has the derivative in its corner."""
        if not a._layout.numel:
            return direction
        n = a._layout.shape[-1]
        scale = detach(direction).abs().amax((-2, -1), True).clamp_min(1)  # a long one would cost more squarings
        block = stacked(side_by_side(a, direction / scale), side_by_side(zeros(a._layout), a))
        return columns(rows(apply1(self, block), 0, n), n, 2 * n) * scale

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (self._along(adjoint(saved[0]), g),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return self._along(args[0], tangents[0])


class Pseudoinverse(KnownValue):
    """(a, u, ratios, vh, x) for a matrix that is not wide. All but `a` are constants; see `Truncation`.

    The rule is Golub and Pereyra's, for a rank that stays as it is. No product has the larger side twice.
    """

    saves = ((0, 1, 2, 3, OUT), (), (), (), ())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        a, x = saved[0], saved[OUT]
        projector = matmul(x, a)
        inner = times_adjoint(g, x)
        outside = adjoint_times(g, times_adjoint(x, x))
        by_rows = adjoint(inner) - matmul(adjoint(inner), projector) - inner
        by_kept = adjoint_times(x, by_rows) + outside - matmul(a, matmul(x, outside))
        return _truncated(by_kept, a - matmul(a, projector), x, *saved[1:4]), None, None, None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        a, x = args[0], out
        projector = matmul(x, a)
        kept = _truncated(tangents[0], a - matmul(a, projector), x, *args[1:4])
        inner = matmul(x, kept)
        outside = times_adjoint(times_adjoint(x, x), kept)
        by_rows = adjoint(inner) - times_adjoint(projector, inner) - inner
        return outside + matmul(by_rows - matmul(outside, a), x)


class Truncation(KnownValue):
    """(d, rest, x, u, ratios, vh, b): the change of the part of a matrix that a pseudoinverse keeps, for its change d.

    The singular vectors that are kept lean towards the `rest`, unless that is 0. So the change b solves

        b - rest @ b.mH @ x.mH - x.mH @ b.mH @ rest = d

    for the pseudoinverse x. That equation is its own transpose, and gives the derivatives. The singular vectors u and
    vh are constants that only serve to solve it. `ratios` has dropped / kept for each such pair of values, and else 0.
    """

    saves = ((1, 2, 3, 4, 5), (1, 2, 3, 4, 5, OUT), (1, 2, 3, 4, 5, OUT), (), (), (), ())

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        rest, x, b = saved[1], saved[2], saved[OUT]
        by_d = _truncated(g, *saved[1:6])
        by_rest = wanted[1] and matmul(by_d, matmul(x, b)) + matmul(b, matmul(x, by_d))
        by_x = wanted[2] and times_adjoint(adjoint_times(by_d, rest), b) + times_adjoint(adjoint_times(b, rest), by_d)
        return by_d, by_rest, by_x, None, None, None, None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        def coupled(rest: Tensor | None, x: Tensor | None) -> Tensor | None:
            if rest is None or x is None:
                return None
            return times_adjoint(rest, matmul(x, out)) + adjoint_times(x, adjoint_times(out, rest))

        moved = sum_of_terms(tangents[0], coupled(tangents[1], args[2]), coupled(args[1], tangents[2]))
        return _truncated(moved, *args[1:6])


MATRIX_EXP = MatrixExp("matrix_exp")
PSEUDOINVERSE = Pseudoinverse("pseudoinverse")
TRUNCATION = Truncation("truncation")


def _truncated(d: Tensor, rest: Tensor, x: Tensor, u: Tensor, ratios: Tensor, vh: Tensor) -> Tensor:
    fixed = detach(d)
    inner = times_adjoint(adjoint_times(u, fixed), vh)
    leaning = (inner * ratios + adjoint(inner)) * (ratios / (1 - ratios * ratios))
    return TRUNCATION(d, rest, x, u, ratios, vh, fixed + matmul(u, matmul(leaning, vh)))


def kept_reciprocals(values: Tensor, is_kept: Tensor) -> Tensor:
    return where(is_kept, 1 / values, 0)


def pseudoinverse(a: Tensor | None, u: Tensor, values: Tensor, vh: Tensor, is_kept: Tensor) -> Tensor:
    """From the constant factors of `a`, which is not wide. With None for `a` the result is a constant too."""
    reciprocals = kept_reciprocals(values, is_kept)
    x = apply2(MATMUL, as_column(reciprocals) * vh, u, (True, True))
    if a is None:
        return x
    ratios = as_column(where(is_kept, 0, values)) * as_row(reciprocals)
    return PSEUDOINVERSE(a, u, ratios + ratios.mT, vh, x)
