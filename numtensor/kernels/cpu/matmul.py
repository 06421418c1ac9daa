"""Plans for matrix products. How the depth is cut depends on the layouts alone, so threads never change the bits.

The depth is the dim that is summed over. Costs are rough counts of cycles.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging, tiling
from numtensor.kernels.cpu.copy import copy_pieces, whole
from numtensor.kernels.cpu.endings import Ended, Ending
from numtensor.kernels.cpu.matmul_loops import A_BYTES, Loops, Side, dot_loops, tile_loops
from numtensor.kernels.cpu.runtime import abi, cache, threads, workspace
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, TOTAL_SPAN, evenly, lanes_of, registers, round_up, rounding
from numtensor.kernels.formats import ELEMENTWISE, require_kernel
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS
from numtensor.kernels.planning.pieces import Piece

B_BYTES = abi.WORKSPACE_BYTES - A_BYTES
SCRATCH_BYTES = 1 << 22  # for the partial products of a cut depth
BLOCKS_PER_THREAD = 4
FEW_ROWS = 8  # for which widening 16-bit floats in registers, again for each tile, costs less than packing them
WORTH_PADDING = 64  # rows, columns and depth, from which pairs save more than copying the operands costs
LONGEST_ENDED_STRIP = 96  # rows
ENDED_BYTES = 1 << 14  # of the result, that an ending takes at a time
SMALLEST_ENDED = 1024  # elements of one matrix of the result, since each costs a call of the ending
OUT, SCRATCH, ZERO = 0, 3, 4  # places among a program's addresses


class Product(NamedTuple):
    """The product as the driver sees it. Either operand may have become `a`, whose lines are the result's rows."""

    a: Side
    b: Side
    depth: int
    batch: list[Ints]  # from the innermost dim: a size, and the strides of c, a and b
    loops: Loops
    cycles: float  # for one item of the batch
    flipped: bool  # it is made transposed, in the scratch memory


class Blocks(NamedTuple):
    """The most that one block takes of each dim."""

    rows: int
    columns: int
    depth: int
    shares: int  # into which that cuts the depth
    items: int  # of the innermost batch dim
    load: float  # of the whole product, in multiples of the work from which a second thread pays


class Staged(NamedTuple):
    """An operand that is first copied into the scratch memory. A copy that is deeper than its source ends in zeros."""

    source: Layout
    copy: Layout

    def pieces(self, place: int, offset: int) -> list[Piece]:
        source, copy = self
        pieces = [whole(place, copy.restrided(source.shape, copy.strides), source, offset)]
        for dim, (filled, size) in enumerate(zip(source.shape, copy.shape)):
            if filled < size:
                rest = copy.restrided((*copy.shape[:dim], size - filled, *copy.shape[dim + 1 :]), copy.strides)
                pieces.append(whole(ZERO, rest, None, offset + filled * copy.strides[dim]))
        return pieces


def _gains_by_even_depth(a: Layout, b: Layout) -> bool:
    """Whether only an odd depth keeps a large product from being made of pairs. An expanded operand is not copied."""
    is_large = min(*a.shape[-2:], b.shape[-1]) >= WORTH_PADDING
    is_expanded = any(size > 1 and not stride for x in (a, b) for size, stride in zip(x.shape, x.strides))
    return a.shape[-1] % 2 == 1 and is_large and not is_expanded and tiling.multiplies_pairs(a.dtype)


def _padded(x: Layout, rows: int, columns: int) -> Staged:
    """With more rows or columns. A transposed operand stays so, since that is the faster copy."""
    rows, columns = x.shape[-2] + rows, x.shape[-1] + columns
    copy = x.resized((*x.shape[:-2], rows, columns))
    return Staged(x, copy.restrided(copy.shape, (*copy.strides[:-2], 1, rows)) if x.strides[-2] == 1 else copy)


def _is_interleaved(x: Layout, uses: int) -> bool:
    """Whether the batch is innermost in memory, and each element is read often enough to pay for undoing that.

    The weights of a Fourier layer are such a stack. Each element of one matrix then lies in a cache line of its own.
    """
    lanes = 64 // x.dtype.itemsize
    has_unit_batch = any(size >= lanes and stride == 1 for size, stride in zip(x.shape[:-2], x.strides))
    return has_unit_batch and min(*x.shape[-2:], uses) >= 8 and 0 not in x.strides and 1 not in x.strides[-2:]


def matmul(out: Layout, a: Layout, b: Layout, conjugated: tuple[bool, bool] = (False, False)) -> Run:
    """run(out, a, b): (..., m, k) times (..., k, n) into a contiguous `out`. Batch dims of size 1 broadcast.

    `conjugated` says which operands are read as their complex conjugates. For 16-bit floats `out` may be float32.
    """
    if not out.numel:
        return program([])
    stages, scratch = _stages(out, a.dtype, *_prepared(out, a, b, conjugated))
    return program(stages, scratch=scratch)


def matmul_with_ending(out: Layout, a: Layout, b: Layout, ending: Ending) -> Ended | None:
    """For real operands. None unless the product is made in `out` itself, in rows of adjacent elements."""
    product, staged = _prepared(out, a, b, (False, False))
    if product.b.out_stride != 1 or out.dtype.is_half or _cut(out, a.dtype, product).shares > 1:
        return None
    if product.a.size * product.b.size < SMALLEST_ENDED:
        return None
    loops = product.loops._replace(strip=min(product.loops.strip, LONGEST_ENDED_STRIP))
    return ending.program(*_stages(out, a.dtype, product._replace(loops=loops), staged, ending))


def _prepared(out: Layout, a: Layout, b: Layout, conjugated: tuple[bool, bool]) -> tuple[Product, dict[int, Staged]]:
    require_kernel(out.dtype.to_real(), ELEMENTWISE)
    if _gains_by_even_depth(a, b):
        staged = {1: _padded(a, 0, 1), 2: _padded(b, 1, 0)}
    else:
        operands = (1, a, b.shape[-1]), (2, b, a.shape[-2])
        staged = {place: Staged(x, x.resized(x.shape)) for place, x, uses in operands if _is_interleaved(x, uses)}
    a, b = (staged[place].copy if place in staged else x for place, x in ((1, a), (2, b)))
    return _arranged(out, a, b, conjugated), staged


def _arranged(out: Layout, a: Layout, b: Layout, conjugated: tuple[bool, bool]) -> Product:
    element = a.dtype
    k, n = b.shape[-2:]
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

    lanes = lanes_of(element)
    options = [(False, left, right)]
    if k and not element.is_exact:
        options += [(True, left, right), (True, right, left)]
        if right.size < lanes:
            options.append((False, right, left))
    cycles, by_dots, left, right = min((_cycles(*option, k, lanes), *option) for option in options)
    terms = element.name if by_dots else _terms(element, left.size, k)
    if terms == BFLOAT16_PAIRS:
        k //= 2
        left, right = (side._replace(step=2 * side.step) for side in (left, right))
        cycles /= 2
    elif element.is_exact:
        cycles *= 4
    elif element.is_complex:
        cycles *= 2
    cycles += 20 + (k * (left.size + right.size) + left.size * right.size) / lanes * 2
    loops = dot_loops(element, left, right, k) if by_dots else tile_loops(element, terms, left, right, k)
    batch = [(count, to, steps[left.operand - 1], steps[right.operand - 1]) for count, to, *steps in reversed(batch)]
    flipped = not by_dots and right.out_stride != 1
    return Product(left, right, k, batch or [(1, 0, 0, 0)], loops, cycles, flipped)


def _terms(element: dtype, rows: int, k: int) -> str:
    """What the tiles read."""
    if not element.is_half or rows <= FEW_ROWS or not k:
        return element.name
    return BFLOAT16_PAIRS if tiling.multiplies_pairs(element) and k % 2 == 0 else element.compute.name


def _cycles(by_dots: bool, a: Side, b: Side, k: int, lanes: int) -> float:
    """The cost of one product with either kind of micro-kernel, and of the copies that it needs."""

    def packing(side: Side) -> float:
        return 40 + side.size * k * (0.4 if min(side.size, k) >= lanes else 1.2)

    if by_dots:
        copies = (packing(a) if a.step != 1 else 0) + (packing(b) if b.step != 1 else 0)
        return copies + a.size * b.size * (ceil_div(k, lanes) * (1.5 if a.size >= 8 else 2) + 3)
    copies = (packing(b) if b.stride != 1 else 0) + (100 + a.size * b.size if b.out_stride != 1 else 0)
    return copies + max(4, a.size * ceil_div(b.size, lanes)) * (k + 2)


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


def _cut(out: Layout, element: dtype, product: Product) -> Blocks:
    a, b, k, batch, loops, cycles, _ = product
    m, n = a.size, b.size
    c_bytes = out.numel * element.compute.itemsize
    items = out.numel // (m * n)
    load = items * cycles / THREADED_CYCLES
    # The batch is free to cut. Other cuts repeat some packing, so their number grows slowly.
    group = evenly(batch[0][0], int(THREADED_CYCLES / 4 / cycles)) if load >= 1 else batch[0][0]
    wanted = 2 * load ** (1 / 3) / items if load >= 1 else 1
    most_shares = 1 if element.is_exact else max(1, min(1024, SCRATCH_BYTES // c_bytes))
    rows, columns, depth = _block(m, n, k or 1, loops, wanted, most_shares)
    shares = ceil_div(k or 1, depth)
    if loops.packed_b and wanted > (enough := BLOCKS_PER_THREAD * threads.get_num_threads()):
        rows, columns, _ = _block(m, n, depth, loops, enough / shares, 1)  # each cut of the rows packs b again
    return Blocks(rows, columns, depth, shares, group, load)


def _stages(
    out: Layout, element: dtype, product: Product, staged: dict[int, Staged], ending: Ending | None = None
) -> tuple[list[Stage], int]:
    """And the bytes of scratch memory. The `staged` operands, by their places, are first copied into that.

    It also takes c, if it is flipped, is cut into shares of the depth, or has yet to be rounded to 16 bits.
    """
    a, b, k, batch, loops, _, flipped = product
    rows, columns, depth, shares, group, load = _cut(out, element, product)
    size = element.itemsize
    c_size = element.compute.itemsize
    c_bytes = out.numel * c_size
    m, n = a.size, b.size
    items = out.numel // (m * n)
    is_copied_out = flipped or out.dtype.is_half
    in_scratch = is_copied_out or shares > 1

    scratch = shares * c_bytes if in_scratch else 0
    starts = {place: (place, 0) for place in (a.operand, b.operand)}
    stages = []
    for place, x in staged.items():
        scratch = round_up(scratch, 64)
        starts[place] = SCRATCH, scratch
        stages += staging.copies(x.pieces(place, scratch // size), element, SCRATCH, SCRATCH)
        scratch += x.copy.nbytes

    c_row, c_column = (n, 1) if flipped else (a.out_stride, b.out_stride)
    dims = [(m, rows, c_row, a.stride, 0), (n, columns, c_column, 0, b.stride), (k, depth, out.numel, a.step, b.step)]
    dims += [(count, 1 if i else group, to, a_move, b_move) for i, (count, to, a_move, b_move) in enumerate(batch)]
    packings = loops.packed_a, loops.packed_b
    plan = [c_row * c_size, c_column * c_size]
    for side, packed in zip((a, b), packings):
        plan += (packed.stride, packed.step) if packed else (side.stride * size, side.step * size)
    plan += (int(a.conjugated), int(b.conjugated))
    plan += (loops.panel * c_column * c_size, 0, loops.panel_bytes if loops.packed_b else loops.panel * b.stride * size)
    plan += (loops.inner, loops.edge, *(packed.mover if packed else 0 for packed in packings))
    plan += (loops.strip, loops.panel, loops.chunk, SCRATCH if in_scratch else OUT, 0)
    plan += (*starts[a.operand], *starts[b.operand], len(dims), workspace.KEY)
    for count, share, c_move, a_move, b_move in dims:
        plan += (count, share, c_move * c_size, a_move * size, b_move * size)
    plan += [ceil_div(ENDED_BYTES, columns * c_size), *ending.words] if ending else [0]

    blocks = math.prod(ceil_div(dim[0] or 1, dim[1]) for dim in dims)
    stages.append(Stage(cache.address("matmul.driver", A_BYTES), plan, blocks, int(load * THREADED_WORK)))
    if shares > 1:
        part = element.compute.to_real()
        count = c_bytes // part.itemsize
        total = cache.address("matmul.total", part.name, TOTAL_SPAN)
        plan = [SCRATCH if is_copied_out else OUT, count, shares]
        stages.append(Stage(total, plan, ceil_div(count, TOTAL_SPAN), shares * c_bytes))
    if is_copied_out:
        moved = ((items, m * n, m * n), (m, 1, n), (n, m, 1)) if flipped else ((out.numel, 1, 1),)
        stages += copy_pieces([Piece(SCRATCH, moved)], out.dtype, conversion=rounding(out.dtype))
    return stages, scratch
