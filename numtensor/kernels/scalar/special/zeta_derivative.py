"""The derivatives of Hurwitz's zeta function by its exponent: sums of f(t) = (-log(t)) ** m / t ** s.

The first terms are added. The Abel-Plana formula gives the rest, from t on, as
f(t) / 2 + the integral of f from t on - 2 times the integral of Im f(t + i y) / expm1(2 pi y) from 0 on.
"""

from __future__ import annotations

import math

from numtensor.kernels.scalar.bivariate import atan2, hypot, pow
from numtensor.kernels.scalar.elementary import atan, exp, expm1, log, log1p, sin
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.quadrature import GAUSS_LEGENDRE, integral_of, small_power
from numtensor.kernels.scalar.special.zeta import HUGE_EXPONENT

TERMS = 16  # after these, either the integrand is smooth or the rest is negligible
HEIGHT = 7.0  # of the y that counts


@jitable
def _off_the_axis(y: float, parameters: tuple[float, float, float, int]) -> float:
    """The last integrand, over (-1) ** m / t ** s."""
    s, t, log_t, m = parameters
    growth, angle = 0.5 * log1p((y / t) * (y / t)), atan(y / t)
    size = small_power(hypot(log_t + growth, angle), m) * exp(-s * growth)
    return size * sin(m * atan2(angle, log_t + growth) - s * angle) / expm1(2.0 * math.pi * y)


_correction = integral_of(_off_the_axis, GAUSS_LEGENDRE)


@jitable
def zeta_derivative(s: float, q: float, order: float) -> float:
    m = int(order)
    if not (s > 1.0 and q > 0.0):  # around a negative q, zeta exists only for whole exponents
        return math.nan
    if q == math.inf:
        return 0.0
    s, t = min(s, HUGE_EXPONENT), q + TERMS
    log_t = log(t)
    integral = 1.0 / (s - 1.0)
    for k in range(1, m + 1):
        integral = (small_power(log_t, k) + k * integral) / (s - 1.0)
    ends = 0.5 * small_power(log_t, m) - 2.0 * _correction(0.0, HEIGHT, (s, t, log_t, m))
    total = pow(t, 1.0 - s) * (integral + ends / t)
    for k in range(TERMS - 1, -1, -1):
        total += small_power(log(q + k), m) * pow(q + k, -s)
    return -total if m & 1 else total
