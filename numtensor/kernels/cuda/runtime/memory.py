"""Device memory. Freed blocks are kept for reuse, because the driver's allocator waits for the GPU.

All work is on one stream, so a block can be lent again at once: whatever uses it next runs after its last user.

A freed block goes to the free list for its size, and a loop with fixed sizes soon needs nothing else. A pool grows
freely up to `HEADROOM` times the most that was ever in use. Beyond that it first sweeps its free lists into a heap,
which merges and splits blocks, and then gives unused segments back to the driver.
"""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import NamedTuple, Protocol

from numtensor.base.interrupts import uninterrupted
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.backend import Usage
from numtensor.kernels.cpu.runtime import cache, cpython
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.heap import Heap
from numtensor.kernels.cuda.runtime.recording import active
from numtensor.kernels.protocols import Storage

SMALLEST_STEP = 9  # blocks are multiples of 512 bytes
LARGEST_STEP = 25  # and waste less than 32 MiB
LARGE = 1 << 20  # smaller blocks have a heap of their own, so that none of them pins a large segment
HEADROOM = 1.75  # with the eighth that rounding can add, under twice
ALWAYS_ALLOWED = 64 << 20  # bytes that are not worth a sweep
IN_USE, MOST_IN_USE = range(2)  # bytes, as `cpu.native.gpu_host` counts them


class DeviceBlock(Storage, Protocol):
    """The storage of a tensor. Machine code makes it, and puts it back on its free list when the last user is gone.

    Its `sharing` stays None, since watching another library's writes would wait for the GPU.
    """


class _Shelf(NamedTuple):
    """The idle blocks of one size. Machine code reads these fields by their positions."""

    free_list: list[int]  # their addresses
    capacity: int
    counters: bytearray  # the pool's words IN_USE and MOST_IN_USE


def _take(shelf: _Shelf) -> DeviceBlock | None:
    """A block from the free list, if it has one. It replaces itself with machine code on its first call."""
    release = cache.address("gpu_host.release_block", cpython.OBJECT_HEADER)
    kind = cpython.native_type("numtensor.DeviceBlock", ("address", "version", "start", "shelf"), release)
    kind.level = kind.sharing = None
    native = globals()["_take"] = cpython.builtin(cache.address("gpu_host.take_block", cpython.OBJECT_HEADER), kind)
    return native(shelf)


def _capacity(nbytes: int) -> int:
    """Near sizes share blocks."""
    step = 1 << min(max(nbytes.bit_length() - 4, SMALLEST_STEP), LARGEST_STEP)
    return (nbytes + step - 1) & -step or step


class CachingAllocator:
    def __init__(self) -> None:
        self.reserved = 0
        self._most_reserved = 0
        self._peak = 0  # it limits growth, and so is not the one that users reset
        self._counters = bytearray(16)
        self._counts = memoryview(self._counters).cast("q")
        self._free_lists: dict[int, list[int]] = {}  # by capacity
        self._shelf_for = lru_cache(maxsize=4096)(self._shelf)
        self._heaps = Heap(), Heap()  # small and large

    def _shelf(self, nbytes: int) -> _Shelf:
        capacity = _capacity(nbytes)
        return _Shelf(self._free_lists.setdefault(capacity, []), capacity, self._counters)

    def allocate(self, nbytes: int) -> DeviceBlock:
        shelf = self._shelf_for(nbytes)
        while not (block := _take(shelf)):  # another thread may be quicker to the new block
            with _lock:
                uninterrupted(self._stock, shelf.free_list, nbytes)
        if SIMULATED:
            block.address = gpu().lend(block.address, nbytes)  # type: ignore[union-attr]
        return block

    def _stock(self, free_list: list[int], nbytes: int) -> None:
        capacity = _capacity(nbytes)
        heap = self._heaps[capacity >= LARGE]
        free_list.append(heap.take(capacity) or self._grow_or_reuse(heap, capacity) or self._last_resort(heap, nbytes))

    def _grow_or_reuse(self, heap: Heap, capacity: int) -> int | None:
        self._peak = max(self._peak, self.in_use() + capacity)
        limit = max(int(HEADROOM * self._peak), ALWAYS_ALLOWED)
        if self.reserved + capacity > limit:
            self._sweep()
            if start := heap.take(capacity):
                return start
            self._shrink_to(limit - capacity)
        if self.reserved + capacity > limit:  # every segment holds a tensor
            heap.free_slack()
            if start := heap.take(capacity):
                return start
        return self._new_segment(heap, capacity)

    def _last_resort(self, heap: Heap, nbytes: int) -> int:
        """The driver has refused a segment."""
        capacity = _capacity(nbytes)
        self._sweep()
        heap.free_slack()
        if start := heap.take(capacity):
            return start
        empty_cache()
        if start := self._new_segment(heap, capacity):
            return start
        free, total = gpu().free_and_total()
        raise OutOfMemoryError(
            f"cannot allocate {nbytes} bytes ({_readable(nbytes)}) on the GPU. Tensors hold "
            f"{_readable(tensors.in_use())}, and {_readable(free)} of {_readable(total)} is free. "
            "Use smaller tensors or batches, or drop tensors that are no longer needed."
        )

    def _new_segment(self, heap: Heap, capacity: int) -> int | None:
        if start := gpu().allocate(capacity):
            heap.segments[start] = capacity
            self.reserved += capacity
            self._most_reserved = max(self._most_reserved, self.reserved)
        return start

    def _sweep(self) -> None:
        for capacity, free_list in list(self._free_lists.items()):
            try:
                while True:  # other threads take blocks without the lock, so the free list can run out at any point
                    self._heaps[capacity >= LARGE].give(free_list.pop(), capacity)
            except IndexError:
                continue

    def _shrink_to(self, nbytes: int) -> None:
        """Give back unused segments, the smallest first since they can serve the fewest requests."""
        unused = [(heap.segments[start], start) for heap in self._heaps for start in heap.unused_segments()]
        if unused:
            gpu().synchronize()  # kernels may still be using them
        for size, start in sorted(unused, key=lambda segment: (segment[0] < LARGE, segment)):
            if self.reserved <= nbytes:
                break
            self._heaps[size >= LARGE].remove_segment(start)
            self.reserved -= size
            gpu().free(start)

    def in_use(self) -> int:
        return self._counts[IN_USE]

    def usage(self) -> Usage:
        return Usage(self.in_use(), self._counts[MOST_IN_USE], self.reserved, self._most_reserved)

    def reset_peaks(self) -> None:
        with _lock:
            self._counts[MOST_IN_USE] = self._counts[IN_USE]
            self._most_reserved = self.reserved

    def release(self) -> None:
        with _lock:
            uninterrupted(self._sweep)
            uninterrupted(self._shrink_to, 0)
            self._peak = 0


_lock = threading.RLock()  # one for both pools, since either may have to empty the other
tensors, tables = CachingAllocator(), CachingAllocator()


def allocate(nbytes: int) -> DeviceBlock:
    return tensors.allocate(nbytes) if active.recording is None else active.recording.allocate(nbytes, tensors.allocate)


def empty_cache() -> None:
    tensors.release()
    tables.release()


def _readable(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.2f} MiB"
