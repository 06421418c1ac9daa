"""A tensor's storage, as far as libraries ask for it: to learn which tensors share memory, and to make more that do."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.extents import extent_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.history.repointing import set_data
from numtensor.interop.exchange import from_numpy
from numtensor.operations.strided import as_strided, storage_offset


class UntypedStorage:
    """Tells where a tensor's memory is, and keeps it alive. Its elements are read and written through tensors."""

    def __init__(self, holder: Any = None, *_: Any, **__: Any) -> None:
        if not isinstance(holder, Tensor):
            raise NotImplementedError("a storage cannot be made by itself; make a tensor, and call untyped_storage()")
        self._holder = holder.detach()

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Maps the first `nbytes` of a file. Writes reach the file only if it is `shared`."""
        if not 0 <= nbytes <= (size := os.path.getsize(filename)):
            raise RuntimeError(f"from_file: cannot map {nbytes} bytes of {filename}, which has {size}")
        mapped = np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes) if nbytes else np.empty(0, "u1")
        return (UntypedStorage if shared else _PrivateFile)(from_numpy(np.asarray(mapped)))

    def __buffer__(self, flags: int) -> memoryview:
        holder = self._holder
        whole = as_strided(holder, (self.nbytes() // holder.itemsize,), (1,), 0)
        return whole.view(dtypes.uint8).numpy().data

    def __getitem__(self, part: slice) -> UntypedStorage:
        """A part of this storage, which shares its memory. `asarray` makes a tensor of it."""
        if isinstance(self, TypedStorage) or not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("only an untyped storage can be indexed, by a slice without a step; index a tensor instead")
        return UntypedStorage(from_numpy(np.frombuffer(self.__buffer__(0), np.uint8)[part]))

    @property
    def device(self) -> devices.device:
        return self._holder.device

    def untyped(self) -> UntypedStorage:
        """The same memory, counted in bytes."""
        return UntypedStorage(self._holder) if isinstance(self, TypedStorage) else self

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._holder.data_ptr() - storage_offset(self._holder) * self._holder.itemsize

    def nbytes(self) -> int:
        """The size in bytes."""
        self.data_ptr()  # it refuses transforms, and tells `compile` that the call depends on memory
        return len(extent_of(self._holder))

    def element_size(self) -> int:
        """1"""
        return 1

    def size(self) -> int:
        """The number of elements."""
        return self.nbytes() // self.element_size()

    __len__ = size


class _PrivateFile(UntypedStorage):
    def __getitem__(self, part: slice) -> UntypedStorage:
        """Kernels need aligned elements, and a file may hold them anywhere. So a part that is not aligned is a copy."""
        found = super().__getitem__(part)
        alignment = math.gcd(found.nbytes(), 8)  # at least the size of any elements that fill it
        return UntypedStorage(found._holder.clone()) if found.data_ptr() % alignment else found


class TypedStorage(UntypedStorage):
    """A storage whose elements have the tensor's dtype."""

    def element_size(self) -> int:
        """The bytes of one element."""
        return self._holder.itemsize


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The address and size of the memory that this tensor shares with its aliases."""
    return UntypedStorage(self)


def storage(self: Tensor) -> TypedStorage:
    """`untyped_storage`, counted in elements."""
    return TypedStorage(self)


def set_(
    self: Tensor, source: Tensor | UntypedStorage | None = None, storage_offset: int = 0, size: Any = None,
    stride: Any = None,
) -> Tensor:  # fmt: skip
    """Make this tensor an alias of `source`, or of a part of a storage. With no argument it becomes empty."""
    value = self.new_empty(0) if source is None else source._holder if isinstance(source, UntypedStorage) else source
    if not isinstance(value, Tensor):
        raise TypeError(f"set_: expected a tensor or a storage, not {type(source).__name__}")
    if (value.dtype, value.device) != (self.dtype, self.device):
        raise RuntimeError(f"set_: a tensor like {self._layout} cannot take the memory of one like {value._layout}")
    if state.level is not None or has_derivatives(self) or has_derivatives(value):
        raise RuntimeError("set_: no derivative flows through it; use copy_, or no_grad outside any transform")
    if size is None and isinstance(source, UntypedStorage):
        size = (source.nbytes() // self.itemsize - storage_offset,)
    if size is not None:
        value = as_strided(value, size, stride or self.new_empty(size).stride(), storage_offset)
    set_data(self, value)
    return self
