"""What the levels of higher derivatives share."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import apply_all
from numtensor.core.level import Level
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.transforms.taylor.composites import composite_for
from numtensor.transforms.taylor.families import Family, family_of, is_flat_in


class HigherOrderLevel(Level):
    """A tensor's `_tangent` holds all its derivatives, in a form that the subclass chooses. A constant has None.

    So writes, `detach` and aliases treat them as they treat the one tangent of `jvp`.
    """

    def __init__(self, name: str, order: int) -> None:
        super().__init__(name)
        self.order = order  # the highest that it computes

    def derivatives_of(self, value: Any) -> Any:
        return value._tangent if isinstance(value, Tensor) and value._level is self else None

    def carrying(self, inner: Tensor, derivatives: Any) -> Tensor:
        """A new tensor of this level, without a history on its tape."""
        tensor = self.wrap(inner, inner._layout)
        tensor._tangent = derivatives
        return tensor

    def process(self, plan: Plan, args: Values) -> Tensor:
        primitive, inner = plan.primitive, self.unwrap(args)
        out = self.wrap(apply_all(primitive, inner, plan.params), plan.layout)
        if not (primitive.differentiable and plan.layout.dtype.has_gradients):
            return out
        derivatives = list(map(self.derivatives_of, args))
        moving = {place for place, each in enumerate(derivatives) if each and not is_flat_in(primitive, place)}
        if not moving:
            return out
        family = family_of(plan, moving)
        twin = None if family is Family.LINEAR else self._by_composite(plan, inner, derivatives)
        out._tangent = self.derive(family, plan, inner, derivatives, out._inner) if twin is None else twin._tangent
        return out

    def _by_composite(self, plan: Plan, inner: Values, derivatives: Values) -> Tensor | None:
        """The same result from simpler ops, if there are any."""
        if (composite := composite_for(plan, self.order)) is None:
            return None
        args = [self.carrying(x, each) if isinstance(x, Tensor) else x for x, each in zip(inner, derivatives)]
        with switched(level=self):
            found = composite(plan, args)
            return None if found is None else found.to(plan.layout.dtype)

    def derive(self, family: Family, plan: Plan, args: Values, derivatives: Values, out: Tensor) -> Any:
        """The derivatives of `out`, from those of each of `args`. These values are all one level down."""
        raise NotImplementedError

    def binds(self, tensor: Tensor) -> bool:
        return tensor._tangent is not None
