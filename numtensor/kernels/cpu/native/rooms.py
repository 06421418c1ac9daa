"""A *room* is scratch memory that one thread has at a time. Each has a lock, in a cache line of its own."""

from __future__ import annotations

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, atomic_swap, words
from numtensor.kernels.cpu.native.pool import spin


@inline
def unlock_rooms(locks: int, count: int) -> None:
    """Before any thread looks for one."""
    for room in range(count):
        words(locks + room * LINE)[0] = 0


@inline
def take_room(locks: int, count: int) -> int:
    """The number of the first free one, nearly always that which the thread has just left. It waits if none is free."""
    tries = 0
    while atomic_swap(locks + tries % count * LINE, 1):
        tries = spin(tries)
    return tries % count


@inline
def leave_room(locks: int, room: int) -> None:
    atomic_swap(locks + room * LINE, 0)
