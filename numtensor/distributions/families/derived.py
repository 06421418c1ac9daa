"""Families whose samples are simple functions of normal, Cauchy, exponential or gamma samples.

Each validates its own parameters, so the distribution inside does not.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.families.gammas import Beta, Exponential, Gamma
from numtensor.distributions.families.location_scale import Cauchy, Normal, _LocationScale
from numtensor.distributions.families.wrappers import TransformedDistribution
from numtensor.distributions.numerics import (
    Shape,
    as_parameters,
    inside_unit_interval,
    log_beta,
    round_like,
    weighted_log,
)
from numtensor.distributions.transforms.elementwise import (
    AbsTransform,
    AffineTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    PowerTransform,
)
from numtensor.distributions.transforms.structured import StickBreakingTransform
from numtensor.distributions.utils import euler_constant
from numtensor.operations.arithmetic import xlogy
from numtensor.operations.creation import full_like, zeros_like
from numtensor.operations.logic import where


def of_base(name: str) -> Any:
    """A parameter that the distribution inside holds."""
    return property(lambda self: getattr(self.base_dist, name), doc=f"The `{name}` of `base_dist`.")


def _unit_exponential(like: Tensor) -> Exponential:
    return Exponential(like.new_ones(()).expand(like.shape), validate_args=False)


class LogNormal(TransformedDistribution):
    """Positive numbers whose logarithms are `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    has_rsample = True
    _expanded = ()
    loc = of_base("loc")
    scale = of_base("scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args=False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.scale.square().expm1()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """Vectors of probabilities that `StickBreakingTransform` makes of normal samples. They have one element more."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    has_rsample = True
    _expanded = ()
    loc = property(lambda self: self.base_dist.base_dist.loc, doc="The mean of the normal samples.")
    scale = property(lambda self: self.base_dist.base_dist.scale, doc="Their standard deviation.")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args=False)
        super().__init__(normal if normal.batch_shape else normal.expand((1,)), StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The size of a sample from a distribution that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _expanded = ()
    _unfolded: type[_LocationScale]
    scale = of_base("scale")

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._unfolded(0, scale, validate_args=False), AbsTransform(), validate_args)

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return where(value < 0, -math.inf, self.base_dist.log_prob(value) + math.log(2))

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The size of a sample from `Normal(0, scale)`."""

    _unfolded = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return (value / (self.scale * math.sqrt(2))).erf()

    def icdf(self, prob: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * prob.erfinv()


class HalfCauchy(_Folded):
    """The size of a sample from `Cauchy(0, scale)`."""

    _unfolded = Cauchy

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return (value / self.scale).atan() * (2 / math.pi)

    def icdf(self, prob: Tensor) -> Tensor:
        return self.scale * (prob * (math.pi / 2)).sin() / ((1 - prob) * (math.pi / 2)).sin()


class InverseGamma(TransformedDistribution):
    """The reciprocal of a sample from `Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    _expanded = ()
    concentration = of_base("concentration")
    rate = of_base("rate")

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        gamma = Gamma(concentration, rate, validate_args=False)
        super().__init__(gamma, PowerTransform(gamma.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return where(self.concentration > 1, self.rate / (self.concentration - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return where(self.concentration > 2, self.mean.square() / (self.concentration - 2), math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return self.concentration.igammac(self.rate / value)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * (self.concentration.digamma() - self.rate.log())


class Gumbel(TransformedDistribution):
    """The limit for the largest of many samples. Its `cdf` is exp(-exp(-(x - loc) / scale))."""

    arg_constraints = Normal.arg_constraints
    support = constraints.real
    _expanded = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        steps = [ExpTransform().inv, AffineTransform(self.loc, -self.scale)]
        super().__init__(_unit_exponential(self.loc), steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale * (math.pi / math.sqrt(6))

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        shortfall = (self.loc - value) / self.scale
        return shortfall - shortfall.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return (-((self.loc - value) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class Pareto(TransformedDistribution):
    """Numbers from `scale` on, which exceed x with probability (scale / x) ** alpha."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    _expanded = ("scale", "alpha")

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = as_parameters(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args=False), steps, validate_args)

    support = constraints.dependent_property(
        lambda self: constraints.greater_than_eq(self.scale), is_discrete=False, event_dim=0
    )

    @property
    def mean(self) -> Tensor:
        return where(self.alpha > 1, self.scale * self.alpha / (self.alpha - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return where(self.alpha > 2, self.mean.square() / (self.alpha * (self.alpha - 2)), math.inf)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1


class Weibull(TransformedDistribution):
    """Lifetimes that exceed x with probability exp(-(x / scale) ** concentration)."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    _expanded = ("scale", "concentration", "concentration_reciprocal")

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = as_parameters(scale, concentration)
        self.concentration_reciprocal = 1 / self.concentration
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(_unit_exponential(self.scale), steps, validate_args)

    def _log_moment(self, order: int) -> Tensor:
        """At scale 1, in float64."""
        return (1 + order / self.concentration.double()).lgamma()

    @property
    def mean(self) -> Tensor:
        return self.scale * round_like(self._log_moment(1).exp(), self.concentration)

    @property
    def mode(self) -> Tensor:
        peak = self.scale * (1 - self.concentration_reciprocal) ** self.concentration_reciprocal
        return where(self.concentration > 1, peak, 0)

    @property
    def variance(self) -> Tensor:
        relative = (self._log_moment(2) - 2 * self._log_moment(1)).expm1()
        return self.mean.square() * round_like(relative, self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        z = value / self.scale
        return (self.concentration / self.scale).log() + xlogy(self.concentration - 1, z) - z**self.concentration

    def entropy(self) -> Tensor:
        return euler_constant * (1 - self.concentration_reciprocal) + (self.scale / self.concentration).log() + 1


class Kumaraswamy(TransformedDistribution):
    """Probabilities that exceed x with probability (1 - x ** concentration1) ** concentration0."""

    arg_constraints = Beta.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    _expanded = ("concentration1", "concentration0")

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = as_parameters(concentration1, concentration0)
        to_unit_interval = CumulativeDistributionTransform(_unit_exponential(self.concentration0))
        steps = [to_unit_interval, PowerTransform(1 / self.concentration1)]
        super().__init__(Exponential(self.concentration0, validate_args=False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        """In float64."""
        a, b = self.concentration1.double(), self.concentration0.double()
        return b * log_beta(1 + order / a, b).exp()

    @property
    def mean(self) -> Tensor:
        return round_like(self._moment(1), self.concentration1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return where((a >= 1) & (b >= 1), ((a - 1) / (a * b - 1)) ** (1 / a), math.nan)

    @property
    def variance(self) -> Tensor:
        return round_like(self._moment(2) - self._moment(1).square(), self.concentration1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return inside_unit_interval(super().sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return inside_unit_interval(super().rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        a, b = self.concentration1, self.concentration0
        log_power = a * value.log()
        log_rest = where(log_power < -1, (-log_power.exp()).log1p(), (-log_power.expm1()).log())
        return (a * b).log() + xlogy(a - 1, value) + weighted_log(b - 1, log_rest)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()
