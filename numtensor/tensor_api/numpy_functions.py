"""NumPy's functions on tensors.

NumPy hands some of them to a method of the same name, but a tensor's `max(axis)` also gives indices, its `std` is
unbiased, and so on. Those functions get arrays instead, so that each has NumPy's meaning. So do ufuncs, but for those
that stand for an operator with an array on its left.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.conversion import unwatched_array
from numtensor.operations.creation import as_tensor

_GET_ARRAYS = {
    np.all, np.amax, np.amin, np.any, np.flip, np.max, np.mean, np.min, np.moveaxis, np.nonzero, np.prod, np.rollaxis,
    np.rot90, np.size, np.std, np.sum, np.var,
}  # fmt: skip
_ANY_ARRAY = np.empty(0)
# NumPy turns `array + tensor` into `np.add(array, tensor)`. These are the tensor's methods that answer.
_ARITHMETIC = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__", np.power: "__rpow__", np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__", np.bitwise_or: "__ror__", np.bitwise_xor: "__rxor__", np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
}  # fmt: skip
_COMPARISONS = {
    np.equal: "__eq__", np.not_equal: "__ne__", np.less: "__gt__", np.less_equal: "__ge__", np.greater: "__lt__",
    np.greater_equal: "__le__",
}  # fmt: skip


def array_function(
    self: Tensor, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    if function in _GET_ARRAYS:
        return function(*map(_as_array, args), **{name: _as_array(value) for name, value in kwargs.items()})
    return _ANY_ARRAY.__array_function__(function, (), args, kwargs)  # NumPy's own implementation


def array_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and _is_operand(inputs[0]):
        left = inputs[0]
        if ufunc in _ARITHMETIC:
            return getattr(self, _ARITHMETIC[ufunc])(left)
        if ufunc in _COMPARISONS:  # here NumPy passes a scalar as an array of no dims
            return getattr(self, _COMPARISONS[ufunc])(left if left.ndim else left[()])
    targets = inputs[:1] if method == "at" else kwargs.get("out", ())
    if any(isinstance(each, Tensor) for each in targets):
        return NotImplemented  # no tape would hear of the write
    if targets and any(isinstance(each, Tensor) and has_derivatives(each) for each in inputs):
        raise RuntimeError(
            f"{ufunc.__name__}: an array cannot hold the derivative that this tensor needs. In place of "
            "`array += tensor` write `array = array + tensor` to keep it, or `array += tensor.detach()`."
        )
    options = {name: _as_array(value) for name, value in kwargs.items()}
    result = getattr(ufunc, method)(*[unwatched_array(x) if isinstance(x, Tensor) else x for x in inputs], **options)
    if targets:
        return result
    return tuple(map(_as_tensor, result)) if isinstance(result, tuple) else _as_tensor(result)


def _is_operand(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.name in dtypes.BY_NAME
    return isinstance(value, np.generic)


def _as_tensor(value: Any) -> Any:
    return as_tensor(value) if isinstance(value, (np.ndarray, np.generic)) else value


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value
