"""How masks pass through all the steps of a recurrent layer."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import apply1
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Mask, as_tensor, known, mask_of, masked
from numtensor.history.masks.tensors import as_counts, can_read, from_counts, is_seen_to_be_spoiled, unless_full
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import CUMSUM
from numtensor.primitives.shape import flip
from numtensor.primitives.views import narrow, reshape

_DRIVEN, _INITIAL, _TRACE = 0, 3, 4  # among the operands


class Recurring(Dependence):
    """A state of a sequence counts if any element of it, or of a later one, does.

    So a NaN in the padding after a sequence's end stays out of the weights' gradients, as it does step by step.
    """

    def _counting_states(self, plan: Plan, mask: Mask) -> Tensor | None:
        """As (steps + 1, batch, 1)."""
        if (used := mask.over((-4, -1))) is None:
            return None
        _, count, batch, _ = plan.layout.shape
        counts = reshape(as_counts(used, plan.layout.resized((1, count, batch, 1))), (count, batch, 1))
        later = apply1(CUMSUM, counts, 0) if plan.params.reverse else flip(apply1(CUMSUM, flip(counts, (0,)), 0), (0,))
        return unless_full(from_counts(later))

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        mask = mask_of(g)
        states = None if mask is None else self._counting_states(plan, mask)
        if states is None:
            return super().pull_back(plan, g, saved, edges)
        _, count, batch, _ = plan.layout.shape
        steps = narrow(states, 0, plan.params.after, count - 1)
        factors = list(saved)
        if not can_read(plan.layout) or is_seen_to_be_spoiled(saved[OUT]):  # finite states have finite slopes
            for place, own in ((_DRIVEN, steps), (_TRACE, reshape(states, (count, 1, batch, 1))), (OUT, states)):
                factors[place] = where(own, saved[place], 0)
        grads = list(plan.primitive.vjp(plan, as_tensor(g), factors, edges))
        sequences = narrow(states, 0, count - 1 if plan.params.reverse else 0, None)
        for place, own in ((_DRIVEN, steps), (_INITIAL, sequences)):
            grads[place] = masked(grads[place], known(unless_full(own), drops_rows=True), True)
        return grads
