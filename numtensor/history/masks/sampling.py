"""How masks pass backwards through a weighted gather. Those of its transposes, and of its tangents, end there."""

from __future__ import annotations

from typing import Any

from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.dependence import Dependence
from numtensor.history.masks.masked import Mask, as_tensor, known, mask_of, masked
from numtensor.history.masks.tensors import as_counts, both, from_counts, with_rank
from numtensor.primitives.bilinear import Corners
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


class BilinearSampling(Dependence):
    """A pixel counts if a sample that counts reads it, and a coordinate if its position counts and is not clipped."""

    def pull_back(self, plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
        images, grid = saved[:2]
        mask = mask_of(g)
        count, channels, *points = plan.layout.shape

        def read_by(samples: Tensor | None) -> Tensor:
            varies = samples is not None and samples._layout.shape[-3:-2] not in ((), (1,))
            counts = as_counts(samples, plan.layout.resized((count, channels if varies else 1, *points)))
            return from_counts(Corners(plan, grid).readers(counts))

        read = Mask(read_by, mask)
        positions = None if mask is None else mask.over((-3,))
        if positions is not None:
            positions = with_rank(positions, 4).movedim(1, 3)
        free = Mask(lambda _: both(positions, Corners(plan, grid).is_free()))
        if mask is not None and images is not None and (kept := read.tensor()) is not None:
            images = where(kept, images, 0)
        harmless = grid if positions is None else where(positions, grid, 0)
        by_images, by_grid = plan.primitive.vjp(plan, as_tensor(g), (images, harmless), edges)
        return masked(by_images, read, mask is None), masked(by_grid, free, positions is None)
