"""The regularised incomplete gamma functions P and Q, and what their derivatives by the shape are made of.

All come from integrals over the smaller tail of the gamma distribution, which keeps the relative error small there.
With u = x exp(side t), where the side is -1 below the median and 1 above it, that tail is

    a D times the integral of exp(-decay(t)) from 0 on,
    where D = x**a exp(-x) / gamma(a + 1) and decay(t) = side (x - a) t + x (exp(side t) - 1 - side t).

The decay is convex, so a few panels of a Gauss rule do for any a and x, and the time does not grow with them.
"""

from __future__ import annotations

import math

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.elementary import exp, log, log1p
from numtensor.kernels.scalar.instructions import floor, muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.digamma import log_less_digamma, positive_digamma
from numtensor.kernels.scalar.special.gamma import FAR, moderate_gamma, stirling_rest
from numtensor.kernels.scalar.special.mapping import subroutine
from numtensor.kernels.scalar.special.pairs import Pair
from numtensor.kernels.scalar.special.quadrature import GAUSS_LEGENDRE, integral_of, small_power

EXP_EXCESS = tuple(1 / math.factorial(n) for n in range(2, 20))  # exp(t) = 1 + t + t**2 P(t) for |t| <= 1
FIRST_PANEL = 4.0  # the widest that resolves exp(-exp(t))
SERIES_UP_TO = 20.0  # the x up to which the lower tail is quicker as a series


@subroutine
def _deviance(a: float, x: float) -> Pair:
    """x - a - a log(x / a), which is about (x - a)**2 / (2 a) near x = a."""
    gap = pairs.exact_sum(x, -a)
    s = pairs.divide((0.5 * gap[0], 0.5 * gap[1]), pairs.exact_sum(0.5 * x, 0.5 * a))
    if abs(s[0]) < 0.17:
        high, low = pairs.multiply(pairs.atanh_excess(s), (a, 0.0))
        return pairs.add(pairs.multiply(gap, s), (-2.0 * high, -2.0 * low))
    if a > 1e6:  # the exponential has long been 0, and the pairs might overflow
        return math.inf, 0.0
    high, low = pairs.log((a, 0.0))
    return pairs.add(gap, pairs.multiply(pairs.add(pairs.log((x, 0.0)), (-high, -low)), (-a, 0.0)))


@subroutine
def _times_mass(factor: float, a: float, x: float, divisions: float) -> float:
    """factor D / x**divisions, for a positive and finite x."""
    exponent = 0.0, 0.0
    if a < FAR or divisions:
        power = pairs.exact_sum(a if a < FAR else 0.0, -divisions)
        exponent = pairs.multiply(pairs.log((x, 0.0)), power)
    if a < FAR:
        factorial = a * moderate_gamma(a) if a > 1e-18 else 1.0
        return pairs.times_exp(factor / factorial, pairs.add(exponent, (-x, 0.0)))
    high, low = _deviance(a, x)
    if high > 2000.0:
        return 0.0 * factor
    exponent = pairs.add(exponent, pairs.add((-high, -low), (-stirling_rest(a), 0.0)))
    return pairs.times_exp(factor / math.sqrt(a) * (1 / math.sqrt(2 * math.pi)), exponent)


@jitable
def _decay(t: float, side: float, a: float, x: float) -> float:
    """Each form is for where its terms do not cancel. exp(t) comes in halves, since x may be a subnormal."""
    root = exp(0.5 * side * t)
    early = t * muladd(x * t, polynomial(side * t, EXP_EXCESS), side * (x - a))
    return pick(t < 1.0, early, muladd(x * root, root, -x) - side * a * t)


@jitable
def _weighted(t: float, parameters: tuple[float, float, float, float, int]) -> float:
    side, a, x, offset, m = parameters
    return small_power(muladd(side, t, offset), m) * exp(-_decay(t, side, a, x))


_panel = integral_of(_weighted, GAUSS_LEGENDRE)


@subroutine
def _reach(side: float, a: float, x: float, limit: float) -> float:
    """The t at which the decay reaches `limit`: Newton's steps, from a bound that is known to lie near."""
    spread = math.sqrt(2.0 * limit) * math.sqrt(x)
    if side < 0.0:
        t = min((limit + x) / a, (limit + spread) / x)
    else:
        t = log1p((limit + spread) / x) if x > 1.0 else log(limit + spread + x) - log(x)
    if side * (x - a) > 0.0:
        t = min(t, limit / abs(x - a))
    for _ in range(2):
        decay = _decay(t, side, a, x)
        t -= (decay - limit) / (side * (decay + side * a * t + (x - a)))
    return t


@subroutine
def _tail_integral(side: float, a: float, x: float, offset: float, m: int) -> float:
    """The panels grow away from where x exp(side t) matters: the start of a lower tail, and the end of an upper one."""
    reach = _reach(side, a, x, 40.0 + 3.0 * m)
    parameters = side, a, x, offset, m
    total, done = 0.0, 0.0
    edge = min(FIRST_PANEL, reach / (1 + m // 4))
    while done < reach:
        edge = min(edge, reach)
        total += _panel(done if side < 0.0 else reach - edge, edge - done, parameters)
        done, edge = edge, 3.0 * edge
    return total


@subroutine
def _lower_series(a: float, x: float) -> float:
    """P / D = 1 + x / (a + 1) + x**2 / ((a + 1) (a + 2)) + ..., summed from its end."""
    count, term, bound = 0.0, 1.0, 1e-17
    while term > bound:
        count += 1.0
        term *= x / (a + count)
    total = 1.0
    while count > 0.0:
        total = muladd(total, x / (a + count), 1.0)
        count -= 1.0
    return total


@jitable
def _side(a: float, x: float) -> float:
    median = a * exp(-math.log(2) / (a * (1.0 + min(a, 1.0))))  # roughly: P is between 0.43 and 0.51 there
    return -1.0 if x < median else 1.0


@jitable
def _is_inside(a: float, x: float) -> bool:
    return 0.0 <= a < math.inf and 0.0 < x < math.inf


@subroutine
def _at_an_edge(a: float, x: float) -> float:
    """P where the arguments are not `_is_inside`."""
    if not (a >= 0.0 and x >= 0.0) or a == x:
        return math.nan
    return 1.0 if x == math.inf else 0.0


@subroutine
def _probability(a: float, x: float, wanted_side: float) -> float:
    if not _is_inside(a, x):
        lower = _at_an_edge(a, x)
        return lower if wanted_side < 0.0 else 1.0 - lower
    side = _side(a, x)
    ratio = _lower_series(a, x) if side < 0.0 and x < SERIES_UP_TO else a * _tail_integral(side, a, x, 0.0, 0)
    tail = _times_mass(ratio, a, x, 0.0)
    return tail if side == wanted_side else 1.0 - tail


@jitable
def igamma(a: float, x: float) -> float:
    return _probability(a, x, -1.0)


@jitable
def igammac(a: float, x: float) -> float:
    return _probability(a, x, 1.0)


@subroutine
def gamma_log_offset(a: float, x: float) -> float:
    """log(x) - digamma(a + 1), which is the derivative of log(D) by a."""
    if a < FAR:
        return log(x) - positive_digamma(a + 1.0)
    ratio = log1p((x - a) / a) if 0.5 * a < x < 2.0 * a else log(x / a) if x / a > 1e-300 else log(x) - log(a)
    return ratio + (log_less_digamma(a) - 1.0 / a)


@jitable
def gamma_tail_moment(a: float, x: float, order: float) -> float:
    """The integral of gamma_log_offset(a, u) ** order u**(a - 1) exp(-u) / gamma(a + 1) over the smaller tail.

    That over an upper tail is negated, so the derivative by x is the integrand on both sides.
    """
    if not _is_inside(a, x):
        return 0.0 * _at_an_edge(a, x)
    side = _side(a, x)
    return _times_mass(-side * _tail_integral(side, a, x, gamma_log_offset(a, x), int(order)), a, x, 0.0)


@jitable
def gamma_density(a: float, x: float) -> float:
    """x**(a - 1) exp(-x) / gamma(a). At x = 0 it takes a negative a too, as the derivatives by x need."""
    if _is_inside(a, x):
        return _times_mass(a, a, x, 1.0)
    if x == 0.0 and a <= 1.0:
        if a == floor(a):
            return 1.0 if a == 1.0 else 0.0
        return math.inf if a > 0.0 or floor(a) == 2.0 * floor(0.5 * a) else -math.inf
    return 0.0 * _at_an_edge(a, x)
