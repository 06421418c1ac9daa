"""Turns planned stages into a callable that takes addresses and Python numbers."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache as memoize
from typing import Any, NamedTuple

from numtensor import dtypes
from numtensor.kernels.cpu import abi, cache, threads
from numtensor.kernels.cpu.capacity import may_fit, out_of_memory

Run = Callable[..., Any]
THREADED_WORK = 1 << 17  # bytes moved, or their equal in arithmetic, from which a second thread pays
_METH_O, _METH_FASTCALL = 0x08, 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Stage(NamedTuple):
    kernel: int
    plan: Sequence[int]
    blocks: int = 1
    work: int = 0


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@memoize
def _definition(name: str, flags: int) -> int:
    definition = _MethodDef(name.encode(), cache.address(f"launcher.{name}"), flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # built-ins point into it until the process ends
    return ctypes.addressof(definition)


def bytearray_address() -> Callable[[bytearray], int]:
    return _new_builtin(_definition("address_of", _METH_O), None, None)


def program(stages: Iterable[Stage], scalars: dict[int, dtypes.dtype] | None = None, scratch: int = 0) -> Run:
    """The stages as one call. `scalars` gives the dtype of each operand that is passed as a number."""
    if not may_fit(scratch):
        raise out_of_memory(scratch)
    code = array("q", [0] * abi.PROGRAM_WORDS)
    code[abi.SCRATCH] = scratch
    for position, dtype in (scalars or {}).items():
        assert position < abi.MAX_SCALARS
        kind = {dtypes.float32: abi.FLOAT32, dtypes.float64: abi.FLOAT64}.get(dtype, abi.INTEGER)
        code[abi.SCALARS] |= kind << 2 * position
    for kernel, plan, blocks, work in stages:
        spread = 0
        if work >= THREADED_WORK:
            code[abi.RELEASES_GIL] = 1
            if blocks > 1:
                code[abi.POOL], spread = threads.pool(), cache.address("pool.spread")
        code.extend((abi.STAGE_WORDS + len(plan), kernel, blocks, spread))
        code.extend(plan)
        code[abi.STAGES] += 1
    return _new_builtin(_definition("launch", _METH_FASTCALL), code.tobytes(), None)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def flat(dims: Iterable[Sequence[int]]) -> list[int]:
    return [word for dim in dims for word in dim]
