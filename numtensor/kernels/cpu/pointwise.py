"""Plans for pointwise ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.dtypes import dtype
from numtensor.kernels.cpu import abi, cache
from numtensor.kernels.cpu.program import Run, Stage, ceil_div, program
from numtensor.layout import Layout, collapse

DIRECT_TILE = 4096  # elements in a block when nothing is buffered
LONG_ROW = 256  # from here a row is worth a call of its own, in place of a copy that joins it to the next


def pointwise(name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run:
    """run(out, *operands) applies `kernels.functions.scalar_function(name)`.

    An operand given as a dtype is passed as a number.
    `out` may be one of the operands. `cost` is the time for an element, in copies of it.
    """
    scalars = {k: each for k, each in enumerate(operands, 1) if isinstance(each, dtype)}
    if not out.numel:
        return program([], scalars)
    types = [each if isinstance(each, dtype) else each.dtype for each in (out, *operands)]
    strides = [
        (0,) * out.ndim if isinstance(each, dtype) else each.broadcast_strides(out.shape) for each in (out, *operands)
    ]
    dims = collapse((out.shape[dim], *(each[dim] for each in strides)) for dim in out.order)
    dims = [(1,) + (0,) * len(types)] * (3 - len(dims)) + dims

    sizes = [dim[0] for dim in dims]
    tiles = [1] * len(dims)
    if all(stride == 1 for stride in dims[-1][1:]) and sizes[-1] >= min(LONG_ROW, out.numel):
        tiles[-1] = DIRECT_TILE
    else:
        room = abi.TILE_BYTES // max(each.itemsize for each in types) // 2
        dense_rows = sizes[-1] >= LONG_ROW and all(stride <= 1 for stride in dims[-1][1:])
        for place in (-1,) if dense_rows else (-1, -2, -3):
            tiles[place] = min(sizes[place], room)
            room = room // sizes[place] or 1

    plan = [cache.address("pointwise.loop", name, *(each.name for each in types)), len(types), len(dims)]
    for k, each in enumerate(types, 1):
        dense = all(min(tiles[d], sizes[d]) == 1 or dims[d][k] == math.prod(tiles[d:][1:]) for d in (-1, -2, -3))
        plan += (0 if dense else cache.address("copy.copier", each.itemsize), each.itemsize)
    for (size, *steps), tile in zip(dims, tiles):
        plan += (size, tile, ceil_div(size, tile), *(step * each.itemsize for step, each in zip(steps, types)))
    blocks = math.prod(map(ceil_div, sizes, tiles))
    work = out.numel * sum(each.itemsize for each in types) * cost // 2
    return program([Stage(cache.address("pointwise.driver"), plan, blocks, work)], scalars)
