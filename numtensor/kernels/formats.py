"""Which dtypes the kernels compute with, and the constants that they need for each float.

A kernel's builder gets a dtype by name, and looks it up here. So a dtype that is not listed is refused, and is never
taken for another of its size or kind. Kernels that only move elements go by size, and take any dtype.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from numtensor.base.dtypes import BY_NAME, dtype, float32, float64, int8, int16, int32, int64, uint8


class FloatFormat(NamedTuple):
    scalar: Any  # NumPy's type, which Numba also takes
    # The squares of numbers between 1 / `large` and `large` are normal numbers, and so are their sums.
    large: float
    rescale: float  # multiplying or dividing by it brings any other number to where its square is normal
    libdevice_prefix: str  # of CUDA's operations that round once, as in `fadd_rn`


_FLOAT_FORMATS = {
    float32: FloatFormat(np.float32, large=2.0**50, rescale=2.0**100, libdevice_prefix="f"),
    float64: FloatFormat(np.float64, large=2.0**450, rescale=2.0**600, libdevice_prefix="d"),
}
FLOATS = tuple(_FLOAT_FORMATS)
COMPLEX = (BY_NAME["complex64"], BY_NAME["complex128"])  # a primitive that needs an order refuses them itself
NUMBERS = (uint8, int8, int16, int32, int64, *FLOATS, *COMPLEX)
COMPUTED = (BY_NAME["bool"], *NUMBERS)
# Only a kernel that converts them with `scalar.halves` may take these. Any other would see them as uint16s.
HALVES = (BY_NAME["float16"], BY_NAME["bfloat16"])
ELEMENTWISE = (*COMPUTED, *HALVES)  # of pointwise and fused kernels, and of reductions


def no_kernel(element: dtype, among: Collection[dtype] = COMPUTED) -> TypeError:
    remedy = f"; convert to {' or '.join(each.name for each in among)}" if among else ""
    return TypeError(f"there is no kernel for dtype {element.name}{remedy}")


def require_kernel(element: dtype, among: Collection[dtype] = COMPUTED) -> dtype:
    if element not in among:
        raise no_kernel(element, among)
    return element


def kernel_dtype(name: str, among: Collection[dtype] = COMPUTED) -> dtype:
    """The dtype of this name, if it is `among` those that the kernel is written for."""
    return require_kernel(BY_NAME[name], among)


def float_format(name: str) -> FloatFormat:
    return _FLOAT_FORMATS[kernel_dtype(name, FLOATS)]
