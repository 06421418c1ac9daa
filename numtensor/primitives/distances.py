"""Distances between all pairs of rows. The differences are in memory only for derivatives beyond a plain gradient."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, apply2
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Primitive, ShortCut, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.norms import slope_of
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import sum_to
from numtensor.primitives.rule_helpers import all_batched, is_final_pass, sum_of_terms
from numtensor.primitives.views import expand, reshape


def _along_pairs(points: Tensor, position: int) -> Tensor:
    """(..., P, 1, M) for the first operand, and (..., 1, R, M) for the second."""
    *stack, count, depth = points._layout.shape
    return reshape(points, (*stack, 1, count, depth) if position else (*stack, count, 1, depth))


class Distances(Primitive):
    """(a, b): (..., P, R) from (..., P, M) and (..., R, M), with one dtype and the same leading dims.

    params: the order of the norm, which is 1 or 2.
    """

    dependence = DependenceKind.PAIRS
    saves = ((0, 1, OUT), (0, 1, OUT))
    refined_by = 2  # the result, which is found again if a program has filled its diagonal, for example

    def layout(self, operands: Values, params: int) -> Layout:
        a, b = operands
        if (a.dtype, a.shape[:-2], a.shape[-1]) != (b.dtype, b.shape[:-2], b.shape[-1]):
            raise RuntimeError(f"{self.name}: {a} and {b} do not fit")
        return a.resized((*a.shape[:-1], b.shape[-2]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int) -> Run:
        return backend.distances.planners(out.dtype).distances(out, operands[0], operands[1], params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values, counts: Tensor | None = None) -> Values:
        """Pairs outside the mask `counts` add nothing. The kernel knows them by their gradient of 0."""
        a, b, lengths = saved
        if is_final_pass():
            lengths = apply2(self, a, b, plan.params) if lengths is None else lengths
            return [
                want and apply(GRADIENT, g, lengths, a, b, params=(k, plan.params)) for k, want in enumerate(wanted)
            ]
        points = _along_pairs(a, 0), _along_pairs(b, 1)
        gaps, dims = points[0] - points[1], (plan.layout.ndim,)
        if counts is not None:
            gaps = where(reshape(counts, (*counts._layout.shape, 1)), gaps, 1)
        by_gaps = slope_of(gaps, plan.params, dims).pulled_back(g, gaps, dims)
        by_a = wanted[0] and reshape(sum_to(by_gaps, points[0]._layout.shape), a._layout.shape)
        return by_a, wanted[1] and -reshape(sum_to(by_gaps, points[1]._layout.shape), b._layout.shape)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        (da, db), dims = tangents, (plan.layout.ndim,)
        gaps = _along_pairs(args[0], 0) - _along_pairs(args[1], 1)
        moves = sum_of_terms(None if da is None else _along_pairs(da, 0), None if db is None else -_along_pairs(db, 1))
        moves = expand(moves, gaps._layout.shape)
        return slope_of(gaps, plan.params, dims).pushed_forward(moves, gaps, dims, plan.layout.shape)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(*all_batched(args, batched, size), params=plan.params)


class DistanceGradient(ShortCut):
    """(g, distances, a, b). params: the position of the operand whose gradient it is, and the order."""

    differentiable = False

    def layout(self, operands: Values, params: tuple[int, int]) -> Layout:
        points = operands[2 + params[0]]
        return points.resized(points.shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: tuple[int, int]) -> Run:
        return backend.distances.planners(out.dtype).gradient(out, operands, *params)


DISTANCES = Distances("distances")
GRADIENT = DistanceGradient("distance_gradient")
