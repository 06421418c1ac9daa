"""How masks pass backwards through a weighted gather. Those of its transposes, and of its tangents, end there."""

from __future__ import annotations

from typing import Any

from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Mask, as_tensor, known, mask_of, masked
from numtensor.history.masks.tensors import as_counts, from_counts
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import constant


class Sampling(Dependence):
    """A pixel counts if a sample that counts reads it, and a weight if its position counts in any channel."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        if not plan.drops:
            return super().pull_back(plan, g, saved, edges)
        places, pixels, weights = saved[:3]
        mask = mask_of(g)

        def read_by(samples: Tensor | None) -> Tensor:
            images, channels, positions = plan.layout.shape
            varies = samples is not None and samples._layout.shape[-2:-1] not in ((), (1,))
            counts = as_counts(samples, plan.layout.resized((images, channels if varies else 1, positions)))
            ones = constant(1, plan.operands[2])
            return from_counts(plan.primitive.vjp(plan, counts, (places, None, ones), (None, True, None))[1])

        read = Mask(read_by, mask)
        positions = None if mask is None else mask.over((-2,))
        if mask is not None and pixels is not None and (kept := read.tensor()) is not None:
            pixels = where(kept, pixels, 0)
        if positions is not None and weights is not None:
            weights = where(positions, weights, 0)
        _, by_pixels, by_weights = plan.primitive.vjp(plan, as_tensor(g), (places, pixels, weights), edges)
        return None, masked(by_pixels, read, mask is None), masked(by_weights, known(positions), False)
