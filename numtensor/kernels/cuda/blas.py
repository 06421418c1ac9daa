"""cuBLAS's batched product, from nvmath-python or else from CuPy. The two bindings take the same arguments."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from ctypes import addressof, c_double, c_float
from functools import cache, partial
from typing import Any, NamedTuple

from numtensor import dtypes
from numtensor.kernels.cuda.driver import Driver
from numtensor.kernels.cuda.recording import needs_host
from numtensor.kernels.cuda.runtime import gpu

_lock = threading.Lock()  # a handle serves one thread at a time


class Binding(NamedTuple):
    create: Callable[[], int]
    single: Callable[..., None]
    double: Callable[..., None]
    on_our_stream: AbstractContextManager[Any] = nullcontext()  # a new handle is on the default stream


def _nvmath() -> Binding:
    cublas = importlib.import_module("nvmath.bindings.cublas")
    return Binding(cublas.create, cublas.sgemm_strided_batched, cublas.dgemm_strided_batched)


def _cupy() -> Binding:
    """Each of its calls moves the handle to CuPy's current stream, which a user may have changed."""
    cuda = importlib.import_module("cupy.cuda")
    cublas = cuda.cublas
    return Binding(cublas.create, cublas.sgemmStridedBatched, cublas.dgemmStridedBatched, cuda.Stream.null)


@cache
def _library(driver: Driver) -> tuple[Binding, int] | None:
    """A binding, and a handle. A new handle does not round float32 to TF32."""
    for load in _nvmath, _cupy:
        try:
            binding = load()
            return binding, driver.within_context(binding.create)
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
    binding, handle = library
    routine, number = (binding.single, c_float) if element is dtypes.float32 else (binding.double, c_double)
    one, zero = number(1), number(0)

    def multiply(*args: int) -> None:
        needs_host()
        with _lock, binding.on_our_stream:
            routine(handle, *args[:5], addressof(one), *args[5:11], addressof(zero), *args[11:])

    return partial(driver.within_context, multiply)
