"""sin(pi x) / (pi x) and its slope, on vectors. `pointwise.sinc` has the higher derivatives."""

from __future__ import annotations

import math
from typing import Any

from numtensor.kernels.scalar.elementary import F32, F64, Body, per_type, rint
from numtensor.kernels.scalar.instructions import pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import from_nearest_integer, sine_over_pi

TERMS = {F32: 7, F64: 12}  # of the slope's Taylor series, for |x| <= 1 / 2


@jitable
def _alternating(x: Any, value: Any) -> Any:
    """The value, negated where the nearest whole number to x is odd."""
    half = rint(x) * type(x)(0.5)
    return pick(rint(half) == half, value, -value)


@jitable
def cardinal_sine(x: Any) -> Any:
    return pick(x == type(x)(0), type(x)(1), _alternating(x, sine_over_pi(from_nearest_integer(x))) / x)


@per_type
def cardinal_sine_slope(F: Any) -> Body:
    series = tuple(2 * k * (-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(1, 1 + TERMS[F]))
    half, pi = F(0.5), F(math.pi)

    def body(x: Any) -> Any:
        cosine = _alternating(x, pi * sine_over_pi(half - abs(from_nearest_integer(x))))
        near = pick(abs(x) < half, x, 0.0)  # the closed form cancels there
        return pick(abs(x) < half, near * polynomial(near * near, series), (cosine - cardinal_sine(x)) / x)

    return body
