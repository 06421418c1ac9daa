"""Runs a user's Numba kernel on arrays over raw addresses: contiguous, read-only inputs and a zeroed output."""

from __future__ import annotations

import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from numtensor.base.layout import Layout, contiguous
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.kernels.stacks import on_large_stack

# Under `check_op`: every run is on copies that are compared afterwards, and every index is checked.
strictly: ContextVar[bool] = ContextVar("strictly", default=False)
# Through these, Numba lets a kernel write to a read-only array.
_LOOPHOLES = frozenset(("atomic", "ctypes", "fill_diagonal", "flat", "nditer", "place", "put", "putmask"))


def _python_function(kernel: Any) -> Any:
    return getattr(kernel, "py_func", None) or kernel.fn  # the simulator's kernels have the second


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _mentions_loophole(kernel: Any) -> bool:
    """Whether the kernel, or a jitted function that it calls by name, does."""
    functions = [_python_function(kernel)]
    for function in functions:
        names = _names(function.__code__)
        if names & _LOOPHOLES:
            return True
        values = [function.__globals__.get(name) for name in names]
        values += inspect.getclosurevars(function).nonlocals.values()
        functions += {_python_function(each) for each in values if device_of(each)}.difference(functions)
    return False


def _jitted_like(kernel: Any, function: Any, **options: Any) -> Any:
    import numba

    return numba.jit(locals=kernel.locals, **kernel.targetoptions | options)(function)


def _with_bounds_checks(kernel: Any, copies: dict[Any, Any]) -> Any:
    """A copy of a CPU kernel that checks its indices, and calls such copies of the jitted functions that it names."""
    if kernel not in copies:
        own = kernel.py_func
        scope, cells = dict(own.__globals__), tuple(CellType(each.cell_contents) for each in own.__closure__ or ())
        function = FunctionType(own.__code__, scope, own.__name__, own.__defaults__, cells)
        copies[kernel] = _jitted_like(kernel, function, boundscheck=True, parallel=False)
        for name in _names(own.__code__):
            if device_of(scope.get(name)) == "cpu":
                scope[name] = _with_bounds_checks(scope[name], copies)
        for cell in cells:
            if device_of(cell.cell_contents) == "cpu":
                cell.cell_contents = _with_bounds_checks(cell.cell_contents, copies)
    return copies[kernel]


def device_of(kernel: Any) -> str | None:
    """The device of a function under `@njit` or `@cuda.jit`. Asking does not import Numba."""
    return {"CPUDispatcher": "cpu", "CUDADispatcher": "cuda", "FakeCUDAKernel": "cuda"}.get(type(kernel).__name__)


class Kernel:
    """A user's `kernel(out, *args)` for the CPU."""

    device = "cpu"

    def __init__(self, jitted: Any) -> None:
        self.given, self.function = jitted, _python_function(jitted)
        self.name, self.signature = self.function.__name__, inspect.signature(self.function)

    def _jit(self) -> Any:
        return _jitted_like(self.given, self.function)

    @cached_property
    def _usual(self) -> Any:
        """Signatures that the user spelled out would refuse read-only arrays."""
        return self.given if getattr(self.given, "_can_compile", True) else self._jit()

    @cached_property
    def _bounds_checked(self) -> Any:
        return _with_bounds_checks(self.given, {})

    @cached_property
    def _distrusted(self) -> bool:
        return _mentions_loophole(self.given)

    def array(self, layout: Layout, address: int, readonly: bool) -> Any:
        array = as_array(layout, address, None, readonly)
        if readonly and not layout.numel:
            array.flags.writeable = False
        return array

    def content(self, layout: Layout, address: int) -> bytes:
        return as_array(layout, address).tobytes()

    def launch(self, arguments: Sequence[Any], grid: Any, may_compile: bool) -> None:
        jitted = self._bounds_checked if strictly.get() else self._usual
        if (on_large_stack(jitted, *arguments) if may_compile else jitted(*arguments)) is not None:
            raise TypeError(f"kernel {self.name} returns a value; it must write its result to its first argument")

    def planned(self, out: Layout, operands: Sequence[Any], depth: int, grid: Any) -> Run:
        """`run(out, *operands)`, with one launch for each index of the first `depth` dims.

        An operand is a Layout, or else a function that gives the kernel's value for a number.
        """
        backend = BACKENDS[self.device]
        if not out.numel:
            return lambda *_: None
        clear, result = backend.copy.copy(out, None), out.resized(out.shape[depth:])
        inputs = [_Input(self, place, each, depth) for place, each in enumerate(operands) if type(each) is Layout]
        numbers = [(place, each) for place, each in enumerate(operands) if type(each) is not Layout]
        samples, distrusted = out.shape[:depth], self._distrusted
        is_first = True

        def run(target: int, *values: Any) -> None:
            nonlocal is_first
            may_compile = is_first or strictly.get()
            watches = may_compile or distrusted
            arguments = list(values)
            for place, converted in numbers:
                arguments[place] = converted(values[place])
            clear(target, 0)
            for index in np.ndindex(samples) if depth else ((),):
                copies = [each.enter(arguments, values, index, watches) for each in inputs]
                try:
                    self.launch([self.array(result, target, False), *arguments], grid, may_compile)
                except Exception as error:
                    error.add_note(
                        f"In kernel {self.name}, whose input arrays are read-only and whose output is first."
                    )
                    raise
                for each, copy in zip(inputs, copies) if watches else ():
                    each.check_unchanged(*copy)
                target += result.nbytes
            is_first = False

        return run


class _Input:
    """One sample of a tensor operand, as the kernel sees it."""

    def __init__(self, kernel: Kernel, place: int, layout: Layout, depth: int) -> None:
        self.kernel, self.place, self.backend = kernel, place, BACKENDS[kernel.device]
        self.steps = [stride * layout.dtype.itemsize for stride in layout.strides[:depth]]
        self.given = layout.restrided(layout.shape[depth:], layout.strides[depth:])
        self.packed = contiguous(self.given.shape, layout.dtype, layout.device)

    @cached_property
    def pack(self) -> Run:
        return self.backend.copy.copy(self.packed, self.given)

    def enter(self, arguments: list[Any], values: Sequence[Any], index: Sequence[int], watches: bool) -> Any:
        """Puts the array among `arguments`. The result holds a copy's memory and, if it is watched, its content."""
        address, copy = values[self.place], None
        if index:
            address += sum(i * step for i, step in zip(index, self.steps))
        if watches or not self.given.is_contiguous:
            copy = self.backend.memory.allocate(self.packed.nbytes)
            self.pack(copy.address, address)
            address = copy.address
        arguments[self.place] = self.kernel.array(self.packed, address, True)
        return copy, self.kernel.content(self.packed, address) if watches else None

    def check_unchanged(self, copy: Any, content: bytes) -> None:
        if self.kernel.content(self.packed, copy.address) != content:
            name = list(self.kernel.signature.parameters)[1 + self.place]
            raise RuntimeError(f"kernel {self.kernel.name} wrote to its input {name}; it may write only to its output")


class CudaKernel(Kernel):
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
                on_large_stack(self._usual[grid], *arguments)
            else:
                self._usual[grid](*arguments)


def kernels_by_device(what: str, given: Any) -> dict[str, Kernel]:
    """From one kernel, or a tuple with one for each device."""
    found: dict[str, Kernel] = {}
    classes: dict[str, Callable[[Any], Kernel]] = {"cpu": Kernel, "cuda": CudaKernel}
    for each in given if isinstance(given, (tuple, list)) and given else [given]:
        device = device_of(each)
        if device is None:
            raise TypeError(f"custom_op: {what} must be under @numba.njit or @cuda.jit, but is a {type(each).__name__}")
        if device in found:
            raise ValueError(f"custom_op: {what} has two functions for {device}; give one for each device")
        found[device] = classes[device](each)
    return found
