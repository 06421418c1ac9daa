"""Families of single numbers that are a fixed shape, shifted and stretched."""

from __future__ import annotations

import math

from numtensor import special
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.numerics import (
    HALF_LOG_TAU,
    Shape,
    as_parameters,
    expm1_ratio,
    exponential_noise,
    log1p_ratio,
    normal_noise,
    round_like,
    uniform_noise,
    weighted_log,
)
from numtensor.operations.creation import empty, full_like
from numtensor.operations.logic import where
from numtensor.operations.samplers import log_of_gamma_samples, von_mises_samples


class _LocationScale(Distribution):
    """Symmetric about `loc`. A subclass describes its standard form, in which `loc` is 0 and `scale` is 1."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _expanded: tuple[str, ...] = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standard_noise(self, shape: Shape) -> Tensor:
        raise NotImplementedError

    def _standardised(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return (value - self.loc) / self.scale

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * self._standard_noise(self._extended_shape(sample_shape))


class Normal(_LocationScale, ExponentialFamily):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    _mean_carrier_measure = 0

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def _standard_noise(self, shape: Shape) -> Tensor:
        return normal_noise(shape, self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standardised(value).square() * -0.5 - (self.scale.log() + HALF_LOG_TAU)

    def cdf(self, value: Tensor) -> Tensor:
        return special.ndtr(self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (HALF_LOG_TAU + 0.5)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        linear, quadratic = natural_params
        return (-math.pi / quadratic).log() / 2 - linear.square() / (4 * quadratic)


class Laplace(_LocationScale):
    """The density falls as exp(-|x - loc| / scale)."""

    @property
    def stddev(self) -> Tensor:
        return self.scale * math.sqrt(2)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _standard_noise(self, shape: Shape) -> Tensor:
        return exponential_noise(shape, self.loc) - exponential_noise(shape, self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardised(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return where(z < 0, z.exp() / 2, 1 - (-z).exp() / 2)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * where(value < 0.5, (2 * value).log(), -(2 - 2 * value).log())

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


class Cauchy(_LocationScale):
    """The distribution of a ratio of two normal samples, with the quartiles `loc - scale` and `loc + scale`."""

    @property
    def mean(self) -> Tensor:
        return full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return full_like(self.loc, math.inf)

    def _standard_noise(self, shape: Shape) -> Tensor:
        return empty(shape, dtype=self.loc.dtype, device=self.loc.device).cauchy_()

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return -2 * z.hypot(z.new_ones(())).log() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return z.new_ones(()).atan2(-z) / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * where(
            value < 0.5, -1 / (math.pi * value).tan(), 1 / (math.pi * (1 - value)).tan()
        )

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class StudentT(_LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    _expanded = ("df", "loc", "scale")

    def __init__(
        self, df: Tensor | float, loc: Tensor | float = 0.0, scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.df, loc, scale = as_parameters(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2)
        return where(self.df > 1, where(self.df > 2, finite, math.inf), math.nan)

    def _standard_noise(self, shape: Shape) -> Tensor:
        half = self.df / 2
        spread = ((half.log() - log_of_gamma_samples(half.expand(shape))) / 2).exp()
        return normal_noise(shape, self.df) * spread.to(self.df.dtype)

    def _log_area(self) -> Tensor:
        """Under the curve that has height 1 at `loc`. Its terms cancel if `df` is large."""
        half = self.df.double() / 2
        standard = half.lgamma() - (half + 0.5).lgamma() + half.log() / 2 + HALF_LOG_TAU
        return round_like(standard, self.df) + self.scale.log()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self._standardised(value).square() / self.df).log1p() * ((self.df + 1) / -2) - self._log_area()

    def entropy(self) -> Tensor:
        half = self.df.double() / 2
        return round_like((half + 0.5) * ((half + 0.5).digamma() - half.digamma()), self.df) + self._log_area()


class Uniform(Distribution):
    """Equal density from `low` up to `high`, which is left out."""

    has_rsample = True
    _expanded = ("low", "high")

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = as_parameters(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """Each bound constrains the other."""
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    support = constraints.dependent_property(
        lambda self: constraints.interval(self.low, self.high), is_discrete=False, event_dim=0
    )

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return full_like(self.low, math.nan)

    @property
    def stddev(self) -> Tensor:
        return (self.high - self.low) / math.sqrt(12)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        samples = self.icdf(uniform_noise(self._extended_shape(sample_shape), self.low))
        return where(samples == self.high, self.low, samples)  # rounding can reach the end

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return where((value >= self.low) & (value < self.high), -(self.high - self.low).log(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class GeneralizedPareto(Distribution):
    """Exceedances over `loc`. The tail is heavy for a positive `concentration`, exponential at 0, and ends below 0."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True
    _expanded = ("loc", "scale", "concentration")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self.loc, self.scale, self.concentration = as_parameters(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        """From `loc` to the end of the tail."""
        end = where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    @property
    def mean(self) -> Tensor:
        return where(self.concentration < 1, self.loc + self.scale / (1 - self.concentration), math.nan)

    @property
    def mode(self) -> Tensor:
        return where(self.concentration < -1, self.loc - self.scale / self.concentration, self.loc)

    @property
    def variance(self) -> Tensor:
        finite = (self.scale / (1 - self.concentration)).square() / (1 - 2 * self.concentration)
        return where(self.concentration < 0.5, finite, math.nan)

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        """The value whose `log_survival_function` is `-hazard`."""
        return self.loc + self.scale * hazard * expm1_ratio(self.concentration * hazard)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        samples = self._at_hazard(exponential_noise(self._extended_shape(sample_shape), self.loc))
        return where(samples > self.support.upper_bound, self.support.upper_bound, samples)

    def log_survival_function(self, value: Tensor) -> Tensor:
        """log(1 - cdf(value)), accurate in the tail."""
        self._check_value(value)
        z = (value - self.loc) / self.scale
        return -z * log1p_ratio((self.concentration * z).clamp_min(-1))

    def log_cdf(self, value: Tensor) -> Tensor:
        """log(cdf(value))"""
        return self.cdf(value).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return weighted_log(1 + self.concentration, self.log_survival_function(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return where(value == 1, self.support.upper_bound, self._at_hazard(-(-value).log1p()))

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1


class VonMises(Distribution):
    """Angles whose density goes as exp(concentration * cos(x - loc)). Samples lie between -pi and pi."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _expanded = ("loc", "concentration")

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = as_parameters(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        """The mean direction."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance: 1 minus the mean of cos(x - loc)."""
        wide = self.concentration.double()
        return round_like(1 - special.i1e(wide) / special.i0e(wide), self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        turns = von_mises_samples(self.concentration.expand(self._extended_shape(sample_shape)))
        return round_like((turns + self.loc.detach() + math.pi) % math.tau - math.pi, self.loc)

    def _log_area(self) -> Tensor:
        return (math.tau * special.i0e(self.concentration)).log()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return -2 * self.concentration * ((value - self.loc) / 2).sin().square() - self._log_area()

    def entropy(self) -> Tensor:
        return self.concentration * self.variance + self._log_area()
