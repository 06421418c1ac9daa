"""Ops that name elements by their places in memory: a shape, strides and an offset into the storage."""

from __future__ import annotations

from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.core.dispatch import current
from numtensor.core.extents import extent_of, offset_of
from numtensor.core.observers import effect, observed
from numtensor.core.state import state, switched
from numtensor.core.tensor import TAKEN_UNDER_NO_GRAD, Tensor
from numtensor.history.aliasing import has_derivatives, locate
from numtensor.history.regions import after_write, alias_in, is_within, region_in, relocation_to
from numtensor.operations.arguments.dims import as_int, as_ints
from numtensor.operations.creation import as_leaf, new_layout
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.copies import cast_or_warn, clone, contiguous_copy, full
from numtensor.primitives.views import Region, detach, window


@effect
def expect_place(plain: Tensor, strides: tuple[int, ...], offset: int | None) -> None:
    """Tells tracers that the call depends on where the elements of a tensor lie."""
    if not plain._layout.has_strides(strides) or offset not in (None, offset_of(plain)):
        raise RuntimeError(
            "graph: the function uses as_strided or storage_offset, and a tensor has other strides or another offset "
            "than when it was traced; trace again"
        )


@effect
def read_outside_a_tensor(plain: Tensor, distance: int, layout: Layout) -> None:
    """Tells tracers of a view, `distance` bytes from `plain`, of memory that no tensor of the trace has."""
    if state.level is not None:
        raise RuntimeError(
            f"inside {state.level.name} the view must stay within the elements of the tensor or its base, as the rest "
            "of the storage has no derivatives or samples. Pass the larger tensor in, and call as_strided on that."
        )
    _check_bounds(plain, plain._address + distance, layout)


def _tell_tracers(x: Tensor, uses_offset: bool) -> None:
    """Of the plain tensor behind `x`. The place of a tensor that a transform made follows from the layouts."""
    while observed and x._level is not None and x._storage.level is None:
        info = x._alias_info
        x = next(each for each in (x._base, info.source, info.detached_from, x._inner) if each is not None)
    if observed and x._level is None:
        with switched(level=None):
            expect_place(x, x._layout.strides, offset_of(x) if uses_offset else None)


def _check_bounds(x: Tensor, address: int, layout: Layout) -> None:
    memory, itemsize = extent_of(x), layout.dtype.itemsize
    if layout.numel and not memory.start <= address <= memory.stop - layout.span * itemsize:
        offset = (address - memory.start) // itemsize
        raise RuntimeError(
            f"size {list(layout.shape)} with strides {list(layout.strides)} at storage offset {offset} needs "
            f"{offset + layout.span} elements, which is out of bounds for a storage of {len(memory) // itemsize}"
        )


def _with_strides(like: Layout, size: Any, stride: Any) -> Layout:
    shape, strides = as_ints("size", size), as_ints("stride", stride)
    if len(shape) != len(strides):
        raise RuntimeError(f"size {list(shape)} and stride {list(strides)} must have the same length")
    if min(strides, default=0) < 0:
        raise RuntimeError(f"strides cannot be negative, but they are {list(strides)}; use flip")
    if max(strides, default=0) * like.dtype.itemsize >= 1 << 63:
        raise RuntimeError(f"strides {list(strides)} overflow; no storage is so large")
    return like.restrided(shape, strides)


def _place(x: Tensor, size: Any, stride: Any, storage_offset: Any) -> tuple[int, Layout]:
    """The address and the layout that the arguments name in the storage of `x`."""
    layout, address = _with_strides(x._layout, size, stride), x._address
    if storage_offset is not None:
        if (offset := as_int("storage_offset", storage_offset)) < 0:
            raise RuntimeError(f"storage_offset cannot be negative, but it is {offset}")
        address += offset * layout.dtype.itemsize - offset_of(x) if layout.numel else 0
    _check_bounds(x, address, layout)
    _tell_tracers(x, uses_offset=storage_offset is not None)
    return address, layout


@op("Tensor")
def storage_offset(self: Tensor) -> int:
    """How many elements of the storage lie before this tensor's first."""
    x = current(self)
    _tell_tracers(x, uses_offset=True)
    return offset_of(x) // x._layout.dtype.itemsize


@op("numtensor", "Tensor")
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """A view of the storage of `input` with any sizes and strides, which by default starts where `input` does.

    Elements may repeat, and their gradients are then added. A view that reaches outside `input` takes its history from
    the base of `input`; elements that lie outside that too are constants.

    >>> import numtensor as torch
    >>> torch.arange(5).as_strided((3, 2), (1, 2))
    tensor([[0, 2],
            [1, 3],
            [2, 4]])
    """
    source = x = current(input)
    address, layout = _place(x, size, stride, storage_offset)
    relocation = relocation_to(address, layout, source)
    if x._base is not None and (x._layout.repeats_elements() or not is_within(relocation)):
        source = locate(x)[0]
        relocation = relocation_to(address, layout, source)
        _tell_tracers(x, uses_offset=True)
        _tell_tracers(source, uses_offset=True)
    if not is_within(relocation):
        read_outside_a_tensor(source, address - source._address, layout)
    if source._layout.repeats_elements() and region_in(relocation) is None and has_derivatives(source):
        raise RuntimeError("several elements of the tensor share one place, so its gradient is unclear; clone() it")
    if x._base is None or x._base_node is not TAKEN_UNDER_NO_GRAD:
        return alias_in(source, relocation, layout.dtype)
    with switched(grad_enabled=False):
        return alias_in(source, relocation, layout.dtype)


@op("numtensor", out=True)
def as_strided_copy(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """What `as_strided` shows, in new contiguous memory."""
    return contiguous_copy(as_strided(input, size, stride, storage_offset))


@op("numtensor", "Tensor")
def as_strided_scatter(input: Tensor, src: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """A copy of `input` as it would be after `input.as_strided(size, stride, storage_offset).copy_(src)`."""
    x = current(input)
    if x._layout.repeats_elements():
        x = contiguous_copy(x)
    address, layout = _place(x, size, stride, storage_offset)
    if src._layout.shape != layout.shape:
        raise RuntimeError(f"src must have the size {list(layout.shape)}, not {list(src._layout.shape)}")
    if layout.repeats_elements():
        raise RuntimeError(f"strides {list(layout.strides)} put several elements of src in one place")
    return clone(after_write(x, address, layout, cast_or_warn(src, layout.dtype)))


@op("numtensor")
def empty_strided(
    size: Any, stride: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of unspecified values with the given strides."""
    layout = _with_strides(new_layout((), dtype, device), size, stride)
    memory = layout.resized([layout.span])
    return as_leaf(detach(window(full(memory, 0), Region(memory, layout, 0))), requires_grad)


@op("Tensor")
def new_empty_strided(
    self: Tensor, size: Any, stride: Any, *, dtype: dtype | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """`empty_strided` with this tensor's dtype and device."""
    own = self._layout
    return empty_strided(
        size, stride, dtype=dtype or own.dtype, device=device or own.device, requires_grad=requires_grad
    )
