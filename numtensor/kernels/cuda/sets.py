"""Plans for kernels that work on sets of elements, as softmax and the norms do. Schedules depend on layouts alone.

A kernel finds two totals for each set, and then stores them or maps the set's elements with them. A set is rows of
packs, and lanes of threads share it. A pack is 16 bytes of float32 where the rows allow that, else one element.

| the innermost dim | a block's threads |
| --- | --- |
| lies within a set | neighbours are lanes of one set |
| runs across the sets | neighbours have neighbouring sets; lanes are rows apart |

With enough sets, one launch does it all, and its second pass finds the set in the cache. With few, each block takes a
share of a set and stores its totals. In a second launch each block joins those, and maps its share.

Each element also has a *side* offset into small tensors, such as a norm's weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import THREADS, TILE, WARP, WIDE, packs_in_flight
from numtensor.kernels.cuda.runtime.program import bind, divisor, index_type, nothing

ENOUGH_BLOCKS = 4 * THREADS  # two or more for each that the largest GPUs run at once
FEWEST_ROUNDS = 2  # of loads by each thread, for a share to be worth a block
MOST_JOINED = 32  # shares that one lane joins
GIVEN_WORDS = 6


class Dim(NamedTuple):
    """A dim of the contiguous operands. At most two lie within a set, and at most two run across the sets."""

    size: int
    within: bool
    side: int = 0  # its stride in the side tensors


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << (max(at_least, 1) - 1).bit_length(), at_most)


def _two_dims(dims: Sequence[Dim], within: bool) -> list[Sequence[int]]:
    """The outer and the inner (size, stride, side stride) of those within a set, or of the others."""
    strides = [math.prod(dim.size for dim in dims[place + 1 :]) for place in range(len(dims))]
    found = collapse((dim.size, stride, dim.side) for dim, stride in zip(dims, strides) if dim.within == within)
    return [*[(1, 0, 0)] * (2 - len(found)), *found]


class Schedule:
    """How the sets are dealt out to threads and blocks. Its methods give `run(out, a, b, *given words)`."""

    def __init__(self, kernel: str, element: dtypes.dtype, dims: Sequence[Dim]) -> None:
        (major, *major_steps), (minor, *minor_steps) = _two_dims(dims, within=False)
        (rows, row_step, row_side), (width, step, side_step) = _two_dims(dims, within=True)
        along = step == 1
        length = WIDE // element.itemsize
        # A lane counts on for a round past the end of its set, and a side offset is at most twice an offset.
        rows_past_end = ceil_div(2 * TILE * length, width) + 1
        reach = 2 * (major * minor * rows * width + rows_past_end * row_step)
        # Only float32 is worth more than one kernel.
        index = index_type(reach) if element is dtypes.float32 else "int64"
        if index == "int64" or not along or width % length or side_step > 1:
            length = 1
        row_packs = width // length
        pack_step = step * length
        pack_side = side_step * length
        sets = major * minor
        packs = rows * row_packs
        unroll = packs_in_flight(length)

        # With sets to spare, a thread takes more of each, as long as neighbours still load whole cache lines.
        lanes = _power_of_two(ceil_div(packs, unroll), THREADS if along else THREADS // _power_of_two(sets, WARP))
        fewest = max(
            WARP // 4 if along else 1, ceil_div(packs, FEWEST_ROUNDS * unroll), ENOUGH_BLOCKS * THREADS // (2 * sets)
        )
        lanes = _power_of_two(fewest, lanes)
        slots = THREADS // lanes
        groups = ceil_div(sets, slots)
        splits = min(ENOUGH_BLOCKS // groups, packs // (lanes * unroll * FEWEST_ROUNDS), lanes * MOST_JOINED)
        share = ceil_div(packs, max(splits, 1) * lanes * unroll) * lanes * unroll

        # From one of its packs to the next, a lane leaps. It wraps where that takes it past the end of a row.
        row_leap, column_leap = divmod(lanes, row_packs)
        leap, side_leap = row_leap * row_step + column_leap * pack_step, row_leap * row_side + column_leap * pack_side
        wrap, side_wrap = leap + row_step - row_packs * pack_step, side_leap + row_side - row_packs * pack_side

        self.kernel = (kernel, element.name, length, index)
        self.sets, self.lanes, self.groups = sets, lanes, groups
        self.splits = ceil_div(packs, share)
        self.words = (
            *divisor(groups, index), sets, *divisor(minor, index), *major_steps, *minor_steps,
            packs, share, *divisor(row_packs, index), row_step, row_side, pack_step, side_step,
            lanes, column_leap, leap, side_leap, wrap, side_wrap,
            slots, 0 if along else slots.bit_length() - 1, lanes.bit_length() - 1 if along else 0,
        )  # fmt: skip

    def _stage(self, splits: int, *, reads: bool, joins: int, finishes: bool) -> Run:
        """run(shares, out, a, b, *given words). The totals come from the elements, or from `joins` shares."""
        tiles = self.groups * splits
        join_turns = ceil_div(joins, self.lanes)
        launch = bind(self.kernel, tiles, tiles, *self.words, reads, joins, join_turns, finishes)
        padding = (0,) * (4 + GIVEN_WORDS)
        return lambda *words: launch(*words, *padding[len(words) :])

    def map_only(self) -> Run:
        launch = self._stage(self.splits, reads=False, joins=0, finishes=True)
        return lambda *words: launch(0, *words)

    def totalled(self, maps: bool) -> Run:
        """For a kernel that finds totals. If it `maps`, every share needs a block again."""
        if self.splits == 1:
            launch = self._stage(1, reads=True, joins=0, finishes=True)
            return lambda *words: launch(0, *words)
        gather = self._stage(self.splits, reads=True, joins=0, finishes=False)
        finish = self._stage(self.splits if maps else 1, reads=False, joins=self.splits, finishes=True)
        nbytes = 16 * self.splits * self.sets

        def run(*words: int) -> None:
            shares = memory.allocate(nbytes)
            gather(shares.address, *words)
            finish(shares.address, *words)

        return run


def on_contiguous(run: Run, operands: Sequence[Layout]) -> Run:
    """`run(out, *operands, *rest)`, after copying those of the operands that are not contiguous."""
    copies = [
        (place, each.resized(each.shape).nbytes, copy(each.resized(each.shape), each))
        for place, each in enumerate(operands, 1)
        if not each.is_contiguous
    ]
    if not copies or run is nothing:
        return run

    def run_on_copies(*given: int) -> None:
        words = list(given)
        blocks = []
        for place, nbytes, pack in copies:
            blocks.append(memory.allocate(nbytes))
            pack(blocks[-1].address, words[place])
            words[place] = blocks[-1].address
        run(*words)

    return run_on_copies
