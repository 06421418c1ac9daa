"""Derivatives of any order of the Bessel functions of order 0, which solve x y'' + y' + sign x y = 0.

The sign is 1 for J and Y, and -1 for I and K. Those of order 1 are the first derivatives, up to their signs.
"""

from __future__ import annotations

import math

from numtensor.kernels.scalar.special.mapping import subroutine


@subroutine
def by_recurrence(x: float, n: int, sign: float, value: float, slope: float) -> float:
    """The n-th derivative, from 1 on, by the derivatives of the equation. For J and I it cancels where `is_near`."""
    before, current, following = 0.0, value, slope
    for k in range(n - 1):
        if abs(following) == math.inf:  # beside the singularity at 0, the signs alternate
            following = -following
        else:
            step = -((k + 1) * following + sign * k * before) / x - sign * current
            before, current, following = current, following, step
    return following


@subroutine
def is_near(x: float, n: int) -> bool:
    return abs(x) < 1.0 + 0.6 * n


@subroutine
def by_series(x: float, n: int, sign: float) -> float:
    """The n-th derivative of J or I. Their derivative of order 2 j at 0 is (-sign) ** j (2 j)! / (2 ** j j!) ** 2."""
    term = x if n & 1 else 1.0
    first = n + (n & 1)
    for k in range(2, first + 1, 2):
        term *= -sign * (k - 1) / k
    total, k = 0.0, first
    while abs(term) > 1e-18 * abs(total):
        total += term
        k += 2
        term *= x * x * (-sign * (k - 1) / (k * (k - n) * (k - n - 1)))
    return total
