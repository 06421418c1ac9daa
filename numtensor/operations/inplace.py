"""The ops that only write into a tensor. Other ops declare their own in-place forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.mutation import write
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.creation import from_data
from numtensor.operations.declaring.declaration import op
from numtensor.operations.logic import fill_value
from numtensor.primitives.copies import clone
from numtensor.primitives.transfer import to_device


@op("Tensor")
def copy_(self: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `other`, broadcast and converted."""
    src = as_operand(other)
    write("copy_", self, to_device(src, self._layout.device) if isinstance(src, Tensor) else src)
    return self


@op("Tensor")
def fill_(self: Tensor, value: Operand) -> Tensor:
    """Overwrite every element with one value."""
    write("fill_", self, fill_value(value, self))
    return self


@op("numtensor")
def fill(input: Tensor, value: Operand) -> Tensor:
    """`fill_` on a copy."""
    return fill_(clone(input), value)


@op("Tensor")
def zero_(self: Tensor) -> Tensor:
    """Overwrite every element with 0."""
    write("zero_", self, 0)
    return self


def _map_in_python(name: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    layout = target._layout
    if any(map(has_derivatives, (target, *others))):
        raise RuntimeError("a function of Python numbers has no derivatives; detach() the tensors, or use elementwise")
    columns = [each.expand(layout.shape).reshape(-1).tolist() for each in (target, *others)]
    results = from_data(list(map(function, *columns)), layout.dtype, layout.device)
    write(name, target, results.reshape(layout.shape))
    return target


@op("Tensor")
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with `callable(element)`. The loop runs in Python; `elementwise` makes a fast kernel."""
    return _map_in_python("apply_", callable, self)


@op("Tensor")
def map_(self: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """`apply_` with an element of `tensor`, broadcast, as a second argument."""
    return _map_in_python("map_", callable, self, tensor)
