"""Divergences between the families of single real numbers.

The divergence is the mean of `-q.log_prob(x)` over samples of `p`, minus the entropy of `p`. Each family's log-density
is linear in a few functions of x. So a table of their means under each `p`, and one formula for each `q`, serve all
pairs. Where the support of `p` reaches outside that of `q`, the divergence is infinite.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.distributions.distribution import Distribution
from numtensor.distributions.families.derived import Gumbel, Pareto
from numtensor.distributions.families.gammas import Beta, Exponential, Gamma, mean_logs
from numtensor.distributions.families.location_scale import Laplace, Normal, Uniform
from numtensor.distributions.families.relaxed import ContinuousBernoulli
from numtensor.distributions.kl.dispatch import register_kl
from numtensor.distributions.numerics import HALF_LOG_TAU, log_beta, log_expm1_ratio, weighted_log
from numtensor.distributions.utils import euler_constant
from numtensor.operations.creation import full_like
from numtensor.operations.logic import where

_Table = dict[type, Callable[..., Tensor]]


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (weighted_log(high, high.log()) - weighted_log(low, low.log())) / (high - low) - 1


def _normal_mean_distance(p: Normal, point: Tensor) -> Tensor:
    z = (p.loc - point) / (p.scale * math.sqrt(2))
    return p.scale * math.sqrt(2) * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))


def _laplace_mean_distance(p: Laplace, point: Tensor) -> Tensor:
    """It has two derivatives at `loc`, which `abs` would lose."""
    z = (p.loc - point) / p.scale
    size = where(z < 0, -z, z)
    return p.scale * (size + (-size).exp())


# The mean of log(x).
_MEAN_LOG: _Table = {
    Beta: lambda p: mean_logs(p._dirichlet.concentration)[..., 0],
    Exponential: lambda p: -euler_constant - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _uniform_mean_log(p.low, p.high),
}
# The mean of log(1 - x).
_MEAN_LOG_COMPLEMENT: _Table = {Uniform: lambda p: _uniform_mean_log(1 - p.high, 1 - p.low)}
# The logarithm of the mean of exp(-x / unit).
_LOG_MEAN_DECAY: _Table = {
    Exponential: lambda p, unit: -(p.mean / unit).log1p(),
    Gamma: lambda p, unit: -p.concentration * (1 / (p.rate * unit)).log1p(),
    Gumbel: lambda p, unit: (1 + p.scale / unit).lgamma() - p.loc / unit,
    Normal: lambda p, unit: (p.scale / unit).square() / 2 - p.loc / unit,
    Uniform: lambda p, unit: log_expm1_ratio((p.low - p.high) / unit) - p.low / unit,
}
# The mean of |x - point|.
_MEAN_DISTANCE: _Table = {Normal: _normal_mean_distance, Laplace: _laplace_mean_distance}


def _look_up(table: _Table, p: Distribution, *arguments: Tensor) -> Tensor:
    return next(formula for family, formula in table.items() if isinstance(p, family))(p, *arguments)


def mean_distance(p: Distribution, point: Tensor) -> Tensor:
    return _look_up(_MEAN_DISTANCE, p, point)


# Each of these is the mean of `-q.log_prob(x)` over samples of `p`.


def _under_normal(p: Distribution, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.scale.log() + HALF_LOG_TAU


def _under_laplace(p: Distribution, q: Laplace) -> Tensor:
    return mean_distance(p, q.loc) / q.scale + (2 * q.scale).log()


def _under_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    return (p.mean - q.loc) / q.scale + (_look_up(_LOG_MEAN_DECAY, p, q.scale) + q.loc / q.scale).exp() + q.scale.log()


def _under_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log()


def _under_gamma(p: Distribution, q: Gamma) -> Tensor:
    log_area = q.concentration.lgamma() - q.concentration * q.rate.log()
    return log_area + q.rate * p.mean - (q.concentration - 1) * _look_up(_MEAN_LOG, p)


def _under_pareto(p: Distribution, q: Pareto) -> Tensor:
    return (q.alpha + 1) * _look_up(_MEAN_LOG, p) - q.alpha * q.scale.log() - q.alpha.log()


def _under_beta(p: Distribution, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _look_up(_MEAN_LOG, p) - (b - 1) * _look_up(_MEAN_LOG_COMPLEMENT, p)


def _under_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return log_expm1_ratio(q.logits) - q.logits * p.mean


def _under_uniform(p: Distribution, q: Uniform) -> Tensor:
    return q.entropy()


def _ends(distribution: Distribution) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _divergence(cross_entropy: Callable[[Any, Any], Tensor], p: Distribution, q: Distribution) -> Tensor:
    result = cross_entropy(p, q) - p.entropy()
    (low, high), (least, most) = _ends(p), _ends(q)
    for is_outside in low < least, high > most:
        if is_outside is not False:
            result = where(is_outside, math.inf, result)
    return result


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    return full_like(p.mean + q.mean, math.inf)


_ON_THE_LINE = (Normal, Laplace, Gumbel)
_ON_A_HALF_LINE = (Exponential, Gamma, Pareto)
_BOUNDED = (Beta, ContinuousBernoulli, Uniform)
_UNBOUNDED = _ON_THE_LINE + _ON_A_HALF_LINE

# For each family of q: its formula, the families of p that it serves, and those whose support never fits.
_PAIRS: list[tuple[type, Callable[[Any, Any], Tensor], Iterable[type], Iterable[type]]] = [
    (Normal, _under_normal, _UNBOUNDED + _BOUNDED, ()),
    (Laplace, _under_laplace, _MEAN_DISTANCE, ()),
    (Gumbel, _under_gumbel, _LOG_MEAN_DECAY, ()),
    (Exponential, _under_exponential, _ON_A_HALF_LINE + _BOUNDED, _ON_THE_LINE),
    (Gamma, _under_gamma, _MEAN_LOG, _ON_THE_LINE),
    (Pareto, _under_pareto, (Pareto, Uniform), (*_ON_THE_LINE, Exponential, Gamma, Beta, ContinuousBernoulli)),
    (Beta, _under_beta, _MEAN_LOG_COMPLEMENT, _UNBOUNDED),
    (ContinuousBernoulli, _under_continuous_bernoulli, _BOUNDED, _UNBOUNDED),
    (Uniform, _under_uniform, _BOUNDED, _UNBOUNDED),
]


def _register_pairs() -> None:
    """`within_families` then replaces some pairs of one family by formulas that cancel less."""
    for target, cross_entropy, served, never_fitting in _PAIRS:
        for source in served:
            register_kl(source, target)(functools.partial(_divergence, cross_entropy))
        for source in never_fitting:
            register_kl(source, target)(_infinite)


_register_pairs()
