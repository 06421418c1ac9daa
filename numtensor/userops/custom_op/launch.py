"""Runs a user's Numba kernel on arrays over raw addresses: contiguous, read-only inputs and a zeroed output."""

from __future__ import annotations

import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from numtensor.base.layout import Layout, contiguous
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.kernels.stacks import on_large_stack
from numtensor.userops.custom_op.jitted import (
    device_of,
    jitted_like,
    may_write_to_inputs,
    python_function,
    with_bounds_checks,
)

# Under `check_op`: every run is on copies that are compared afterwards, and every index is checked.
checks_every_run: ContextVar[bool] = ContextVar("checks_every_run", default=False)


class UserKernel:
    """A user's `kernel(out, *args)` for the CPU."""

    device = "cpu"

    def __init__(self, jitted: Any) -> None:
        self.given = jitted
        self.function = python_function(jitted)
        self.name = self.function.__name__
        self.signature = inspect.signature(self.function)

    def _jit(self) -> Any:
        return jitted_like(self.given, self.function)

    @cached_property
    def _compiled(self) -> Any:
        """Signatures that the user spelled out would refuse read-only arrays."""
        return self.given if getattr(self.given, "_can_compile", True) else self._jit()

    @cached_property
    def _bounds_checked(self) -> Any:
        return with_bounds_checks(self.given, {})

    @cached_property
    def _may_write_to_inputs(self) -> bool:
        return may_write_to_inputs(self.given)

    def array(self, layout: Layout, address: int, readonly: bool) -> Any:
        array = as_array(layout, address, None, readonly)
        if readonly and not layout.numel:
            array.flags.writeable = False
        return array

    def content(self, layout: Layout, address: int) -> bytes:
        """The bytes of a contiguous array on the device."""
        return as_array(layout, address).tobytes()

    def launch(self, arguments: Sequence[Any], grid: Any, may_compile: bool) -> None:
        jitted = self._bounds_checked if checks_every_run.get() else self._compiled
        if (on_large_stack(jitted, *arguments) if may_compile else jitted(*arguments)) is not None:
            raise TypeError(f"kernel {self.name} returns a value; it must write its result to its first argument")

    def planned(self, out: Layout, operands: Sequence[Any], depth: int, grid: Any) -> Run:
        """`run(out, *operands)`, with one launch for each index of the first `depth` dims.

        An operand is a Layout, or else a function that gives the kernel's value for a number.
        """
        backend = BACKENDS[self.device]
        if not out.numel:
            return lambda *_: None
        clear = backend.copy.copy(out, None)
        result = out.resized(out.shape[depth:])
        inputs = [_Input(self, place, each, depth) for place, each in enumerate(operands) if type(each) is Layout]
        numbers = [(place, each) for place, each in enumerate(operands) if type(each) is not Layout]
        samples = out.shape[:depth]
        may_write_to_inputs = self._may_write_to_inputs
        is_first = True

        def run(target: int, *values: Any) -> None:
            nonlocal is_first
            may_compile = is_first or checks_every_run.get()
            # A checked input is a copy, whose content is compared afterwards.
            checks_inputs = may_compile or may_write_to_inputs
            arguments = list(values)
            for place, converted in numbers:
                arguments[place] = converted(values[place])
            clear(target, 0)
            for index in np.ndindex(samples) if depth else ((),):
                copies = [each.enter(arguments, values, index, checks_inputs) for each in inputs]
                try:
                    self.launch([self.array(result, target, False), *arguments], grid, may_compile)
                except Exception as error:
                    error.add_note(
                        f"In kernel {self.name}, whose input arrays are read-only and whose output is first."
                    )
                    raise
                for each, copy in zip(inputs, copies) if checks_inputs else ():
                    each.check_unchanged(*copy)
                target += result.nbytes
            is_first = False

        return run


class _Input:
    """One sample of a tensor operand, as the kernel sees it."""

    def __init__(self, kernel: UserKernel, place: int, layout: Layout, depth: int) -> None:
        self.kernel = kernel
        self.place = place
        self.backend = BACKENDS[kernel.device]
        self.steps = [stride * layout.dtype.itemsize for stride in layout.strides[:depth]]
        self.given = layout.restrided(layout.shape[depth:], layout.strides[depth:])
        self.packed = contiguous(self.given.shape, layout.dtype, layout.device)

    @cached_property
    def pack(self) -> Run:
        return self.backend.copy.copy(self.packed, self.given)

    def enter(self, arguments: list[Any], values: Sequence[Any], index: Sequence[int], checks_inputs: bool) -> Any:
        """Puts the array among `arguments`. The result holds a copy's memory and, if it is checked, its content."""
        address = values[self.place]
        copy = None
        if index:
            address += sum(i * step for i, step in zip(index, self.steps))
        if checks_inputs or not self.given.is_contiguous:
            copy = self.backend.memory.allocate(self.packed.nbytes)
            self.pack(copy.address, address)
            address = copy.address
        arguments[self.place] = self.kernel.array(self.packed, address, True)
        return copy, self.kernel.content(self.packed, address) if checks_inputs else None

    def check_unchanged(self, copy: Any, content: bytes) -> None:
        if self.kernel.content(self.packed, copy.address) != content:
            name = list(self.kernel.signature.parameters)[1 + self.place]
            raise RuntimeError(f"kernel {self.kernel.name} wrote to its input {name}; it may write only to its output")


class UserCudaKernel(UserKernel):
    """A user's `@cuda.jit` kernel. It goes to the legacy default stream, like all our work."""

    device = "cuda"

    @cached_property
    def _target(self) -> Any:
        return importlib.import_module("numtensor.kernels.cuda.native.target")

    @cached_property
    def _simulator(self) -> Any:
        return importlib.import_module("numtensor.kernels.cuda.runtime.simulator")

    def _jit(self) -> Any:
        return type(self.given)(self.function, targetoptions=self.given.targetoptions)

    def array(self, layout: Layout, address: int, readonly: bool) -> Any:
        element = layout.dtype.numpy
        if self._target.SIMULATED:
            memory = self._simulator.span(address, layout.nbytes).view(element).reshape(layout.shape)
            memory.flags.writeable = not readonly
            return self._target.cuda.devicearray.FakeCUDAArray(memory)
        described = {"version": 3, "shape": layout.shape, "typestr": element.str, "data": (address, readonly)}
        array = self._target.cuda.from_cuda_array_interface(described)
        array._numba_type_ = array._numba_type_.copy(readonly=readonly)  # it ignores the flag above
        return array

    def content(self, layout: Layout, address: int) -> bytes:
        host = np.empty(layout.nbytes, np.uint8)
        if layout.nbytes:
            BACKENDS["cuda"].faults.download(host.ctypes.data, address, layout.nbytes)
        return host.tobytes()

    def launch(self, arguments: Sequence[Any], grid: Any, may_compile: bool) -> None:
        BACKENDS["cuda"].recording.needs_host()
        if grid is None:
            threads = self._target.THREADS
            grid = -(-math.prod(arguments[0].shape) // threads), threads
        with self._simulator.running if self._target.SIMULATED else self._target.row_stack():
            if may_compile:
                on_large_stack(self._compiled[grid], *arguments)
            else:
                self._compiled[grid](*arguments)


def kernels_by_device(what: str, given: Any) -> dict[str, UserKernel]:
    """From one kernel, or a tuple with one for each device."""
    found: dict[str, UserKernel] = {}
    classes: dict[str, Callable[[Any], UserKernel]] = {"cpu": UserKernel, "cuda": UserCudaKernel}
    for each in given if isinstance(given, (tuple, list)) and given else [given]:
        device = device_of(each)
        if device is None:
            raise TypeError(f"custom_op: {what} must be under @numba.njit or @cuda.jit, but is a {type(each).__name__}")
        if device in found:
            raise ValueError(f"custom_op: {what} has two functions for {device}; give one for each device")
        found[device] = classes[device](each)
    return found
