"""The plan that lists where a mask holds."""

from __future__ import annotations

from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

LEAST_BLOCK = 1 << 13  # elements
MOST_BLOCKS = 256


def places(out: Layout, mask: Layout, shape: Ints) -> Run:
    """run(out, mask), for a dense vector of bools. Each row of `out` is an index into `shape`."""
    if not out.numel:
        return program([])
    block = max(LEAST_BLOCK, ceil_div(mask.numel, MOST_BLOCKS))
    blocks = ceil_div(mask.numel, block)
    plan = [mask.numel, block, out.shape[0], len(shape), *shape]
    counting = [Stage(cache.address("places.count"), plan, blocks, mask.numel)] if blocks > 1 else []
    listing = Stage(cache.address("places.coordinates"), plan, blocks, 4 * mask.numel + out.nbytes)
    return program([*counting, listing], scratch=8 * blocks)
