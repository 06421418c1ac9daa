"""A real GPU, through CUDA's driver API.

Work goes to the legacy default stream of the primary context of device 0, which PyTorch and CuPy use by default too.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from numtensor.errors import OutOfMemoryError
from numtensor.kernels.cuda import cache
from numtensor.kernels.cuda.abi import THREADS
from numtensor.kernels.cuda.recording import needs_host

LEGACY_STREAM = 1  # its handle, in the driver and in both exchange protocols
_MAX_WORDS = 64


class _Parameters(threading.local):
    """A kernel's words, and the array of pointers to them that a launch takes."""

    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * _MAX_WORDS)()
        start = ctypes.addressof(self.words)
        self.pointers = (ctypes.c_void_p * _MAX_WORDS)(*range(start, start + 8 * _MAX_WORDS, 8))
        self.address = ctypes.addressof(self.pointers)

    def packed(self, words: Sequence[int]) -> int:
        struct.pack_into(f"{len(words)}q", self.words, 0, *words)
        return self.address


class Driver:
    def __init__(self) -> None:
        if importlib.util.find_spec("numba_cuda") is None:
            raise RuntimeError(
                "device 'cuda' needs the cuda extra, which is not installed. "
                "Run `pip install '.[cuda]'` in numtensor's folder, or use device 'cpu'."
            )
        try:
            self.api = api = importlib.import_module("cuda.bindings.driver")
            self._checked(api.cuInit(0))
            device = self._checked(api.cuDeviceGet(0))
        except (ImportError, OSError, RuntimeError) as error:
            raise RuntimeError(
                f"device 'cuda' needs an NVIDIA GPU and its driver, and found none ({error}). "
                "See whether `nvidia-smi` lists a GPU, or use device 'cpu'."
            ) from None
        names = api.CUdevice_attribute
        self.capability = (
            self._checked(api.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)),
            self._checked(api.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)),
        )
        self._device = device
        self._stream = api.CUstream(LEGACY_STREAM)
        self.parameters = _Parameters()
        self._process = os.getpid()
        self._functions: dict[Any, tuple[Any, int]] = {}

    @cached_property
    def _context(self) -> Any:
        """It takes hundreds of MiB of the GPU's memory, so asking whether there is a GPU does not make it."""
        return self._checked(self.api.cuDevicePrimaryCtxRetain(self._device))

    def _checked(self, reply: tuple[Any, ...]) -> Any:
        status = reply[0]
        if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError("the GPU is out of memory; call numtensor.cuda.empty_cache(), or free tensors")
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the CUDA driver reported {status.name}")
        return reply[1] if len(reply) == 2 else reply[1:]

    def within_context(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` with our context current. Another library's choice of device is put back afterwards."""
        if os.getpid() != self._process:
            raise RuntimeError("CUDA cannot be used in a process forked after it started; use the 'spawn' start method")
        self._checked(self.api.cuCtxPushCurrent(self._context))
        try:
            return function(*args)
        finally:
            self.api.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._checked(self.within_context(function, *args))

    def function(self, name: str, arguments: tuple[Any, ...]) -> tuple[Any, int]:
        """A kernel's handle, and the number of words that it takes."""
        if (name, arguments) not in self._functions:
            cubin, entry, count = cache.compiled(name, arguments, self.capability)
            module = self.call(self.api.cuModuleLoadData, cubin)
            self._functions[name, arguments] = self.call(self.api.cuModuleGetFunction, module, entry.encode()), count
        return self._functions[name, arguments]

    def kernel(self, name: str, arguments: tuple[Any, ...]) -> Callable[..., None]:
        """`launch(blocks, *words)`, which returns without waiting."""
        function, count = self.function(name, arguments)
        pack_into, parameters = struct.Struct(f"{count}q").pack_into, self.parameters
        call, start, stream = self.call, self.api.cuLaunchKernel, self._stream

        def launch(blocks: int, *words: int) -> None:
            pack_into(parameters.words, 0, *words)
            call(start, function, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters.address, 0)

        return launch

    def allocate(self, nbytes: int) -> int | None:
        try:
            return int(self.call(self.api.cuMemAlloc, nbytes))
        except OutOfMemoryError:
            return None

    def free(self, address: int) -> None:
        self.call(self.api.cuMemFree, address)

    def free_and_total(self) -> tuple[int, int]:
        return self.call(self.api.cuMemGetInfo)

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """The source may be page-locked, and an asynchronous copy would then read it after this returns."""
        needs_host()
        self.call(self.api.cuMemcpyHtoD, target, source, nbytes)

    def upload_bytes(self, target: int, data: bytes) -> None:
        """The driver stages pageable memory before it returns, so this need not wait for the stream."""
        self.call(self.api.cuMemcpyHtoDAsync, target, data, len(data), self._stream)

    def download(self, target: int, source: int, nbytes: int) -> None:
        needs_host()
        self.call(self.api.cuMemcpyDtoH, target, source, nbytes)

    def synchronize(self) -> None:
        self.call(self.api.cuCtxSynchronize)

    def finish_stream(self, stream: int) -> None:
        self.call(self.api.cuStreamSynchronize, self.api.CUstream(stream))

    def hold_back(self, stream: int) -> None:
        """Make later work on `stream` wait for all that was launched here. The host does not wait."""
        api = self.api
        event = self.call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        try:
            self.call(api.cuEventRecord, event, self._stream)
            self.call(api.cuStreamWaitEvent, api.CUstream(stream), event, 0)
        finally:
            self.call(api.cuEventDestroy, event)

    def device_of(self, address: int) -> int | None:
        """The number of the GPU whose memory this is, or None if the driver does not know the address."""
        ordinal = self.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, number = self.within_context(self.api.cuPointerGetAttribute, ordinal, address)
        return int(number) if status == self.api.CUresult.CUDA_SUCCESS else None
