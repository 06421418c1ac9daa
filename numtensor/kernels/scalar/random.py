"""Random numbers as a pure function of a key and a position, so any thread or device draws the same stream.

The stream is SplitMix64: the key advanced `position` times by an odd constant, then scrambled.
"""

from __future__ import annotations

import math
from typing import Any

from numba import float32, float64, int64, uint64

from numtensor.kernels.scalar.elementary import USUAL_CASES, log
from numtensor.kernels.scalar.elementary import cos as any_cos
from numtensor.kernels.scalar.jitable import jitable

GOLDEN = 0x9E3779B97F4A7C15
cos = USUAL_CASES[any_cos][0]  # the angles are small, and the test for huge ones would keep loops from vectorising


@jitable
def scramble(z: Any) -> Any:
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@jitable
def bits_at(key: Any, position: Any) -> Any:
    return scramble(scramble(uint64(key)) + (uint64(position) + uint64(1)) * uint64(GOLDEN))


@jitable
def uniform_float32(bits: Any, low: Any, count: Any) -> Any:
    return float32(int64(bits >> uint64(40))) * float32(2.0**-24)


@jitable
def uniform_float64(bits: Any, low: Any, count: Any) -> Any:
    return float64(int64(bits >> uint64(11))) * 2.0**-53


@jitable
def normal_float32(bits: Any, low: Any, count: Any) -> Any:
    """Box and Muller's transform, with 40 bits for the radius so that the tails reach past 7 sigma.

    The shares next to 1 round to it. They get the radius of the middle of their range, or the draw would be 0.
    """
    share = float32(int64(bits >> uint64(24)) + 1) * float32(2.0**-40)
    radius = math.sqrt(max(float32(-2) * log(share), float32(2.0**-25)))
    return radius * cos(float32(int64(bits & uint64(0xFFFFFF))) * float32(math.tau * 2.0**-24))


@jitable
def normal_float64(bits: Any, low: Any, count: Any) -> Any:
    radius = math.sqrt(max(-2 * log(1 - uniform_float64(bits, low, count)), 2.0**-53))
    return radius * cos(math.tau * uniform_float64(scramble(bits + uint64(GOLDEN)), low, count))


@jitable
def integers_int64(bits: Any, low: Any, count: Any) -> Any:
    """Redraws the few values that would make small results likelier than large ones."""
    count = uint64(count)
    while bits < count and bits < (uint64(0) - count) % count:  # the first test spares a division
        bits = scramble(bits + uint64(GOLDEN))
    return low + int64(bits % count)
