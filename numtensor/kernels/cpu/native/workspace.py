"""Finds the running thread's workspace, which `cpu.workspace` describes."""

from __future__ import annotations

from numba import int32, int64, void

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, external
from numtensor.kernels.cpu.runtime.abi import WORKSPACE_BYTES

get_specific = external("pthread_getspecific", int64, 1)
set_specific = external("pthread_setspecific", int32, 2)
allocate_aligned = external("aligned_alloc", int64, 2)
free = external("free", void, 1)


@inline
def workspace(key: int) -> int:
    """Its address, or 0 if there is no memory for it. Pages that no kernel touches cost nothing."""
    address = get_specific(key)
    if not address:
        address = allocate_aligned(LINE, WORKSPACE_BYTES)
        if set_specific(key, address):
            free(address)
            return 0
    return address
