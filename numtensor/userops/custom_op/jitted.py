"""Looks into a user's jitted function, and makes copies of it with other options."""

from __future__ import annotations

import inspect
from types import CellType, CodeType, FunctionType
from typing import Any

# Through these, Numba lets a kernel write to a read-only array.
_LOOPHOLES = frozenset(("atomic", "ctypes", "fill_diagonal", "flat", "nditer", "place", "put", "putmask"))


def python_function(kernel: Any) -> Any:
    return getattr(kernel, "py_func", None) or kernel.fn  # the simulator's kernels have the second


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def may_write_to_inputs(kernel: Any) -> bool:
    """Whether the kernel, or a jitted function that it calls by name, mentions one of the loopholes."""
    functions = [python_function(kernel)]
    for function in functions:
        names = _names(function.__code__)
        if names & _LOOPHOLES:
            return True
        values = [function.__globals__.get(name) for name in names]
        values += inspect.getclosurevars(function).nonlocals.values()
        functions += {python_function(each) for each in values if device_of(each)}.difference(functions)
    return False


def jitted_like(kernel: Any, function: Any, **options: Any) -> Any:
    import numba

    return numba.jit(locals=kernel.locals, **kernel.targetoptions | options)(function)


def with_bounds_checks(kernel: Any, copies: dict[Any, Any]) -> Any:
    """A copy of a CPU kernel that checks its indices, and calls such copies of the jitted functions that it names."""
    if kernel not in copies:
        own = kernel.py_func
        scope = dict(own.__globals__)
        cells = tuple(CellType(each.cell_contents) for each in own.__closure__ or ())
        function = FunctionType(own.__code__, scope, own.__name__, own.__defaults__, cells)
        copies[kernel] = jitted_like(kernel, function, boundscheck=True, parallel=False)
        for name in _names(own.__code__):
            if device_of(scope.get(name)) == "cpu":
                scope[name] = with_bounds_checks(scope[name], copies)
        for cell in cells:
            if device_of(cell.cell_contents) == "cpu":
                cell.cell_contents = with_bounds_checks(cell.cell_contents, copies)
    return copies[kernel]


def device_of(kernel: Any) -> str | None:
    """The device of a function under `@njit` or `@cuda.jit`. Asking does not import Numba."""
    return {"CPUDispatcher": "cpu", "CUDADispatcher": "cuda", "FakeCUDAKernel": "cuda"}.get(type(kernel).__name__)
