"""cuBLAS's batched product. It is called from machine code, so all that it needs of a binding is an address."""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections.abc import Callable
from ctypes import addressof, byref, c_double, c_float, c_size_t, c_void_p
from functools import cache
from typing import Any

from numtensor.base import dtypes
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import Driver
from numtensor.kernels.cuda.runtime.recording import LibraryCall, active, needs_host

WORKSPACE_BYTES = 32 << 20  # what cuBLAS takes for itself on the newest GPUs
_ALLOCATION_FAILED = 3
_ROUTINES = {
    dtypes.float32: ("cublasSgemmStridedBatched", c_float(1), c_float(0)),
    dtypes.float64: ("cublasDgemmStridedBatched", c_double(1), c_double(0)),
}
_lock = threading.Lock()  # a handle has one workspace, so the kernels of two products must not interleave


@cache
def _library() -> Any:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    return ctypes.CDLL(found.abs_path)


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise OutOfMemoryError("cuBLAS found no memory on the GPU; call numtensor.cuda.empty_cache(), or free tensors")
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}; see what `python -m numtensor info` says of the GPU")


@cache
def _handle(driver: Driver, for_capture: bool) -> int:
    """A new handle is on the default stream, and does not round float32 to TF32."""
    library = _library()
    handle = c_void_p()
    memory.empty_cache()  # cuBLAS cannot draw on what is cached
    _check(driver.within_context(library.cublasCreate_v2, byref(handle)))
    if for_capture:
        # Without a workspace, cuBLAS would put allocations into the graph, and a graph inside another can have none.
        if (workspace := driver.allocate(WORKSPACE_BYTES)) is None:
            _check(_ALLOCATION_FAILED)
        _check(driver.within_context(library.cublasSetStream_v2, handle, c_void_p(int(driver.capture_stream))))
        size = c_size_t(WORKSPACE_BYTES)
        _check(driver.within_context(library.cublasSetWorkspace_v2, handle, c_void_p(workspace), size))
    return handle.value or 0


@cache
def _routine(driver: Driver, element: dtypes.dtype, for_capture: bool) -> Callable[..., None]:
    name, one, zero = _ROUTINES[element]
    call = driver.native("gemm", ctypes.cast(getattr(_library(), name), c_void_p).value or 0)
    handle = _handle(driver, for_capture)
    alpha = addressof(one)
    beta = addressof(zero)

    def multiply(*args: int) -> None:
        with _lock:
            status = call(handle, *args[:5], alpha, *args[5:11], beta, *args[11:])
        if status:
            _check(status)

    return multiply


def gemm(element: dtypes.dtype) -> Callable[..., None] | None:
    """`gemm(flip_a, flip_b, m, n, k, a, lda, a_stride, b, ldb, b_stride, c, ldc, c_stride, count)`.

    Matrices are column-major, and c is overwritten. There is none for integers, or in the simulator.
    """
    driver = gpu()
    if element not in _ROUTINES or not isinstance(driver, Driver):
        return None
    multiply = _routine(driver, element, False)

    def run(*args: int) -> None:
        if active.recording is None:
            multiply(*args)
        elif driver.capture_stream is None:
            needs_host()
        else:
            active.recording.launches.append(LibraryCall(_routine(driver, element, True), args))

    return run
