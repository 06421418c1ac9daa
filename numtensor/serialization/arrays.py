"""NumPy's dtypes and arrays, from text and bytes that nobody vouches for."""

from __future__ import annotations

import datetime
import pathlib
import re
import sys
from typing import Any

import numpy as np

from numtensor.base.dtypes import NAMES_IN_FILES
from numtensor.interop.exchange import Array
from numtensor.serialization.tensors import CheckpointError, expect, extents

# Numbers, strings, times and objects. Records are left out, and so are long doubles, which differ between machines.
_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16|[SU]\d{1,8}|[Mm]8(\[([1-9]\d{0,8})?[A-Za-z]{1,2}\])?|O[48]?)")
# What an array of objects may hold. NumPy frees nested ones by recursion, which a file could take off the stack.
_OBJECTS = (type(None), str, bytes, int, float, np.generic, pathlib.PurePath, datetime.date)
# What a configuration holds after `dtype=np.float32`.
SCALAR_TYPES = {names.numpy: getattr(np, names.numpy) for names in NAMES_IN_FILES.values() if names.numpy}


def is_plain(dtype: np.dtype[Any]) -> bool:
    return _DTYPE.fullmatch(dtype.str) is not None


def holds_plain_objects(items: list[Any]) -> bool:
    return all(not item.dtype.hasobject if type(item) is np.ndarray else isinstance(item, _OBJECTS) for item in items)


def dtype_named(code: Any) -> np.dtype[Any]:
    if not _DTYPE.fullmatch(expect(code, str, "a NumPy dtype")):
        raise CheckpointError(f"it holds NumPy values of dtype {code[:20]}; numbers, strings and times are allowed")
    return np.dtype("O" if "O" in code else code)


def array_of(content: Any, dtype: Any, shape: Any, order: str = "C") -> Array:
    """A new array in native byte order, from bytes, or for objects from a list."""
    if not isinstance(dtype, np.dtype):
        raise CheckpointError(f"it is damaged: a NumPy dtype is of type {type(dtype).__name__}")
    if dtype.hasobject:
        if not holds_plain_objects(expect(content, list, "an array's items")):
            raise CheckpointError("it holds a NumPy array of dtype O8 with containers or other objects; make it a list")
        flat = np.fromiter(content, object)
    elif not dtype.itemsize:  # only the scalar of an empty string has no bytes
        flat = np.zeros(1, dtype)
    else:
        flat = np.frombuffer(expect(content, (bytes, bytearray), "an array's data"), dtype)
        flat = flat.view(np.uint8) != 0 if dtype.kind == "b" else flat.astype(dtype.newbyteorder("="))
    if dtype.kind == "U" and flat.view(np.uint32).max(initial=0) > sys.maxunicode:
        raise CheckpointError("it is damaged: a NumPy string holds a number that is no character")
    return flat.reshape(extents(shape, "an array's shape"), order="F" if order == "F" else "C")
