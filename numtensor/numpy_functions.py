"""NumPy's functions on tensors.

NumPy hands some of them to a method of the same name, but a tensor's `max(axis)` also gives indices, its `std` is
unbiased, and so on. Those functions get arrays instead, so that each has NumPy's meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from numtensor.core.tensor import Tensor

_GET_ARRAYS = {
    np.all, np.amax, np.amin, np.any, np.flip, np.max, np.mean, np.min, np.moveaxis, np.nonzero, np.prod, np.rollaxis,
    np.rot90, np.size, np.std, np.sum, np.var,
}  # fmt: skip
_ANY_ARRAY = np.empty(0)


def array_function(
    self: Tensor, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    if function in _GET_ARRAYS:
        return function(*map(_as_array, args), **{name: _as_array(value) for name, value in kwargs.items()})
    return _ANY_ARRAY.__array_function__(function, (), args, kwargs)  # NumPy's own implementation


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value
