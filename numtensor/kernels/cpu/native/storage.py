"""Makes and frees storages. Each is one block of memory: a Python object, then the tensor's bytes.

The pool has a free list for each size of large block, which is linked through the idle blocks themselves.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, void

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import atomic_swap, external, words

as_integer = external("PyLong_AsLongLong", int64, 1)
from_integer = external("PyLong_FromLongLong", int64, 1)
allocate = external("PyObject_Malloc", int64, 1)
free = external("PyObject_Free", void, 1)
initialise = external("PyObject_Init", int64, 2)
drop = external("Py_DecRef", void, 1)
advise = external("numtensor_madvise", int32, 3)

ADDRESS, VERSION, SHARING, POOL, CAPACITY, FREE_LIST, NEXT, FIELDS = range(8)  # the words after an object's header
SMALL_BYTES = 8192  # up to here Python's allocator is as quick as the pool
HUGE_BYTES = 4 << 20  # from here on we ask for huge pages
LARGER_SIZES = 4  # among which a huge block is also sought, so that the process does not grow beside idle memory
LARGEST_PAGE = 1 << 16


@inline
def lock(pool: int) -> None:
    """For Pythons that have no GIL."""
    while atomic_swap(pool + 8 * abi.POOL_LOCK, 1):
        pass


@inline
def unlock(pool: int) -> None:
    atomic_swap(pool + 8 * abi.POOL_LOCK, 0)


@inline
def free_idle(pool: int, header: int) -> None:
    state = words(pool)
    free_list = abi.FREE_LISTS
    while state[abi.IDLE_BYTES]:
        block = state[free_list]
        if block:
            state[free_list] = words(block + header)[NEXT]
            state[abi.IDLE_BYTES] -= words(block + header)[CAPACITY]
            free(block)
        else:
            free_list += 1


def take(header: int, huge_page_advice: int) -> Any:
    """take(nbytes) gives a storage, or 0. It makes a very large block only if it gets a second argument."""
    ask_for_huge_pages = advise if huge_page_advice else inline(lambda start, length, advice: 0)

    def run(own: int, objects: int, count: int) -> int:
        pool = as_integer(own)
        state = words(pool)
        capacity = as_integer(words(objects)[0])
        slack = 63 if capacity >= 256 else 15  # for aligning the bytes
        block = free_list = 0
        if capacity > SMALL_BYTES:
            shift = 10  # eight sizes to an octave, so that near sizes share blocks
            while capacity >> shift > 15:
                shift += 1
            steps = ((capacity - 1) >> shift) + 1
            capacity = steps << shift
            free_list = abi.FREE_LISTS + 8 * shift + steps
            lock(pool)
            found = free_list
            while capacity >= HUGE_BYTES and not state[found] and found < free_list + LARGER_SIZES:
                found += 1
            block = state[found]
            if block:
                free_list = found
                capacity = words(block + header)[CAPACITY]
                state[free_list] = words(block + header)[NEXT]
                state[abi.IDLE_BYTES] -= capacity
            unlock(pool)
        if not block and (count > 1 or 0 <= capacity < abi.CHECKED_BYTES):
            block = allocate(header + 8 * FIELDS + slack + capacity)
            if block and capacity >= HUGE_BYTES:
                ask_for_huge_pages((block + LARGEST_PAGE) & -LARGEST_PAGE, capacity - LARGEST_PAGE, huge_page_advice)
        address = from_integer((block + header + 8 * FIELDS + slack) & ~slack if block else 0)
        if not (block and address):
            free(block)
            return address
        fields = words(block + header)
        fields[ADDRESS] = address
        fields[VERSION] = from_integer(0)
        fields[SHARING] = from_integer(0)
        fields[POOL], fields[CAPACITY], fields[FREE_LIST] = pool, capacity, free_list
        return initialise(block, state[abi.STORAGE_TYPE])

    return run


def release(header: int) -> Any:
    """A storage's destructor. A block that would take the pool over its cap empties the pool first."""

    def run(block: int) -> int:
        fields = words(block + header)
        pool, capacity, free_list = fields[POOL], fields[CAPACITY], fields[FREE_LIST]
        state = words(pool)
        drop(fields[ADDRESS])
        drop(fields[VERSION])
        drop(fields[SHARING])
        drop(state[abi.STORAGE_TYPE])
        if not free_list or capacity > state[abi.MOST_IDLE_BYTES]:
            free(block)
            return 0
        lock(pool)
        if state[abi.IDLE_BYTES] + capacity > state[abi.MOST_IDLE_BYTES]:
            free_idle(pool, header)
        fields[NEXT] = state[free_list]
        state[free_list] = block
        state[abi.IDLE_BYTES] += capacity
        unlock(pool)
        return 0

    return run


def empty(header: int) -> Any:
    def run(own: int, objects: int, count: int) -> int:
        pool = as_integer(own)
        lock(pool)
        free_idle(pool, header)
        unlock(pool)
        return from_integer(0)

    return run
