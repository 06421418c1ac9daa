"""What a program logs, as NumPy's arrays and Python's numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array, read


def as_array(value: Any, what: str) -> Array:
    array = read(value, f"logging {what}") if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind == "c":
        raise TypeError(f"TensorBoard shows no complex numbers; log the abs(), real or imag of {what}")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must be a tensor, an array or numbers, not {type(value).__name__}")
    return array


def as_number(value: Any, what: str) -> Any:
    array = as_array(value, what)
    if array.size != 1:
        raise ValueError(f"{what} must be one number, but has shape {list(array.shape)}")
    return array.item()
