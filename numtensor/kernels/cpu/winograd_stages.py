"""The stages of a convolution by Winograd's method, and their scratch memory."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base import system
from numtensor.base.dtypes import float32
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div
from numtensor.kernels.cpu.runtime.winograd_plan import OPERANDS_WORD, WIDTHS, Moves, Operand, Strides, Work
from numtensor.kernels.cpu.tiling import TOTAL_SPAN, lanes_of, registers, round_up, tile_kernel
from numtensor.kernels.cpu.winograd_blocks import COLUMNS, DEPTH, ROWS, A, B, Blocks, C
from numtensor.kernels.cpu.winograd_sides import ITEM, LINE, OUT, ROLES, STRIP_BYTES, Problem, buffer_for, side_of
from numtensor.kernels.planning.windows import WEIGHT

BIAS = 3  # its place among the addresses
# Scratch memory of one size is the same block of the pool each time, so the rooms stay cached from layer to layer.
SCRATCH_UNIT, ROOM_BYTES = 12 << 20, 1 << 20
HUGE_PAGE = 2 << 20  # the rooms keep this far from both ends of the block, so as to lie in such pages


def _shares_of(blocks: Blocks, operand: int) -> int:
    """Of a's rows or of b's columns."""
    return 1 if operand == C else blocks.counts[ROWS if operand == A else COLUMNS]


class Scratch:
    """It has the partial sums of a weight, a lock and a *room* for each thread, and the buffers that all blocks share.

    A room has two strips and the block's own buffers.
    """

    def __init__(self, problem: Problem, blocks: Blocks) -> None:
        self.place = BIAS + problem.biased
        self.share_bytes = problem.layouts[problem.result].nbytes if blocks.depth_shares > 1 else 0
        self.locks = max(round_up(blocks.depth_shares * self.share_bytes, LINE), HUGE_PAGE)
        self.rooms = len(system.allowed_cpus())  # a thread that finds none free waits
        self.offsets: dict[int, int] = {}  # of each operand's buffers, in a room or else in the whole

        end = 2 * STRIP_BYTES
        for operand in (C, A, B):
            if operand not in blocks.shared:
                self.offsets[operand] = end
                end += buffer_for(blocks, operand).size
        self.room_bytes = max(end, ROOM_BYTES)

        end = self.locks + self.rooms * (LINE + self.room_bytes)
        for operand in sorted(blocks.shared):
            self.offsets[operand] = end
            count = blocks.product.groups * _shares_of(blocks, operand) * blocks.counts[DEPTH]
            end += count * buffer_for(blocks, operand).size
        self.nbytes = round_up(end + HUGE_PAGE, SCRATCH_UNIT)


def _panel() -> int:
    """The columns of the widest micro-kernel."""
    return lanes_of(float32) * len(registers()[1])


def _tile_kernels(blocks: Blocks) -> list[int]:
    """By their width in vectors, or 0 for those that no block needs."""
    lanes, panel, product = lanes_of(float32), _panel(), blocks.product
    share = blocks.sizes[COLUMNS]
    widths = [columns * product.phases[COLUMNS] for columns in (share, product.sizes[COLUMNS] % share)]
    needed = {each for width in widths for each in (min(width, panel), width % panel)}
    return [tile_kernel(float32, k * lanes) if k * lanes in needed else 0 for k in range(1, WIDTHS + 1)]


def _micro_kernel_words(blocks: Blocks) -> list[int]:
    c, a, b = (buffer_for(blocks, operand) for operand in (C, A, B))
    a_row, a_step = (ITEM, a.item) if blocks.product.result == WEIGHT else (a.item, ITEM)
    strides = Strides(c_row=c.item, c_column=ITEM, a_row=a_row, a_step=a_step, b_column=ITEM, b_step=b.item)
    return [*strides, *Moves(c.point, a.point, b.point), *_tile_kernels(blocks)]


def _operand_words(problem: Problem, blocks: Blocks, scratch: Scratch, operand: int, is_moved: bool) -> list[int]:
    function, group_bytes, side = side_of(problem, blocks, operand)
    is_partial_sum = operand == C and blocks.depth_shares > 1
    has_bias = operand == C and problem.biased
    own = Operand(
        function=function if is_moved else 0,
        place=scratch.place if is_partial_sum else problem.place(ROLES[problem.result][operand]),
        group_bytes=group_bytes,
        bias_place=BIAS if has_bias else 0,
        bias_group_bytes=problem.channels(problem.result) * ITEM if has_bias else 0,
        shared_bytes=buffer_for(blocks, operand).size if operand in blocks.shared else 0,
        offset=scratch.offsets[operand],
        shares=_shares_of(blocks, operand),
        chunks=blocks.counts[DEPTH],
    )
    return [*own, *side]


def _stage(problem: Problem, blocks: Blocks, scratch: Scratch, moved: Sequence[int]) -> Stage:
    """It multiplies if c is among the operands that it moves. If not, each block fills one shared buffer."""
    product, multiplies = blocks.product, C in moved
    rows = product.sizes[ROWS] if multiplies or A in moved else 1
    columns = product.sizes[COLUMNS] if multiplies or B in moved else 1
    depth_shares = blocks.depth_shares if multiplies else blocks.counts[DEPTH]
    c, a, b = (_operand_words(problem, blocks, scratch, operand, operand in moved) for operand in (C, A, B))
    work = Work(
        rows=rows,
        row_share=blocks.sizes[ROWS],
        columns=columns,
        column_share=blocks.sizes[COLUMNS],
        depth=product.sizes[DEPTH],
        chunk=blocks.sizes[DEPTH],
        chunks_a_share=ceil_div(blocks.counts[DEPTH], depth_shares),
        share_bytes=scratch.share_bytes,
        row_phases=product.phases[ROWS],
        column_phases=product.phases[COLUMNS],
        depth_phases=product.phases[DEPTH],
        points=product.points if multiplies else 0,
        panel=_panel(),
        depth_is_tiles=problem.result == WEIGHT,
        rooms=scratch.rooms,
        room_bytes=scratch.room_bytes,
        scratch_place=scratch.place,
        locks=scratch.locks,
        c_word=OPERANDS_WORD,
        a_word=OPERANDS_WORD + len(c),
        b_word=OPERANDS_WORD + len(c) + len(a),
    )
    plan = [*_micro_kernel_words(blocks), *work, *c, *a, *b]
    count = product.groups * ceil_div(rows, work.row_share) * ceil_div(columns, work.column_share) * depth_shares
    return Stage(cache.address("winograd.driver", lanes_of(float32)), plan, count, THREADED_WORK)


def stages_of(problem: Problem, blocks: Blocks, scratch: Scratch) -> list[Stage]:
    """They transform the shared operands, multiply, and add up any partial sums."""
    stages = [_stage(problem, blocks, scratch, [operand]) for operand in sorted(blocks.shared)]
    stages.append(_stage(problem, blocks, scratch, [each for each in (C, A, B) if each not in blocks.shared]))
    if blocks.depth_shares > 1:
        result, shares = problem.layouts[problem.result], blocks.depth_shares
        kernel = cache.address("matmul.total", float32.name, TOTAL_SPAN)
        count = ceil_div(result.numel, TOTAL_SPAN)
        stages.append(Stage(kernel, [OUT, result.numel, shares], count, shares * result.nbytes))
    return stages
