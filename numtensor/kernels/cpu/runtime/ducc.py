"""DUCC's Fourier transforms, through the C function that the package rocket-fft builds around them.

Importing that package would import Numba and `scipy.fft`, so only its shared library is loaded. The library has a
number for the version of its interface, and `pyproject.toml` allows only releases with the one described here.
"""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import os
import struct
from collections.abc import Sequence
from functools import cache

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints
from numtensor.kernels.planning.fourier import Transform

INTERFACE_VERSION = 1
REQUIREMENT = "rocket-fft>=0.4.1,<0.5"
OUT_OF_MEMORY = 16  # a status
OPTION_WORDS = 10
DATA, SHAPE = 4, 5  # words of an array's description, which ends with the shape and the strides in bytes
INT64 = 4  # the type code of a list of axes
_TYPE_CODES = {dtypes.float32: 9, dtypes.float64: 10, dtypes.complex64: 11, dtypes.complex128: 12}
_KINDS = {"fft": 0, "ifft": 0, "rfft": 1, "irfft": 2}
_FORWARD = 1
_LENGTHS_FROM_OUTPUT = 4
_EXPLICIT_SCALE = 3


def _load(module: str) -> ctypes.CDLL:
    package = importlib.util.find_spec("rocket_fft")
    found = package and importlib.machinery.PathFinder.find_spec(module, package.submodule_search_locations)
    library = ctypes.CDLL(found.origin) if found else None
    if library is None or not hasattr(library, "rf_abi_version") or library.rf_abi_version() != INTERFACE_VERSION:
        raise ImportError(f"Fourier transforms need the package rocket-fft: pip install '{REQUIREMENT}'")
    return library


@cache
def execute() -> int:
    """The address of `rf_execute(options, source, target, rank, lengths, axes)`, which returns a status."""
    # Our own threads share the work. DUCC would start one for each core all the same, and again after every fork.
    os.environ.setdefault("DUCC0_NUM_THREADS", "1")
    library = _load("_rocket_fft_numba")
    if library.rf_cpu_supports_avx2():
        library = _load("_rocket_fft_numba_avx2")
    return ctypes.cast(library.rf_execute, ctypes.c_void_p).value or 0


def options(transform: Transform, source: dtype, target: dtype) -> Ints:
    flags = _LENGTHS_FROM_OUTPUT | _FORWARD * (transform.kind in ("fft", "rfft"))
    (scale,) = struct.unpack("q", struct.pack("d", transform.scale))
    unused = 0, 0
    one_thread = 1, True
    types = _TYPE_CODES[source], _TYPE_CODES[target]
    return _KINDS[transform.kind], flags, *types, _EXPLICIT_SCALE, scale, *unused, *one_thread


def array(shape: Sequence[int], strides: Sequence[int], element: dtype) -> Ints:
    """The description of an array, which is that of Numba. Its address is still to be filled in."""
    unread = 0, 0, 0  # two owners, and the number of elements
    return *unread, element.itemsize, 0, *shape, *(stride * element.itemsize for stride in strides)
