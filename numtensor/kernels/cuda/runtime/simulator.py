"""The device when NUMBA_ENABLE_CUDASIM=1: Numba's simulator runs the kernels, on memory that checks every access."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.kernels.backend import GpuProperties
from numtensor.kernels.cuda.runtime import cache
from numtensor.kernels.cuda.runtime.abi import MAX_BLOCKS, THREADS

TOTAL_BYTES = 5 << 30  # room for offsets beyond 2**32. Only the pages that are touched take host memory.
# An address is a number for its allocation, then an offset. Like a GPU's, it means nothing to the host.
_OFFSET_BITS = 36
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_POISONED_BYTES = 1 << 20  # more would touch the pages of arrays that are huge only to have large offsets
running = threading.Lock()  # Numba's simulator runs one kernel at a time
_reserved: dict[int, Any] = {}
_lent: dict[int, Any] = {}
_aliases: dict[int, dict[int, int]] = {}  # for each allocation, the number of the block at each offset


class IllegalAccess(RuntimeError):
    """A kernel or a copy did what would fault on a GPU, or would touch another tensor there."""


def place(address: int, nbytes: int, alignment: int = 1) -> tuple[Any, int]:
    """The memory of the one tensor in which these bytes must lie, and their offset there."""
    memory = _lent.get(address >> _OFFSET_BITS)
    offset = address & _OFFSET_MASK
    if memory is None or offset + nbytes > len(memory):
        raise IllegalAccess(f"{nbytes} bytes at {address:#x} are not inside any block of device memory")
    if offset % alignment:
        raise IllegalAccess(f"address {address:#x} is not a multiple of {alignment}")
    return memory, offset


def span(address: int, nbytes: int, alignment: int = 1) -> Any:
    memory, offset = place(address, nbytes, alignment)
    return memory[offset : offset + nbytes]


class Simulator:
    """It has the methods of `driver.Driver`. Every launch is finished when it returns."""

    capability = (9, 0)

    def __init__(self) -> None:
        self._numbers = itertools.count(1 << 20)

    def properties(self) -> GpuProperties:
        return GpuProperties("Numba's CUDA simulator", *self.capability, TOTAL_BYTES, multi_processor_count=1)

    def kernel(self, name: str, arguments: tuple[Any, ...]) -> Callable[..., None]:
        from numtensor.kernels.cuda.native.target import simulated

        body = cache.body(name, arguments)
        kernel = simulated(body)
        form = struct.Struct(f"{body.__code__.co_argcount}q")

        def launch(blocks: int, *words: int) -> None:
            if not 0 < blocks <= MAX_BLOCKS:
                raise IllegalAccess(f"{name} cannot run on {blocks} blocks")
            with running:
                interval = sys.getswitchinterval()  # a barrier shortens it
                try:
                    kernel[blocks, THREADS](*form.unpack(form.pack(*words)))
                finally:
                    sys.setswitchinterval(interval)

        return launch

    def allocate(self, nbytes: int) -> int | None:
        if nbytes > self.free_and_total()[0]:
            return None
        number = next(self._numbers)
        _reserved[number], _aliases[number] = np.empty(nbytes, np.uint8), {}
        return number << _OFFSET_BITS

    def lend(self, address: int, nbytes: int) -> int:
        """An address that gives access to only these bytes. They are made NaN, so that a missed write shows."""
        segment = address >> _OFFSET_BITS
        offset = address & _OFFSET_MASK
        number = _aliases[segment].setdefault(offset, next(self._numbers))
        memory = _lent[number] = _reserved[segment][offset : offset + nbytes]
        memory[:_POISONED_BYTES] = 0xFF
        return number << _OFFSET_BITS

    def free(self, address: int) -> None:
        del _reserved[address >> _OFFSET_BITS]
        for number in _aliases.pop(address >> _OFFSET_BITS).values():
            del _lent[number]

    def free_and_total(self) -> tuple[int, int]:
        return TOTAL_BYTES - sum(map(len, list(_reserved.values()))), TOTAL_BYTES

    def upload(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(span(target, nbytes).ctypes.data, source, nbytes)

    def upload_bytes(self, target: int, data: bytes) -> None:
        span(target, len(data))[:] = np.frombuffer(data, np.uint8)

    def download(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, span(source, nbytes).ctypes.data, nbytes)

    def synchronize(self) -> None:
        with running:
            return

    def finish_stream(self, stream: int) -> None:
        self.synchronize()

    def hold_back(self, stream: int) -> None:
        self.synchronize()

    def device_of(self, address: int) -> int | None:
        return 0 if address >> _OFFSET_BITS in _lent else None
