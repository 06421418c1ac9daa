"""Numba's types for the dtypes that a builder gets by name. Each refuses a dtype that has no kernels."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numba

from numtensor.base.dtypes import dtype
from numtensor.kernels.formats import COMPUTED, ELEMENTWISE, FLOATS, kernel_dtype


def element_type(name: str, among: Collection[dtype] = COMPUTED) -> Any:
    """The type of an element in memory."""
    return numba.from_dtype(kernel_dtype(name, among).storage)


def float_type(name: str) -> Any:
    return element_type(name, FLOATS)


def accumulator_type(name: str) -> Any:
    return element_type(kernel_dtype(name, ELEMENTWISE).accumulator.name)


def bits_type(size: int) -> Any:
    """The type for elements of that many bytes that are only moved."""
    if size == 16:
        return numba.complex128  # as an integer it would have to be aligned to 16 bytes, which NumPy does not promise
    if size not in (1, 2, 4, 8):
        raise TypeError(f"there is no kernel for elements of {size} bytes")
    return getattr(numba, f"uint{8 * size}")
