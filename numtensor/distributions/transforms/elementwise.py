"""Transforms that map each number by itself."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution
from numtensor.distributions.numerics import Shape, inside_unit_interval, log_sech, softplus
from numtensor.distributions.transforms.base import _ComparedByValue, with_more_event_dims
from numtensor.distributions.utils import _sum_rightmost
from numtensor.nn.functional.activations import logsigmoid
from numtensor.operations.arithmetic import xlogy
from numtensor.operations.buffers import scalar_tensor
from numtensor.operations.views import broadcast_shapes


class _Rising(_ComparedByValue):
    domain: Any = constraints.real
    bijective = True
    sign = 1


class ExpTransform(_Rising):
    """y = exp(x)"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """y = sigmoid(x), kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """y = log(1 + exp(x))"""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """y = tanh(x). It rounds to 1 for large x, so give it `cache_size=1` to invert its own outputs."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * log_sech(x)


class AbsTransform(_ComparedByValue):
    """y = abs(x). Its inverse gives the positive one of the two inputs."""

    domain: Any = constraints.real
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(_ComparedByValue):
    """Its tensors broadcast with the input."""

    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes(shape, *[getattr(getattr(self, name), "shape", ()) for name in self._settings])

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class PowerTransform(_Broadcasting):
    """y = x ** exponent, for positive x."""

    domain = constraints.positive
    codomain = constraints.positive
    _settings = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        # A number is held in float64, so that it is exact for any input. Being 0-d, it does not widen the results.
        self.exponent = exponent if isinstance(exponent, Tensor) else scalar_tensor(exponent, dtype=dtypes.float64)

    sign = property(lambda self: self.exponent.sign())

    def _exponent_for(self, x: Tensor) -> Tensor:
        return self.exponent.to(x.dtype) if x.is_floating_point() and not self.exponent.ndim else self.exponent

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self._exponent_for(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self._exponent_for(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        exponent = self._exponent_for(x)
        return exponent.abs().log() + xlogy(exponent - 1, x)


class AffineTransform(_Broadcasting):
    """y = loc + scale * x, where the last `event_dim` dims count as one event."""

    _settings = ("loc", "scale", "_event_dim")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc = loc
        self.scale = scale
        self._event_dim = event_dim

    domain = codomain = constraints.dependent_property(
        lambda self: with_more_event_dims(constraints.real, self._event_dim), is_discrete=False
    )

    @property
    def sign(self) -> int | Tensor:
        """The sign of `scale`."""
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else y.new_full((), self.scale)
        return _sum_rightmost(scale.abs().log().expand(self.forward_shape(x.shape)), self._event_dim)


class CumulativeDistributionTransform(_Rising):
    """y = distribution.cdf(x), which turns that distribution's samples into uniform ones."""

    codomain = constraints.unit_interval
    _settings = ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    domain: Any = property(lambda self: self.distribution.support)

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes(shape, self.distribution.batch_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)
