"""Plans for fused kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.dtypes import BY_NAME, dtype
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import abi, cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.planning.fusion import Formula, Total

TILE = 2048  # elements
LONG_ROW = 256
MAX_BLOCKS = 32  # with totals, since each block has partial sums of its own


def fused(formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run:
    """run(*operands) over the shape of `frame`, in its order. An operand given as a dtype is passed as a number."""
    without_totals = [x.layout if isinstance(x, Total) else x for x in operands]
    layouts = [None if isinstance(x, dtype) else x for x in without_totals]
    sizes = [BY_NAME[name].itemsize for name in formula.operands]
    strides = [each.broadcast_strides(frame.shape) if each else (0,) * frame.ndim for each in layouts]
    dims = collapse((frame.shape[dim], *(each[dim] for each in strides)) for dim in frame.order)
    dims = [(1,) + (0,) * len(operands)] * (3 - len(dims)) + dims
    totals = {k: x for k, x in enumerate(operands) if isinstance(x, Total)}

    room = min(TILE, abi.FUSED_BUFFER_BYTES // len(operands) // max(sizes) // 64 * 64)
    tile_bytes, tiles = room * max(sizes), [1] * len(dims)
    is_long = dims[-1][0] >= LONG_ROW and max(dims[-1][1:]) <= 1
    for place in (-1,) if is_long else (-1, -2, -3):
        tiles[place] = min(dims[place][0], room)
        room = room // dims[place][0] or 1
    count = math.prod(ceil_div(dim[0], tile) for dim, tile in zip(dims, tiles))
    per_block = max(ceil_div(count, MAX_BLOCKS), 4) if totals else 1
    blocks = ceil_div(count, per_block)

    body = cache.address("fused.body", formula.register())
    plan = [body, len(operands), len(dims), count, per_block, tile_bytes, workspace.KEY]
    stored = dict(formula.stores)
    finishing = []
    scratch = 0
    for k, size in enumerate(sizes):
        if k in totals:
            name = formula.operands[k]
            numel = totals[k].layout.span
            plan += (0, cache.address("fused.accumulator", name), size, numel, scratch)
            finish = cache.address("fused.finish", name)
            finishing.append(Stage(finish, (k, len(operands), scratch, numel, blocks, totals[k].divisor)))
            scratch += 8 * numel * blocks
            continue
        dense = all(tiles[d] == 1 or dims[d][k + 1] == math.prod(tiles[d:][1:]) for d in (-1, -2, -3))
        copier = 0 if dense or k in formula.uniform else cache.address("copy.copier", size)
        plan += (copier * (k in formula.loads), copier * (k in stored), size, 0, 0)
    in_memory = [8 if k in totals else size for k, size in enumerate(sizes)]
    for (size, *steps), tile in zip(dims, tiles):
        plan += (size, tile, ceil_div(size, tile), *(step * each for step, each in zip(steps, in_memory)))
    work = frame.numel * (sum(sizes[k] for k in (*formula.loads, *stored)) + 4 * cost) // 2
    scalars = {k: x for k, x in enumerate(operands) if isinstance(x, dtype)}
    return program([Stage(cache.address("fused.driver"), plan, blocks, work), *finishing], scalars, scratch)
