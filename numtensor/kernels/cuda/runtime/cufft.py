"""cuFFT's batched transforms of packed arrays, and a bounded cache of its plans.

A plan has no work area of its own. Each call borrows one from our pool, so an idle plan holds only its tables.
"""

from __future__ import annotations

import ctypes
import importlib
import math
import threading
from ctypes import byref, c_int, c_longlong, c_size_t, c_void_p
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import dtypes
from numtensor.base.interrupts import QuietFinaliser
from numtensor.base.layout import Ints
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cuda.runtime import memory, simulator
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import Driver
from numtensor.kernels.cuda.runtime.recording import LibraryCall, active, needs_host
from numtensor.kernels.planning.fourier import Kind

MOST_DIMS = 3
KEPT_PLANS = 64
_ALLOCATION_FAILED = 2
_DEFAULT_STREAM = 0  # the legacy one
_TYPE_CODES = {"C2C": 0x29, "R2C": 0x2A, "C2R": 0x2C, "Z2Z": 0x69, "D2Z": 0x6A, "Z2D": 0x6C}
_SIGNS = {"fft": (-1,), "ifft": (1,), "rfft": (), "irfft": ()}  # a real transform has only one direction
_lock = threading.RLock()  # a plan's stream and work area are set before each call
_retired: list[int] = []  # the handles of plans that nothing refers to, though the GPU may still be using them


class Batch(NamedTuple):
    """Unscaled transforms that lie one after another. Both addresses must be aligned as a `spectrum` element is.

    An "irfft" overwrites its source, and is undefined unless the source is the half of a Hermitian signal.
    """

    kind: Kind
    lengths: Ints
    number: int
    spectrum: dtypes.dtype

    @property
    def type_name(self) -> str:
        real_letter, complex_letter = "RC" if self.spectrum is dtypes.complex64 else "DZ"
        source = real_letter if self.kind == "rfft" else complex_letter
        target = real_letter if self.kind == "irfft" else complex_letter
        return f"{source}2{target}"


@cache
def _library() -> Any:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cufft")
    return ctypes.CDLL(found.abs_path)


def _call(driver: Driver, name: str, *args: Any) -> None:
    status = driver.within_context(getattr(_library(), name), *args)
    if status == _ALLOCATION_FAILED:
        raise OutOfMemoryError("cuFFT found no memory on the GPU; call numtensor.cuda.empty_cache(), or free tensors")
    if status:
        raise RuntimeError(f"{name} failed with status {status}; see what `python -m numtensor info` says of the GPU")


class _Plan:
    def __init__(self, driver: Driver, type_name: str, lengths: Ints, number: int) -> None:
        self.driver = driver
        self.routine = f"cufftExec{type_name}"
        self.handle = c_int()
        _call(driver, "cufftCreate", byref(self.handle))
        self._finaliser = QuietFinaliser(partial(_retired.append, self.handle.value))
        _call(driver, "cufftSetAutoAllocation", self.handle, c_int(0))
        packed = None, c_longlong(1), c_longlong(math.prod(lengths))  # with no embedding, cuFFT ignores the other two
        work_bytes = c_size_t()
        _call(
            driver, "cufftMakePlanMany64", self.handle, c_int(len(lengths)), (c_longlong * len(lengths))(*lengths),
            *packed, *packed, c_int(_TYPE_CODES[type_name]), c_longlong(number), byref(work_bytes),
        )  # fmt: skip
        self.work_bytes = work_bytes.value

    def execute(self, stream: int, work: int, source: int, target: int, *sign: int) -> None:
        with _lock:
            _call(self.driver, "cufftSetStream", self.handle, c_void_p(stream))
            if self.work_bytes:
                _call(self.driver, "cufftSetWorkArea", self.handle, c_void_p(work))
            _call(self.driver, self.routine, self.handle, c_void_p(source), c_void_p(target), *map(c_int, sign))


def _destroy_retired(driver: Driver) -> None:
    while _retired:
        handle = _retired.pop()
        driver.synchronize()
        _call(driver, "cufftDestroy", c_int(handle))


@lru_cache(maxsize=KEPT_PLANS)
def _plan(driver: Driver, type_name: str, lengths: Ints, number: int) -> _Plan:
    def make() -> _Plan:
        with driver.capturing, _lock:  # making and destroying plans waits for the GPU, which would spoil a capture
            _destroy_retired(driver)
            return _Plan(driver, type_name, lengths, number)

    try:
        return make()
    except OutOfMemoryError:
        memory.empty_cache()  # cuFFT cannot draw on what is cached
        return make()


def execute(batch: Batch, target: int, source: int) -> None:
    driver = gpu()
    if not isinstance(driver, Driver):
        return _simulate(batch, target, source)
    plan = _plan(driver, batch.type_name, batch.lengths, batch.number)
    work = memory.allocate(plan.work_bytes)
    words = work.address, source, target, *_SIGNS[batch.kind]
    if active.recording is None:
        plan.execute(_DEFAULT_STREAM, *words)
    elif driver.capture_stream is None:
        needs_host()
    else:  # the call keeps the plan alive for as long as a graph may use its tables
        active.recording.launches.append(LibraryCall(partial(plan.execute, int(driver.capture_stream)), words))


def _simulate(batch: Batch, target: int, source: int) -> None:
    """NumPy in the place of cuFFT. It refuses what cuFFT forbids, and spoils what cuFFT may spoil."""
    axes = range(-len(batch.lengths), 0)
    whole = (batch.number, *batch.lengths)
    half = (*whole[:-1], whole[-1] // 2 + 1)

    def array(address: int, shape: Ints, element: dtypes.dtype) -> Any:
        nbytes = math.prod(shape) * element.itemsize
        return simulator.span(address, nbytes, batch.spectrum.itemsize).view(element.numpy).reshape(shape)

    if len(axes) > MOST_DIMS:
        raise simulator.IllegalAccess(f"cuFFT has no transform over {len(axes)} dims")
    real = batch.spectrum.to_real()
    with np.errstate(all="ignore"):
        if batch.kind == "rfft":
            array(target, half, batch.spectrum)[:] = np.fft.rfftn(array(source, whole, real), axes=axes)
        elif batch.kind == "irfft":
            bins = array(source, half, batch.spectrum)
            own_mirror_images = [0] if whole[-1] % 2 else [0, -1]
            if len(axes) > 1 or bins.imag[..., own_mirror_images].any():
                raise simulator.IllegalAccess("cuFFT was given a spectrum that may not be Hermitian")
            array(target, whole, real)[:] = np.fft.irfft(bins, whole[-1], norm="forward")
            bins[:] = np.nan
        else:
            function = np.fft.fftn if batch.kind == "fft" else partial(np.fft.ifftn, norm="forward")
            array(target, whole, batch.spectrum)[:] = function(array(source, whole, batch.spectrum), axes=axes)
