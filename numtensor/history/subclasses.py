"""A tensor's memory and history under another class."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import apply_view
from numtensor.core.overriding import classes
from numtensor.core.overriding.protocol import overrides
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import take_over
from numtensor.primitives.views import RESHAPE


def with_class(fresh: Tensor, kind: type[Tensor]) -> Tensor:
    """An instance of `kind` that takes the place of an op's result, which nothing else may hold."""
    if kind is Tensor:
        return fresh
    if overrides(kind) and not classes.has_own_slots(kind):
        classes.set_class(fresh, kind)  # it stays the op's own result, so that tracers know it
        return fresh
    tensor = classes.bare(kind)
    take_over(tensor, fresh)
    tensor._node = fresh._node
    return tensor


def whole_view(x: Tensor) -> Tensor:
    """Another handle to the memory and the history of `x`."""
    return apply_view(RESHAPE, x, x._layout.shape)


def in_class_of(source: Any, value: Any) -> Any:
    """`value`, or if `source` is a tensor that overrides ops, a view of it with that one's class and attributes."""
    if type(value) is type(source) or not isinstance(source, Tensor) or not overrides(type(source)):
        return value
    return classes.copy_class(source, whole_view(value))
