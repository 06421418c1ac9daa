"""Each thread's workspace: memory for the buffers of a kernel that are too large for a small stack.

The C library keeps its address under a thread-specific key, and frees it when the thread ends. A kernel finds the
key in its plan. The kernels that it calls by address must leave the workspace alone.
"""

from __future__ import annotations

import ctypes
import os


def _new_key() -> int:
    libc, key = ctypes.CDLL(None), ctypes.c_ulong()
    if error := libc.pthread_key_create(ctypes.byref(key), libc.free):
        raise OSError(error, f"numtensor cannot make a key for thread-specific memory: {os.strerror(error)}")
    return key.value


KEY = _new_key()
