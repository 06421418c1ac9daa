"""Plans for matrix products. How the depth is cut depends on the layouts alone, so threads never change the bits.

The depth is the dim that is summed over. Costs are rough counts of cycles.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.copy import copy_pieces, whole
from numtensor.kernels.cpu.runtime import abi, cache, threads, workspace
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import (
    THREADED_CYCLES,
    TOTAL_SPAN,
    evenly,
    registers,
    round_up,
    rows_in_registers,
    tile_kernel,
)
from numtensor.kernels.formats import require_kernel
from numtensor.kernels.planning.pieces import Piece

A_BYTES = 96 << 10  # of the workspace, for the packed a
B_BYTES = abi.WORKSPACE_BYTES - A_BYTES
SCRATCH_BYTES = 1 << 22  # for the partial products of a cut depth
BLOCKS_PER_THREAD = 4
OUT, SCRATCH = 0, 3  # places among a program's addresses


class Side(NamedTuple):
    """An operand, seen as `size` lines that run along the depth. Strides count elements."""

    operand: int
    size: int
    stride: int  # from line to line
    step: int  # along a line
    out_stride: int
    conjugated: bool


class Loops(NamedTuple):
    """The driver takes a `chunk` of the depth, in it a `strip` of rows, and for those a `panel` of columns."""

    inner: int  # the micro-kernel for a whole panel
    edge: int  # and for the columns left over
    strip: int
    panel: int
    chunk: int
    packed_a: Ints  # the stride and step of the packed copy, or () for none
    packed_b: Ints
    panel_bytes: int
    column_cost: int  # how much more it costs to cut the columns into blocks than the rows


def _is_interleaved(x: Layout, uses: int) -> bool:
    """Whether the batch is innermost in memory, and each element is read often enough to pay for undoing that.

    The weights of a Fourier layer are such a stack. Each element of one matrix then lies in a cache line of its own.
    """
    lanes = 64 // x.dtype.itemsize
    has_unit_batch = any(size >= lanes and stride == 1 for size, stride in zip(x.shape[:-2], x.strides))
    return has_unit_batch and min(*x.shape[-2:], uses) >= 8 and 0 not in x.strides and 1 not in x.strides[-2:]


def matmul(out: Layout, a: Layout, b: Layout, conjugated: tuple[bool, bool] = (False, False)) -> Run:
    """run(out, a, b): (..., m, k) times (..., k, n) into a contiguous `out`. Batch dims of size 1 broadcast.

    `conjugated` says which operands are read as their complex conjugates.
    """
    if not out.numel:
        return program([])
    element = out.dtype if out.dtype.is_complex else require_kernel(out.dtype)
    k, n = b.shape[-2:]
    staged = {place: x for place, x, uses in ((1, a, n), (2, b, a.shape[-2])) if _is_interleaved(x, uses)}
    a, b = (x.resized(x.shape) if place in staged else x for place, x in ((1, a), (2, b)))
    a_strides, b_strides = a.broadcast_strides(a.shape), b.broadcast_strides(b.shape)
    a_step, b_step = (a_strides[-1], b_strides[-2]) if k > 1 else (1, 1)
    # A batch dim along which only one operand moves may be more rows.
    batch = collapse(zip(out.shape[:-1], out.strides, a_strides, (*b_strides[:-2], 0)))
    m, out_row, a_row, _ = batch.pop() if batch and not batch[-1][3] else (1, 1, 1, 0)
    left = Side(1, m, a_row, a_step, out_row, conjugated[0])
    right = Side(2, n, b_strides[-1] if n > 1 else 1, b_step, 1, conjugated[1])
    if n == 1 and batch and not batch[-1][2]:
        count, out_stride, _, stride = batch.pop()
        left, right = right._replace(size=count, stride=stride, out_stride=out_stride), left

    lanes = registers()[0] // element.itemsize
    options = [(False, left, right)]
    if k and not element.is_exact:
        options += [(True, left, right), (True, right, left)]
        if right.size < lanes:
            options.append((False, right, left))
    cycles, by_dots, left, right = min((_cycles(*option, k, lanes), *option) for option in options)
    if element.is_exact:
        cycles *= 4
    elif element.is_complex:
        cycles *= 2
    cycles += 20 + (k * (left.size + right.size) + left.size * right.size) / lanes * 2
    loops = (_dot_loops if by_dots else _tile_loops)(element, left, right, k)
    batch = [(count, to, steps[left.operand - 1], steps[right.operand - 1]) for count, to, *steps in reversed(batch)]
    flipped = not by_dots and right.out_stride != 1
    return _program(out, left, right, k, batch or [(1, 0, 0, 0)], loops, cycles, flipped, staged)


def _cycles(by_dots: bool, a: Side, b: Side, k: int, lanes: int) -> float:
    """The cost of one product with either kind of micro-kernel, and of the copies that it needs."""

    def packing(side: Side) -> float:
        return 40 + side.size * k * (0.4 if min(side.size, k) >= lanes else 1.2)

    if by_dots:
        copies = (packing(a) if a.step != 1 else 0) + (packing(b) if b.step != 1 else 0)
        return copies + a.size * b.size * (ceil_div(k, lanes) * (1.5 if a.size >= 8 else 2) + 3)
    copies = (packing(b) if b.stride != 1 else 0) + (100 + a.size * b.size if b.out_stride != 1 else 0)
    return copies + max(4, a.size * ceil_div(b.size, lanes)) * (k + 2)


def _dot_loops(element: dtype, a: Side, b: Side, k: int) -> Loops:
    size = element.itemsize
    lanes = registers()[0] // size
    panel = min(b.size, 16)
    kernel = cache.address("matmul.dots", element.name, lanes, rows_in_registers(element, 8))
    chunk = evenly(k, lanes * (64 if a.step != 1 or panel > 1 else 256), lanes)
    packed_a, packed_b = ((chunk, 1) if side.step != 1 else () for side in (a, b))
    strip = 16 if packed_a or b.size > panel else a.size
    return Loops(kernel, kernel, strip, panel, chunk, packed_a, packed_b, panel * chunk * size, 1)


def _tile(element: dtype, columns: int) -> int:
    if element.is_exact:
        return cache.address("matmul.plain", element.itemsize, int(element.name == "bool"))
    return tile_kernel(element, columns)


def _tile_loops(element: dtype, a: Side, b: Side, k: int) -> Loops:
    size, m, n, (nbytes, heights) = element.itemsize, a.size, b.size, registers()
    lanes = nbytes // size
    panel = min(n, 512 // size if element.is_exact else lanes * len(heights))
    # Walking down the depth in long steps defeats the caches, so an operand that is used often gets packed.
    far = n > panel and k * b.step * size > 1 << 15
    pack_b = k > 0 and (b.stride != 1 or (far and m >= 32))
    pack_a = k > 16 and a.stride == 1 < m and a.step * size >= 2048 and n > 2 * lanes
    if far and not pack_b:  # b is read once, a few whole rows at a time
        chunk = min(32, 2 * round_up(m, 4))
        column_cost = 32
    elif pack_a:
        chunk, column_cost = 256, 16
    else:
        chunk = 512 if pack_b and n > panel and nbytes == 64 else 256
        column_cost = 1
    chunk = evenly(k or 1, chunk)
    width = round_up(panel, lanes)
    strip = 24 if n > panel else m
    if pack_a:
        strip = 48 if size <= 8 else 24  # to fit in A_BYTES
    packed = (1, strip) if pack_a else (), (1, width) if pack_b else ()
    kernels = _tile(element, panel), _tile(element, n % panel or panel)
    return Loops(*kernels, strip, panel, chunk, *packed, width * chunk * size, column_cost)


def _block(m: int, n: int, k: int, loops: Loops, wanted: float, most_shares: int) -> tuple[int, int, int]:
    """A block's rows, columns and depth. Halves the dim that is cheapest to cut until there are enough blocks."""
    rows, columns, depth = m, n, k
    if loops.packed_b:
        room = B_BYTES if registers()[0] == 64 else B_BYTES // 2  # older CPUs have a small second-level cache
        columns = evenly(n, room // loops.panel_bytes * loops.panel, loops.panel)
    if k > (run := max(32 * loops.chunk, 1024)):  # short runs of additions keep a long sum accurate
        depth = evenly(k, max(run, round_up(ceil_div(k, most_shares), loops.chunk)), loops.chunk)
    while ceil_div(m, rows) * ceil_div(n, columns) * ceil_div(k, depth) < wanted:
        by_rows = rows / (4 if loops.packed_b else 1) if rows >= 16 else 0
        by_columns = columns / loops.column_cost if columns > loops.panel else 0
        by_depth = depth / 8 if depth >= 256 and 2 * ceil_div(k, depth) <= most_shares else 0
        if by_depth > max(by_rows, by_columns):
            depth = round_up(ceil_div(depth, 2), 16)
        elif by_columns > by_rows:
            columns = round_up(ceil_div(columns, 2), loops.panel)
        elif by_rows:
            rows = round_up(ceil_div(rows, 2), 8)
        else:
            break
    return rows, columns, depth


def _program(
    out: Layout, a: Side, b: Side, k: int, batch: list[Ints], loops: Loops, cycles: float, flipped: bool,
    staged: dict[int, Layout],
) -> Run:  # fmt: skip
    """`batch` runs from the innermost dim. A `flipped` product is made transposed, in the scratch memory.

    The `staged` operands, by their places, are first copied to there, contiguously.
    """
    element, size, m, n = out.dtype, out.dtype.itemsize, a.size, b.size
    items = out.numel // (m * n)
    load = items * cycles / THREADED_CYCLES
    # The batch is free to cut. Other cuts repeat some packing, so their number grows slowly.
    group = evenly(batch[0][0], int(THREADED_CYCLES / 4 / cycles)) if load >= 1 else batch[0][0]
    wanted = 2 * load ** (1 / 3) / items if load >= 1 else 1
    most_shares = 1 if element.is_exact else max(1, min(1024, SCRATCH_BYTES // out.nbytes))
    rows, columns, depth = _block(m, n, k or 1, loops, wanted, most_shares)
    if loops.packed_b and depth >= k and wanted > (enough := BLOCKS_PER_THREAD * threads.get_num_threads()):
        rows, columns, _ = _block(m, n, k, loops, enough, 1)  # each cut of the rows packs b again
    shares = ceil_div(k or 1, depth)
    in_scratch = flipped or shares > 1

    scratch = shares * out.numel if in_scratch else 0  # in elements
    starts = {place: (place, 0) for place in (a.operand, b.operand)}
    stages = []
    for place, x in staged.items():
        scratch = round_up(scratch, 16)
        starts[place] = SCRATCH, scratch * size
        stages += staging.copies([whole(place, x.resized(x.shape), x, scratch)], element, SCRATCH, SCRATCH)
        scratch += x.numel

    c_row, c_column = (n, 1) if flipped else (a.out_stride, b.out_stride)
    dims = [(m, rows, c_row, a.stride, 0), (n, columns, c_column, 0, b.stride), (k, depth, out.numel, a.step, b.step)]
    dims += [(count, 1 if i else group, to, a_move, b_move) for i, (count, to, a_move, b_move) in enumerate(batch)]
    strides = (c_row, c_column, *(loops.packed_a or (a.stride, a.step)), *(loops.packed_b or (b.stride, b.step)))
    plan = [stride * size for stride in strides]
    plan += (int(a.conjugated), int(b.conjugated))
    plan += (loops.panel * c_column * size, 0, loops.panel_bytes if loops.packed_b else loops.panel * b.stride * size)
    copier = cache.address("copy.copier", size) if loops.packed_a or loops.packed_b else 0
    plan += (loops.inner, loops.edge, copier if loops.packed_a else 0, copier if loops.packed_b else 0)
    plan += (loops.strip, loops.panel, loops.chunk, SCRATCH if in_scratch else OUT, 0)
    plan += (*starts[a.operand], *starts[b.operand], len(dims), workspace.KEY)
    for count, share, c_move, a_move, b_move in dims:
        plan += (count, share, c_move * size, a_move * size, b_move * size)

    blocks = math.prod(ceil_div(dim[0] or 1, dim[1]) for dim in dims)
    stages.append(Stage(cache.address("matmul.driver", A_BYTES), plan, blocks, int(load * THREADED_WORK)))
    if shares > 1:
        total = cache.address("matmul.total", element.to_real().name, TOTAL_SPAN)
        count = out.nbytes // element.to_real().itemsize
        plan = [SCRATCH if flipped else OUT, count, shares]
        stages.append(Stage(total, plan, ceil_div(count, TOTAL_SPAN), shares * out.nbytes))
    if flipped:
        stages += copy_pieces([Piece(SCRATCH, ((items, m * n, m * n), (m, 1, n), (n, m, 1)))], element)
    return program(stages, scratch=scratch * size)
