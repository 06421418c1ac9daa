"""Families that choose among the categories along the last dim of `probs` or `logits`."""

from __future__ import annotations

import math

import numpy as np

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution
from numtensor.distributions.families.trials import Binomial, ProbsOrLogits
from numtensor.distributions.numerics import (
    Shape,
    identity_like,
    one_hot_like,
    round_like,
    the_given_one,
    weighted_log,
    with_event_dims,
)
from numtensor.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from numtensor.operations import joining
from numtensor.operations.creation import arange
from numtensor.operations.logic import where
from numtensor.operations.padding import constant_pad_nd
from numtensor.operations.samplers import binomial

WEIGHT_CONSTRAINTS = {"probs": constraints.simplex, "logits": constraints.real_vector}


class Categorical(ProbsOrLogits):
    """The index of a category. `probs` are divided by their sum, and `logits` shifted to log-probabilities."""

    arg_constraints = WEIGHT_CONSTRAINTS
    has_enumerate_support = True
    _expanded = ("probs", "logits")
    _unexpanded = ("_is_logits", "_num_events")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = the_given_one(probs=probs, logits=logits)
        weights = with_event_dims(name, given, 1)
        self._is_logits = name == "logits"
        self._num_events = weights.shape[-1]
        if self._is_logits:
            self.logits = weights.log_softmax(-1)
        else:
            self.probs = weights / weights.sum(-1, True).abs()  # negative weights stay so, for validation to find
        super().__init__(weights.shape[:-1], validate_args=validate_args)

    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self._num_events - 1), is_discrete=True, event_dim=0
    )

    @lazy_property
    def logits(self) -> Tensor:
        """The log-probabilities. Those that come from `probs` are finite, through `clamp_probs`."""
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of each category."""
        return logits_to_probs(self.logits)

    @property
    def mean(self) -> Tensor:
        """NaN, since categories are not numbers."""
        return self._param.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    @property
    def variance(self) -> Tensor:
        """NaN, since categories are not numbers."""
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if not shape.numel():
            return self._param.new_zeros(shape, dtype=dtypes.int64)
        rows = self.probs.detach().reshape(-1, self._num_events)
        return rows.multinomial(math.prod(sample_shape), replacement=True).T.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        if value.shape == self.batch_shape:
            return self.logits.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)
        # Each row is looked up in place. A copy of it for each value would make the gradient as large.
        rows = arange(self.batch_shape.numel(), device=value.device).reshape(self.batch_shape)
        return self.logits.reshape(-1, self._num_events)[rows[..., None], value.long()[..., None]].squeeze(-1)

    def entropy(self) -> Tensor:
        return -weighted_log(self.probs, self.logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(arange(self._num_events, device=self._param.device), expand)


class _OverCategories(ProbsOrLogits):
    """Its samples are vectors with an element for each category."""

    arg_constraints = WEIGHT_CONSTRAINTS
    _categorical: Categorical

    def _take_weights(self, probs: Tensor | None, logits: Tensor | None, validate_args: bool | None) -> None:
        self._categorical = Categorical(probs, logits, validate_args=False)
        Distribution.__init__(self, self._categorical.batch_shape, self.param_shape[-1:], validate_args)

    def _validate_parameters(self) -> None:
        """Only the one that was given."""
        name = "logits" if self._categorical._is_logits else "probs"
        self._require_within(self.arg_constraints[name], f"the parameter {name}", self._param)

    @property
    def probs(self) -> Tensor:
        """The probability of each category."""
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        """The log-probability of each category."""
        return self._categorical.logits

    @property
    def _param(self) -> Tensor:
        return self._categorical._param


class OneHotCategorical(_OverCategories):
    """`Categorical`, with each sample as a vector that has a 1 at the category."""

    support = constraints.one_hot
    has_enumerate_support = True
    _expanded = ("_categorical",)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._take_weights(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return one_hot_like(self._categorical.mode, self._param)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return one_hot_like(self._categorical.sample(sample_shape), self._param)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return self._categorical.log_prob(value.max(-1).indices)

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(identity_like(self.event_shape[0], self._param), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its `rsample` gives one-hot vectors that have the derivatives of `probs`, a biased estimate."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_OverCategories):
    """How often each category comes up in `total_count` draws. `log_prob` takes the total from its argument."""

    _expanded = ("_categorical",)
    _unexpanded = ("total_count",)

    def __init__(
        self, total_count: int = 1, probs: Tensor | None = None, logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(total_count, (int, np.integer)):
            raise NotImplementedError("total_count must be one int for the whole batch")
        if total_count < 0:
            raise ValueError(f"total_count must not be negative, but is {total_count}")
        self.total_count = int(total_count)
        self._take_weights(probs, logits, validate_args)

    support = constraints.dependent_property(
        lambda self: constraints.multinomial(self.total_count), is_discrete=True, event_dim=1
    )

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """The categories are halved again and again, and a binomial draw shares each count between two halves.

        So the cost does not depend on `total_count`.
        """
        size = self.event_shape[0]
        depth = (size - 1).bit_length()
        weights = constant_pad_nd(self.probs.detach().double(), (0, 2**depth - size))
        counts = weights.new_full((*sample_shape, *self.batch_shape, 1), self.total_count)
        for level in range(depth):
            left, right = weights.unflatten(-1, (2**level, 2, 2 ** (depth - level - 1))).sum(-1).unbind(-1)
            taken = binomial(counts, where(left == 0, 0, left / (left + right)))
            counts = joining.stack([taken, counts - taken], -1).flatten(-2)
        return round_like(counts[..., :size], self._param).contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        counts = value.double()
        log_orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return round_like(log_orders + weighted_log(counts, self.logits).sum(-1), self._param, value)

    def entropy(self) -> Tensor:
        probs = self.probs.double()
        counts = arange(self.total_count + 1, dtype=probs.dtype, device=probs.device).reshape(-1, *(1,) * probs.ndim)
        masses = Binomial(self.total_count, probs, validate_args=False).log_prob(counts).exp()
        mean_log_orders = math.lgamma(self.total_count + 1) - (masses * (counts + 1).lgamma()).sum((0, -1))
        of_sequence = -self.total_count * weighted_log(probs, probs.log()).sum(-1)
        return round_like(of_sequence - mean_log_orders, self._param)
