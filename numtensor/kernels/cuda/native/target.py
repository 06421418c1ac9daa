"""The only file that imports numba.cuda: a thread's place in the grid, shared memory, and device functions."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numtensor.kernels.cuda.runtime.abi import SIMULATED, THREADS


@contextlib.contextmanager
def row_stack() -> Iterator[None]:
    """numba-cuda 0.30 looks up np.row_stack when it loads its NumPy support, and NumPy 2.5 has dropped it."""
    missing = not hasattr(np, "row_stack")
    if missing:
        vars(np)["row_stack"] = np.vstack
    try:
        yield
    finally:
        if missing:
            del vars(np)["row_stack"]


with row_stack():
    cuda: Any = importlib.import_module("numba.cuda")
_jit = cuda.jit  # while a simulated kernel runs, in any thread, `cuda` is an object that lacks it


def inline(function: Callable[..., Any]) -> Any:
    """Decorate a helper of kernels."""
    return function if SIMULATED else cuda.jit(device=True, forceinline=True)(function)


def simulated(body: Callable[..., None]) -> Any:
    """`body` as a kernel of the simulator, which replaces `cuda` in the kernel's own module, and so in this one."""

    def kernel(*words: int) -> None:
        with np.errstate(all="ignore"):
            body(*words)

    return _jit(kernel)


@inline
def thread() -> int:
    return cuda.threadIdx.x


@inline
def block() -> int:
    return cuda.blockIdx.x


@inline
def blocks() -> int:
    return cuda.gridDim.x


@inline
def grid_thread() -> int:
    return cuda.blockIdx.x * THREADS + cuda.threadIdx.x


@inline
def grid_threads() -> int:
    return cuda.gridDim.x * THREADS


def _simulated_barrier() -> None:
    sys.setswitchinterval(5e-5)  # the simulator spins while threads wait, and would keep the GIL for 5 ms each time
    cuda.syncthreads()


barrier = _simulated_barrier if SIMULATED else inline(lambda: cuda.syncthreads())


def simulated_shared_array(element: Any, length: int) -> Any:
    return cuda.shared.array(length, element)
