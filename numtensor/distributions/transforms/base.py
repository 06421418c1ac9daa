"""The base class of transforms, and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.numerics import Shape


class Transform:
    """A map from `domain` to `codomain`, with an inverse and the determinant of its Jacobian.

    A subclass sets those two and `bijective`, and defines `_call`, `_inverse` and `log_abs_det_jacobian`.
    With `cache_size=1` the latest pair of input and output is kept, so that inverting that very output is exact.
    """

    bijective: Any = False
    domain: Any
    codomain: Any

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        # Only an inverse knows its original. A link both ways would keep the two and their tensors alive, and setting
        # a weak one in `inv` would be a change of state that `compile` cannot replay.
        self._inv: Any = None
        if cache_size:
            self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    @property
    def event_dim(self) -> int:
        """The number of dims on which it acts jointly, if that is the same on both sides."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("the two sides differ in their dims; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform, whose own inverse is this object."""
        return self._make_inverse() if self._inv is None else self._inv

    def _make_inverse(self) -> Transform:
        return _InverseTransform(self)

    if TYPE_CHECKING:  # subclasses make it either an attribute or a property
        sign: Any
    else:

        @property
        def sign(self) -> int | Tensor:
            """1 where a map of single numbers rises, and -1 where it falls."""
            raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with this `cache_size`."""
        if cache_size == self._cache_size:
            return self
        if type(self).__init__ is Transform.__init__:
            return type(self)(cache_size=cache_size)
        return self._rebuilt(cache_size)

    def _rebuilt(self, cache_size: int) -> Transform:
        raise NotImplementedError(f"{type(self).__name__} has a constructor of its own, so it must define with_cache")

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx| for each event, where `y` is the image of `x`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the output for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input for an output of this shape."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _ComparedByValue(Transform):
    """Two transforms of one class are equal if the attributes in `_settings`, their constructor's arguments, are."""

    _settings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or not self._is_built_in():
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return hash(type(self))

    def _is_built_in(self) -> bool:
        """A subclass with a constructor of its own may have more settings."""
        return type(self).__init__.__module__.startswith(__package__)

    def _rebuilt(self, cache_size: int) -> Transform:
        if not self._is_built_in():
            return super()._rebuilt(cache_size)
        build: Any = type(self)
        return build(*[getattr(self, name) for name in self._settings], cache_size=cache_size)


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    return bool((a == b).all()) if isinstance(a, Tensor) or isinstance(b, Tensor) else a == b


class _InverseTransform(Transform):
    """What `transform.inv` gives. It shares the cache of `transform`."""

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InverseTransform) and self._inv == other._inv

    def __hash__(self) -> int:
        return hash(type(self._inv))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv!r})"


def with_more_event_dims(constraint: constraints.Constraint, count: int) -> constraints.Constraint:
    return constraints.independent(constraint, count) if count > 0 else constraint
