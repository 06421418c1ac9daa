"""Device memory. Freed blocks are kept for reuse, because the driver's allocator waits for the GPU.

All work is on one stream, so a block can be lent again at once: whatever uses it next runs after its last user.
"""

from __future__ import annotations

import threading
from collections import deque

from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cuda.abi import SIMULATED
from numtensor.kernels.cuda.recording import active
from numtensor.kernels.cuda.runtime import gpu

SMALLEST_STEP = 9  # blocks are multiples of 512 bytes
LARGEST_STEP = 25  # and waste less than 32 MiB


class Block:
    """The storage of a tensor. It goes back to its pool when the last user is gone."""

    __slots__ = ("address", "idle", "version")
    level = None

    def __init__(self, address: int, idle: deque[int]) -> None:
        self.address, self.idle, self.version = address, idle, 0

    # No lock: the collector can run this in the middle of any code, and deques are safe as they are.
    def __del__(self) -> None:
        self.idle.append(self.address)


class Pool:
    def __init__(self) -> None:
        self.idle: dict[int, deque[int]] = {}  # by capacity
        self.reserved = 0

    def allocate(self, nbytes: int) -> Block:
        step = 1 << min(max(nbytes.bit_length() - 4, SMALLEST_STEP), LARGEST_STEP)  # near sizes share blocks
        capacity = (nbytes + step - 1) & -step or step
        try:
            idle = self.idle[capacity]
            address = idle.pop()
        except LookupError:
            idle, address = self.idle.setdefault(capacity, deque()), self._fresh(capacity, nbytes)
        if SIMULATED:
            gpu().lend(address, nbytes)  # type: ignore[union-attr]
        return Block(address, idle)

    def _fresh(self, capacity: int, asked: int) -> int:
        address = gpu().allocate(capacity)
        if address is None:
            empty_cache()
            address = gpu().allocate(capacity)
        if address is None:
            free, total = gpu().free_and_total()
            raise OutOfMemoryError(
                f"cannot allocate {asked} bytes ({_readable(asked)}) on the GPU. Tensors hold "
                f"{_readable(tensors.in_use())}, and {_readable(free)} of {_readable(total)} is free. "
                "Use smaller tensors or batches, or drop tensors that are no longer needed."
            )
        with _lock:
            self.reserved += capacity
        return address

    def in_use(self) -> int:
        return self.reserved - sum(capacity * len(idle) for capacity, idle in list(self.idle.items()))

    def release(self) -> None:
        taken = []
        for capacity, idle in list(self.idle.items()):
            try:
                while True:
                    taken.append((idle.pop(), capacity))
            except IndexError:
                continue
        if taken:
            gpu().synchronize()  # kernels may still be using them
        for address, capacity in taken:
            gpu().free(address)
            with _lock:
                self.reserved -= capacity


_lock = threading.RLock()
tensors, tables = Pool(), Pool()


def allocate(nbytes: int) -> Block:
    return tensors.allocate(nbytes) if active.recording is None else active.recording.allocate(nbytes, tensors.allocate)


def empty_cache() -> None:
    tensors.release()
    tables.release()


def _readable(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.2f} MiB"
