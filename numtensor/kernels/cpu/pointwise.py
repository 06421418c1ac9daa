"""Plans for pointwise ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import abi, cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

DIRECT_TILE = 4096  # elements in a block when nothing is buffered
LONG_ROW = 256  # from here a row is worth a call of its own, in place of a copy that joins it to the next
ROW_LOOPS_FROM = 1 << 14  # elements from which broadcasting is worth compiling a loop of its own for
SHORTEST_ROW = 64  # of such a loop
INTERLEAVED_FROM = 4  # the cost of a transcendental function; LLVM interleaves cheap loops by itself
TRANSPOSED_ROWS = 32  # in a tile that has a transposed operand
# Functions of float64s that vectorise only in a loop of their own, and the elements that repay compiling it.
OWN_LOOPS = {"log_gamma_draw": "gamma_draws.log_gamma_draw", "log_gamma_slope": "gamma_draws.log_gamma_slope"}
OWN_LOOPS_FROM = 1024


def pointwise(name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run:
    """run(out, *operands) applies `scalar.lookup.scalar_function(name)`.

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
    steps = dims[-1][1:]
    names = [each.name for each in types]
    room = abi.TILE_BYTES // max(each.itemsize for each in types) // 2
    by_rows = False
    if all(step == 1 for step in steps) and sizes[-1] >= min(LONG_ROW, out.numel):
        tiles[-1] = DIRECT_TILE
    elif cost == 1 and out.numel >= ROW_LOOPS_FROM and steps[0] == max(steps) == 1 and sizes[-1] >= SHORTEST_ROW:
        by_rows, tiles[-2:] = True, (ceil_div(DIRECT_TILE, sizes[-1]), min(sizes[-1], DIRECT_TILE))
    elif min(sizes[-2:]) >= TRANSPOSED_ROWS and any(a == 1 < b for a, b in zip(dims[-2][1:], steps)):
        tiles[-2:] = TRANSPOSED_ROWS, min(sizes[-1], 2 * room // TRANSPOSED_ROWS)
    else:
        dense_rows = sizes[-1] >= LONG_ROW and max(steps) <= 1
        for place in (-1,) if dense_rows else (-1, -2, -3):
            tiles[place] = min(sizes[place], room)
            room = room // sizes[place] or 1

    if by_rows:
        body = cache.address("pointwise.row_loop", name, sum(1 << k for k, s in enumerate(steps[1:]) if not s), *names)
    elif name in OWN_LOOPS and out.numel >= OWN_LOOPS_FROM and set(names) == {"float64"}:
        body = cache.address(OWN_LOOPS[name])
    else:
        body = cache.address("pointwise.loop", name, int(cost >= INTERLEAVED_FROM), *names)
    plan = [body, by_rows, len(types), len(dims), workspace.KEY]
    for k, each in enumerate(types, 1):
        dense = all(min(tiles[d], sizes[d]) == 1 or dims[d][k] == math.prod(tiles[d:][1:]) for d in (-1, -2, -3))
        plan += (0 if dense or by_rows else cache.address("copy.copier", each.itemsize), each.itemsize)
    for (size, *moves), tile in zip(dims, tiles):
        plan += (size, tile, ceil_div(size, tile), *(step * each.itemsize for step, each in zip(moves, types)))
    blocks = math.prod(map(ceil_div, sizes, tiles))
    work = out.numel * sum(each.itemsize for each in types) * cost // 2
    return program([Stage(cache.address("pointwise.driver"), plan, blocks, work)], scalars)
