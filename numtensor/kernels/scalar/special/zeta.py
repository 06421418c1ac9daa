"""Hurwitz's zeta function, and polygamma, which is a multiple of it."""

from __future__ import annotations

import math
from typing import Any

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.elementary import F64, Table, exp, log1p
from numtensor.kernels.scalar.instructions import floor
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.gamma import stirling_rest
from numtensor.kernels.scalar.special.mapping import from_nearest_integer, subroutine
from numtensor.kernels.scalar.special.pairs import Pair

# fmt: off
# B(k) / k! for k = 2, 4, ...
BERNOULLI: Table = {
    F64: (0.08333333333333333, -0.001388888888888889, 3.306878306878307e-05, -8.267195767195768e-07,
          2.08767569878681e-08, -5.284190138687493e-10, 1.3382536530684679e-11, -3.3896802963225827e-13,
          8.586062056277845e-15, -2.174868698558062e-16, 5.5090028283602295e-18, -1.3954464685812522e-19),
}
# fmt: on
_BERNOULLI = BERNOULLI[F64]
HUGE_EXPONENT = 1e30  # it takes any base but 1 out of range
EXACT_FACTORIALS = 22
LOG_SQRT_TWO_PI = 0.9189385332046728, -3.8782941580672414e-17


@subroutine
def _sum_from(s: float, q: float, first: float, factor: float, log_factor: Pair) -> float:
    """The sum of (q + k) ** -s from k = first on, times factor exp(log_factor). q + first is positive.

    Terms are added, relative to the first, until they no longer count or the Euler-Maclaurin formula gives the rest.
    That takes at most 60 of them.
    """
    base = pairs.exact_sum(q, first)
    b = base[0]
    total, term, k = (0.0, 0.0), 1.0, 0.0
    while b + k < 8.0 + s and term * (b + k) > 1e-18 * min(b, 1.0) * (s - 1.0):
        total = pairs.add(total, (term, 0.0))
        k += 1.0
        term = exp(-s * log1p(k / b))
    end = b + k
    rest = 0.0
    if end >= 8.0 + s:
        rising, order = s / end, s
        for coefficient in _BERNOULLI:
            rest += coefficient * rising
            rising *= (order + 1.0) / end * ((order + 2.0) / end)
            order += 2.0
    near, power = total[0] + (total[1] + term * (0.5 + rest)), -s
    if b > 1e100:  # one power of b goes into the sum, or its last part could overflow
        near, end, power = near / b, 1.0, 1.0 - s
    exponent = pairs.add(pairs.multiply(pairs.log(base), (power, 0.0)), log_factor)
    return pairs.times_exp(factor * (near + term * end / (s - 1.0)), exponent)


@jitable
def _is_odd(n: float) -> bool:
    return floor(0.5 * n) != 0.5 * n


@subroutine
def _scaled_zeta(s: float, q: float, factor: float, log_factor: Pair) -> float:
    """For a negative q, s is whole: the terms on both sides of 0, less those on the far side of q."""
    if q > 0.0:
        return 0.0 * factor if q == math.inf else _sum_from(s, q, 0.0, factor, log_factor)
    r = from_nearest_integer(q)
    if abs(r) > 0.0:
        mirror = -factor if _is_odd(s) else factor
        beyond = _sum_from(s, -q, 1.0, mirror, log_factor)
        if abs(r) == 0.5 and _is_odd(s):  # the sides cancel, even where each overflows
            return -beyond
        near = _sum_from(s, abs(r), 0.0, factor if r > 0.0 else mirror, log_factor)
        far = _sum_from(s, -abs(r), 1.0, mirror if r > 0.0 else factor, log_factor)
        return near if abs(near) == math.inf else near + far - beyond
    return factor * math.inf if q == q else math.nan


@jitable
def zeta(s: float, q: float) -> float:
    if s == 1.0:
        return math.inf
    if not s > 1.0 or (q < 0.0 and q != floor(q) and s != floor(s)):
        return math.nan
    return _scaled_zeta(min(s, HUGE_EXPONENT), q, 1.0, (0.0, 0.0))


@subroutine
def _polygamma(x: float, n: float) -> float:
    """(-1) ** (n + 1) n! zeta(n + 1, x)"""
    factor, log_factor = 1.0 if _is_odd(n) else -1.0, (0.0, 0.0)
    if n <= EXACT_FACTORIALS:
        for k in range(2, int(n) + 1):
            factor *= k
    else:
        log_factor = pairs.add(pairs.multiply(pairs.log((n, 0.0)), pairs.exact_sum(n, 0.5)), (-n, 0.0))
        log_factor = pairs.add(log_factor, pairs.add(LOG_SQRT_TWO_PI, (stirling_rest(n), 0.0)))
    return _scaled_zeta(n + 1.0, x, factor, log_factor)


@jitable
def polygamma(x: Any, order: Any) -> Any:
    """For an order from 1 on. Unlike the others here it takes float32 too, for `elementwise`."""
    return type(x)(_polygamma(F64(x), F64(order)))
