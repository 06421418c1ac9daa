"""The classical orthogonal polynomials and their derivatives, by recurrences in pairs.

In plain floats the error would grow as the square of the degree, and near a root no digit would be left.

A derivative is a multiple of a polynomial of a lower degree: Gegenbauer's for the families of Chebyshev and Legendre,
a generalised Laguerre polynomial, or Hermite's again. So nothing is divided by 1 - x**2, and the ends are not special.
"""

from __future__ import annotations

import math

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.instructions import fma, trunc
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.families import (
    CHEBYSHEV_T,
    CHEBYSHEV_U,
    CHEBYSHEV_V,
    CHEBYSHEV_W,
    HERMITE_H,
    HERMITE_HE,
    HIGHEST_CHEBYSHEV_DEGREE,
    HIGHEST_DEGREE,
    LAGUERRE,
    LEGENDRE,
    SHIFTED,
)
from numtensor.kernels.scalar.special.mapping import subroutine
from numtensor.kernels.scalar.special.pairs import Pair

LARGE = 2.0**400  # a recurrence divides its values by this before they overflow
LEADING_TERM_FROM = 2.0**200  # the x from which no other term counts
DOUBLING_FROM = 24  # the degree from which that is quicker


@jitable
def _coefficients(family: int, m: int, j: float) -> tuple[float, float, float, float]:
    """For the m-th derivative, the whole numbers of d y(j + 1) = (a x + b) y(j) - c y(j - 1), where y(0) = 1."""
    if family == LAGUERRE:
        return -1.0, 2.0 * j + 1.0 + m, j + m, j + 1.0
    if HERMITE_H <= family <= HERMITE_HE:
        twice = 2.0 if family == HERMITE_H else 1.0
        return twice, 0.0, twice * j, 1.0
    weight = 2.0 * m + (1.0 if family == LEGENDRE else 2.0)  # twice Gegenbauer's parameter
    return 2.0 * j + weight, 0.0, j + weight - 1.0, j + 1.0


@jitable
def _factor(family: int, n: int, m: int) -> float:
    """What the m-th derivative is a multiple of y(n - m) by."""
    factor = 1.0
    for k in range(m):
        if family == LAGUERRE:
            factor = -factor
        elif HERMITE_H <= family <= HERMITE_HE:
            factor *= (n - k) * (2.0 if family == HERMITE_H else 1.0)
        else:
            factor *= 2 * k + (1 if family == LEGENDRE else 2)
    return factor


@subroutine
def _by_recurrence(x: Pair, steps: int, family: int, m: int, share: Pair) -> float:
    """y(steps) + share y(steps - 1). The high parts do not wait for the low ones, which only gather the errors."""
    before, current, scalings = (0.0, 0.0), (1.0, 0.0), 0
    for j in range(steps):
        a, b, c, d = _coefficients(family, m, float(j))
        slope = pairs.multiply(x, (a, 0.0))
        linear, lost = pairs.exact_sum(slope[0], b)
        first, second = pairs.multiply((linear, lost + slope[1]), current), pairs.multiply(before, (-c, 0.0))
        high, low = pairs.exact_sum(first[0], second[0])
        inverse = 1.0 / d
        quotient = high * inverse
        before, current = current, (quotient, (fma(-quotient, d, high) + (low + (first[1] + second[1]))) * inverse)
        if abs(quotient) > LARGE:
            before, current = (before[0] / LARGE, before[1] / LARGE), (current[0] / LARGE, current[1] / LARGE)
            scalings += 1
    value = pairs.add(current, pairs.multiply(before, share))[0]
    for _ in range(min(scalings, 4)):
        value *= LARGE
    return value


@subroutine
def _leading_term(x: float, steps: int, family: int, m: int) -> float:
    """Eight factors overflow, so more would only decide the sign."""
    value = 1.0
    for j in range(min(steps, 8 + steps % 2)):
        a, _, _, d = _coefficients(family, m, float(j))
        value *= (0.5 if family == CHEBYSHEV_T and j == 0 else 1.0) * a / d * x
    return value


@subroutine
def _by_doubling(x: Pair, n: int, family: int) -> float:
    """From (x + sqrt(x**2 - 1)) ** n = T(n) + sqrt(x**2 - 1) U(n - 1). It is NaN where those two overflow."""
    square = pairs.multiply(pairs.add(x, (-1.0, 0.0)), pairs.add(x, (1.0, 0.0)))
    t, u = x, (1.0, 0.0)
    bit = 1
    while 2 * bit <= n:
        bit *= 2
    while bit > 1:
        bit >>= 1
        mixed = pairs.multiply(t, u)
        t, u = pairs.add(pairs.multiply(t, t), pairs.multiply(pairs.multiply(square, u), u)), pairs.add(mixed, mixed)
        if n & bit:
            t, u = pairs.add(pairs.multiply(x, t), pairs.multiply(square, u)), pairs.add(pairs.multiply(x, u), t)
    if family == CHEBYSHEV_T:
        return t[0]
    return pairs.add(t, pairs.multiply(pairs.add(x, (_share_of_lower(family), 0.0)), u))[0]


@jitable
def _share_of_lower(family: int) -> float:
    """V(n) = U(n) - U(n - 1), and W(n) is their sum."""
    return -1.0 if family == CHEBYSHEV_V else 1.0 if family == CHEBYSHEV_W else 0.0


@subroutine
def _derivative(x: Pair, n: int, family: int, m: int) -> float:
    factor = 1.0
    if family == CHEBYSHEV_T and m:  # T'(n) = n U(n - 1)
        factor, n, family, m = float(n), n - 1, CHEBYSHEV_U, m - 1
    factor *= _factor(family, n, m)
    if not abs(x[0]) < LEADING_TERM_FROM:
        return factor * _leading_term(x[0], n - m, family, m)
    share = (-x[0], -x[1]) if family == CHEBYSHEV_T else (_share_of_lower(family), 0.0)  # T(n) = U(n) - x U(n - 1)
    return factor * _by_recurrence(x, n - m, family, m, share)


@jitable
def orthogonal_polynomial(x: float, degree: float, kind: float, order: float) -> float:
    """It is 0 for a negative degree, and NaN for one that is too high, which the ops refuse."""
    family, is_shifted, m = int(kind) % SHIFTED, int(kind) >= SHIFTED, int(order)
    can_double = family <= CHEBYSHEV_W and m == 0
    if not trunc(degree) <= (HIGHEST_CHEBYSHEV_DEGREE if can_double else HIGHEST_DEGREE):
        return math.nan
    if trunc(degree) < m:
        return 0.0
    n = int(degree)
    argument = pairs.exact_sum(2.0 * x, -1.0) if is_shifted else (x, 0.0)
    if can_double and n >= DOUBLING_FROM and x == x:
        value = _by_doubling(argument, n, family)
        if abs(value) < math.inf:
            return value
        if n > HIGHEST_DEGREE:
            return -math.inf if n & 1 and argument[0] < 0.0 else math.inf
    return _derivative(argument, n, family, m) * (float(1 << m) if is_shifted else 1.0)
