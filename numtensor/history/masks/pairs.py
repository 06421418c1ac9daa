"""How masks pass through the distances between all pairs of rows."""

from __future__ import annotations

from typing import Any

from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Mask, as_tensor, cleaned, derived, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import any_over, unless_full, with_rank
from numtensor.primitives.rule_helpers import is_final_pass
from numtensor.primitives.views import swap


def _across(plan: Plan, mask: Tensor, source: int, target: int) -> Tensor:
    """From the pairs to the points of an operand, or back. Those of the second lie along the result's columns."""
    mask = with_rank(mask, plan.layout.ndim)
    if 1 not in (source, target):
        return any_over(mask, [-1])
    return swap(any_over(mask, [-2 if source == OUT else -1]))


class BetweenPairs(Dependence):
    """A point counts if any of its pairs does. The rule itself leaves out the other pairs."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask = mask_of(g)
        grads = plan.primitive.vjp(plan, as_tensor(g), saved, edges, None if is_final_pass() else tensor_of(mask))

        def of_points(position: int) -> Mask | None:
            own = mask and derived(lambda tensor: _across(plan, tensor, OUT, position), mask)
            if own is not None:
                own.drops_rows, own.wider = True, None
            return own

        return [masked(grad, of_points(position), True) for position, grad in enumerate(grads)]

    def push_forward(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
        """Both tangents go through the rule together: the distance of a point to itself does not move."""
        tangent = plan.primitive.jvp(plan, list(map(cleaned, tangents)), args, out)
        moved = None
        for position, each in enumerate(tangents):
            if each is None:
                continue
            if (own := tensor_of(mask_of(each))) is None:
                return tangent
            pairs = _across(plan, own, position, OUT)
            moved = pairs if moved is None else moved | pairs
        return masked(tangent, known(unless_full(moved)), False)
