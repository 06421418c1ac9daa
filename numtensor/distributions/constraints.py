"""Sets in which a parameter or a sample must lie.

`check` gives a bool tensor with one answer for each event. No check reads a value in Python, so all work under `vmap`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numtensor import linalg
from numtensor.base import dtypes
from numtensor.base.namespaces import publish
from numtensor.core.tensor import Tensor
from numtensor.operations import joining

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property",
    "greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval", "interval",
    "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "multinomial", "nonnegative",
    "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer", "positive_semidefinite",
    "real", "real_vector", "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of numbers, or of vectors or matrices if `event_dim` is 1 or 2. A subclass defines `check`."""

    is_discrete: Any = False
    event_dim: Any = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event lies in the set. The result lacks the last `event_dim` dims."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        bounds = [f"{name}={vars(self)[name]}" for name in ("lower_bound", "upper_bound") if name in vars(self)]
        return f"{type(self).__name__.lstrip('_')}({', '.join(bounds)})"


def _slack(value: Tensor) -> float:
    """For an equation between numbers of about 1 that were rounded."""
    return max(1e-6, 8 * dtypes.finfo(value.dtype).eps) if value.is_floating_point() else 0


def _throughout(holds: Tensor, dims: int) -> Tensor:
    return holds.flatten(-dims).all(-1) if dims else holds


def _is_whole(value: Tensor) -> Tensor:
    return value % 1 == 0


class _Dependent(Constraint):
    """Stands for a set that depends on other parameters. Calling it gives one with known traits."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._is_discrete = is_discrete
        self._event_dim = event_dim

    def _if_known(self, name: str, value: Any) -> Any:
        if value is NotImplemented:
            raise NotImplementedError(f"{name} of this constraint depends on the distribution; ask an instance")
        return value

    @property
    def is_discrete(self) -> bool:
        """Whether the set has only isolated points, if that is known."""
        return self._if_known("is_discrete", self._is_discrete)

    @property
    def event_dim(self) -> int:
        """The number of dims of one event, if that is known."""
        return self._if_known("event_dim", self._event_dim)

    def __call__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> _Dependent:
        return _Dependent(
            is_discrete=self._is_discrete if is_discrete is NotImplemented else is_discrete,
            event_dim=self._event_dim if event_dim is NotImplemented else event_dim,
        )

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked; take the constraint of an instance")


class _DependentProperty(property, _Dependent):
    """A property that gives a constraint. On the class it is itself a `dependent` constraint."""

    def __init__(self, fn: Any = None, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, is_discrete=is_discrete, event_dim=event_dim)

    def __call__(self, fn: Any) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self._is_discrete, event_dim=self._event_dim)


def is_dependent(constraint: Any) -> bool:
    """Whether it only stands for a constraint, and cannot be checked."""
    return isinstance(constraint, _Dependent)


class _IndependentConstraint(Constraint):
    """Counts `reinterpreted_batch_ndims` more dims to each event, all of whose parts must meet the base constraint."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise ValueError("independent takes a constraint, and a number of dims that is not negative")
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims)

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dims, got shape {list(value.shape)}")
        return _throughout(self.base_constraint.check(value), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """The union of the sets along the last batch dim of `base_constraint`."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim)

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint!r})"


class _Real(Constraint):
    """All numbers but NaN."""

    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    """0 and 1."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _BoundedBelow(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class _BoundedAbove(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound


class _Bounded(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound


class _GreaterThan(_BoundedBelow):
    """The numbers above `lower_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_BoundedBelow):
    """The numbers from `lower_bound` on."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _LessThan(_BoundedAbove):
    """The numbers below `upper_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Interval(_Bounded):
    """The numbers between two bounds, with both."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Bounded):
    """The numbers between two bounds, without the upper one."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerGreaterThan(_BoundedBelow):
    """The integers from `lower_bound` on."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value >= self.lower_bound)


class _IntegerLessThan(_BoundedAbove):
    """The integers up to `upper_bound`."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value <= self.upper_bound)


class _IntegerInterval(_Bounded):
    """The integers between two bounds, with both."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value >= self.lower_bound) & (value <= self.upper_bound)


class _OneHot(Constraint):
    """Vectors with one 1, and otherwise zeros."""

    is_discrete = True
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    """Vectors of numbers that are not negative and add up to 1."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() <= _slack(value))


class _Multinomial(_BoundedAbove):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete = True
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    """Matrices with zeros above the diagonal."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _throughout(value == value.tril(), 2)


class _LowerCholesky(Constraint):
    """Lower triangular matrices with a positive diagonal."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    """The Cholesky factors of correlation matrices, whose rows have length 1."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        misses = (value.detach().square().sum(-1) - 1).abs()
        return lower_cholesky.check(value) & (misses <= _slack(value) * value.shape[-1]).all(-1)


class _Square(Constraint):
    """Square matrices."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return value.new_zeros(value.shape[:-2], dtype=dtypes.bool)
        return self._check_square(value.detach())

    def _check_square(self, value: Tensor) -> Tensor:
        return value.new_ones(value.shape[:-2], dtype=dtypes.bool)


class _Symmetric(_Square):
    """Matrices that equal their transposes, up to rounding."""

    def _check_square(self, value: Tensor) -> Tensor:
        # Rounding errors in a covariance go by the two variances, and not by the element itself.
        scales = value.diagonal(0, -2, -1).abs().sqrt()
        allowed = 1e-6 + 10 * _slack(value) * (value.abs() + scales[..., None] * scales[..., None, :])
        return _throughout((value - value.mT).abs() <= allowed, 2)


class _PositiveSemidefinite(_Symmetric):
    """Symmetric matrices with no eigenvalue below 0, up to rounding."""

    def _check_square(self, value: Tensor) -> Tensor:
        spectrum = linalg.eigvalsh(value.nan_to_num(0, 0, 0))
        allowed = spectrum[..., -1:].abs() * (dtypes.finfo(value.dtype).eps * value.shape[-1])
        return super()._check_square(value) & (spectrum >= -allowed).all(-1)


class _PositiveDefinite(_Symmetric):
    """Symmetric matrices that have a Cholesky factor."""

    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & (linalg.cholesky_ex(value).info == 0)


class _Joined(Constraint):
    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq = list(cseq)
        self.dim = dim

    is_discrete = property(lambda self: any(each.is_discrete for each in self.cseq))


class _Cat(_Joined):
    """A constraint for each run of `lengths` elements along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise ValueError(f"cat needs a length for each of its {len(self.cseq)} constraints")

    event_dim = property(lambda self: max(each.event_dim for each in self.cseq))

    def check(self, value: Tensor) -> Tensor:
        dim = self.dim % value.ndim
        parts = zip(self.cseq, value.split(self.lengths, dim))
        answers = [_throughout(each.check(part), self.event_dim - each.event_dim) for each, part in parts]
        is_batch_dim = dim < value.ndim - self.event_dim
        return joining.cat(answers, dim) if is_batch_dim else joining.stack(answers).all(0)


class _Stack(_Joined):
    """A constraint for each index along `dim`."""

    @property
    def event_dim(self) -> int:
        """The number of dims of one event."""
        of_parts = max(each.event_dim for each in self.cseq)
        return of_parts + 1 if -of_parts <= self.dim < 0 else of_parts

    def check(self, value: Tensor) -> Tensor:
        dim = self.dim % value.ndim
        of_parts = max(each.event_dim for each in self.cseq)
        parts = zip(self.cseq, value.unbind(dim), strict=True)
        answers = [_throughout(each.check(part), of_parts - each.event_dim) for each, part in parts]
        return joining.stack(answers, dim) if dim < value.ndim - of_parts else joining.stack(answers).all(0)


dependent = _Dependent()
dependent_property = _DependentProperty
independent = _IndependentConstraint
cat = _Cat
stack = _Stack

real = _Real()
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
less_than = _LessThan
interval = _Interval
half_open_interval = _HalfOpenInterval
positive = _GreaterThan(0.0)
nonnegative = _GreaterThanEq(0.0)
unit_interval = _Interval(0.0, 1.0)

boolean = _Boolean()
integer_interval = _IntegerInterval
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)

real_vector = independent(real, 1)
simplex = _Simplex()
one_hot = _OneHot()
multinomial = _Multinomial

square = _Square()
symmetric = _Symmetric()
positive_semidefinite = _PositiveSemidefinite()
positive_definite = _PositiveDefinite()
lower_triangular = _LowerTriangular()
lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()

publish(__name__)
