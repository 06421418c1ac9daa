"""Sums of squared deviations from a mean, in float64, of a contiguous tensor.

Its shape is seen as (lead, outer, middle, count, inner), and a set spans `outer` and `count`. The gaps are taken to a
centre inside the set, which is its first element, or else the mean that an earlier pass found. A centre is never so far
from the mean that the squares hide the variance.
"""

from __future__ import annotations

from typing import Any

from numba import float64

from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, words, write


def sums(name: str) -> Any:
    """A block is a tile of sets, and one of `splits` shares of their elements.

    It leaves the sums of its gaps and of their squares in scratch memory. Each share keeps the centres too.
    """
    element = float_type(name)
    size = element.bitwidth // 8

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
            centres = pointer(scratch + 8 * (3 * split * sets + place), float64)
            totals = pointer(scratch + 8 * ((3 * split + 1) * sets + place), float64)
            squares = pointer(scratch + 8 * ((3 * split + 2) * sets + place), float64)
            found = pointer(args[0] + 8 * place, float64)
            for k in range(width):
                centres[k] = pointer(origin + k * step, element)[0] if is_first_pass else found[k] + found[sets + k]
                totals[k] = squares[k] = 0.0
            for unit in range(outer * chunks * split // splits, outer * chunks * (split + 1) // splits):
                row, part = divide(unit, chunks)
                at = origin + (row * middle * count + part * chunk) * inner * size
                length = min(chunk, count - part * chunk)
                for k in range(width if inner == 1 else 0):
                    values, centre, total, square = pointer(at + k * step, element), centres[k], 0.0, 0.0
                    for i in range(length):
                        gap = values[i] - centre
                        total, square = add_any_order(total, gap), add_any_order(square, gap * gap)
                    totals[k] += total
                    squares[k] += square
                for i in range(length if inner > 1 else 0):
                    values = pointer(at + i * inner * size, element)
                    for k in range(width):
                        gap = read(values, k) - read(centres, k)
                        write(totals, k, read(totals, k) + gap)
                        write(squares, k, read(squares, k) + gap * gap)
        return 0

    return run


def moments() -> Any:
    """Adds up the shares, in order. It gives all centres, the means' offsets from those, and the sums of squares."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, shares = pointer(args[0], float64), pointer(args[2] + plan[0], float64)
        sets, splits, count, tile = plan[1], plan[2], plan[3], plan[4]
        for k in range(start * tile, min(stop * tile, sets)):
            total = square = 0.0
            for split in range(splits):
                total += shares[(3 * split + 1) * sets + k]
                square += shares[(3 * split + 2) * sets + k]
            offset = total / count
            square -= total * offset
            out[k], out[sets + k], out[2 * sets + k] = shares[k], offset, 0.0 if square < 0 else square
        return 0

    return run
