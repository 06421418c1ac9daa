"""Sums of squared deviations from a mean, in float64, of a contiguous tensor.

Its shape is seen as (lead, outer, middle, count, inner), and a set spans `outer` and `count`. The gaps are taken to a
centre inside the set, which is its first element, or else the mean that an earlier pass found. A centre is never so far
from the mean that the squares hide the variance. A second pass also multiplies the gaps of float64s by a factor for
each set, which is 1 unless their squares left the range in the first.
"""

from __future__ import annotations

import math
from typing import Any

from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, words, write
from numtensor.kernels.formats import kernel_dtype
from numtensor.kernels.scalar.ranges import rescaling, scaled_gap

CENTRE, FACTOR, TOTAL, SQUARES, PARTS = range(5)  # the rows of a share, and of the result, whose total is a mean


def sums(name: str) -> Any:
    """A block is a tile of sets, and one of `splits` shares of their elements.

    It leaves the sums of its gaps and of their squares in scratch memory. Each share keeps centres and factors too.
    """
    element = float_type(name)
    size = element.bitwidth // 8
    gap_of = inline(lambda x, centre, _: x - centre) if kernel_dtype(name).has_wider_accumulator else scaled_gap

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        source, scratch, is_first_pass = args[plan[0]] + plan[1], args[2] + plan[2], plan[3]
        sets, outer, middle, count, inner = plan[4], plan[5], plan[6], plan[7], plan[8]
        splits, tile, tiles, chunk, chunks = plan[9], plan[10], plan[11], plan[12], plan[13]
        for block in range(start, stop):
            rest, split = divide(block, splits)
            line, first = divide(rest, tiles)  # the sets of a line lie side by side
            across = inner if inner > 1 else middle
            first *= tile
            width, place = min(tile, across - first), line * across + first
            lead, index = divide(line, middle) if inner > 1 else (line, 0)
            step = size if inner > 1 else count * size
            origin = source + (lead * outer * middle + index) * count * inner * size + first * step
            share = scratch + 8 * (PARTS * split * sets + place)
            centres, factors = pointer(share + 8 * CENTRE * sets, float64), pointer(share + 8 * FACTOR * sets, float64)
            totals, squares = pointer(share + 8 * TOTAL * sets, float64), pointer(share + 8 * SQUARES * sets, float64)
            found = pointer(args[0] + 8 * place, float64)
            for k in range(width):
                centres[k], factors[k], totals[k], squares[k] = pointer(origin + k * step, element)[0], 1.0, 0.0, 0.0
            for k in range(0 if is_first_pass else width):
                mean = centres[k] + found[TOTAL * sets + k]
                centres[k] = mean if mean - mean == 0 else centres[k]
                factors[k] = rescaling(math.sqrt(found[SQUARES * sets + k])) if size == 8 else 1.0
            for unit in range(outer * chunks * split // splits, outer * chunks * (split + 1) // splits):
                row, part = divide(unit, chunks)
                at = origin + (row * middle * count + part * chunk) * inner * size
                length = min(chunk, count - part * chunk)
                for k in range(width if inner == 1 else 0):
                    values, centre, factor = pointer(at + k * step, element), centres[k], factors[k]
                    total = square = 0.0
                    for i in range(length):
                        gap = gap_of(values[i], centre, factor)
                        total, square = add_any_order(total, gap), add_any_order(square, gap * gap)
                    totals[k] += total
                    squares[k] += square
                for i in range(length if inner > 1 else 0):
                    values = pointer(at + i * inner * size, element)
                    for k in range(width):
                        gap = gap_of(read(values, k), read(centres, k), read(factors, k))
                        write(totals, k, read(totals, k) + gap)
                        write(squares, k, read(squares, k) + gap * gap)
        return 0

    return run


def moments() -> Any:
    """Adds up the shares, in order. It gives all centres, factors, means of the gaps, and squares about those."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, shares = pointer(args[0], float64), pointer(args[2] + plan[0], float64)
        sets, splits, count, tile = plan[1], plan[2], plan[3], plan[4]
        for k in range(start * tile, min(stop * tile, sets)):
            total = square = 0.0
            for split in range(splits):
                total += shares[(PARTS * split + TOTAL) * sets + k]
                square += shares[(PARTS * split + SQUARES) * sets + k]
            offset = total / count
            square -= total * offset
            out[CENTRE * sets + k], out[TOTAL * sets + k] = shares[CENTRE * sets + k], offset
            out[FACTOR * sets + k] = shares[FACTOR * sets + k] if square else 1.0
            out[SQUARES * sets + k] = 0.0 if square < 0 else square
        return 0

    return run
