"""Functions of the sign, the exponent and the last digit of a float32 or float64. They have no branch and no call."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.kernels.scalar.elementary import exp2, format_of, per_type, rounder_for, split_float
from numtensor.kernels.scalar.instructions import copysign, from_bits, pick, to_bits, trunc
from numtensor.kernels.scalar.jitable import by_kind

Body = Callable[[Any, Any], Any]

signbit = by_kind(floats=lambda x: to_bits(x) < 0, integers=lambda x: x < 0)


@per_type
def nextafter(F: Any) -> Body:
    """The sizes of floats are in the order of their bits, so a neighbour is one count away."""
    zero, least = F(0), np.finfo(F).smallest_subnormal

    def body(x: Any, towards: Any) -> Any:
        goal = F(towards)
        stepped = from_bits(to_bits(x) + pick((x < goal) == (x > zero), 1, -1), x)
        stepped = pick(x == zero, copysign(least, goal), stepped)
        return pick((x != x) | (goal != goal), x + goal, pick(x == goal, goal, stepped))

    return body


@per_type
def exponent(F: Any) -> Callable[[Any], Any]:
    """The whole n for which |x| / 2**n lies in [1/2, 1), as a float. It is 0 for zeros, infinities and NaN."""
    zero, one, infinity = F(0), F(1), F(math.inf)

    def body(x: Any) -> Any:
        size = abs(x)
        n, m = split_float(size)
        return pick((size > zero) & (size < infinity), pick(m < one, n, n + one), zero)

    return body


@per_type
def _power_of_two(F: Any) -> Callable[[Any], Any]:
    """2**n for a whole n that gives a normal number."""
    shift, bias = format_of(F)
    rounder = rounder_for(F, bias)
    return lambda n: from_bits(to_bits(n + rounder) << shift, n)


@per_type
def ldexp(F: Any) -> Body:
    """x 2**power for any real power. Nothing overflows on the way, and for a whole power it rounds at most once."""
    bias = format_of(F)[1]
    zero, half, infinity, reach = F(0), F(0.5), F(math.inf), F(2 * bias - 8)

    def body(x: Any, power: Any) -> Any:
        size, y = abs(x), F(power)
        n, m = split_float(size)
        whole = trunc(y)
        total = n + whole
        total = pick(total > reach, reach, pick(total > -reach, total, -reach))
        # In two steps, of which the first is exact and the second overflows or underflows as it should.
        first = trunc(total * half)
        scaled = copysign(m * exp2(y - whole), x) * _power_of_two(first) * _power_of_two(total - first)
        scaled = pick((size > zero) & (size < infinity), scaled, x)
        return pick(abs(y) < infinity, scaled, x * pick(y < zero, zero, y))

    return body
