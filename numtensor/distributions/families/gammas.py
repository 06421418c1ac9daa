"""The gamma distribution, its special cases, and ratios of its samples.

Ratios are taken between logarithms, so they are right also at concentrations for which the samples would underflow.
"""

from __future__ import annotations

import math

from numtensor import special
from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.numerics import (
    Shape,
    as_parameters,
    exponential_noise,
    inside_unit_interval,
    log_beta,
    one_hot_like,
    positive_like,
    round_like,
    with_event_dims,
)
from numtensor.operations import joining
from numtensor.operations.arithmetic import xlogy
from numtensor.operations.creation import zeros_like
from numtensor.operations.logic import where
from numtensor.operations.samplers import dirichlet_samples, log_of_gamma_samples


class Exponential(ExponentialFamily):
    """Waiting times with the mean `1 / rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _mean_carrier_measure = 0
    _expanded = ("rate",)

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.rate)

    @property
    def stddev(self) -> Tensor:
        return self.mean

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return exponential_noise(self._extended_shape(sample_shape), self.rate) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (-self.rate,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return -(-natural_params[0]).log()


class Gamma(ExponentialFamily):
    """The density goes as x ** (concentration - 1) * exp(-rate * x)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _mean_carrier_measure = 0
    _expanded = ("concentration", "rate")

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = as_parameters(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp_min(0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        logarithms = log_of_gamma_samples(self.concentration.expand(self._extended_shape(sample_shape)))
        return positive_like(logarithms.exp() / self.rate, self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        value = value if isinstance(value, Tensor) else self.rate.new_tensor(value)
        self._check_value(value)
        log_height = self.concentration * self.rate.log() - self.concentration.lgamma()
        return log_height + xlogy(self.concentration - 1, value) - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return self.concentration.igamma(self.rate * value)

    def entropy(self) -> Tensor:
        shape = self.concentration.double()  # the terms cancel if it is large
        return round_like(shape + shape.lgamma() + (1 - shape) * shape.digamma(), self.concentration) - self.rate.log()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        power, slope = natural_params
        return (power + 1).lgamma() - (power + 1) * (-slope).log()


class Chi2(Gamma):
    """The distribution of a sum of `df` squared normal samples."""

    arg_constraints = {"df": constraints.positive}
    _expanded = Gamma._expanded

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


class FisherSnedecor(Distribution):
    """The F distribution: a ratio of two `Chi2` samples, each divided by its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    _expanded = ("df1", "df2")

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = as_parameters(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return where(self.df1 > 2, (1 - 2 / self.df1) * self.df2 / (self.df2 + 2), math.nan)

    @property
    def variance(self) -> Tensor:
        finite = 2 * self.mean.square() * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4))
        return where(self.df2 > 4, finite, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        odds = _log_ratio_of_samples(self.df1 / 2, self.df2 / 2, self._extended_shape(sample_shape)).exp()
        ratio = self.df2 / self.df1
        return positive_like(odds * ratio, ratio)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        a, b = self.df1 / 2, self.df2 / 2
        odds = value * (a / b)
        return xlogy(a - 1, odds) - (a + b) * odds.log1p() + (a / b).log() - log_beta(a, b)


def _log_ratio_of_samples(upper: Tensor, lower: Tensor, shape: Shape) -> Tensor:
    return log_of_gamma_samples(upper.expand(shape)) - log_of_gamma_samples(lower.expand(shape))


class Dirichlet(ExponentialFamily):
    """Vectors of probabilities whose density goes as the product of x ** (concentration - 1)."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _expanded = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = with_event_dims("concentration", concentration, 1)
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        """If all concentrations are below 1, every corner is a mode, and this gives the first."""
        excess = (self.concentration - 1).clamp_min(0)
        corner = one_hot_like(self.concentration.new_zeros((), dtype=dtypes.int64), self.concentration)
        return where((self.concentration < 1).all(-1, True), corner, excess / excess.sum(-1, True))

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, True)
        return self.mean * (total - self.concentration) / (total * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return dirichlet_samples(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return xlogy(self.concentration - 1, value).sum(-1) - log_multivariate_beta(self.concentration)

    def entropy(self) -> Tensor:
        wide = self.concentration.double()  # the terms cancel if they are large
        return round_like(log_multivariate_beta(wide) - ((wide - 1) * mean_logs(wide)).sum(-1), self.concentration)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return log_multivariate_beta(natural_params[0])


def log_multivariate_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def mean_logs(concentration: Tensor) -> Tensor:
    """The expected logarithm of a Dirichlet sample."""
    return concentration.digamma() - concentration.sum(-1, True).digamma()


class Beta(ExponentialFamily):
    """Probabilities whose density goes as x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _expanded = ("concentration1", "concentration0")

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = as_parameters(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(joining.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * self.concentration0 / (total * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        logits = _log_ratio_of_samples(self.concentration1, self.concentration0, self._extended_shape(sample_shape))
        return inside_unit_interval(round_like(logits.sigmoid(), self.concentration1, self.concentration0))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, value) + special.xlog1py(b - 1, -value) - log_beta(a, b)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return log_beta(*natural_params)
