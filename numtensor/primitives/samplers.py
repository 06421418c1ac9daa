"""Draws by rejection, as pointwise functions in float64 of the parameters and, last, a uniform draw as the seed."""

from __future__ import annotations

from typing import Any

from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.families.special import InFloat64
from numtensor.primitives.special import igamma_by_shape

_LOG_OF_NEGLIGIBLE = -40.0


def _at_fixed_quantile(f: Algebra, g: Any, a: Any, out: Any) -> Any:
    """With igamma(a, exp(out)) constant, the slope is minus the ratio of its two partial derivatives.

    That by `out` is the sample times its density, which is `a` times the next shape's density. For a sample that is
    negligible beside 1, and may underflow, the logarithm of igamma is just `a * out - lgamma(a + 1)`.
    """
    is_negligible = f.lt(out, _LOG_OF_NEGLIGIBLE)
    sample = f.exp(f.where(is_negligible, 0, out))
    in_general = -igamma_by_shape(f, a, sample) / f.gamma_density(a + 1, sample)
    return g * (f.where(is_negligible, f.digamma(a + 1) - out, in_general) / a)


LOG_GAMMA_DRAW = InFloat64("samplers.log_gamma_draw", _at_fixed_quantile, None, loops=True)
POISSON_DRAW = InFloat64("samplers.poisson_draw", None, None, loops=True)
BINOMIAL_DRAW = InFloat64("samplers.binomial_draw", None, None, None, loops=True)
VON_MISES_DRAW = InFloat64("samplers.von_mises_draw", None, None, loops=True)
