"""Host memory. Large buffers come from a bounded pool, because fresh pages cost more than most kernels."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from numtensor.base import system
from numtensor.base.layout import Layout
from numtensor.kernels.cpu.runtime import abi, cache, cpython
from numtensor.kernels.cpu.runtime.capacity import may_fit, out_of_memory

if TYPE_CHECKING:
    from numtensor.kernels.protocols import Storage


def _cap() -> int:
    given = os.environ.get("NUMTENSOR_POOL_MIB") or "512"
    if not given.isdecimal():
        raise ValueError(f"NUMTENSOR_POOL_MIB must be a whole number of MiB, such as 512, not {given!r}")
    return min(int(given) << 20, 1 << 62)


POOL_BYTES = _cap()
_pool = cpython.lasting_zeros(8 * abi.FREE_LISTS_END)
_words = (ctypes.c_int64 * abi.FREE_LISTS).from_address(_pool)
_words[abi.MOST_IDLE_BYTES] = POOL_BYTES


def take(nbytes: int, *is_checked: bool) -> Storage | None:
    """A storage, if one can be had without further ado. It replaces itself with machine code on its first call."""
    with cache.lock:
        if not _words[abi.STORAGE_TYPE]:
            release = cache.address("storage.release", cpython.OBJECT_HEADER)
            kind = cpython.native_type("numtensor.Storage", ("address", "version", "sharing"), release)
            kind.level = None
            _words[abi.STORAGE_TYPE] = id(kind)
    code = cache.address("storage.take", cpython.OBJECT_HEADER, system.HUGE_PAGE_ADVICE)
    native = globals()["take"] = cpython.builtin(code, _pool)
    return native(nbytes, *is_checked)


def allocate(nbytes: int) -> Storage:
    storage = None
    if nbytes < 1 << 62:
        storage = take(nbytes) or (may_fit(nbytes) and take(nbytes, True)) or None
        if not storage and idle_bytes():
            empty_pool()
            storage = take(nbytes, True) if may_fit(nbytes) else None
    if not storage:
        raise out_of_memory(nbytes)
    return storage


def idle_bytes() -> int:
    return int(_words[abi.IDLE_BYTES])


def empty_pool() -> None:
    if idle_bytes():
        cpython.builtin(cache.address("storage.empty", cpython.OBJECT_HEADER), _pool)()


class Loan:
    """Shows memory to NumPy, and keeps its storage alive for as long as an array refers to it."""

    def __init__(self, layout: Layout, address: int, storage: Any, readonly: bool) -> None:
        self.layout, self.address, self.storage = layout, address, storage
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
