"""pow, atan2 and hypot, without a branch or a call, and to the accuracy of `scalar.elementary`."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from numtensor.kernels.formats import float_format
from numtensor.kernels.scalar.elementary import (
    F32,
    F64,
    angle,
    format_of,
    per_type,
    rounder_for,
    split_float,
    times_power_of_two,
)
from numtensor.kernels.scalar.instructions import copysign, floor, from_bits, muladd, pick, polynomial, to_bits

Body = Callable[[Any, Any], Any]
Pair = tuple[Any, Any]  # a sum, whose first term is `_short`


@per_type
def _short(F: Any) -> Callable[[Any], Any]:
    """The upper half of the digits. The product of two such numbers is exact, with or without a fused multiply-add."""
    mask = -1 << (format_of(F)[0] + 2) // 2
    return lambda x: from_bits(to_bits(x) & mask, x)


def _pair(F: Any, exact: Decimal) -> Pair:
    high = _short(F(exact))
    return high, F(exact - Decimal(float(high)))


@per_type
def _long_log2(F: Any) -> Callable[[Any], Pair]:
    """log2 with 10 more bits, from log(m) = 2 s (3 + s**2 + 3 s**4 / 5 + ...) / 3, where s = (m - 1) / (m + 1)."""
    series = tuple(3 / odd for odd in range(5, {F32: 14, F64: 26}[F], 2))
    (scale_high, scale_low), one, three = _pair(F, 2 / (3 * Decimal(2).ln())), F(1), F(3)

    def body(x: Any) -> Pair:
        n, m = split_float(x)
        inverse, sum_high = one / (m + one), _short(m + one)
        s_high = _short((m - one) * inverse)
        s_low = ((m - one - s_high * sum_high) - s_high * (m - (sum_high - one))) * inverse
        s, square = s_high + s_low, s_high * s_high
        z = s * s
        rest = muladd(z * z, polynomial(z, series), s_low * (s_high + s))
        t_high = _short(three + square + rest)
        head, tail = s_high * t_high, muladd(s_low, t_high, s * (rest - (t_high - three - square)))
        high = _short(head + tail)
        head, tail = high * scale_high, muladd(high, scale_low, (tail - (high - head)) * (scale_high + scale_low))
        high = _short(n + head + tail)
        return high, tail - (high - n - head)

    return body


@per_type
def _long_exp2(F: Any) -> Body:
    """2 ** (head + tail). It is within half an ulp before its last rounding, so that 3 ** 2 is 9."""
    shift, bias = format_of(F)
    series = tuple(1 / math.factorial(n) for n in range(2, {F32: 9, F64: 15}[F]))
    (ln2_high, ln2_low), one, zero = _pair(F, Decimal(2).ln()), F(1), F(0)
    rounder, lowest, highest = rounder_for(F, 2 * bias), F(-(bias + shift + 2)), F(bias + 2)

    def body(head: Any, tail: Any) -> Any:
        under, over = head + tail < lowest, head + tail > highest
        head, tail = pick(under, lowest, pick(over, highest, head)), pick(under | over, zero, tail)
        rounded = head + tail + rounder
        head = head - (rounded - rounder)
        high = _short(head + tail)
        a, b = high * ln2_high, muladd(high, ln2_low, (tail - (high - head)) * (ln2_high + ln2_low))
        r, first = a + b, one + a
        rest = muladd(r * r, polynomial(r, series), b + (one - first + a))
        return times_power_of_two(first + rest, to_bits(rounded))

    return body


@per_type
def pow(F: Any) -> Body:
    zero, half, one, infinity, nan = F(0), F(0.5), F(1), F(math.inf), F(math.nan)
    huge = F(2.0**70)  # an exponent that takes any base but 1 out of range

    def body(x: Any, exponent: Any) -> Any:
        size, y = abs(x), F(exponent)
        y = pick(y > huge, huge, pick(y < -huge, -huge, y))
        log_high, log_low = _long_log2(size)
        y_high = _short(y)
        value = _long_exp2(y_high * log_high, muladd(y - y_high, log_high, y * log_low))
        is_edge, is_whole = (size == zero) | (size == infinity), floor(y) == y
        value = pick(is_edge, pick((size > one) == (y > zero), infinity, zero), value)
        value = pick(is_whole & (floor(y * half) != y * half), copysign(value, x), value)
        is_undefined = (x != x) | (y != y) | ((x < zero) & (x > -infinity) & (floor(y) != y))
        return pick((y == zero) | (x == one), one, pick(is_undefined, nan, value))

    return body


@per_type
def atan2(F: Any) -> Body:
    zero, one, quarter, pi_high = F(0), F(1), F(0.25), F(math.pi)
    pi_low = F(math.pi - float(pi_high) + 1.2246467991473532e-16)  # the last term is what the float64 lacks
    huge, tiny = np.finfo(F).max * quarter, F(2.0**-100)  # beyond these a sum overflows, or a product loses digits

    def body(y: Any, x: Any) -> Any:
        up, across = abs(y), abs(F(x))
        scale = pick((up > huge) | (across > huge), quarter, pick((up < tiny) & (across < tiny), one / tiny, one))
        is_tie = up == across  # as two zeros and two infinities are, which have no quotient
        value = angle(pick(is_tie & (up > zero), one, up * scale), pick(is_tie, one, across * scale))
        return copysign(pick(to_bits(F(x)) < 0, pi_high - (value - pi_low), value), y)

    return body


@per_type
def hypot(F: Any) -> Body:
    """The larger argument is first scaled to where its square is a normal number."""
    constants = float_format(F.__name__)
    large, up = F(constants.large), F(constants.rescale)
    small, down, one, infinity = F(1) / large, F(1) / up, F(1), F(math.inf)

    def body(a: Any, b: Any) -> Any:
        x, y = abs(a), abs(F(b))
        scale = pick((x > large) | (y > large), down, pick((x < small) & (y < small), up, one))
        x, y = x * scale, y * scale
        return pick((x == infinity) | (y == infinity), infinity, F(math.sqrt(muladd(x, x, y * y))) / scale)

    return body
