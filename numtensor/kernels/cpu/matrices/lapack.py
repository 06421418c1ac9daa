"""SciPy's LAPACK, for each matrix of a stack.

    call("potrf", "L", n, by_columns(a), n, info)

Arguments are as in LAPACK's manual. An array has a leading dim, and holds one argument for each matrix. The calls are
made from machine code, and shared among our threads. LAPACK's own threads would compete with those, so they only serve
large matrices of which there are too few to share.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import threading
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import system
from numtensor.base.interrupts import Undoable, temporarily, uninterrupted
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache as kernel_cache
from numtensor.kernels.cpu.runtime import capacity, cpython, threads
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.stacks import on_large_stack

Array = np.ndarray[Any, Any]
SMALL_SIDE = 32  # up to here any LAPACK uses one thread, and a stack of 128 KiB is enough
THREADED_SIDE = 256  # from here on LAPACK's threads pay
MOST_ELEMENTS = 2**31 - 1  # it counts in 32 bits
_IN_PLAN, _IN_SCRATCH = -1, -2  # as in `native.lapack`
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_COMPLEX_NAMES = {"syevd": "heevd", "orgqr": "ungqr"}

# LAPACK has one count of threads for the process. And a child of a fork must not inherit its locks while they are held.
_lock = threading.RLock()
system.hold_across_fork(_lock)


class Scratch(NamedTuple):
    """Memory for the routine's own use. Without a length it stands for two arguments, as WORK and LWORK are."""

    element: np.dtype[Any]
    length: int | None = None


class Failure(Exception):
    """Arguments: the position of a matrix in its stack, and what is wrong with it."""


def require(holds: Array, complaint: str) -> None:
    """`holds` has a leading dim for the matrices."""
    if not holds.all():
        raise Failure(int(holds.reshape(len(holds), -1).all(1).argmin()), complaint)


def new(count: int, shape: tuple[int, ...], element: Any) -> Array:
    """A stack of vectors, or of matrices that are stored by columns."""
    capacity.require(count * (shape[0] * shape[-1] if shape[1:] else shape[0]) * np.dtype(element).itemsize)
    stack = np.empty((count, *shape[::-1]), element)
    return stack.mT if shape[1:] else stack


def by_columns(a: Array) -> Array:
    """A copy that LAPACK can overwrite."""
    copy = new(len(a), a.shape[1:], a.dtype)
    copy[...] = a
    return copy


def _import() -> Any:
    tracer = sys.gettrace()
    sys.settrace(None)  # `compile` would follow the import, and take it for a change of state
    try:
        return importlib.import_module("scipy.linalg.cython_lapack")
    finally:
        sys.settrace(tracer)


@cache
def _library() -> Any:
    with _lock:
        return uninterrupted(on_large_stack, _import)


@cache
def _thread_controls() -> tuple[Any, Any] | None:
    """The functions that get and set LAPACK's count of threads, if it is OpenBLAS as in SciPy's wheels."""
    library = ctypes.CDLL(_library().__file__)
    for prefix in ("scipy_openblas", "openblas"):
        if hasattr(library, f"{prefix}_set_num_threads"):
            return getattr(library, f"{prefix}_get_num_threads"), getattr(library, f"{prefix}_set_num_threads")
    return None


def _address(name: str) -> int:
    capsule = _library().__pyx_capi__[name]
    signature = cpython.api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    return int(
        cpython.api("PyCapsule_GetPointer", ctypes.c_ssize_t, ctypes.py_object, ctypes.c_char_p)(capsule, signature)
    )


def too_large() -> RuntimeError:
    return RuntimeError("the matrix is too large for LAPACK, which counts in 32 bits; try svd_lowrank, or blocks")


def _with_lengths(routine: int, arguments: tuple[Any, ...]) -> list[Any]:
    """The arguments, with each Scratch that has no length replaced by the two that the routine asks for."""
    asked = [each for each in arguments if isinstance(each, Scratch) and each.length is None]
    if not asked:
        return list(arguments)
    cells: list[Array] = []
    answers = []
    for each in arguments:
        if isinstance(each, Scratch) and each.length is None:
            answers.append(np.zeros(2, each.element))
            cells += [answers[-1], np.array([-1], np.int32)]
        else:
            cells.append(np.array([_constant(each), 0], np.int32) if isinstance(each, (str, int)) else np.zeros(2))
    ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * len(cells))(routine)(*[cell.ctypes.data for cell in cells])
    complete: list[Any] = []
    for each in arguments:
        if isinstance(each, Scratch) and each.length is None:
            length = int(float(answers.pop(0)[0].real) * (1 + 2**-20)) + 1  # a float32 may have rounded it down
            if not 0 < length <= MOST_ELEMENTS:
                raise too_large()
            complete += [each._replace(length=length), length]
        else:
            complete.append(each)
    return complete


def _constant(argument: str | int) -> int:
    return ord(argument) if isinstance(argument, str) else argument


@lru_cache(maxsize=1024)
def _program(name: str, count: int, work: int, is_shared: bool, arguments: tuple[Any, ...]) -> Run:
    """In `arguments` an array is given as (its step in bytes,)."""
    routine = _address(name)
    complete = _with_lengths(routine, arguments)
    places: list[int] = []
    constants: list[int] = []
    scratch_bytes = arrays = 0
    for each in complete:
        if isinstance(each, Scratch):
            places += [_IN_SCRATCH, scratch_bytes, 0]
            scratch_bytes += 64 * ceil_div((each.length or 1) * each.element.itemsize, 64)
        elif isinstance(each, tuple):
            places += [arrays, 0, each[0]]
            arrays += 1
        else:
            places += [_IN_PLAN, 8 * (3 + 3 * len(complete) + len(constants)), 0]
            constants.append(_constant(each))
    capacity.require(scratch_bytes * (min(count, threads.get_num_threads()) if is_shared else 1))
    plan = [routine, scratch_bytes, len(complete), *places, *constants]
    kernel = kernel_cache.address("lapack.each_matrix")
    if is_shared:
        return program([Stage(kernel, plan, count, work * count)])
    stages = [Stage(kernel, plan, count, 0), Stage(kernel, plan, 0, work * count)]  # the second only releases the GIL
    return program(stages)


def call(name: str, *arguments: Any) -> None:
    """`name` lacks the letter for the dtype, which is that of the first array. That is the matrix."""
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]
    count, rows, columns = arrays[0].shape
    elements = max([each.size for each in arrays]) // count
    if elements > MOST_ELEMENTS:
        raise too_large()
    element = arrays[0].dtype
    name = _PREFIXES[element.char] + (_COMPLEX_NAMES.get(name, name) if element.kind == "c" else name)
    is_small = elements <= SMALL_SIDE**2
    controls = _thread_controls()
    suits_our_threads = elements < THREADED_SIDE**2 or count >= threads.get_num_threads()
    is_shared = is_small or (suits_our_threads and controls is not None)
    work = elements * element.itemsize * (8 + min(rows, columns) // 4)
    described = tuple([(each.strides[0],) if isinstance(each, np.ndarray) else each for each in arguments])
    launch = partial(_program(name, count, work, is_shared, described), *[each.ctypes.data for each in arrays])
    with _lock:
        changes = []
        if controls is not None:
            get_count, set_count = controls
            before = get_count()
            wanted = 1 if is_shared else min(before, threads.get_num_threads())
            changes = [Undoable(partial(set_count, wanted), partial(set_count, before))] if wanted != before else []
        with temporarily(*changes):
            if is_small:
                launch()
            else:
                on_large_stack(launch)
