"""float16 and bfloat16 for Python's numbers and NumPy's arrays. `kernels.scalar.halves` has the same for kernels."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from numtensor.base.dtypes import bfloat16, dtype, finfo


def nearest(number: float, to: dtype) -> float:
    """The value of a 16-bit dtype that is nearest to `number`, with ties to even."""
    if not math.isfinite(number):
        return number
    facts = finfo(to)
    leading = math.ldexp(0.5, math.frexp(number)[1])
    step = max(leading, facts.smallest_normal) * facts.eps
    size = round(abs(number) / step) * step
    return math.copysign(size if size <= facts.max else math.inf, number)


def bits_of(number: float, to: dtype) -> int:
    """The 16 bits of `nearest(number, to)`."""
    value = nearest(number, to)
    return int.from_bytes(struct.pack("<f", value)[2:] if to is bfloat16 else struct.pack("<e", value), "little")


def widened_array(stored: np.ndarray[Any, Any], element: dtype) -> np.ndarray[Any, Any]:
    """A float32 copy of an array of 16-bit items, which are `element`s whatever NumPy calls them."""
    if element is not bfloat16:
        return stored.view(np.float16).astype(np.float32)
    upper_halves = stored.view(np.uint16).astype(np.uint32)
    upper_halves <<= 16
    return upper_halves.view(np.float32)
