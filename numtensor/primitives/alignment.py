"""The forward algorithm of CTC as one primitive for all its steps.

In a step a path stays in its state, moves to the next, or skips one at a cost. The new score of a state is the
`logsumexp` of those three ways in, plus its emission. So a step's derivative is their mean, weighted by their softmax.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply2, apply3
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Primitive, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import contiguous_copy
from numtensor.primitives.pointwise import EXP, LOGADDEXP, MAXIMUM
from numtensor.primitives.rule_helpers import all_batched, is_final_pass
from numtensor.primitives.shape import cat, shift_along
from numtensor.primitives.views import detach, narrow, zeros


def _row(x: Tensor, place: int) -> Tensor:
    return narrow(x, x._layout.ndim - 2, place, 1)


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    """Towards the later states."""
    if abs(by) > x._layout.shape[-1]:
        by = int(math.copysign(x._layout.shape[-1], by))
    return shift_along(x, x._layout.ndim - 1, by, fill)


def _ways_in(scores: Tensor, rules: Tensor) -> list[Tensor]:
    return [scores, _shifted(scores, 1, -math.inf), _shifted(scores, 2, -math.inf) + _row(rules, 1)]


def _weights(scores: Tensor, rules: Tensor) -> list[Tensor]:
    """Of the three ways in, for all steps at once."""
    ways = _ways_in(scores, rules)
    best = detach(MAXIMUM(MAXIMUM(ways[0], ways[1]), ways[2]))
    chances = [EXP(way - best) for way in ways]
    total = chances[0] + chances[1] + chances[2]
    return [chance / total for chance in chances]


class _OverSamples(Primitive):
    def _check(self, operands: Values, shapes: Sequence[tuple[int, ...]]) -> None:
        for each, shape in zip(operands, shapes):
            if each.shape != shape or each.dtype is not operands[0].dtype or not each.is_contiguous:
                raise RuntimeError(f"{self.name}: expected a contiguous tensor of shape {list(shape)}, got {each}")

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return self(*map(contiguous_copy, all_batched(args, batched, size)))


class Alignment(_OverSamples):
    """(emissions, rules) -> the scores (..., steps + 1, states), from emissions (..., steps, states).

    The two rows of `rules` are constants: the first scores, and the cost of a skip into each state.
    """

    dependence = DependenceKind.PER_MATRIX
    saves = ((1, OUT),)

    def layout(self, operands: Values, params: None) -> Layout:
        *lead, steps, states = operands[0].shape
        self._check(operands, [(*lead, steps, states), (*lead, 2, states)])
        return operands[0].resized((*lead, steps + 1, states))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.alignment.planners(out.dtype).forward(operands[0])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        scores, rules = saved[OUT], saved[1]
        if is_final_pass():
            return apply3(ALIGNMENT_BACKWARD, *map(contiguous_copy, (g, scores, rules))), None
        steps, weights = plan.operands[0].shape[-2], _weights(scores, rules)
        found = [_row(g, steps)]
        for step in range(steps - 1, 0, -1):
            ways = [_shifted(found[-1] * _row(weight, step), -by, 0) for by, weight in enumerate(weights)]
            found.append(sum(ways, _row(g, step)))
        return cat(found[::-1], plan.layout.ndim - 2), None

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        weights, found = _weights(out, args[1]), [zeros(_row(out, 0)._layout)]
        for step in range(plan.operands[0].shape[-2]):
            ways = [_shifted(found[-1], by, 0) * _row(weight, step) for by, weight in enumerate(weights)]
            found.append(sum(ways, _row(tangents[0], step)))
        return cat(found, plan.layout.ndim - 2)


class AlignmentBackward(_OverSamples):
    """(the gradient of the scores, scores, rules) -> that of the emissions, in a pass that nothing differentiates."""

    differentiable = False

    def layout(self, operands: Values, params: None) -> Layout:
        *lead, rows, states = operands[0].shape
        self._check(operands, [(*lead, rows, states), (*lead, rows, states), (*lead, 2, states)])
        return operands[0].resized((*lead, rows - 1, states))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        return backend.alignment.planners(out.dtype).backward(out)


ALIGNMENT = Alignment("alignment")
ALIGNMENT_BACKWARD = AlignmentBackward("alignment_backward")


def alignment_scores(emissions: Tensor, rules: Tensor) -> Tensor:
    """As `Alignment` has them, for at least one step. Without its kernel, each step is a few ops."""
    if emissions._layout.dtype in backend_of(emissions).alignment.dtypes:
        return apply2(ALIGNMENT, contiguous_copy(emissions), contiguous_copy(rules))
    found = [_row(rules, 0)]
    for step in range(emissions._layout.shape[-2]):
        stays, moves, skips = _ways_in(found[-1], rules)
        found.append(LOGADDEXP(stays, LOGADDEXP(moves, skips)) + _row(emissions, step))
    return cat(found, emissions._layout.ndim - 2)
