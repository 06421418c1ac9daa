"""A real GPU, through CUDA's driver API.

Work goes to the legacy default stream of the primary context of device 0, which PyTorch and CuPy use by default too.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from numtensor.base.interrupts import push_with, temporarily
from numtensor.errors import OutOfMemoryError
from numtensor.kernels.backend import GpuProperties
from numtensor.kernels.cpu.runtime.cache import address as host_code
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, program
from numtensor.kernels.cuda.runtime import cache, readiness
from numtensor.kernels.cuda.runtime.abi import MAX_WORDS, THREADS
from numtensor.kernels.cuda.runtime.recording import needs_host

LEGACY_STREAM = 1  # its handle, in the driver and in both exchange protocols
STAGED_BYTES = 64 << 10  # the driver takes a copy of up to this much at once, without waiting for the GPU
LONGEST_NAME = 256  # of a GPU
FORKED = "CUDA cannot be used in a process forked after it started; use the 'spawn' start method"


class Driver:
    def __init__(self) -> None:
        self.api, self._device, self.capability = readiness.working_gpu()
        self._stream = self.api.CUstream(LEGACY_STREAM)
        self._process = os.getpid()
        self.capturing = threading.RLock()  # there is one stream to capture, and waiting for it would spoil a capture
        self._functions: dict[Any, tuple[Any, int]] = {}

    @cached_property
    def _context(self) -> Any:
        """It takes hundreds of MiB of the GPU's memory, so asking whether there is a GPU does not make it."""
        return self._checked(self.api.cuDevicePrimaryCtxRetain(self._device))

    @cached_property
    def capture_stream(self) -> Any:
        """A stream on which nothing ever runs, to capture the launches of cuBLAS. None if the driver has no streams."""
        api = self.api
        reply = self.within_context(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        return None if reply[0] == api.CUresult.CUDA_ERROR_NOT_SUPPORTED else self._checked(reply)

    def error(self, status: int) -> RuntimeError:
        if os.getpid() != self._process:
            return RuntimeError(FORKED)
        if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return OutOfMemoryError("the GPU is out of memory; call numtensor.cuda.empty_cache(), or free tensors")
        return RuntimeError(f"the CUDA driver reported {self.api.CUresult(status).name}")

    def _checked(self, reply: tuple[Any, ...]) -> Any:
        if reply[0]:
            raise self.error(reply[0])
        return reply[1] if len(reply) == 2 else reply[1:]

    def within_context(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` with our context current. Another library's choice of device is put back afterwards."""
        if os.getpid() != self._process:
            raise RuntimeError(FORKED)
        api = self.api
        current = int(self._checked(api.cuCtxGetCurrent()))
        if not current:
            self._checked(api.cuCtxSetCurrent(self._context))
        elif current != int(self._context):
            with temporarily(push_with(api.cuCtxPushCurrent, self._context, pop=api.cuCtxPopCurrent)):
                return function(*args)
        return function(*args)

    def _address(self, name: str) -> int:
        return int(self._checked(self.api.cuGetProcAddress(name.encode(), readiness.OLDEST_DRIVER, 0))[0])

    @cached_property
    def _context_words(self) -> tuple[int, ...]:
        switches = "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent"
        return int(self._context), *map(self._address, switches)

    def native(self, caller: str, function: int, *words: int) -> Callable[..., int]:
        """`within_context` as machine code from `cpu.native.gpu_host`. The result gives the status of `function`."""
        plan = *self._context_words, function, *words
        # A launch blocks while the driver's queue is full, so it counts as enough work to release the GIL.
        return program([Stage(host_code(f"gpu_host.{caller}"), plan, work=THREADED_WORK)])

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._checked(self.within_context(function, *args))

    def function(self, name: str, arguments: tuple[Any, ...]) -> tuple[Any, int]:
        """A kernel's handle, and the number of words that it takes."""
        if (name, arguments) not in self._functions:
            cubin, entry, count = cache.compiled(name, arguments, self.capability)
            module = self.call(self.api.cuModuleLoadData, cubin)
            self._functions[name, arguments] = self.call(self.api.cuModuleGetFunction, module, entry.encode()), count
        return self._functions[name, arguments]

    def kernel(self, name: str, arguments: tuple[Any, ...]) -> Callable[..., int]:
        """`launch(blocks, *words)`, which returns without waiting. It gives 0, or a status for `error`."""
        function, count = self.function(name, arguments)
        assert count <= MAX_WORDS
        return self.native("launch", self._address("cuLaunchKernel"), int(function), count, THREADS, LEGACY_STREAM)

    def properties(self) -> GpuProperties:
        api = self.api
        name = self._checked(api.cuDeviceGetName(LONGEST_NAME, self._device)).partition(b"\0")[0].decode()
        attribute = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        multiprocessors = self._checked(api.cuDeviceGetAttribute(attribute, self._device))
        return GpuProperties(name, *self.capability, self.free_and_total()[1], multiprocessors)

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
        """The source may be page-locked, and an asynchronous copy straight from it would read it after this returns."""
        needs_host()
        if nbytes <= STAGED_BYTES:
            self.upload_bytes(target, ctypes.string_at(source, nbytes))
        else:
            self.call(self.api.cuMemcpyHtoD, target, source, nbytes)

    def upload_bytes(self, target: int, data: bytes) -> None:
        """The driver stages pageable memory before it returns, so this need not wait for the stream."""
        self.call(self.api.cuMemcpyHtoDAsync, target, data, len(data), self._stream)

    def download(self, target: int, source: int, nbytes: int) -> None:
        needs_host()
        self.call(self.api.cuMemcpyDtoH, target, source, nbytes)

    def synchronize(self) -> None:
        with self.capturing:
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
