"""Continuous stand-ins for `Bernoulli` and `OneHotCategorical`, whose samples have derivatives."""

from __future__ import annotations

import math

from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import ExponentialFamily
from numtensor.distributions.families.categories import WEIGHT_CONSTRAINTS, _OverCategories
from numtensor.distributions.families.derived import of_base
from numtensor.distributions.families.trials import _WithChance
from numtensor.distributions.families.wrappers import TransformedDistribution
from numtensor.distributions.numerics import (
    Shape,
    expm1_ratio,
    exponential_noise,
    log1p_ratio,
    log_expm1_ratio,
    polynomial,
    positive_like,
    uniform_noise,
)
from numtensor.distributions.transforms.elementwise import ExpTransform, SigmoidTransform
from numtensor.nn.functional.activations import logsigmoid
from numtensor.operations.logic import where

# sinh(x) / x, and its derivative divided by x, as power series in the square of x, for x up to 1.
_SINH_RATIO = tuple(1 / math.factorial(2 * power + 1) for power in range(12))
_SINH_RATIO_SLOPE = tuple((2 * power + 2) / math.factorial(2 * power + 3) for power in range(12))


class ContinuousBernoulli(_WithChance, ExponentialFamily):
    """Numbers between 0 and 1 whose density goes as exp(logits * x).

    `lims` bounds the `probs` for which PyTorch uses an approximation. The results here are accurate for any `lims`.
    """

    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0
    _expanded = ("probs", "logits")
    _unexpanded = ("_is_logits", "_lims")

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501), validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._take_chance(probs, logits)
        self._lims = lims
        super().__init__(self.param_shape, validate_args=validate_args)

    def _shift_per_logit(self) -> Tensor:
        """(mean - 1 / 2) / logits, for logits up to 2. There the closed forms cancel."""
        squares = (self.logits / 2).square()
        return polynomial(_SINH_RATIO_SLOPE, squares) / (4 * polynomial(_SINH_RATIO, squares))

    @property
    def mean(self) -> Tensor:
        size = self.logits.abs()
        from_end = 1 / size + (-size).exp() / (-size).expm1()
        far = where(self.logits > 0, 1 - from_end, from_end)
        return where(size < 2, 0.5 + self.logits * self._shift_per_logit(), far)

    @property
    def variance(self) -> Tensor:
        size, shift = self.logits.abs(), self._shift_per_logit()
        near = 0.25 - 2 * shift - (self.logits * shift).square()
        return where(size < 2, near, 1 / size.square() - (-size).exp() / (-size).expm1().square())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(uniform_noise(self._extended_shape(sample_shape), self._param))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return value * self.logits - log_expm1_ratio(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        x = value.clamp(0, 1)
        return x * (log_expm1_ratio(self.logits * x) - log_expm1_ratio(self.logits)).exp()

    def icdf(self, value: Tensor) -> Tensor:
        # A density that rises steeply is mirrored, or exp(logits) could overflow.
        is_mirrored = self.logits > 1
        slope, level = where(is_mirrored, -self.logits, self.logits), where(is_mirrored, 1 - value, value)
        x = level * expm1_ratio(slope) * log1p_ratio(level * slope.expm1())
        return where(is_mirrored, 1 - x, x).clamp(0, 1)

    def entropy(self) -> Tensor:
        return log_expm1_ratio(self.logits) - self.logits * self.mean

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        return log_expm1_ratio(natural_params[0])


def _as_temperature(temperature: Tensor | float, like: Tensor) -> Tensor:
    return temperature if isinstance(temperature, Tensor) else like.new_full((), temperature)


class LogitRelaxedBernoulli(_WithChance):
    """The logits of the samples of `RelaxedBernoulli`. They keep their precision where those round to 0 or 1."""

    support = constraints.real
    has_rsample = True
    _expanded = ("probs", "logits")
    _unexpanded = ("_is_logits", "temperature")

    def __init__(
        self, temperature: Tensor | float, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._take_chance(probs, logits)
        self.temperature = _as_temperature(temperature, self._param)
        if self.temperature.numel() != 1:  # each temperature needs noise of its own
            self._take_chance(probs, logits, self.temperature)
        super().__init__(self.param_shape, validate_args=validate_args)
        if self._validate_args:
            self._require_within(constraints.positive, "the parameter temperature", self.temperature)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        logistic = exponential_noise(shape, self._param).log() - exponential_noise(shape, self._param).log()
        return (self.logits + logistic) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        logistic = value * self.temperature - self.logits
        return self.temperature.log() + logsigmoid(logistic) + logsigmoid(-logistic)


class ExpRelaxedCategorical(_OverCategories):
    """The logarithms of the samples of `RelaxedOneHotCategorical`. They keep their precision where those underflow."""

    support = constraints.real_vector
    has_rsample = True
    _expanded = ("_categorical",)
    _unexpanded = ("temperature",)

    def __init__(
        self, temperature: Tensor | float, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        self._take_weights(probs, logits, validate_args)
        self.temperature = _as_temperature(temperature, self._param)
        shape, room = self.temperature.shape, (*self.batch_shape, 1)
        if len(shape) > len(room) or any(size not in (1, own) for size, own in zip(shape[::-1], room[::-1])):
            raise ValueError(f"a temperature of shape {list(shape)} does not broadcast to {list(room)}")
        if self._validate_args:
            self._require_within(constraints.positive, "the parameter temperature", self.temperature)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        gumbel = -exponential_noise(self._extended_shape(sample_shape), self._param).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        size = self.event_shape[0]
        log_height = math.lgamma(size) + (size - 1) * self.temperature.log()
        return ((self.logits - value * self.temperature).log_softmax(-1).sum(-1, True) + log_height).squeeze(-1)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature = of_base("temperature")
    probs = of_base("probs")
    logits = of_base("logits")

    def _validate_parameters(self) -> None:
        """The distribution inside has done so."""


class RelaxedBernoulli(_Relaxed):
    """The sigmoid of noisy logits over `temperature`. As that falls to 0, the samples become `Bernoulli`'s."""

    arg_constraints = _WithChance.arg_constraints
    support = constraints.unit_interval
    _expanded = ()

    def __init__(
        self, temperature: Tensor | float, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """The softmax of noisy logits over `temperature`. As that falls to 0, the samples become `OneHotCategorical`'s."""

    arg_constraints = WEIGHT_CONSTRAINTS
    support = constraints.simplex
    _expanded = ()

    def __init__(
        self, temperature: Tensor | float, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )

    def _forward(self, x: Tensor) -> Tensor:
        return positive_like(super()._forward(x), x)
