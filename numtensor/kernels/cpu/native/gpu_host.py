"""The host's side of every GPU op: lending a block of device memory, and calling into CUDA.

In Python these would cost more than the launch itself, and Ctrl-C could leave them half done.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, void

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import call, external, stack, words

from_integer = external("PyLong_FromLongLong", int64, 1)
to_integer = external("PyLong_AsLongLong", int64, 1)
allocate = external("PyObject_Malloc", int64, 1)
free = external("PyObject_Free", void, 1)
no_memory = external("PyErr_NoMemory", int64, 0)
initialise = external("PyObject_Init", int64, 2)
keep = external("Py_IncRef", void, 1)
drop = external("Py_DecRef", void, 1)
tuple_item = external("PyTuple_GetItem", int64, 2)
bytes_in = external("PyByteArray_AsString", int64, 1)
list_length = external("PyList_Size", int64, 1)
list_item = external("PyList_GetItem", int64, 2)
list_append = external("PyList_Append", int32, 2)
list_replace = external("PyList_SetSlice", int32, 4)

# The words after a block's header. The first four are the attributes that `cuda.runtime.memory` names.
ADDRESS, VERSION, START, SHELF, TYPE, FIELDS = range(6)
FREE_LIST, CAPACITY, COUNTERS = range(3)  # the items of a shelf, which that module describes
IN_USE, MOST_IN_USE = range(2)  # the words of its counters
# The plan of a call, as `cuda.runtime.driver.Driver.native` writes it. The words of the particular call follow.
CONTEXT, GET_CURRENT, SET_CURRENT, PUSH_CURRENT, POP_CURRENT, FUNCTION, OWN_WORDS = range(7)
POINTERS_BYTES = 8 * 64
STATUS_MASK = 0xFFFFFFFF  # CUDA returns a C int, and `call` reads a whole word


@inline
def count_in_use(shelf: int, blocks: int) -> None:
    counters = words(bytes_in(tuple_item(shelf, COUNTERS)))
    counters[IN_USE] += blocks * to_integer(tuple_item(shelf, CAPACITY))
    counters[MOST_IN_USE] = max(counters[MOST_IN_USE], counters[IN_USE])


def take_block(header: int) -> Any:
    """take(shelf) gives a block for the last address in its free list, which it removes, or 0 if the list is empty."""

    def run(block_type: int, objects: int, count: int) -> int:
        shelf = words(objects)[0]
        free_list = tuple_item(shelf, FREE_LIST)
        length = list_length(free_list)
        if not length:
            return from_integer(0)
        block = allocate(header + 8 * FIELDS)
        if not block:
            return no_memory()
        start = list_item(free_list, length - 1)
        keep(start)
        keep(start)
        keep(shelf)
        list_replace(free_list, length - 1, length, 0)
        fields = words(block + header)
        fields[ADDRESS], fields[VERSION], fields[START] = start, from_integer(0), start
        fields[SHELF], fields[TYPE] = shelf, block_type
        count_in_use(shelf, 1)
        return initialise(block, block_type)

    return run


def release_block(header: int) -> Any:
    """A block's destructor, which puts its address back on its free list."""

    def run(block: int) -> int:
        fields = words(block + header)
        list_append(tuple_item(fields[SHELF], FREE_LIST), fields[START])
        count_in_use(fields[SHELF], -1)
        for field in range(FIELDS):
            drop(fields[field])
        free(block)
        return 0

    return run


@inline
def enter_context(plan: Any, scratch: int) -> bool:
    """Make our context current, and say whether another one must be put back. If this fails, so will the call."""
    words(scratch)[0] = 0
    call(plan[GET_CURRENT], (scratch,))
    current = words(scratch)[0]
    if current == plan[CONTEXT]:
        return False
    call(plan[PUSH_CURRENT] if current else plan[SET_CURRENT], (plan[CONTEXT],))
    return current != 0


def launch() -> Any:
    """Takes the number of blocks and then the kernel's words. Its own: the kernel, its words, threads, the stream."""

    def run(plan_address: int, args: int, start: int, stop: int) -> int:
        plan, own = words(plan_address), words(plan_address + 8 * OWN_WORDS)
        kernel, count, threads, stream = own[0], own[1], own[2], own[3]
        pointers, scratch = stack(POINTERS_BYTES), stack(8)
        for i in range(count):
            words(pointers)[i] = args + 8 * (i + 1)
        pushed = enter_context(plan, scratch)
        status = call(plan[FUNCTION], (kernel, words(args)[0], 1, 1, threads, 1, 1, 0, stream, pointers, 0))
        if pushed:
            call(plan[POP_CURRENT], (scratch,))
        return status & STATUS_MASK

    return run


def gemm() -> Any:
    """Calls a batched product of cuBLAS with 23 words, which is the most that any takes."""

    def run(plan_address: int, args: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        a = words(args)
        scratch = stack(8)
        pushed = enter_context(plan, scratch)
        first = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]
        rest = a[9], a[10], a[11], a[12], a[13], a[14], a[15], a[16], a[17]
        status = call(plan[FUNCTION], first + rest + (a[18], a[19], a[20], a[21], a[22]))
        if pushed:
            call(plan[POP_CURRENT], (scratch,))
        return status & STATUS_MASK

    return run
