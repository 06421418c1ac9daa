"""Distributions that are made of others."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from numtensor.autograd.modes import no_grad
from numtensor.base.layout import Size
from numtensor.core.state import is_inside_transform
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution
from numtensor.distributions.families.categories import Categorical
from numtensor.distributions.numerics import Shape
from numtensor.distributions.transforms.base import Transform, with_more_event_dims
from numtensor.distributions.transforms.combined import ComposeTransform
from numtensor.distributions.utils import _sum_rightmost
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.logic import where
from numtensor.operations.views import broadcast_shapes


def _require_distribution(name: str, value: Any, kind: type = Distribution) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


class Independent(Distribution):
    """Counts the last `reinterpreted_batch_ndims` batch dims to the event, so that `log_prob` sums over them."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    _expanded = ("base_dist",)
    _unexpanded = ("reinterpreted_batch_ndims",)
    __class_getitem__: Any = classmethod(types.GenericAlias)  # for annotations such as `Independent[Normal]`

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(f"cannot take {reinterpreted_batch_ndims} dims from the batch shape {list(batch)}")
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        split = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:split], batch[split:] + base_distribution.event_shape, validate_args)

    has_rsample = property(lambda self: self.base_dist.has_rsample)
    has_enumerate_support = property(
        lambda self: not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support
    )
    support = constraints.dependent_property(
        lambda self: with_more_event_dims(self.base_dist.support, self.reinterpreted_batch_ndims)
    )

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(Size(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("the combinations of several independent outcomes are not enumerated")
        return self.base_dist.enumerate_support(expand=expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist!r}, {self.reinterpreted_batch_ndims})"


def _with_batch_shape(distribution: Distribution, shape: Shape) -> Any:
    return distribution if distribution.batch_shape == tuple(shape) else distribution.expand(Size(shape))


class TransformedDistribution(Distribution):
    """The distribution of the samples of `base_distribution` after a transform, or a list of them."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    _expanded: tuple[str, ...] = ()
    _unexpanded = ("transforms",)

    def __init__(
        self, base_distribution: Distribution, transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        steps = list(transforms) if isinstance(transforms, (list, tuple)) else [transforms]
        if not all(isinstance(each, Transform) for each in steps):
            raise ValueError(f"transforms must be a Transform or a list of them, not {transforms!r}")
        self.transforms: list[Any] = steps
        whole = ComposeTransform(self.transforms)
        dims_in, *_, dims_out = whole._event_dims() if steps else (0, 0)
        own_dims = len(base_distribution.event_shape)
        base_shape = base_distribution.batch_shape + base_distribution.event_shape
        if len(base_shape) < dims_in:
            raise ValueError(f"the transforms need {dims_in} dims, but samples have the shape {list(base_shape)}")

        # The base needs an independent sample for each element to which a transform's tensors broadcast it.
        shape = Size(whole.forward_shape(base_shape))
        base_shape = Size(whole.inverse_shape(shape))
        base = _with_batch_shape(base_distribution, base_shape[: len(base_shape) - own_dims])
        self.base_dist = Independent(base, dims_in - own_dims) if dims_in > own_dims else base
        split = len(shape) - dims_out - max(own_dims - dims_in, 0)
        super().__init__(shape[:split], shape[split:], validate_args)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        new = super().expand(batch_shape, _instance)
        shape = ComposeTransform(self.transforms).inverse_shape(new._extended_shape())
        new.base_dist = self.base_dist.expand(Size(shape[: len(shape) - len(self.base_dist.event_shape)]))
        return new

    has_rsample = property(lambda self: self.base_dist.has_rsample)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        """The codomain of the last transform."""
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return with_more_event_dims(last, len(self.event_shape) - last.event_dim)

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            samples = self._forward(self.base_dist.sample(Size(sample_shape)))
        # A transform's cache knows its output by identity, so that is detached only if it may have a tangent.
        return samples.detach() if is_inside_transform() or has_derivatives(samples) else samples

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        event_dims = len(self.event_shape)
        stretches = []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            spare_dims = event_dims - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(source, value), spare_dims))
            event_dims = spare_dims + transform.domain.event_dim
            value = source
        result = _sum_rightmost(self.base_dist.log_prob(value), event_dims - len(self.base_dist.event_shape))
        for stretch in stretches:
            result = result - stretch
        return result

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """Where the transforms fall, the probability below becomes that above."""
        sign = ComposeTransform(self.transforms).sign
        if isinstance(sign, Tensor):
            return where(sign > 0, value, 1 - value)
        return value if sign > 0 else 1 - value

    def cdf(self, value: Tensor) -> Tensor:
        self._check_value(value)
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        return self._monotonize_cdf(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """A `Categorical` chooses one of the components along the last batch dim of `component_distribution`."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        _require_distribution("mixture_distribution", mixture_distribution, Categorical)
        _require_distribution("component_distribution", component_distribution)
        choices, components = mixture_distribution.param_shape, component_distribution.batch_shape
        pairs = zip(choices[::-1], components[::-1])
        if choices[-1:] != components[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"weights of shape {list(choices)} do not fit components of shape {list(components)}")
        self._mixture_distribution = mixture_distribution
        self._component_distribution = component_distribution
        super().__init__(broadcast_shapes(choices, components)[:-1], component_distribution.event_shape, validate_args)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        new = self._get_checked_instance(MixtureSameFamily, _instance)
        choices = self.mixture_distribution.expand(batch_shape)
        MixtureSameFamily.__init__(new, choices, self.component_distribution.expand(choices.param_shape), False)
        new._validate_args = self._validate_args
        return new

    @property
    def mixture_distribution(self) -> Categorical:
        """The choice of a component."""
        return self._mixture_distribution

    @property
    def component_distribution(self) -> Distribution:
        """All components, along the last batch dim."""
        return self._component_distribution

    support = constraints.dependent_property(
        lambda self: constraints.MixtureSameFamilyConstraint(self.component_distribution.support)
    )

    @property
    def _component_dim(self) -> int:
        return -1 - len(self.event_shape)

    def _averaged(self, per_component: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs[(..., *(None,) * len(self.event_shape))]
        return (weights * per_component).sum(self._component_dim)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._component_dim)
        return self._averaged(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choices = _with_batch_shape(self.mixture_distribution, self.batch_shape)
        candidates = _with_batch_shape(self.component_distribution, choices.param_shape).sample(Size(sample_shape))
        index = choices.sample(sample_shape)[(..., *(None,) * -self._component_dim)]
        return candidates.take_along_dim(index, self._component_dim).squeeze(self._component_dim)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        per_component = self.component_distribution.log_prob(value.unsqueeze(self._component_dim))
        return (per_component + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._component_dim)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution!r}, {self.component_distribution!r})"
