"""Where the elements of a tensor lie in memory. Strides count elements and are never negative."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, overload

from numtensor.base import printed_names
from numtensor.base.dtypes import dtype

Ints = tuple[int, ...]
MAX_RANK = 64


class Size(tuple[int, ...]):
    """The shape of a tensor: a tuple of ints."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"{printed_names.package}.Size({list(self)})"


class Layout:
    """Shape, strides, dtype and device. Layouts hash by identity; `strided` and `contiguous` intern them."""

    __slots__ = (
        "device", "dtype", "is_contiguous", "is_dense", "is_on_cpu", "nbytes", "ndim", "numel", "order", "shape",
        "size", "span", "strides",
    )  # fmt: skip

    def __init__(self, shape: Ints, strides: Ints, dtype: dtype, device: str) -> None:
        self.shape, self.strides, self.dtype, self.device = shape, strides, dtype, device
        self.size = Size(shape)
        self.ndim = len(shape)
        self.numel = math.prod(shape)
        self.nbytes = self.numel * dtype.itemsize
        if self.ndim > MAX_RANK:
            raise RuntimeError(f"a tensor has at most {MAX_RANK} dims, not {self.ndim}; merge some with reshape")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"a tensor cannot have a negative size, as in shape {list(shape)}")
        if (needed := math.prod(filter(None, shape)) * dtype.itemsize) >= 1 << 63:
            raise RuntimeError(f"shape {list(shape)} overflows: it asks for {needed} bytes of {dtype.name}")
        self.is_on_cpu = device == "cpu"
        self.span = self.numel and 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        self.order = _stride_order(shape, strides)
        self.is_contiguous = self.has_strides(_packed(shape, range(self.ndim)))
        self.is_dense = self.is_contiguous or self.has_strides(_packed(shape, self.order))

    def has_strides(self, strides: Ints) -> bool:
        """Whether `strides` put every element where this layout does."""
        if strides == self.strides or not self.numel:
            return True
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, strides))

    def restrided(self, shape: Iterable[int], strides: Iterable[int]) -> Layout:
        return strided(tuple(shape), tuple(strides), self.dtype, self.device)

    def resized(self, shape: Iterable[int], dtype: dtype | None = None) -> Layout:
        """A contiguous layout of another shape on the same device."""
        return contiguous(tuple(shape), dtype or self.dtype, self.device)

    def dense(self, dtype: dtype | None = None) -> Layout:
        """A layout without gaps or repeats that keeps the order of the dims in memory."""
        if self.is_dense and dtype is None:
            return self
        return ordered(self.shape, self.order, dtype or self.dtype, self.device)

    def in_parts(self, part: dtype) -> Layout:
        """The same bytes in a dtype that is no wider. If it is narrower, a new last dim has each element's parts."""
        count = self.dtype.itemsize // part.itemsize
        if count == 1:
            return self if part is self.dtype else strided(self.shape, self.strides, part, self.device)
        return strided((*self.shape, count), (*[stride * count for stride in self.strides], 1), part, self.device)

    def retyped(self, to: dtype) -> Layout | None:
        """`in_parts`, or for a wider dtype its inverse. None if the strides keep an element's parts apart."""
        count = to.itemsize // self.dtype.itemsize
        if count <= 1:
            return self.in_parts(to)
        if self.shape[-1:] != (count,):
            raise RuntimeError(f"{self} cannot be viewed as {to.name}, as its last dim is not of size {count}")
        whole = strided(self.shape[:-1], tuple([stride // count for stride in self.strides[:-1]]), to, self.device)
        return whole if self.has_strides(whole.in_parts(self.dtype).strides) else None

    def broadcast_strides(self, shape: Ints) -> Ints:
        own = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return (0,) * (len(shape) - self.ndim) + own

    def repeats_elements(self) -> bool:
        """Whether two indices name one element, as after `expand` or an overlapping `unfold`."""
        if self.is_dense:
            return False
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and stride <= reach:
                return stride == 0 or self.numel > self.span or len(self._offsets()) < self.numel
            reach += (size - 1) * stride
        return False

    def _offsets(self) -> set[int]:
        offsets = {0}
        for size, stride in zip(self.shape, self.strides):
            offsets = {offset + i * stride for offset in offsets for i in range(size)}
        return offsets

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def _packed(shape: Ints, order: Sequence[int]) -> Ints:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def _stride_order(shape: Ints, strides: Ints) -> Ints:
    """The dims from outermost to innermost. Those that say nothing about it keep their places."""
    telling = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    order = list(range(len(shape)))
    for place, dim in zip(telling, sorted(telling, key=lambda dim: -strides[dim])):
        order[place] = dim
    return tuple(order)


@lru_cache(maxsize=1 << 14)
def strided(shape: Ints, strides: Ints, dtype: dtype, device: str) -> Layout:
    return Layout(shape, strides, dtype, device)


@lru_cache(maxsize=1 << 14)
def contiguous(shape: Ints, dtype: dtype, device: str) -> Layout:
    return strided(shape, _packed(shape, range(len(shape))), dtype, device)


def ordered(shape: Ints, order: Ints, dtype: dtype, device: str) -> Layout:
    return strided(shape, _packed(shape, order), dtype, device)


def broadcast_shapes(op: str, shapes: Sequence[Ints]) -> Ints:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[dim] not in (1, size):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise RuntimeError(
                    f"{op}: shapes {listed} do not broadcast: sizes {result[dim]} and {size} meet at dim {dim}. "
                    "Aligned from the right, sizes must match or be 1."
                )
            result[dim] = result[dim] if size == 1 else size
    return tuple(result)


def reshaped_strides(layout: Layout, shape: Ints) -> Ints | None:
    """Strides that show the same elements in the same order under another shape, if there are any."""
    if layout.is_contiguous:
        return _packed(shape, range(len(shape)))
    runs = collapse(zip(layout.shape, layout.strides))
    strides, left, step = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return tuple(reversed(strides))


def collapse(dims: Iterable[Sequence[int]]) -> list[Ints]:
    """Merge neighbouring (size, stride, ...) dims that every operand walks as one, and drop those of size 1."""
    merged: list[Ints] = []
    for size, *strides in dims:
        if size == 1:
            continue
        if merged and all(outer == size * inner for outer, inner in zip(merged[-1][1:], strides)):
            size *= merged.pop()[0]
        merged.append((size, *strides))
    return merged
