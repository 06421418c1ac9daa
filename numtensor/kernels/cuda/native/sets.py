"""The body of the kernels that find two totals for each set of elements, map its elements with them, or do both.

`kernels.cuda.sets` explains the geometry and the stages. A family of kernels supplies the `Steps`.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numtensor.kernels.cuda.abi import SIMULATED, THREADS, packs_in_flight
from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, load, registers, shared, store
from numtensor.kernels.cuda.native.packs import reader, writer
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import divider

# In the simulator, `math` would raise for log(0) and give Python's floats.
exp = np.exp if SIMULATED else inline(lambda x: math.exp(x))
log = np.log if SIMULATED else inline(lambda x: math.log(x))
sqrt = np.sqrt if SIMULATED else inline(lambda x: math.sqrt(x))

KNOWN = 4  # numbers that the steps may keep about a set
TREE_LENGTH = 2 * THREADS
_divide = divider("int64")


class Steps(NamedTuple):
    """Device functions. `totals` is two float64s and `known` a few elements, both in a thread's registers.

    `given` is the launch's last six words, which mean what the family likes. `a` and `b` hold packs of the operands.
    """

    operands: int  # one or two
    begin: Any  # (totals, known, number, address, side, given), for the set that starts at `address` in operand a
    add: Any = None  # (totals, known, a, b, sides, count, side_step, given), for the first `count` packs
    combine: Any = None  # (totals, other_first, other_second)
    finish: Any = None  # (totals, known, number, size, is_leader, out, given); one thread of a set is its leader
    map: Any = None  # (results, known, a, b, first, side, side_step, given), for the pack that starts at a[first]


@inline
def add_both(totals: Any, first: Any, second: Any) -> None:
    totals[0] += first
    totals[1] += second


@cache
def _fetcher(name: str, length: int, operands: int) -> Any:
    element, unroll, has_second = element_type(name), packs_in_flight(length), operands == 2
    size, read = np.dtype(element).itemsize, reader(element, length)

    @inline
    def fetch(a: Any, b: Any, offsets: Any, sides: Any, cursor: Any, left: int, moves: Any, addresses: Any) -> int:
        """Loads a lane's next packs, of the `left` that all lanes have yet to take. It returns how many it got."""
        lanes, row_packs, column_leap, leap, side_leap, wrap, side_wrap = moves
        count = 0
        for u in range(unroll):
            offsets[u] = cursor[1] * size
            sides[u] = cursor[2]
            if u * lanes < left:
                count = u + 1
                read(a, u * length, addresses[0] + offsets[u], 1, length, element(0))
                if has_second:
                    read(b, u * length, addresses[1] + offsets[u], 1, length, element(0))
            wraps = cursor[0] + column_leap >= row_packs
            cursor[0] += column_leap - row_packs if wraps else column_leap
            cursor[1] += wrap if wraps else leap
            cursor[2] += side_wrap if wraps else side_leap
        return count

    return fetch


@cache
def _joiner(combine: Any) -> Any:
    @inline
    def join(tree: Any, totals: Any, lane: int, lanes: int, lane_shift: int) -> None:
        """Gives each lane the totals of all lanes, joined in a fixed order. Every thread of the block must call it."""
        own, half = 2 * thread(), lanes >> 1
        while half:
            if (half <= lane) & (lane < 2 * half):
                tree[own], tree[own + 1] = totals[0], totals[1]
            barrier()
            if lane < half:
                other = own + (2 * half << lane_shift)
                combine(totals, tree[other], tree[other + 1])
            half >>= 1
        if lane == 0:
            tree[own], tree[own + 1] = totals[0], totals[1]
        barrier()
        # The next tile writes a leader's place only after a barrier, so it cannot overtake this read.
        leader = own - (2 * lane << lane_shift)
        totals[0], totals[1] = tree[leader], tree[leader + 1]

    return join


def over_sets(steps: Steps, name: str, length: int) -> Any:
    """The kernel for a dtype and packs of `length` elements."""
    element, unroll = element_type(name), packs_in_flight(length)
    operands, begin, add, combine, finish, map_pack = steps
    gathers, maps, value_count = add is not None, map_pack is not None, unroll * length
    fetch, write, join = _fetcher(name, length, operands), writer(element, length), gathers and _joiner(combine)
    size = np.dtype(element).itemsize

    def over_sets(
        tiles: int, groups: int, groups_multiplier: int, groups_shift: int,
        sets: int, minor: int, minor_multiplier: int, minor_shift: int,
        major_step: int, major_side: int, minor_step: int, minor_side: int,
        packs: int, share: int, row_packs: int, row_multiplier: int, row_shift: int,
        row_step: int, row_side: int, pack_step: int, side_step: int,
        lanes: int, column_leap: int, leap: int, side_leap: int, wrap: int, side_wrap: int,
        slots: int, lane_shift: int, slot_shift: int,
        reads: int, joins: int, join_turns: int, finishes: int, shares: int, out: int, first: int, second: int,
        given0: int, given1: int, given2: int, given3: int, given4: int, given5: int,
    ) -> None:  # fmt: skip
        a, b, results = registers(element, value_count), registers(element, value_count), registers(element, length)
        totals, known = registers(np.float64, 2), registers(element, KNOWN)
        offsets, sides, cursor = registers(INT64, unroll), registers(INT64, unroll), registers(INT64, 3)
        moves = lanes, row_packs, column_leap, leap, side_leap, wrap, side_wrap
        given = given0, given1, given2, given3, given4, given5
        lane, slot = (thread() >> lane_shift) & (lanes - 1), (thread() >> slot_shift) & (slots - 1)
        tile = block()
        while tile < tiles:
            # A second launch goes backwards, since what the first read last may still be in the cache.
            split, group = _divide(tile if reads else tiles - 1 - tile, groups, groups_multiplier, groups_shift)
            exists = group * slots + slot < sets
            number = min(group * slots + slot, sets - 1)
            outer, inner = _divide(number, minor, minor_multiplier, minor_shift)
            start = outer * major_step + inner * minor_step
            side = outer * major_side + inner * minor_side
            begin(totals, known, number, first + start * size, side, given)

            pack = split * share + lane
            remaining = min(split * share + share, packs) - pack if exists else 0
            row, column = _divide(pack, row_packs, row_multiplier, row_shift)
            start += row * row_step + column * pack_step
            side += row * row_side + column * side_step * length

            if gathers:
                cursor[0], cursor[1], cursor[2] = column, start, side
                left = remaining if reads else 0
                while left > 0:
                    count = fetch(a, b, offsets, sides, cursor, left, moves, (first, second))
                    add(totals, known, a, b, sides, count, side_step, given)
                    left -= unroll * lanes
                for turn in range(join_turns):
                    if lane + turn * lanes < joins:
                        address = shares + 16 * ((lane + turn * lanes) * sets + number)
                        combine(totals, load(np.float64, address), load(np.float64, address + 8))
                if (lanes > 1) & ((reads | joins) != 0):
                    join(shared(np.float64, TREE_LENGTH), totals, lane, lanes, lane_shift)
                if finishes:
                    finish(totals, known, number, packs * length, exists & (lane == 0) & (split == 0), out, given)
                elif exists & (lane == 0):
                    address = shares + 16 * (split * sets + number)
                    store(np.float64, address, totals[0])
                    store(np.float64, address + 8, totals[1])

            if maps:
                cursor[0], cursor[1], cursor[2] = column, start, side
                left = remaining if finishes else 0
                while left > 0:
                    count = fetch(a, b, offsets, sides, cursor, left, moves, (first, second))
                    for u in range(unroll):
                        if u < count:
                            map_pack(results, known, a, b, u * length, sides[u], side_step, given)
                            write(results, out + offsets[u], 0, length)
                    left -= unroll * lanes
            tile += blocks()

    return over_sets
