"""cuBLAS's batched product, from nvmath-python or else from CuPy. The two bindings take the same arguments."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache

from numtensor import dtypes
from numtensor.kernels.cuda.driver import Driver
from numtensor.kernels.cuda.runtime import gpu

BINDINGS = (
    ("nvmath.bindings", "sgemm_strided_batched", "dgemm_strided_batched"),
    ("cupy.cuda", "sgemmStridedBatched", "dgemmStridedBatched"),
)
_lock = threading.Lock()  # a handle serves one thread at a time


@cache
def _library(driver: Driver) -> tuple[int, Callable[..., None], Callable[..., None]] | None:
    """A handle and the two routines. A new handle uses the default stream, and does not round float32 to TF32."""
    for package, single, double in BINDINGS:
        try:
            cublas = __import__(package, fromlist=["cublas"]).cublas
            return driver.within_context(cublas.create), getattr(cublas, single), getattr(cublas, double)
        except Exception:  # each binding has its own errors for a library that is missing or cannot start
            continue
    return None


def gemm(element: dtypes.dtype) -> Callable[..., None] | None:
    """`gemm(flip_a, flip_b, m, n, k, a, lda, a_stride, b, ldb, b_stride, c, ldc, c_stride, count)`, if there is one.

    Matrices are column-major, and c is overwritten.
    """
    driver = gpu()
    if not element.is_floating_point or not isinstance(driver, Driver) or (library := _library(driver)) is None:
        return None
    handle, routine = library[0], library[1] if element is dtypes.float32 else library[2]
    number = ctypes.c_float if element is dtypes.float32 else ctypes.c_double
    one, zero = number(1), number(0)

    def multiply(*args: int) -> None:
        alpha, beta = ctypes.addressof(one), ctypes.addressof(zero)
        with _lock:
            driver.within_context(routine, handle, *args[:5], alpha, *args[5:11], beta, *args[11:])

    return multiply
