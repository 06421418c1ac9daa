"""The ops that only write into a tensor. Other ops declare their own in-place forms."""

from __future__ import annotations

from numtensor.core.tensor import Operand, Tensor
from numtensor.history.mutation import write
from numtensor.operations.arguments.scalars import as_operand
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
