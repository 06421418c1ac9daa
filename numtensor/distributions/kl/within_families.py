"""Divergences between two distributions of one kind, and between counts."""

from __future__ import annotations

import math
from typing import Any

from numtensor import func
from numtensor.core.tensor import Tensor
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.families.categories import Categorical, OneHotCategorical
from numtensor.distributions.families.derived import HalfCauchy, HalfNormal, InverseGamma, Weibull
from numtensor.distributions.families.gammas import (
    Beta,
    Dirichlet,
    Exponential,
    Gamma,
    log_multivariate_beta,
    mean_logs,
)
from numtensor.distributions.families.gaussians import LowRankMultivariateNormal, MultivariateNormal
from numtensor.distributions.families.location_scale import Cauchy, Laplace, Normal
from numtensor.distributions.families.trials import Bernoulli, Binomial, Geometric, Poisson, _WithChance
from numtensor.distributions.families.wrappers import Independent, TransformedDistribution
from numtensor.distributions.kl.across_families import mean_distance
from numtensor.distributions.kl.dispatch import kl_divergence, no_formula, register_kl
from numtensor.distributions.numerics import round_like, weighted_log
from numtensor.distributions.utils import _sum_rightmost, broadcast_all, euler_constant
from numtensor.operations.arguments.scalars import require_that
from numtensor.operations.creation import zeros_like
from numtensor.operations.logic import where


def _require_same_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")


def _gap_to_log(ratio: Tensor) -> Tensor:
    return ratio - 1 - ratio.log()


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() - 1 + ((p.loc - q.loc) / q.scale).square()) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    return mean_distance(p, q.loc) / q.scale - 1 - (p.scale / q.scale).log()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    return _gap_to_log(q.rate / p.rate)


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    own, other, ratio = p.concentration, q.concentration, q.rate / p.rate
    of_shapes = (own - other) * own.digamma() + other.lgamma() - own.lgamma()
    return of_shapes + own * (ratio - 1) - other * ratio.log()


@register_kl(Weibull, Weibull)
def _weibulls(p: Weibull, q: Weibull) -> Tensor:
    ratio, log_stretch = q.concentration / p.concentration, q.concentration * (p.scale / q.scale).log()
    mean_hazard = (log_stretch + (1 + ratio).lgamma()).exp()  # the mean of (x / q.scale) ** q.concentration
    return mean_hazard - 1 - log_stretch - ratio.log() + euler_constant * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    _require_same_events(p, q)
    own, other = p.concentration, q.concentration
    return log_multivariate_beta(other) - log_multivariate_beta(own) + ((own - other) * mean_logs(own)).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _gaussians(p: Any, q: Any) -> Tensor:
    _require_same_events(p, q)
    factor, diagonal = p._factor_and_diagonal()
    batch_dims = max(len(p.batch_shape), len(q.batch_shape))
    columns = factor[(None,) * (batch_dims + 2 - factor.ndim)].movedim(-1, 0)
    trace = q._mahalanobis(columns).sum(0)  # of q's precision times p's covariance
    if diagonal is not None:
        trace = trace + (diagonal * q._precision_diagonal()).sum(-1)
    return (trace - p.event_shape[0] + q._mahalanobis(p.loc - q.loc) + q._log_det() - p._log_det()) / 2


def _of_outcome(chance: Tensor, log_chance: Tensor, log_other: Tensor) -> Tensor:
    """One outcome's share of a divergence: nothing if p never gives it, or else infinity if q never does."""
    return where(log_chance == -math.inf, 0, where(log_other == -math.inf, math.inf, chance * (log_chance - log_other)))


def _of_one_trial(p: _WithChance, q: _WithChance) -> Tensor:
    """In float64."""
    success, failure = [_of_outcome(own.exp(), own, other) for own, other in zip(p._log_chances(), q._log_chances())]
    return success + failure


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    return round_like(_of_one_trial(p, q), p._param, q._param)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return round_like(_of_one_trial(p, q) / p.probs, p._param, q._param)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    rule = "has no formula for a Binomial q with more trials than p"
    require_that((p.total_count >= q.total_count).all(), "kl_divergence", 0, rule, NotImplementedError)
    of_all = weighted_log(p.total_count, _of_one_trial(p, q))
    return round_like(where(p.total_count > q.total_count, math.inf, of_all), p._param, q._param)


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    if p.param_shape[-1] != q.param_shape[-1]:
        raise ValueError(f"kl_divergence: p has {p.param_shape[-1]} categories, and q has {q.param_shape[-1]}")
    own, other = [each.logits if each._is_logits else each.probs.log() for each in (p, q)]
    return _of_outcome(p.probs, own, other).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return _of_outcome(p.rate, p.rate.log(), q.rate.log()) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - weighted_log(p.probs, q.rate.log()) - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _poisson_to_bounded_count(p: Poisson, q: Bernoulli | Binomial) -> Tensor:
    return where(p.rate > 0, math.inf, -q.log_prob(zeros_like(p.rate)))


@register_kl(ExponentialFamily, ExponentialFamily)
def _by_log_normaliser(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    """How far the log normaliser at q lies above its tangent at p."""
    if type(p) is not type(q):
        raise no_formula(p, q)
    _require_same_events(p, q)
    pairs = [broadcast_all(own, other) for own, other in zip(p._natural_params, q._natural_params)]
    starts, steps = tuple([own for own, _ in pairs]), tuple([other - own for own, other in pairs])
    at_p, rise = func.jvp(p._log_normalizer, starts, steps)
    return q._log_normalizer(*q._natural_params) - at_p - rise


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise no_formula(p, q, " with another reinterpreted_batch_ndims")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
@register_kl(InverseGamma, InverseGamma)
def _of_bases(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    """One bijection, applied to both, changes nothing."""
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise no_formula(p, q, " with other transforms or events")
    if not all(each.bijective for each in p.transforms):
        raise no_formula(p, q, " through a transform that is not bijective")
    return _of_bases(p, q)
