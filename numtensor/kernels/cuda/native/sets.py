"""The body of the kernels that find two totals for each set of elements, map its elements with them, or do both.

`kernels.cuda.sets` explains the geometry and the stages. Softmax and each norm supply their own `Steps`.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import element_type, index_type, load, registers, shared, store
from numtensor.kernels.cuda.native.packs import reader, writer
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import divider
from numtensor.kernels.cuda.runtime.abi import SIMULATED, THREADS, packs_in_flight

# In the simulator, `math` would raise for log(0) and give Python's floats.
exp = np.exp if SIMULATED else inline(lambda x: math.exp(x))
log = np.log if SIMULATED else inline(lambda x: math.log(x))
sqrt = np.sqrt if SIMULATED else inline(lambda x: math.sqrt(x))

KNOWN = 4  # numbers that the steps may keep about a set
TREE_LENGTH = 2 * THREADS
COLUMN, OFFSET, SIDE = range(3)  # of a lane's next pack


class Steps(NamedTuple):
    """Device functions. `totals` is two float64s and `known` a few elements, both in a thread's registers.

    `given` is the launch's last six words, which mean what the steps choose. `a` and `b` hold packs of the operands.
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
def pack_movers(name: str, length: int) -> tuple[Any, Any]:
    """`read(values, first, address)` and `write(values, address)` for a whole pack."""
    element = element_type(name)
    read_pack = reader(element, length)
    write_pack = writer(element, length)

    @inline
    def read(values: Any, first: int, address: int) -> None:
        if length == 1:
            values[first] = load(element, address)
        else:
            read_pack(values, first, address, 1, length, element(0))

    @inline
    def write(values: Any, address: int) -> None:
        if length == 1:
            store(element, address, values[0])
        else:
            write_pack(values, address, 0, length)

    return read, write


@cache
def _fetcher(name: str, length: int, index: str, operands: int) -> Any:
    Index = index_type(index)
    unroll = packs_in_flight(length)
    has_second = operands == 2
    size, (read, _) = np.dtype(name).itemsize, pack_movers(name, length)

    @inline
    def fetch(a: Any, b: Any, offsets: Any, sides: Any, cursor: Any, left: int, moves: Any, addresses: Any) -> int:
        """Loads a lane's next packs, of the `left` from its own to the end of the share. It returns how many it got."""
        lanes, row_packs, column_leap, leap, side_leap, wrap, side_wrap = moves
        count = Index(0)
        for u in range(unroll):
            offsets[u] = cursor[OFFSET]
            sides[u] = cursor[SIDE]
            if Index(u * lanes) < left:
                count = Index(u + 1)
                read(a, u * length, addresses[0] + offsets[u] * size)
                if has_second:
                    read(b, u * length, addresses[1] + offsets[u] * size)
            column = Index(cursor[COLUMN] + column_leap)
            wraps = column >= row_packs
            cursor[COLUMN] = Index(column - row_packs) if wraps else column
            cursor[OFFSET] = Index(cursor[OFFSET] + (wrap if wraps else leap))
            cursor[SIDE] = Index(cursor[SIDE] + (side_wrap if wraps else side_leap))
        return count

    return fetch


@cache
def _joiner(combine: Any) -> Any:
    @inline
    def join(tree: Any, totals: Any, lane: int, lanes: int, lane_shift: int) -> None:
        """Gives each lane the totals of all lanes, joined in a fixed order. Every thread of the block must call it."""
        own = 2 * thread()
        half = lanes >> 1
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


def over_sets(steps: Steps, name: str, length: int, index: str) -> Any:
    """The kernel for a dtype, packs of `length` elements, and the integer type in which it counts."""
    element = element_type(name)
    unroll = packs_in_flight(length)
    operands, begin, add, combine, finish, map_pack = steps
    gathers = add is not None
    maps = map_pack is not None
    value_count = unroll * length
    fetch, (_, write), join = _fetcher(name, length, index, operands), pack_movers(name, length), _joiner(combine)
    size = np.dtype(name).itemsize
    Index = index_type(index)
    divide = divider(index)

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
        """A tile is one share of a group of sets. Sets are numbered over two dims, of which `minor` is the inner.

        It `reads` its totals from the elements, or `joins` that many from `shares`. It then `finishes` the set, or
        else stores them in `shares`. `first` and `second` are the addresses of the operands.
        """
        a, b, results = registers(element, value_count), registers(element, value_count), registers(element, length)
        totals, known = registers(np.float64, 2), registers(element, KNOWN)
        offsets, sides, cursor = registers(Index, unroll), registers(Index, unroll), registers(Index, 3)
        moves = (
            Index(lanes), Index(row_packs), Index(column_leap),
            Index(leap), Index(side_leap), Index(wrap), Index(side_wrap),
        )  # fmt: skip
        given = given0, given1, given2, given3, given4, given5
        lane = Index((thread() >> lane_shift) & (lanes - 1))
        slot = Index((thread() >> slot_shift) & (slots - 1))
        tile = block()
        while tile < tiles:
            # A second launch goes backwards, since what the first read last may still be in the cache.
            split, group = divide(Index(tile if reads else tiles - 1 - tile), groups, groups_multiplier, groups_shift)
            exists = Index(group * slots + slot) < Index(sets)
            number = Index(group * slots + slot if exists else sets - 1)
            outer, inner = divide(number, minor, minor_multiplier, minor_shift)
            start = Index(outer * major_step + inner * minor_step)
            side = Index(outer * major_side + inner * minor_side)
            begin(totals, known, number, first + start * size, side, given)

            pack = Index(split * share + lane)
            remaining = Index(min(Index(split * share + share), Index(packs)) - pack if exists else 0)
            row, column = divide(pack, row_packs, row_multiplier, row_shift)
            start = Index(start + row * row_step + column * pack_step)
            side = Index(side + row * row_side + column * side_step * length)

            if gathers:
                cursor[COLUMN], cursor[OFFSET], cursor[SIDE] = column, start, side
                left = remaining if reads else Index(0)
                while left > 0:
                    count = fetch(a, b, offsets, sides, cursor, left, moves, (first, second))
                    add(totals, known, a, b, sides, count, side_step, given)
                    left = Index(left - unroll * lanes)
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
                cursor[COLUMN], cursor[OFFSET], cursor[SIDE] = column, start, side
                left = remaining if finishes else Index(0)
                while left > 0:
                    count = fetch(a, b, offsets, sides, cursor, left, moves, (first, second))
                    for u in range(unroll):
                        if u < count:
                            map_pack(results, known, a, b, u * length, sides[u], side_step, given)
                            write(results, out + offsets[u] * size)
                    left = Index(left - unroll * lanes)
            tile += blocks()

    return over_sets
