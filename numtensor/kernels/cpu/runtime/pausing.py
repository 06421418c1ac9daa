"""Finds a moment at which no thread is inside a kernel, and stretches it.

A kernel starts only while its thread holds the GIL. So a thread that keeps the GIL, and waits for the kernels that
run without it, has all tensors to itself. Python takes the GIL away only between bytecodes, so that thread must do
its work in a single built-in call.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import call
from typing import Any

from numtensor.base import system
from numtensor.kernels.cpu.runtime import cpython

RUNNING = cpython.lasting_zeros(8)  # the address at which the launcher counts the kernels that run without the GIL
_running = ctypes.c_int64.from_address(RUNNING)


def between_kernels(steps: Iterable[Callable[[], Any]]) -> list[Any]:
    """The results of `steps`, built-ins that keep the GIL, with no kernel at work from the first to the last."""
    while_running = zip(iter(partial(getattr, _running, "value"), 0), iter(system.yield_with_gil, None))
    wait: Callable[[], Any] = partial(deque, while_running, 0)
    return list(map(call, [wait, *steps]))[1:]


system.after_fork_in_child(partial(setattr, _running, "value", 0))
