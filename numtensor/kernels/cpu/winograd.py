"""Plans for 2-d convolutions in float32 by Winograd's method, which needs up to four times fewer products.

The method mixes the pixels of a tile, and separates them again only up to rounding. So the direct plan runs after all
if a result is huge, infinite or NaN, which would spoil its whole tile, or if the weight is masked, so that some pixels
must have no effect at all.

The scratch memory has the partial sums of a weight, a lock and a *room* for each thread, and the operands that all
blocks share. A room has two strips and the block's own buffers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base import system
from numtensor.base.dtypes import float32
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.replay import native_words
from numtensor.kernels.cpu.runtime import abi, cache
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import TOTAL_SPAN, lanes_of, registers, round_up, tile_kernel
from numtensor.kernels.cpu.winograd_blocks import (
    COLUMNS,
    DEPTH,
    ROWS,
    WEIGHT_TRANSFORM,
    A,
    B,
    Blocks,
    C,
    Product,
    cut,
)
from numtensor.kernels.cpu.winograd_sides import ITEM, LINE, OUT, ROLES, STRIP_BYTES, Problem, buffer_for, side_of
from numtensor.kernels.planning.windows import RESPONSE, WEIGHT, Windows

BIAS = 3  # its place among the addresses
FEWEST_PRODUCTS = 1 << 24  # below that, the gain is not worth more kernels to compile
# Scratch memory of one size is the same block of the pool each time, so the rooms stay cached from layer to layer.
SCRATCH_UNIT, ROOM_BYTES = 12 << 20, 1 << 20
HUGE_PAGE = 2 << 20  # the rooms keep this far from both ends of the block, so as to lie in such pages
is_allowed = True


def _tile_kernels(blocks: Blocks) -> list[int]:
    """By their width in vectors, or 0 for those that no block needs."""
    lanes, product = lanes_of(float32), blocks.product
    panel = lanes * len(registers()[1])
    share = blocks.sizes[COLUMNS]
    widths = [columns * product.phases[COLUMNS] for columns in (share, product.sizes[COLUMNS] % share)]
    needed = {each for width in widths for each in (min(width, panel), width % panel)}
    return [tile_kernel(float32, width) if width in needed else 0 for width in range(lanes, 5 * lanes, lanes)]


def _mask_probe(problem: Problem) -> Ints:
    """The weight's place, a filter's taps and their stride, and the bytes from its first filter to its last."""
    if problem.result == WEIGHT:
        return 0, 0, 0, 0
    weight = problem.layouts[WEIGHT]
    last = sum((size - 1) * stride for size, stride in zip(weight.shape[:2], weight.strides))
    return problem.place(WEIGHT), math.prod(problem.windows.taps), weight.strides[3] * ITEM, last * ITEM


def planned(problem: Problem, blocks: Blocks, direct: Run) -> Run:
    product, counts, lanes = blocks.product, blocks.counts, lanes_of(float32)
    scratch_place = 3 + problem.biased
    c, a, b = buffers = [buffer_for(blocks, operand) for operand in (C, A, B)]
    shares, result = blocks.depth_shares, problem.layouts[problem.result]
    locks = max(round_up(shares * result.nbytes, LINE) if shares > 1 else 0, HUGE_PAGE)
    rooms = len(system.allowed_cpus())  # a thread that finds none free waits
    room_bytes = 2 * STRIP_BYTES + sum(x.size for operand, x in enumerate(buffers) if operand not in blocks.shared)
    room_bytes = max(room_bytes, ROOM_BYTES)
    used = locks + rooms * (LINE + room_bytes)
    in_room = 2 * STRIP_BYTES
    functions, sides = [], []
    for operand, buffer, own_shares in zip((C, A, B), buffers, (1, counts[ROWS], counts[COLUMNS])):
        function, group_bytes, words = side_of(problem, blocks, operand)
        place = scratch_place if operand == C and shares > 1 else problem.place(ROLES[problem.result][operand])
        if operand in blocks.shared:
            where = buffer.size, used
            used += product.groups * own_shares * counts[DEPTH] * buffer.size
        else:
            where = 0, in_room
            in_room += buffer.size
        bias = (BIAS, result.shape[1] // product.groups * ITEM) if problem.biased and operand == C else (0, 0)
        functions.append(function)
        sides.append([place, group_bytes, *bias, *where, own_shares, counts[DEPTH], *words])
    panel = lanes * len(registers()[1])
    a_strides = (ITEM, a.item) if problem.result == WEIGHT else (a.item, ITEM)
    micro_kernel = [c.item, ITEM, *a_strides, ITEM, b.item, c.point, a.point, b.point, *_tile_kernels(blocks)]

    def stage(moved: Sequence[int], rows: int, columns: int, depth_shares: int) -> Stage:
        plan = [*micro_kernel, rows, blocks.sizes[ROWS], columns, blocks.sizes[COLUMNS]]
        plan += (product.sizes[DEPTH], blocks.sizes[DEPTH], ceil_div(counts[DEPTH], depth_shares))
        plan += (result.nbytes * (shares > 1), *product.phases, product.points * (C in moved), panel)
        plan += (problem.result == WEIGHT, rooms, room_bytes, scratch_place, locks)
        plan += [len(plan) + 3 + sum(1 + len(side) for side in sides[:operand]) for operand in (C, A, B)]
        for operand, side in enumerate(sides):
            plan += (functions[operand] * (operand in moved), *side)
        count = ceil_div(rows, blocks.sizes[ROWS]) * ceil_div(columns, blocks.sizes[COLUMNS]) * depth_shares
        return Stage(cache.address("winograd.driver", lanes), plan, product.groups * count, THREADED_WORK)

    rows, columns, _ = product.sizes
    stages = [stage([A], rows, 1, counts[DEPTH])] if A in blocks.shared else []
    stages += [stage([B], 1, columns, counts[DEPTH])] if B in blocks.shared else []
    stages.append(stage([operand for operand in (C, A, B) if operand not in blocks.shared], rows, columns, shares))
    if shares > 1:
        total = cache.address("matmul.total", float32.name, TOTAL_SPAN)
        stages.append(
            Stage(total, [OUT, result.numel, shares], ceil_div(result.numel, TOTAL_SPAN), shares * result.nbytes)
        )

    first, second = native_words(program(stages)), native_words(direct)
    assert first is not None and second is not None
    header = [scratch_place, locks, rooms, *_mask_probe(problem)]
    both = Stage(cache.address("winograd.with_fallback"), [*header, len(header) + 1 + len(first), *first, *second])
    scratch = max(round_up(used + HUGE_PAGE, SCRATCH_UNIT), second[abi.SCRATCH])
    return program([both._replace(work=THREADED_WORK)], scratch=scratch)


def _cheaper_product(problem: Problem) -> Product | None:
    """None unless Winograd's method applies and pays."""
    if not is_allowed or not problem.applies():
        return None
    weights = problem.layouts[WEIGHT].numel
    products = weights * problem.layouts[RESPONSE].shape[0] * math.prod(problem.windows.counts)
    cheapest = min(problem.products(), key=Product.work)
    if products < FEWEST_PRODUCTS or cheapest.work() > products + WEIGHT_TRANSFORM * weights:  # direct plans pack too
        return None
    return cheapest


def is_faster(result: int, out: Layout, operands: Sequence[Layout], windows: Windows, groups: int) -> bool:
    problem = Problem(result, (*operands[:result], out, *operands[result:]), windows, groups, False)
    return _cheaper_product(problem) is not None


def if_faster(
    direct: Run, result: int, out: Layout, operands: Sequence[Layout], windows: Windows, groups: int, biased: bool
) -> Run:
    """Winograd's plan where it applies and pays, and else `direct`. Both take the same arguments."""
    problem = Problem(result, (*operands[:result], out, *operands[result:]), windows, groups, biased)
    product = _cheaper_product(problem)
    return direct if product is None else planned(problem, cut(product), direct)
