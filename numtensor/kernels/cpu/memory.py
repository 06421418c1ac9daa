"""Host memory. Large buffers come from a bounded pool, because fresh pages cost more than most kernels."""

from __future__ import annotations

import os
from collections import deque
from typing import Any

import numpy as np

from numtensor.kernels.cpu.capacity import may_fit, out_of_memory
from numtensor.kernels.cpu.program import bytearray_address
from numtensor.layout import Layout

POOL_BYTES = int(os.environ.get("NUMTENSOR_POOL_MIB", "512")) << 20
_idle: dict[int, deque[tuple[Any, int]]] = {}
_idle_bytes = 0


class Small(bytearray):
    """The storage of a small tensor: its bytes and the time of the last write, in one object."""

    __slots__ = ("version",)
    level = None
    version: int


def address_of(storage: bytearray) -> int:
    """Replaces itself with the native version, which cannot be loaded at import."""
    native = globals()["address_of"] = bytearray_address()
    return native(storage)


class Pooled:
    """The storage of a large tensor. Its buffer goes back to the pool when the last user is gone."""

    __slots__ = ("address", "buffer", "capacity", "version")
    level = None
    address: int
    buffer: Any
    capacity: int
    version: int

    # No lock: the collector can run this in the middle of any code, and deques are safe as they are.
    def __del__(self) -> None:
        global _idle_bytes
        if _idle is None or self.capacity > POOL_BYTES:  # None while Python shuts down
            return
        if _idle_bytes + self.capacity > POOL_BYTES:
            empty_pool()
        _idle_bytes += self.capacity
        idle = _idle.get(self.capacity)
        if idle is None:
            idle = _idle[self.capacity] = deque()
        idle.append((self.buffer, self.address))


def empty_pool() -> None:
    global _idle_bytes
    _idle.clear()
    _idle_bytes = 0


def allocate(nbytes: int) -> Pooled:
    global _idle_bytes
    step = 1 << max(nbytes.bit_length() - 4, 6)  # eight sizes to an octave, so that near sizes share buffers
    capacity = (nbytes + step - 1) & -step
    try:
        buffer, address = _idle[capacity].pop()
        _idle_bytes -= capacity
    except LookupError:
        buffer = _fresh(capacity + 64, nbytes)
        address = (buffer.__array_interface__["data"][0] + 63) & -64
    storage = Pooled()
    storage.buffer, storage.address, storage.capacity, storage.version = buffer, address, capacity, 0
    return storage


def _fresh(capacity: int, asked: int) -> Any:
    for _ in range(2):
        try:
            if not may_fit(capacity):
                raise MemoryError
            return np.empty(capacity, np.uint8)
        except (MemoryError, ValueError):
            empty_pool()
    raise out_of_memory(asked)


class Loan:
    """Shows memory to NumPy, and keeps its storage alive for as long as an array refers to it."""

    def __init__(self, layout: Layout, address: int, storage: Any, readonly: bool) -> None:
        self.storage = storage
        self.__array_interface__ = {
            "version": 3,
            "shape": layout.shape,
            "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
            "typestr": layout.dtype.numpy.str,
            "data": (address, readonly),
        }


def as_array(layout: Layout, address: int, storage: Any = None, readonly: bool = False) -> np.ndarray[Any, Any]:
    if not layout.numel:
        return np.empty(layout.shape, layout.dtype.numpy)
    return np.asarray(Loan(layout, address, storage, readonly))
