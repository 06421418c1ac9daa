"""Plans for the moments behind `var` and `std`."""

from __future__ import annotations

import math

from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

BLOCK = 1 << 14  # elements
COLUMNS = 1024  # of a tile, whose four rows of float64s stay in the first cache
ENOUGH_BLOCKS = 16
# A sum of squares loses up to a factor of its count to the first element's distance from the mean.
MOST_FOR_ONE_PASS = 1 << 22
SCRATCH = 2


def _grouped(shape: Ints, dims: Ints) -> list[int]:
    """(lead, outer, middle, count, inner), of which the second and the fourth are reduced."""
    sizes, place = [1] * 5, 4
    for dim in reversed(range(len(shape))):
        if shape[dim] > 1:
            place_is_reduced = place % 2 == 1
            if (dim in dims) != place_is_reduced:
                place -= 1
            sizes[place] *= shape[dim]
    return sizes


def moments(out: Layout, source: Layout, dims: Ints) -> Run:
    """run(out, source) for at most two runs of dims. See `native.spreads.moments` for the four parts of `out`."""
    if not out.numel:
        return program([])
    lead, outer, middle, count, inner = _grouped(source.shape, dims)
    sets, members = lead * middle * inner, outer * count
    if inner > 1:
        lines, across, tile = lead * middle, inner, min(inner, COLUMNS)
    else:
        lines, across, tile = lead, middle, min(middle, ceil_div(BLOCK, members), COLUMNS)
    chunk = ceil_div(BLOCK, tile) if inner > 1 else BLOCK
    tiles, chunks = ceil_div(across, tile), ceil_div(count, chunk)
    splits = min(outer * chunks, ceil_div(ENOUGH_BLOCKS, lines * tiles), ceil_div(source.numel, BLOCK))

    stages, places, staged = staging.contiguous([source], SCRATCH)
    staged = ceil_div(staged, 64) * 64
    sums = cache.address("spreads.sums", source.dtype.name)
    finish = [staged, sets, splits, members, COLUMNS]
    needs_two = not source.dtype.has_wider_accumulator or members > MOST_FOR_ONE_PASS
    for is_first in (True, False) if needs_two else (True,):
        plan = [*places, staged, is_first, sets, outer, middle, count, inner, splits, tile, tiles, chunk, chunks]
        stages.append(Stage(sums, plan, math.prod((lines, tiles, splits)), 2 * source.nbytes))
        stages.append(Stage(cache.address("spreads.moments"), finish, ceil_div(sets, COLUMNS), 32 * sets * splits))
    return program(stages, scratch=staged + 32 * sets * splits)
