"""Plans for fused kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.dtypes import BY_NAME, dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.pointwise import INTERLEAVED_FROM, ROW_LOOPS_FROM
from numtensor.kernels.cpu.runtime import abi, cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.planning.fusion import Formula, Total

TILE = 2048  # elements
LONG_ROW = 256  # from here a row is worth a call of its own, in place of copies that join it to the next
LONG_UNIFORM_BYTES = 512  # the same, if an operand has one value to a row, so that each tile would need new copies
MAX_BLOCKS = 32  # with totals, since each block has partial sums of its own
TERMS_PER_PARTIAL = 32  # with fewer, clearing and adding up the blocks' partial sums costs as much as making them
MOST_INTERLEAVED = 12  # statements; a longer formula has enough to do while one of its steps waits


def walked_dims(frame: Layout, layouts: Sequence[Layout | None]) -> list[Ints]:
    """At least three dims, from the outermost. Each is a size, and a stride for each operand."""
    strides = [each.broadcast_strides(frame.shape) if each else (0,) * frame.ndim for each in layouts]
    dims = collapse((frame.shape[dim], *(each[dim] for each in strides)) for dim in frame.order)
    return [(1,) + (0,) * len(layouts)] * (3 - len(dims)) + dims


def body_for(formula: Formula, cost: int) -> int:
    """The address of the loop `native.fused.body`."""
    is_interleaved = cost >= INTERLEAVED_FROM and len(formula.statements) <= MOST_INTERLEAVED
    return cache.address("fused.body", formula.register(), int(is_interleaved))


def _tiles(dims: list[Ints], room: int, by_rows: bool) -> list[int]:
    tiles = [1] * len(dims)
    for place in (-1, -2) if by_rows else (-1, -2, -3):
        tiles[place] = min(dims[place][0], room)
        room = room // dims[place][0] or 1
    return tiles


def _blocks_for_totals(dims: list[Ints], tiles: list[int], totals: dict[int, Total]) -> tuple[int, dict[int, int]]:
    """The tiles in a block, and the totals of which each block has a part to itself, with that part's length.

    Those keep the outermost dim, as the sums of rows do. Of any other total, each block has partial sums.
    """
    counts = [ceil_div(dim[0], tile) for dim, tile in zip(dims, tiles)]
    outer = next((place for place, dim in enumerate(dims) if dim[0] > 1), 0)
    size, *steps = dims[outer]
    parted = [k for k, total in totals.items() if steps[k] * size == total.layout.span]
    largest = max((total.layout.span for k, total in totals.items() if k not in parted), default=1)
    most = max(2, min(MAX_BLOCKS, math.prod(dim[0] for dim in dims) // (TERMS_PER_PARTIAL * largest)))
    per_block = max(ceil_div(math.prod(counts), most), 4)
    if not parted or size < MAX_BLOCKS // 2:
        return per_block, {}
    inner_tiles = math.prod(counts[outer + 1 :])
    outer_tiles = ceil_div(per_block, inner_tiles)
    return outer_tiles * inner_tiles, {k: outer_tiles * tiles[outer] * steps[k] for k in parted}


def fused(formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run:
    """run(*operands) over the shape of `frame`, in its order. An operand given as a dtype is passed as a number."""
    without_totals = [x.layout if isinstance(x, Total) else x for x in operands]
    dims = walked_dims(frame, [None if isinstance(x, dtype) else x for x in without_totals])
    sizes = [BY_NAME[name].itemsize for name in formula.operands]
    totals = {k: x for k, x in enumerate(operands) if isinstance(x, Total)}

    row, *row_steps = dims[-1]
    still = [k for k in formula.loads if not row_steps[k]] if frame.numel >= ROW_LOOPS_FROM else []
    is_long = row >= LONG_ROW or (bool(still) and row * max(sizes) >= LONG_UNIFORM_BYTES)
    by_rows = is_long and max(row_steps) <= 1
    if by_rows:
        formula = formula.with_uniform(still)
    room = min(TILE, abi.FUSED_BUFFER_BYTES // len(operands) // max(sizes) // 64 * 64)
    tiles = _tiles(dims, room, by_rows)
    count = math.prod(ceil_div(dim[0], tile) for dim, tile in zip(dims, tiles))
    per_block, parts = _blocks_for_totals(dims, tiles, totals) if totals else (1, {})
    blocks = ceil_div(count, per_block)

    plan = [body_for(formula, cost), len(operands), len(dims), count, per_block, room * max(sizes), workspace.KEY]
    plan.append(by_rows)
    stored = dict(formula.stores)
    finishing = []
    scratch = 0
    for k, size in enumerate(sizes):
        if k in totals:
            name = formula.operands[k]
            numel = totals[k].layout.span
            own = parts.get(k, numel)
            plan += (0, cache.address("fused.accumulator", name), size, own, scratch, 0 if k in parts else own)
            finish = k, len(operands), scratch, numel, 1 if k in parts else blocks, totals[k].divisor
            finishing.append(Stage(cache.address("fused.finish", name), finish))
            scratch += 8 * own * blocks
            continue
        checked = (-1,) if by_rows else (-1, -2, -3)
        dense = all(tiles[d] == 1 or dims[d][k + 1] == math.prod(tiles[d:][1:]) for d in checked)
        copier = 0 if dense or k not in formula.walked else cache.address("copy.copier", size)
        plan += (copier * (k in formula.loads), copier * (k in stored), size, 0, 0, 0)
    in_memory = [8 if k in totals else size for k, size in enumerate(sizes)]
    for (size, *steps), tile in zip(dims, tiles):
        plan += (size, tile, ceil_div(size, tile), *(step * each for step, each in zip(steps, in_memory)))
    work = frame.numel * (sum(sizes[k] for k in (*formula.loads, *stored)) + 4 * cost) // 2
    scalars = {k: x for k, x in enumerate(operands) if isinstance(x, dtype)}
    return program([Stage(cache.address("fused.driver"), plan, blocks, work), *finishing], scalars, scratch)
