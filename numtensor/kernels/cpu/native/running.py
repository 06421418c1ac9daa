"""Row functions, as `native.rows` defines them, for running extremes and running sums of exponentials."""

from __future__ import annotations

import math
from typing import Any

from numba import complex128, float64

from numtensor.kernels.cpu.native.elements import element_type, float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, stack, words
from numtensor.kernels.formats import COMPLEX
from numtensor.kernels.scalar.complex_elementary import complex_logaddexp
from numtensor.kernels.scalar.elementary import exp, log1p
from numtensor.kernels.scalar.instructions import pick
from numtensor.kernels.scalar.ordering import takes_over

TILE = 256
TILE_BYTES = 8 * TILE


def arg_extreme(name: str) -> Any:
    """For each element, the last place of the extreme up to it. Its extra word is whether that is the largest."""
    element = element_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step = w[0], w[1], w[2]
        largest = w[3] != 0
        out, source = at[0], at[1]
        i = 0
        while i < length:  # a turn for each new extreme; in one loop, every comparison would wait for the last
            extreme, place = pointer(source + i * step, element)[0], i
            while True:
                words(out + i * out_step)[0] = place
                i += 1
                if i == length or takes_over(pointer(source + i * step, element)[0], extreme, largest):
                    break
        return 0

    return run


def log_sum_exp(name: str) -> Any:
    """Each result is `anchor + log1p(rest)`, where the anchor is an element and `rest` sums exp(other - anchor).

    An element becomes the anchor only if it is larger by more than 1. So the factors that rescale `rest` are small,
    and their rounding errors die out. The sum itself is compensated. The steps are separate loops over a tile, so that
    those with exp and log1p vectorise.
    """
    element = float_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step = w[0], w[1], w[2]
        anchors = pointer(stack(TILE_BYTES), float64)
        terms = pointer(stack(TILE_BYTES), float64)
        anchor = -math.inf
        rest = lost = 0.0
        for first in range(0, length, TILE):
            count = min(TILE, length - first)
            previous = anchor
            for k in range(count):
                value = float64(pointer(at[1] + (first + k) * step, element)[0])
                gap = pick(value == anchor, 0.0, value - anchor)  # equal infinities have none
                if gap > 1:
                    anchor = value
                    gap = -gap
                anchors[k] = anchor
                terms[k] = gap
            for k in range(count):
                terms[k] = exp(terms[k])
            for k in range(count):
                if anchors[k] != previous:
                    previous = anchors[k]
                    rest = (rest + 1) * terms[k]
                    lost = 0.0
                else:
                    term = terms[k] + lost
                    total = rest + term
                    lost = term - (total - rest)
                    rest = total
                terms[k] = rest
            for k in range(count):
                terms[k] = anchors[k] + log1p(terms[k])
            for k in range(count):
                pointer(at[0] + (first + k) * out_step, element)[0] = terms[k]
        return 0

    return run


def complex_log_sum_exp(name: str) -> Any:
    """One `logaddexp` after the other, since their order settles the multiples of 2 pi in the imaginary parts."""
    element = element_type(name, COMPLEX)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        total = 0j
        for i in range(w[0]):
            value = complex128(pointer(at[1] + i * w[2], element)[0])
            total = complex_logaddexp(total, value) if i else value
            pointer(at[0] + i * w[1], element)[0] = total
        return 0

    return run
