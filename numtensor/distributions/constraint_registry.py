"""Transforms from free numbers onto the set of a constraint.

`biject_to(constraint)` is bijective and has a log-determinant, as sampling in the free space needs.
`transform_to(constraint)` need only reach the whole set, which is enough for optimising and can be cheaper.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base.namespaces import publish
from numtensor.distributions import constraints
from numtensor.distributions.transforms.base import Transform
from numtensor.distributions.transforms.combined import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    identity_transform,
)
from numtensor.distributions.transforms.elementwise import AffineTransform, ExpTransform, SigmoidTransform
from numtensor.distributions.transforms.structured import (
    CorrCholeskyTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SoftmaxTransform,
    StickBreakingTransform,
)
from numtensor.operations.arguments.scalars import is_constant

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

_Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Call it with a constraint to get the transform that was registered for the constraint's class."""

    def __init__(self) -> None:
        self._registry: dict[type, _Factory] = {}

    def register(self, constraint: Any, factory: _Factory | None = None) -> Any:
        """Register a function from a constraint of this class to a transform. Without `factory` it is a decorator."""
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"expected a Constraint or a subclass of it, got {constraint!r}")
        if factory is None:
            return lambda function: self.register(kind, function)
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__}; use register")
        return self._registry[type(constraint)](constraint)


def _above(constraint: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(constraint.lower_bound, 1)])


def _below(constraint: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(constraint.upper_bound, -1)])


def _between(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if is_constant(low, 0) and is_constant(high, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _with_common_entries() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.register(constraints.real, lambda _: identity_transform)
    onto.register(constraints.greater_than, _above)
    onto.register(constraints.greater_than_eq, _above)
    onto.register(constraints.less_than, _below)
    onto.register(constraints.interval, _between)
    onto.register(constraints.half_open_interval, _between)
    onto.register(constraints.corr_cholesky, lambda _: CorrCholeskyTransform())
    onto.register(
        constraints.independent,
        lambda whole: IndependentTransform(onto(whole.base_constraint), whole.reinterpreted_batch_ndims),
    )
    onto.register(constraints.cat, lambda whole: CatTransform(map(onto, whole.cseq), whole.dim, whole.lengths))
    onto.register(constraints.stack, lambda whole: StackTransform(map(onto, whole.cseq), whole.dim))
    return onto


biject_to = _with_common_entries()
biject_to.register(constraints.simplex, lambda _: StickBreakingTransform())

transform_to = _with_common_entries()
transform_to.register(constraints.simplex, lambda _: SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: PositiveDefiniteTransform())

publish(__name__)
