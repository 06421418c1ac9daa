"""Gives machine code to CPython as built-in functions and types, through its stable C API."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_void_p, py_object
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
OBJECT_HEADER = object.__basicsize__
_METH_NOARGS, _METH_FASTCALL = 0x04, 0x80
_TP_DEALLOC = 52
_TP_MEMBERS = 72
_OBJECT_MEMBER = 16
_NO_CONSTRUCTOR = 1 << 7


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))


class _PyMemberDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("kind", c_int), ("offset", c_ssize_t), ("flags", c_int), ("doc", c_char_p))


class _PyTypeSlot(ctypes.Structure):
    _fields_ = (("number", c_int), ("value", c_void_p))


class _PyTypeSpec(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("size", c_int), ("item_size", c_int), ("flags", c_int), ("slots", c_void_p))


@cache
def api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def immortal(value: T) -> T:
    """Keep an object even while Python shuts down, since machine code points into it."""
    api("Py_IncRef", None, py_object)(value)
    return value


def lasting_zeros(nbytes: int) -> int:
    """The address of memory that is never freed, at the start of a cache line."""
    return int(api("PyMem_RawCalloc", c_size_t, c_size_t, c_size_t)(1, nbytes + 64) + 63) & -64


@cache
def _method(code: int, flags: int) -> int:
    return ctypes.addressof(immortal(_PyMethodDef(b"kernel", code, flags, None)))


def builtin(code: int, own: Any, flags: int = _METH_FASTCALL) -> Callable[..., Any]:
    """A function that runs `code(own, arguments, count)`."""
    return api("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)(_method(code, flags), own, None)


def maker(cls: type[T]) -> Callable[[], T]:
    """`object.__new__(cls)` in half the time."""
    return builtin(ctypes.cast(ctypes.pythonapi.PyType_GenericAlloc, c_void_p).value or 0, cls, _METH_NOARGS)


def native_type(name: str, fields: tuple[str, ...], release: int) -> Any:
    """A type whose objects machine code makes and `release` frees. A word for each field follows their header."""
    places = [_PyMemberDef(each.encode(), _OBJECT_MEMBER, OBJECT_HEADER + 8 * i) for i, each in enumerate(fields)]
    members = immortal((_PyMemberDef * (len(places) + 1))(*places))
    slots = (_PyTypeSlot * 3)(_PyTypeSlot(_TP_DEALLOC, release), _PyTypeSlot(_TP_MEMBERS, ctypes.addressof(members)))
    spec = immortal(
        _PyTypeSpec(name.encode(), OBJECT_HEADER + 8 * len(fields), 0, _NO_CONSTRUCTOR, ctypes.addressof(slots))
    )
    return immortal(api("PyType_FromSpec", py_object, c_void_p)(ctypes.addressof(spec)))
