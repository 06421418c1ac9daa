"""Transforms that are made of others, or that only change what counts as one event."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from numtensor.base.layout import Size
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.numerics import Shape, with_event_dims
from numtensor.distributions.transforms.base import Transform, _ComparedByValue, with_more_event_dims
from numtensor.distributions.utils import _sum_rightmost
from numtensor.operations import joining
from numtensor.operations.creation import zeros_like


class ComposeTransform(_ComparedByValue):
    """Applies `parts` in order. With `cache_size=1` each of them gets a cache."""

    _settings = ("parts",)

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod([part.sign for part in self.parts]))

    def _event_dims(self) -> list[int]:
        """The fewest dims that an event can have before each part, and after the last."""
        dims = [0]
        for part in self.parts:
            lacking = max(part.domain.event_dim - dims[-1], 0)
            dims = [each + lacking for each in dims]
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return dims

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        """That of the first part, with as many event dims as any part needs."""
        first = self.parts[0].domain if self.parts else constraints.real
        return with_more_event_dims(first, self._event_dims()[0] - first.event_dim)

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        """That of the last part, with as many event dims as any part needs."""
        last = self.parts[-1].codomain if self.parts else constraints.real
        return with_more_event_dims(last, self._event_dims()[-1] - last.event_dim)

    def _make_inverse(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = self
        return inverse

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.parts:
            return zeros_like(x)
        values = [x]
        for part in self.parts[:-1]:
            values.append(part(values[-1]))
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(before, after), dims - part.domain.event_dim)
            for part, before, after, dims in zip(self.parts, values, [*values[1:], y], self._event_dims())
        ]
        return sum(terms[1:], terms[0])

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"


identity_transform = ComposeTransform([])


class IndependentTransform(_ComparedByValue):
    """The same map with `reinterpreted_batch_ndims` more dims in each event. The log-determinant sums over them."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size) if cache_size else base_transform
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _widened(self, constraint: constraints.Constraint) -> constraints.Constraint:
        return constraints.independent(constraint, self.reinterpreted_batch_ndims)

    domain = constraints.dependent_property(lambda self: self._widened(self.base_transform.domain), is_discrete=False)
    codomain = constraints.dependent_property(
        lambda self: self._widened(self.base_transform.codomain), is_discrete=False
    )
    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(with_event_dims("the input", x, self.domain.event_dim))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(with_event_dims("the input", y, self.codomain.event_dim))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


def _with_other_end(shape: Shape, old: Size, new: Size) -> Size:
    split = len(shape) - len(old)
    if split < 0 or tuple(shape[split:]) != old:
        raise ValueError(f"the shape {list(shape)} does not end with {list(old)}")
    return Size((*shape[:split], *new))


class ReshapeTransform(_ComparedByValue):
    """Gives each event of shape `in_shape` the shape `out_shape`."""

    bijective = True
    _settings = ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape = Size(in_shape)
        self.out_shape = Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"{list(in_shape)} and {list(out_shape)} differ in their numbers of elements")

    domain = constraints.dependent_property(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = constraints.dependent_property(
        lambda self: constraints.independent(constraints.real, len(self.out_shape))
    )

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_with_other_end(x.shape, self.in_shape, Size()))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_other_end(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_other_end(shape, self.out_shape, self.in_shape)


class _SideBySide(_ComparedByValue):
    """Each transform maps its own piece along `dim`."""

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms = [each.with_cache(cache_size) for each in tseq] if cache_size else list(tseq)
        self.dim = dim

    bijective = property(lambda self: all(each.bijective for each in self.transforms))

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([each(piece) for each, piece in zip(self.transforms, self._pieces(x))], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([each.inv(piece) for each, piece in zip(self.transforms, self._pieces(y))], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dims = max(each.domain.event_dim for each in self.transforms)
        terms = [
            _sum_rightmost(each.log_abs_det_jacobian(before, after), event_dims - each.domain.event_dim)
            for each, before, after in zip(self.transforms, self._pieces(x), self._pieces(y))
        ]
        dim = self.dim % x.ndim
        return self._joined(terms, dim) if dim < x.ndim - event_dims else sum(terms[1:], terms[0])


class CatTransform(_SideBySide):
    """Maps each run of `lengths` elements along `dim` with its own transform."""

    _settings = ("transforms", "dim", "lengths")

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Iterable[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise ValueError(f"CatTransform needs a length for each of its {len(self.transforms)} transforms")

    @property
    def length(self) -> int:
        """The size of an input along `dim`."""
        return sum(self.lengths)

    domain = constraints.dependent_property(
        lambda self: constraints.cat([each.domain for each in self.transforms], self.dim, self.lengths)
    )
    codomain = constraints.dependent_property(
        lambda self: constraints.cat([each.codomain for each in self.transforms], self.dim, self.lengths)
    )

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return joining.cat(pieces, dim)


class StackTransform(_SideBySide):
    """Maps each index along `dim` with its own transform."""

    _settings = ("transforms", "dim")

    domain = constraints.dependent_property(
        lambda self: constraints.stack([each.domain for each in self.transforms], self.dim)
    )
    codomain = constraints.dependent_property(
        lambda self: constraints.stack([each.codomain for each in self.transforms], self.dim)
    )

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        if x.size(self.dim) != len(self.transforms):
            raise ValueError(f"dim {self.dim} of shape {list(x.shape)} must have size {len(self.transforms)}")
        return x.unbind(self.dim)

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return joining.stack(pieces, dim)
