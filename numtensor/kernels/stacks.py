"""Runs other libraries' code, which may need megabytes of stack, from a thread that has less.

Our kernels fit a stack of 128 KiB. Numba, LLVM and LAPACK do not, and an overflow ends the process without a word.
"""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from numtensor.base import system

T = TypeVar("T")
ENOUGH_BYTES = 7 << 20  # OpenBLAS's threaded LU takes nearly 5 MiB, and the usual stack has 8
HELPER_BYTES = 32 << 20


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.has_large_stack = system.stack_bytes() >= ENOUGH_BYTES


_this_thread = _ThisThread()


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

    try:
        system.run_on_new_thread(work, HELPER_BYTES)
    except OSError as error:
        if not error.errno:  # a signal's handler raised it
            raise
        raise RuntimeError(
            f"this thread's stack is too small for the op, and no thread with a larger one starts "
            f"({error.strerror}); call threading.stack_size({HELPER_BYTES}) before you start this thread"
        ) from None
    if errors:
        raise errors.pop()
    return results.pop()
