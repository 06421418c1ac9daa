"""The table of `pointwise`, continued: the special functions that are also methods, and their derivatives.

Where a derivative would cancel if it were made of the functions themselves, it is a primitive of its own. Such a one
may take the order as a last operand, a Python number, so that its own derivative is the next order.
The functions that only `numtensor.special` has are in `more_special`, which loads with it.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.families.special import InFloat64, Special

LGAMMA = Special("gamma.lgamma", lambda f, g, x: g * f.digamma(x))
GAMMA = InFloat64("gamma.gamma", lambda f, g, x, out: g * (out * f.digamma(x)), loops=True)  # for `math.gamma`
DIGAMMA = Special("digamma.digamma", lambda f, g, x: g * f.trigamma(x))
TRIGAMMA = Special("digamma.trigamma", lambda f, g, x: g * f.polygamma(x, 2))
POLYGAMMA = InFloat64("zeta.polygamma", lambda f, g, a, b: g * f.polygamma(a, b + 1), None, loops=True)

ERFINV = Special("normal.erfinv", lambda f, g, x: g * f.erfinv_slope(x))
ERFINV_SLOPE = Special("normal.erfinv_slope", lambda f, g, x, out: g * (f.erfinv(x) * 2 * out * out))

I0 = Special("modified_bessel.i0", lambda f, g, x: g * f.i1(x))
I1 = Special("modified_bessel.i1", lambda f, g, x: g * f.i0_derivative(x, 2))
I0_DERIVATIVE = InFloat64(
    "modified_bessel.i0_derivative", lambda f, g, a, b: g * f.i0_derivative(a, b + 1), None, loops=True
)


# In the incomplete gamma functions, `a` is the shape and `b` the argument. With w = gamma_log_offset(a, u), the lower
# one is `a` times the integral of u ** (a - 1) exp(-u) / gamma(a + 1), and the derivative of that integrand by `a` is
# itself times w. So the derivatives by `a` of all orders are made of its integrals with powers of w, the tail moments.
# The factor `a` stays outside, or the terms would grow as 1 / a for a small shape, and cancel.


def igamma_by_shape(f: Algebra, a: Any, b: Any) -> Any:
    """The derivative of igamma(a, b) by `a`, which cannot be a Python number. That by `b` is `f.gamma_density`."""
    return f.gamma_tail_moment(a, b, 0) + _finite(f, a) * f.gamma_tail_moment(a, b, 1)


def _finite(f: Algebra, x: Any) -> Any:
    """For the factor of a term that is 0 where x is infinite."""
    return f.where(f.eq(x, math.inf), 1, x)


def _log_offset(f: Algebra, a: Any, b: Any) -> Any:
    """For a factor of the density, which outweighs the logarithm at both ends."""
    return f.gamma_log_offset(_finite(f, a), f.where(f.eq(b, 0), 1, _finite(f, b)))


def _moment_by_shape(f: Algebra, g: Any, a: Any, b: Any, c: int) -> Any:
    higher = f.gamma_tail_moment(a, b, c + 1)
    return g * (higher - c * f.trigamma(f.like(a, g) + 1) * f.gamma_tail_moment(a, b, c - 1) if c else higher)


def _moment_by_argument(f: Algebra, g: Any, a: Any, b: Any, c: int) -> Any:
    integrand = f.gamma_density(a, b) / a
    return g * (integrand * f.power(_log_offset(f, f.like(a, g), b), c) if c else integrand)


def _density_by_shape(f: Algebra, g: Any, a: Any, b: Any, out: Any) -> Any:
    return g * (out * (_log_offset(f, a, f.like(b, g)) + 1 / a))


def _density_by_argument(f: Algebra, g: Any, a: Any, b: Any, out: Any) -> Any:
    """At 0 the product is 0 * inf, and the difference of two densities serves, which elsewhere would cancel."""
    at_zero, a = f.eq(b, 0), _finite(f, f.like(a, g))
    away = f.where(at_zero, 1, _finite(f, b))
    lower = f.gamma_density(a - 1, f.where(at_zero, b, 0))
    difference = lower - f.where(f.eq(f.abs(lower), math.inf), 0, out)
    return g * f.where(at_zero, difference, out * ((a - away - 1) / away))


IGAMMA = InFloat64(
    "incomplete_gamma.igamma",
    lambda f, g, a, b: g * igamma_by_shape(f, a, b),
    lambda f, g, a, b: g * f.gamma_density(a, b),
    loops=True,
)
IGAMMAC = InFloat64(
    "incomplete_gamma.igammac",
    lambda f, g, a, b: -g * igamma_by_shape(f, a, b),
    lambda f, g, a, b: -g * f.gamma_density(a, b),
    loops=True,
)
GAMMA_DENSITY = InFloat64("incomplete_gamma.gamma_density", _density_by_shape, _density_by_argument, loops=True)
GAMMA_TAIL_MOMENT = InFloat64(
    "incomplete_gamma.gamma_tail_moment", _moment_by_shape, _moment_by_argument, None, loops=True
)
GAMMA_LOG_OFFSET = InFloat64(
    "incomplete_gamma.gamma_log_offset", lambda f, g, a: -g * f.trigamma(a + 1), lambda f, g, b: g / b, loops=True
)
