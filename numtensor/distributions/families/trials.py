"""Families that have the chance of a success as a parameter, and the Poisson distribution, which is their limit.

The terms of a count's log-probability are far larger than their sum, so it is worked out in float64.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.base.layout import Size
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.numerics import (
    Shape,
    as_parameters,
    exponential_noise,
    round_like,
    softplus,
    the_given_one,
    weighted_log,
    weighted_log_odds,
)
from numtensor.distributions.utils import clamp_probs, lazy_property, logits_to_probs, probs_to_logits
from numtensor.history.aliasing import has_derivatives
from numtensor.nn.functional.activations import logsigmoid
from numtensor.operations.creation import arange, zeros_like
from numtensor.operations.logic import where
from numtensor.operations.samplers import binomial, log_of_gamma_samples, poisson


class ProbsOrLogits(Distribution):
    """Has both `probs` and `logits`, of which it was given one."""

    _is_logits: bool
    probs: Any
    logits: Any

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape

    @property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs


class _WithChance(ProbsOrLogits):
    """Takes either `probs` or `logits`, and derives the other when it is asked for."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _unexpanded: tuple[str, ...] = ("_is_logits",)

    def _take_chance(self, probs: Any, logits: Any, *others: Any) -> tuple[Tensor, ...]:
        """Sets the one that is given, and returns the other parameters in its shape."""
        name, given = the_given_one(probs=probs, logits=logits)
        chance, *rest = as_parameters(given, *others)
        self._is_logits = name == "logits"
        setattr(self, name, chance)
        return tuple(rest)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a success. Those that come from `probs` are finite, through `clamp_probs`."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return logits_to_probs(self.logits, is_binary=True)

    @property
    def _complement(self) -> Tensor:
        """1 - probs, which logits give accurately also where it is tiny."""
        return (-self.logits).sigmoid() if self._is_logits else 1 - self.probs

    def _log_chances(self) -> tuple[Tensor, Tensor]:
        """Of a success and a failure, in float64 and without clamping."""
        wide = self._param.double()
        return (logsigmoid(wide), logsigmoid(-wide)) if self._is_logits else (wide.log(), (-wide).log1p())

    def _log_prob_of_sequence(self, successes: Tensor, failures: Tensor) -> Tensor:
        """In float64. As with `logits`, a probability of exactly 0 or 1 counts as one `eps` away."""
        logits = self._param.double()
        if not self._is_logits:
            is_certain = (logits == 0) | (logits == 1)
            logits = where(is_certain, clamp_probs(self.probs).double(), logits).logit()
        return weighted_log_odds(successes, failures, logits)


class Bernoulli(_WithChance, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True
    _mean_carrier_measure = 0
    _expanded = ("probs", "logits")

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._take_chance(probs, logits)
        super().__init__(self.param_shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * self._complement

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        successes = value if value.is_floating_point() else value.to(self._param.dtype)
        is_zero_or_one = self._validate_args and self.support is constraints.boolean
        if is_zero_or_one and not has_derivatives(value):
            return logsigmoid(self.logits * (2 * successes - 1))
        return weighted_log_odds(successes, 1 - successes, self.logits)

    def entropy(self) -> Tensor:
        return -weighted_log_odds(self.probs, self._complement, self.logits)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(arange(2, dtype=self._param.dtype, device=self._param.device), expand)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return softplus(natural_params[0])


class Binomial(_WithChance):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_WithChance.arg_constraints}
    has_enumerate_support = True
    _expanded = ("total_count", "probs", "logits")

    def __init__(
        self, total_count: Tensor | int = 1, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        (self.total_count,) = self._take_chance(probs, logits, total_count)
        super().__init__(self.param_shape, validate_args=validate_args)

    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self.total_count), is_discrete=True, event_dim=0
    )

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._complement

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.total_count.expand(self._extended_shape(sample_shape))
        return round_like(binomial(counts, self._log_chances()[0].exp()), self._param)

    def _log_mass(self, value: Tensor) -> Tensor:
        trials, successes = self.total_count.double(), value.double()
        failures = trials - successes
        log_orders = (trials + 1).lgamma() - (successes + 1).lgamma() - (failures + 1).lgamma()
        return log_orders + self._log_prob_of_sequence(successes, failures)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return round_like(self._log_mass(value), self._param, value)

    def _counts_up_to_largest(self) -> Tensor:
        """It reads `total_count` in Python, since that decides a shape."""
        return arange(int(self.total_count.detach().max()) + 1, dtype=self._param.dtype, device=self._param.device)

    def entropy(self) -> Tensor:
        counts = self._enumerated(self._counts_up_to_largest(), expand=False)
        log_masses = self._log_mass(counts)
        terms = where(counts <= self.total_count, weighted_log(log_masses.exp(), log_masses), 0)
        return round_like(-terms.sum(0), self._param)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        counts = self._counts_up_to_largest()
        if self.total_count.min() != len(counts) - 1:
            raise NotImplementedError("enumerate_support needs the same total_count throughout the batch")
        return self._enumerated(counts, expand)


class NegativeBinomial(_WithChance):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    _expanded = ("total_count", "probs", "logits")

    def __init__(
        self, total_count: Tensor | float, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        (self.total_count,) = self._take_chance(probs, logits, total_count)
        super().__init__(self.param_shape, validate_args=validate_args)

    @property
    def _odds(self) -> Tensor:
        return self.probs / self._complement

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._odds

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self._odds).floor().clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self._complement

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shapes = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return round_like(poisson(log_of_gamma_samples(shapes).exp() * self._odds), self._param)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        failures, successes = self.total_count.double(), value.double()
        log_orders = (failures + successes).lgamma() - (successes + 1).lgamma() - failures.lgamma()
        log_orders = where(failures + successes == 0, 0, log_orders)
        return round_like(log_orders + self._log_prob_of_sequence(successes, failures), self._param, value)


class Geometric(_WithChance):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    _expanded = ("probs", "logits")

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._take_chance(probs, logits)
        super().__init__(self.param_shape, validate_args=validate_args)
        if self._validate_args and not self._is_logits:
            self._require_within(constraints.positive, "the parameter probs", self.probs)

    @property
    def mean(self) -> Tensor:
        return self._complement / self.probs

    @property
    def mode(self) -> Tensor:
        return zeros_like(self._param)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rate = -self._log_chances()[1].detach()
        return round_like((exponential_noise(self._extended_shape(sample_shape), rate) / rate).floor(), self._param)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        log_success, log_failure = self._log_chances()
        return round_like(log_success + weighted_log(value.double(), log_failure), self._param, value)

    def entropy(self) -> Tensor:
        log_success, log_failure = self._log_chances()
        return round_like(-log_success - weighted_log(self.mean, log_failure), self._param)


class Poisson(ExponentialFamily):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    _expanded = ("rate",)

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        rate, count = self.rate.double(), value.double()
        return round_like(weighted_log(count, rate.log()) - rate - (count + 1).lgamma(), self.rate, value)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.rate.log(),)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return natural_params[0].exp()
