"""Finds the running thread's workspace, which `runtime.workspace` describes."""

from __future__ import annotations

from numba import int32, int64, void

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, external
from numtensor.kernels.cpu.runtime.abi import WORKSPACE_BYTES

get_thread_local = external("numtensor_get_thread_local", int64, 1)
set_thread_local = external("numtensor_set_thread_local", int32, 2)
allocate = external("numtensor_malloc", int64, 1)
free = external("numtensor_free", void, 1)


@inline
def workspace(key: int) -> int:
    """Its address, at the start of a cache line, or 0 if there is no memory for it. Untouched pages cost nothing."""
    block = get_thread_local(key)
    if not block:
        block = allocate(WORKSPACE_BYTES + LINE)
        set_thread_local(key, block)
        if get_thread_local(key) != block:
            free(block)
            return 0
    return (block + LINE - 1) & -LINE
