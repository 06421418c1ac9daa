"""Row functions, as `native.rows` defines them, that find one place in the order of a row without sorting it."""

from __future__ import annotations

from typing import Any

from numba import int64, uint64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, stack, words, write
from numtensor.kernels.scalar.instructions import pick
from numtensor.kernels.scalar.ordering import is_before_insertion

TILE = 256  # values that are searched for side by side
TILE_BYTES = 8 * TILE
GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)  # its multiples spread evenly, so no simple pattern yields bad pivots


def search(name: str) -> Any:
    """Binary searches. A tile of them takes each step together, which vectorises and overlaps their cache misses."""
    element = element_type(name)
    itemsize = element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, size = w[0], w[1], w[3], w[4]
        sequence_step, stride = w[2] // itemsize, w[5]  # in elements
        right = w[6] != 0
        sequences = pointer(at[1], element)
        lows = words(stack(TILE_BYTES))
        values = pointer(stack(TILE_BYTES), element)
        for first in range(0, length, TILE):
            count = min(TILE, length - first)
            for k in range(count):
                lows[k] = 0
                values[k] = pointer(at[2] + (first + k) * step, element)[0]
            candidates = size + 1
            while candidates > 1:
                half = candidates >> 1
                for k in range(count):
                    low = lows[k]
                    middle = read(sequences, (first + k) * sequence_step + (low + half - 1) * stride)
                    write(lows, k, low + pick(is_before_insertion(middle, read(values, k), right), half, 0))
                candidates -= half
            for k in range(count):
                words(at[0] + (first + k) * out_step)[0] = lows[k]
        return 0

    return run


@inline
def _pivot(values: Any, count: int, turn: int) -> Any:
    """The median of three of the values, which change with each turn."""
    a = values[_scattered(3 * turn + 1, count)]
    b = values[_scattered(3 * turn + 2, count)]
    c = values[_scattered(3 * turn + 3, count)]
    return max(min(a, b), min(max(a, b), c))


@inline
def _scattered(number: int, count: int) -> int:
    """One of 0 to `count - 1`."""
    fraction = int64(uint64(number * GOLDEN) >> uint64(12)) * 2.0**-52
    return min(int64(fraction * count), count - 1)


@inline
def _quickselect(values: Any, count: int, rank: int) -> Any:
    """The value of a rank, and how many equal values come before that rank. It overwrites `values`.

    Counting first lets each turn keep one side of the pivot, with no branch that depends on the data.
    """
    turn = 0
    while True:
        pivot = _pivot(values, count, turn)
        smaller = not_larger = 0
        for i in range(count):
            smaller += values[i] < pivot
            not_larger += values[i] <= pivot
        if smaller <= rank < not_larger:
            return pivot, rank - smaller
        kept = 0
        if rank < smaller:
            for i in range(count):
                values[kept] = value = values[i]
                kept += value < pivot
        else:
            rank -= not_larger
            for i in range(count):
                values[kept] = value = values[i]
                kept += value > pivot
        count = kept
        turn += 1


def select(name: str) -> Any:
    """Replaces each rank in the output by the place that a stable argsort would have there, in linear time."""
    element = element_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, step, out_step, ranks = w[0], w[1], w[2], w[4]
        source = at[0]
        scratch = pointer(at[2], element)
        for k in range(ranks):
            out = words(at[1] + k * out_step)
            rank = min(max(out[0], 0), length - 1)
            numbers = 0
            for i in range(length):
                scratch[numbers] = value = pointer(source + i * step, element)[0]
                numbers += value == value
            wants_nan = rank >= numbers
            wanted, ties = (scratch[0], rank - numbers) if wants_nan else _quickselect(scratch, numbers, rank)
            place = 0
            for place in range(length):
                value = pointer(source + place * step, element)[0]
                ties -= value != value if wants_nan else value == wanted
                if ties < 0:
                    break
            out[0] = place
        return 0

    return run
