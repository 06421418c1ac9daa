"""Small questions about tensors and dtypes, with a Python bool for an answer."""

from __future__ import annotations

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.core.tensor import Tensor
from numtensor.operations.declaring.declaration import op


@op("numtensor")
def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether `out=` and in-place ops make this conversion: to the same kind of number or a more general one."""
    return dtypes.check("from_", from_).kind <= dtypes.check("to", to).kind


@op("numtensor", "Tensor")
def is_nonzero(input: Tensor) -> bool:
    """`bool(input)`, for a tensor of one element."""
    return bool(input)


@op("numtensor", "Tensor")
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input._layout.shape == other._layout.shape


@op("numtensor", "Tensor")
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input._layout.dtype.is_signed
