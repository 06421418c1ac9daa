"""Keeps sums of squares within the range of floats, on both devices. Every factor is a power of two, and so exact."""

from __future__ import annotations

import math
from typing import Any

from numtensor.kernels.formats import float_format
from numtensor.kernels.scalar.jitable import jitable

# The squares of float64s between SMALL and LARGE are normal numbers, and so are their sums.
LARGE = float_format("float64").large
SMALL = 1 / LARGE
# They bring any other float64 to where its square is normal.
UP = float_format("float64").rescale
DOWN = 1 / UP


@jitable
def rescaling(size: Any) -> Any:
    """The factor for float64s of about this size, which is infinite or NaN if an attempt without one overflowed."""
    return UP if size < SMALL else 1.0 if size <= LARGE else DOWN


@jitable
def scaled_gap(x: Any, centre: Any, factor: Any) -> Any:
    """(x - centre) * factor. It shrinks before the subtraction and grows after it, so neither step overflows."""
    before, after = min(factor, 1.0), max(factor, 1.0)
    return (x * before - centre * before) * after


@jitable
def mean_and_deviation(guess: float, factor: float, total: float, squares: float, count: int, centres: int) -> Any:
    """From the sums of the gaps to a guess and of their squares, where each gap was multiplied by `factor`."""
    shift = total / count if centres else 0.0
    variance = squares / count - shift * shift
    deviation = math.sqrt(0.0 if variance < 0 else variance)
    if factor == 1:
        return guess + shift, deviation
    before, after = min(factor, 1.0), max(factor, 1.0)
    return (guess * before + shift / after) / before, deviation / factor


@jitable
def usable_guess(mean: float, first: float, centres: int) -> float:
    """The mean of the last pass if it is finite, or else the set's first element if that is."""
    guess = mean if mean - mean == 0 else first
    return guess if centres and guess - guess == 0 else 0.0


@jitable
def standardized(x: Any, mean: Any, scale: Any) -> Any:
    """(x - mean) * scale, by halves, since the difference may overflow."""
    half = type(x)(0.5)
    return (x * half - mean * half) * (scale + scale)


def inverse_spread_for(F: Any) -> Any:
    """The function 1 / sqrt(deviation ** 2 + eps) in the float type `F`."""
    constants = float_format(F.__name__)
    small, large, up = F(1 / constants.large), F(constants.large), F(constants.rescale)
    one, down, tiny_eps = F(1), F(1) / up, small * small

    @jitable
    def inverse_spread(deviation: Any, eps: Any) -> Any:
        factor = one
        if deviation > large:
            factor = down
        elif (deviation < small) & (abs(eps) < tiny_eps):
            factor = up
        scaled = deviation * factor
        total = scaled * scaled + eps * factor * factor
        return factor / F(math.sqrt(total)) if total >= 0 else F(math.nan)

    return inverse_spread
