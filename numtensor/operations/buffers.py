"""Ops that say which memory a tensor has: another object's, or its own in another size or order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.base.layout import ordered
from numtensor.core import devices
from numtensor.core.extents import extent_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.repointing import set_data
from numtensor.interop.exchange import from_numpy, shared_if_on_gpu
from numtensor.operations.arguments.dims import as_int, as_ints, varargs
from numtensor.operations.arguments.scalars import as_operand
from numtensor.operations.creation import as_leaf, as_tensor, empty, full, new_layout
from numtensor.operations.declaring.declaration import op
from numtensor.operations.strided import as_strided, empty_strided
from numtensor.primitives.copies import clone
from numtensor.primitives.views import detach


@op("numtensor")
def frombuffer(buffer: Any, *, dtype: dtype, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A 1-d tensor on the bytes of `buffer`, from the byte `offset` on. A read-only or unaligned buffer is copied."""
    element = dtypes.check("dtype", dtype)
    raw = np.frombuffer(buffer, np.uint8)
    start, wanted = as_int("offset", offset), as_int("count", count)
    stop = len(raw) if wanted < 0 else start + wanted * element.itemsize
    if not 0 <= start < stop <= len(raw) or (stop - start) % element.itemsize:
        raise ValueError(f"bytes {start} to {stop} of a buffer of {len(raw)} are not one or more whole {element.name}s")
    part = raw[start:stop]
    if element is dtypes.bool and part.max() > 1:
        raise ValueError("the bytes of bools must be 0 or 1; read them as uint8, and convert")
    if element.names.numpy:
        return as_leaf(from_numpy(part.view(element.numpy)), requires_grad)
    return as_leaf(detach(from_numpy(part.view(np.int16)).view(element)), requires_grad)


@op("numtensor")
def asarray(
    obj: Any, *, dtype: dtype | None = None, device: Any = None, copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:  # fmt: skip
    """`as_tensor` in the Array API's spelling, which also takes buffers.

    With `copy=True` the result has memory of its own, and with `copy=False` it raises if it cannot share that of `obj`.
    By default a tensor keeps its history.
    """
    source = shared_if_on_gpu(obj)
    address = None
    if isinstance(source, Tensor):
        address = source._address
    elif isinstance(source, np.ndarray):
        address = source.ctypes.data
    elif (buffer := _buffer_of(source)) is not None:
        address = np.frombuffer(buffer, np.uint8).ctypes.data
        element = dtype or dtypes.default
        source = frombuffer(buffer, dtype=element) if buffer.nbytes else empty(0, dtype=element, device="cpu")
    result = as_tensor(source, dtype, device)
    is_shared = result is obj or (not isinstance(obj, Tensor) and result._address == address)
    if copy is False and not is_shared:
        raise ValueError("the data cannot be shared with this dtype and device, so copy=False is impossible")
    result = clone(result) if copy and is_shared else result
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return as_leaf(detach(result), requires_grad)


def _buffer_of(value: Any) -> memoryview | None:
    if isinstance(value, np.generic):  # a number, though it has a buffer
        return None
    try:
        return memoryview(value)
    except TypeError:  # before Python 3.12, also for a class that has the method
        return value.__buffer__(0) if hasattr(value, "__buffer__") else None


@op("numtensor")
def scalar_tensor(s: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A 0-d tensor. Without `dtype` it has the default float dtype, whatever the type of the number."""
    default = dtypes.of_number(complex) if isinstance(as_operand(s), complex) else dtypes.default
    return full((), s, dtype=dtype or default, device=device, requires_grad=requires_grad)


@op("numtensor")
def empty_permuted(
    size: Any, physical_layout: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A dense tensor of unspecified values. `physical_layout` lists its dims from the outermost in memory inwards."""
    like, order = new_layout(as_ints("size", size), dtype, device), as_ints("physical_layout", physical_layout)
    if sorted(order) != list(range(like.ndim)):
        raise RuntimeError(f"physical_layout must name each of the {like.ndim} dims once, but is {list(order)}")
    strides = ordered(like.shape, order, like.dtype, like.device).strides
    return empty_strided(like.shape, strides, dtype=like.dtype, device=device, requires_grad=requires_grad)


@op("Tensor")
def dim_order(self: Tensor) -> tuple[int, ...]:
    """The dims from the outermost in memory inwards."""
    return tuple(self._layout.order)


@op("Tensor")
def resize_(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """Give the tensor any shape. It becomes contiguous, and shows its memory from its first element on.

    If the storage is too small, the tensor moves to a new one, where the new elements are 0. Its aliases stay behind.
    """
    shape = as_ints("size", varargs("size", sizes, size))
    own = self._layout
    if shape == own.shape:
        return self
    if has_derivatives(self) or state.level is not None:
        raise RuntimeError("cannot resize a tensor that requires grad, or inside a transform; use reshape or cat")
    layout = new_layout(shape, own.dtype, devices.of_backend(own.device))
    room = max(extent_of(self).stop - self._address, 0) // own.dtype.itemsize if own.numel else 0
    memory = as_strided(self, (min(room, layout.numel),), (1,))
    if room < layout.numel:
        kept, memory = memory, self.new_zeros(math.prod(shape))
        memory[:room] = kept
    set_data(self, memory.view(shape))
    return self


@op("Tensor")
def resize_as_(self: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(self, the_template._layout.shape)
