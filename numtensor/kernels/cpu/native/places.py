"""The places at which a mask holds. The first kernel counts them in each block, so the second knows where to write.

Their arguments are the result, the mask and a word for each block. Their plan is the mask's length, that of a block,
the result's number of rows, and then the rank and the shape in which the places are given.
"""

from __future__ import annotations

from typing import Any

from numba import uint8

from numtensor.base.layout import MAX_RANK
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.intrinsics import pointer, stack, words

TILE = 1024
TILE_BYTES = 8 * TILE
RANK_BYTES = 8 * MAX_RANK


def count() -> Any:
    def run(plan: int, args: int, start: int, stop: int) -> int:
        length, block = words(plan)[0], words(plan)[1]
        mask, counts = pointer(words(args)[1], uint8), words(words(args)[2])
        for each in range(start, stop):
            total = 0
            for i in range(each * block, min(each * block + block, length)):
                total += mask[i] != 0
            counts[each] = total
        return 0

    return run


def coordinates() -> Any:
    """It never writes past the result's end, and puts -1 into rows for which the mask has no place."""

    def run(plan: int, args: int, start: int, stop: int) -> int:
        w, at = words(plan), words(args)
        length, block, rows, ndim, shape = w[0], w[1], w[2], w[3], words(plan + 32)
        out, mask, counts = words(at[0]), pointer(at[1], uint8), words(at[2])
        places, current = words(stack(TILE_BYTES)), words(stack(RANK_BYTES))
        row = 0
        for each in range(start):
            row += counts[each]
        for dim in range(ndim):
            current[dim] = 0
        last = ndim - 1
        line_start, line_length = 0, shape[last]  # the line along the last dim that `current` stands at
        end = min(stop * block, length)
        for first in range(start * block, end, TILE):
            found = 0
            for i in range(first, min(first + TILE, end)):  # with no branch, since a mask is hard to predict
                places[found] = i
                found += mask[i] != 0
            for k in range(min(found, rows - row)):
                place = places[k]
                if place - line_start >= line_length:
                    rest = divide(place, line_length)[0]
                    line_start = rest * line_length
                    for dim in range(last - 1, -1, -1):
                        rest, current[dim] = divide(rest, shape[dim])
                for dim in range(last):
                    out[row * ndim + dim] = current[dim]
                out[row * ndim + last] = place - line_start
                row += 1
        for i in range(row * ndim, rows * ndim if end == length else 0):
            out[i] = -1
        return 0

    return run
