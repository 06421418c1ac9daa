"""Runs other libraries' code, which may need megabytes of stack, from a thread that has less.

Our kernels fit a stack of 128 KiB. Numba, LLVM and LAPACK do not, and an overflow ends the process without a word.
"""

from __future__ import annotations

import contextvars
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
ENOUGH_BYTES = 7 << 20  # OpenBLAS's threaded LU takes nearly 5 MiB, and the usual stack has 8
HELPER_BYTES = 32 << 20

_libc = ctypes.CDLL(None)
_libc.pthread_self.restype = ctypes.c_void_p
_Attributes = ctypes.c_int64 * 16  # room for a pthread_attr_t on any system
_ThreadStart = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.py_object)


def _stack_bytes() -> int:
    """The size of this thread's stack, or 0 if the system does not tell."""
    thread = ctypes.c_void_p(_libc.pthread_self())
    if sys.platform == "darwin":
        return int(_libc.pthread_get_stacksize_np(thread))
    attributes, size = _Attributes(), ctypes.c_size_t()
    if not _libc.pthread_getattr_np(thread, attributes):
        _libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        _libc.pthread_attr_destroy(attributes)
    return size.value


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.has_large_stack = _stack_bytes() >= ENOUGH_BYTES


_this_thread = _ThisThread()


@_ThreadStart
def _start(work: Callable[[], None]) -> None:
    work()


def _run_on_helper(work: Callable[[], None]) -> None:
    """`threading` has one stack size for the whole process, which is the user's to set."""
    attributes, thread, argument = _Attributes(), ctypes.c_void_p(), ctypes.py_object(work)
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(HELPER_BYTES))
    error = _libc.pthread_create(ctypes.byref(thread), attributes, _start, argument)
    _libc.pthread_attr_destroy(attributes)
    if error:
        raise RuntimeError(
            f"this thread's stack is too small for the op, and no thread with a larger one starts "
            f"({os.strerror(error)}); call threading.stack_size({HELPER_BYTES}) before you start this thread"
        )
    _libc.pthread_join(thread, None)


def on_large_stack(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, on a helper thread if this one's stack is small.

    So it must neither take a lock that the caller holds, nor use a thread's own state such as grad mode.
    """
    if _this_thread.has_large_stack or sys.is_finalizing():  # no new thread may run while Python shuts down
        return function(*args)
    context = contextvars.copy_context()
    results: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(context.run(function, *args))
        except BaseException as error:
            errors.append(error)

    _run_on_helper(work)
    if errors:
        raise errors.pop()
    return results.pop()
