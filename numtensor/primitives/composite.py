"""A function of several pointwise ops that runs as one kernel, forward and backward.

    @composite
    def _softshrink(f, x, width):
        return f.where(f.abs(x) <= width, 0, f.where(x > 0, x - width, x + width))

Like a partial in `families.pointwise`, it takes its functions from an `Algebra`, and must not branch on its operands in
Python. It is traced into an expression on first use, and becomes a `symbolic.fused.Fused`. Any operand may be a tensor
with derivatives, and any but the first a number.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from numtensor.core.mask_traits import LayerRole
from numtensor.core.tensor import Tensor
from numtensor.primitives.families.pointwise import FUSED, ON_TENSORS, Pointwise, are_fusible


class Composite:
    """On other operands than `are_fusible` it runs op by op, so that each op promotes, rounds or refuses them."""

    def __init__(self, function: Callable[..., Any], layer_role: LayerRole = LayerRole.NONE) -> None:
        self.function = function
        self.layer_role = layer_role

    @cached_property
    def primitive(self) -> Pointwise:
        return FUSED.of_function(self.function, self.layer_role)

    @cached_property
    def _apply(self) -> Callable[..., Tensor]:
        return self.primitive.on_tensors()

    def __call__(self, *operands: Any) -> Tensor:
        if are_fusible(operands):
            return self._apply(*operands)
        return self.function(ON_TENSORS, *operands)


composite = Composite
# For one that stands between layers, and for one that also has flat parts, as `relu` does. See `LayerRole`.
layer_part = partial(Composite, layer_role=LayerRole.PART)
flat_activation = partial(Composite, layer_role=LayerRole.ROUTINELY_DROPS)
