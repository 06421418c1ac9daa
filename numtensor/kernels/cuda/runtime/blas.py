"""cuBLAS's batched product. It is called from machine code, so all that it needs of a binding is an address."""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import Driver
from numtensor.kernels.cuda.runtime.recording import LibraryCall, active, needs_host

WORKSPACE_BYTES = 32 << 20  # what cuBLAS takes for itself on the newest GPUs
_ALLOCATION_FAILED = 3
_ROUTINES = {
    dtypes.float32: "cublasSgemmStridedBatched",
    dtypes.float64: "cublasDgemmStridedBatched",
    dtypes.complex64: "cublasCgemmStridedBatched",
    dtypes.complex128: "cublasZgemmStridedBatched",
    dtypes.float16: "cublasGemmStridedBatchedEx",
    dtypes.bfloat16: "cublasGemmStridedBatchedEx",
}
# From cuBLAS's headers, for the routine that is told its types.
_DATA_TYPES = {dtypes.float32: 0, dtypes.float16: 2, dtypes.bfloat16: 14}  # CUDA_R_32F, CUDA_R_16F and CUDA_R_16BF
_COMPUTE_32F = 68
_GEMM_DEFAULT = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # or the shares of a cut depth would be added in 16 bits
_lock = threading.Lock()  # a handle has one workspace, so the kernels of two products must not interleave


class CublasError(RuntimeError):
    """Nothing works round it."""


class Operation(IntEnum):
    """What cuBLAS does to an operand as it reads it."""

    NONE = 0
    TRANSPOSE = 1
    ADJOINT = 2


@cache
def _library() -> Any:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    return ctypes.CDLL(found.abs_path)


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise OutOfMemoryError("cuBLAS found no memory on the GPU; call numtensor.cuda.empty_cache(), or free tensors")
    if status:
        raise CublasError(f"cuBLAS failed with status {status}; see what `python -m numtensor info` says of the GPU")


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


def _arguments(
    element: dtypes.dtype, result: dtypes.dtype, alpha: int, beta: int, args: tuple[int, ...]
) -> tuple[int, ...]:
    """The 22 words after the handle, from those that `gemm` takes. A routine ignores the zeros after its own."""
    if not element.is_half:
        return (*args[:5], alpha, *args[5:11], beta, *args[11:], 0, 0, 0, 0, 0)
    *shape, a, lda, a_stride, b, ldb, b_stride, c, ldc, c_stride, count = args
    kind = _DATA_TYPES[element]
    operands = a, kind, lda, a_stride, b, kind, ldb, b_stride
    return (*shape, alpha, *operands, beta, c, _DATA_TYPES[result], ldc, c_stride, count, _COMPUTE_32F, _GEMM_DEFAULT)


@cache
def _one_and_zero(element: dtypes.dtype) -> Any:
    """The factors alpha and beta, which cuBLAS takes by address."""
    return np.array([1, 0], element.compute.numpy)


@cache
def _routine(driver: Driver, element: dtypes.dtype, result: dtypes.dtype, for_capture: bool) -> Callable[..., None]:
    call = driver.native("gemm", ctypes.cast(getattr(_library(), _ROUTINES[element]), c_void_p).value or 0)
    handle = _handle(driver, for_capture)
    if element.is_half:  # the mode concerns no other product, so the handle keeps it
        with _lock:
            mode = _DISALLOW_REDUCED_PRECISION_REDUCTION
            _check(driver.within_context(_library().cublasSetMathMode, c_void_p(handle), mode))
    alpha = _one_and_zero(element).ctypes.data
    beta = alpha + element.compute.itemsize

    def multiply(*args: int) -> None:
        with _lock:
            status = call(handle, *_arguments(element, result, alpha, beta, args))
        if status:
            _check(status)

    return multiply


def gemm(element: dtypes.dtype, result: dtypes.dtype) -> Callable[..., None] | None:
    """`gemm(on_a, on_b, m, n, k, a, lda, a_stride, b, ldb, b_stride, c, ldc, c_stride, count)`.

    The first two are Operations. Matrices are column-major, and c is overwritten. 16-bit floats are summed in float32,
    which may be the dtype of their `result`.

    There is none for integers, for bfloat16 on a GPU without instructions for it, or in the simulator.
    """
    driver = gpu()
    if element not in _ROUTINES or not isinstance(driver, Driver):
        return None
    if element is dtypes.bfloat16 and driver.capability < (8, 0):
        return None
    multiply = _routine(driver, element, result, False)

    def run(*args: int) -> None:
        if active.recording is None:
            multiply(*args)
        elif driver.capture_stream is None:
            needs_host()
        else:
            active.recording.launches.append(LibraryCall(_routine(driver, element, result, True), args))

    return run
