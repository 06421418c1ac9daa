"""Loops for `pointwise.driver` that draw gamma samples and find their slopes, with the scalar functions' bits.

Those functions loop for each element, so they do not vectorise. Here a tile of elements takes each step together, and
the few that need another way get the scalar function. The output may be an operand, so a tile is written at its end.
"""

from __future__ import annotations

import math
from typing import Any

from numba import float64

from numtensor.kernels.cpu.native.intrinsics import interleave, pointer, read, stack, words, write
from numtensor.kernels.scalar.elementary import exp
from numtensor.kernels.scalar.instructions import pick
from numtensor.kernels.scalar.special import samplers
from numtensor.kernels.scalar.special.digamma import positive_digamma
from numtensor.kernels.scalar.special.samplers import (
    LAST_TERM,
    gamma_log_scale,
    gamma_middle,
    gamma_step,
    is_beyond_gamma_series,
    is_gamma_step_accepted,
    log_gamma_at_step,
)

TILE = 64
TILE_BYTES = 8 * TILE


def log_gamma_draw() -> Any:
    """At least 95% of the first tries succeed."""
    scalar = samplers.log_gamma_draw

    def loop(count: int, addresses: int) -> int:
        at = words(addresses)
        steps, found = pointer(stack(TILE_BYTES), float64), pointer(stack(TILE_BYTES), float64)
        for first in range(0, count, TILE):
            length = min(TILE, count - first)
            shapes, seeds = pointer(at[1] + 8 * first, float64), pointer(at[2] + 8 * first, float64)
            for i in range(length):
                write(steps, i, gamma_step(gamma_middle(read(shapes, i)), read(seeds, i), 1))
                interleave(2)
            for i in range(length):
                shape, seed, step = read(shapes, i), read(seeds, i), read(steps, i)
                middle = gamma_middle(shape)
                is_done = (shape > 0) & (shape < math.inf) & is_gamma_step_accepted(middle, step, seed, 1)
                write(found, i, pick(is_done, log_gamma_at_step(middle, step) + gamma_log_scale(shape, seed), math.nan))
            for i in range(length):
                pointer(at[0], float64)[first + i] = found[i] if found[i] == found[i] else scalar(shapes[i], seeds[i])
        return 0

    return loop


def log_gamma_slope() -> Any:
    """A series that has ended keeps its total until the tile's longest has."""
    scalar = samplers.log_gamma_slope

    def loop(count: int, addresses: int) -> int:
        at = words(addresses)
        samples, terms = pointer(stack(TILE_BYTES), float64), pointer(stack(TILE_BYTES), float64)
        weights, totals = pointer(stack(TILE_BYTES), float64), pointer(stack(TILE_BYTES), float64)
        divisors = pointer(stack(TILE_BYTES), float64)
        for first in range(0, count, TILE):
            length = min(TILE, count - first)
            shapes, logarithms = pointer(at[1] + 8 * first, float64), pointer(at[2] + 8 * first, float64)
            for i in range(length):
                shape, logarithm = read(shapes, i), read(logarithms, i)
                sample = exp(logarithm)
                has_series = (shape >= 0) & ~is_beyond_gamma_series(shape, sample)
                weight = pick(has_series, positive_digamma(shape + 1) - logarithm, math.nan)
                write(samples, i, sample)
                write(terms, i, pick(has_series, 1.0, 0.0))
                write(weights, i, weight)
                write(totals, i, weight)
                write(divisors, i, shape)
            running = 1
            while running:
                running = 0
                for i in range(length):
                    is_running = read(terms, i) > LAST_TERM
                    divisor = read(divisors, i) + 1
                    step = 1 / divisor
                    term = pick(is_running, read(terms, i), 0.0) * (read(samples, i) * step)
                    weight = read(weights, i) + step
                    write(totals, i, pick(is_running, read(totals, i) + term * weight, read(totals, i)))
                    write(divisors, i, divisor)
                    write(terms, i, term)
                    write(weights, i, weight)
                    running += term > LAST_TERM
            for i in range(length):
                slope = totals[i] / shapes[i]
                pointer(at[0], float64)[first + i] = slope if slope == slope else scalar(shapes[i], logarithms[i])
        return 0

    return loop
