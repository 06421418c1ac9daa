"""Draws by rejection, as pointwise functions in float64 of the parameters and, last, a uniform draw as the seed."""

from __future__ import annotations

from typing import Any

from numtensor.primitives import special  # noqa: F401  (the rules name its functions)
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.families.special import InFloat64

_LOG_OF_NEGLIGIBLE = -40.0

# A gamma sample is differentiated at a fixed quantile. With the shape `a` and the sample's logarithm `b`, the slope of
# `b` is minus the ratio of the two partial derivatives of igamma(a, exp(b)). That by `b` is the density of `b`.


def _log_density_by_shape(f: Algebra, a: Any, b: Any) -> Any:
    return b - f.digamma(a)


def _slope_by_logarithm(f: Algebra, g: Any, a: Any, b: Any, out: Any) -> Any:
    return g * (out * (f.exp(b) - a) - _log_density_by_shape(f, a, b))


def _slope_by_shape(f: Algebra, g: Any, a: Any, b: Any, out: Any) -> Any:
    """For a sample that is negligible beside 1, and may underflow, the slope is just (digamma(a + 1) - b) / a."""
    is_negligible = f.lt(b, _LOG_OF_NEGLIGIBLE)
    sample = f.exp(f.where(is_negligible, 0, b))
    mass, first, second = (f.gamma_tail_moment(a, sample, order) for order in range(3))
    curvature = 2 * first / a + second - f.trigamma(a + 1) * mass  # of igamma by `a`, over `a`
    in_general = -curvature / f.gamma_density(a + 1, sample) - out * _log_density_by_shape(f, a, b)
    return g * f.where(is_negligible, (f.trigamma(a + 1) - out) / a, in_general)


LOG_GAMMA_SLOPE = InFloat64("samplers.log_gamma_slope", _slope_by_shape, _slope_by_logarithm, loops=True)
LOG_GAMMA_DRAW = InFloat64(
    "samplers.log_gamma_draw", lambda f, g, a, out: g * f.log_gamma_slope(a, out), None, loops=True
)
POISSON_DRAW = InFloat64("samplers.poisson_draw", None, None, loops=True)
BINOMIAL_DRAW = InFloat64("samplers.binomial_draw", None, None, None, loops=True)
VON_MISES_DRAW = InFloat64("samplers.von_mises_draw", None, None, loops=True)
