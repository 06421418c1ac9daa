"""Checks of arguments that may be a number or a tensor, and of whether a derivative can flow through them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.dtypes import Number
from numtensor.core.dispatch import apply1, current
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.interop.exchange import from_own_array, read
from numtensor.primitives import copies, views
from numtensor.primitives.indexing import REQUIRE
from numtensor.primitives.transfer import to_device

PLAIN_OPERANDS = frozenset((Tensor, float, int, bool, complex))


def try_operand(value: Any) -> Operand | None:
    if type(value) in PLAIN_OPERANDS or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return from_own_array(value.copy())  # so that the array may change before backward
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)  # type: ignore[return-value]
    return None


def as_operand(value: Any) -> Operand:
    found = try_operand(value)
    if found is None:
        raise TypeError(f"expected a tensor or a number, got {type(value).__name__}; convert it with numtensor.tensor")
    return found


def varies(x: Tensor) -> bool:
    """Whether a Python number in its place would lose something: a derivative, or the samples of a vmap."""
    if has_derivatives(x):
        return True
    x = current(x)
    while x._level is not None:
        if x._level.is_batched(x):
            return True
        x = x._inner
    return False


def _one_number(what: str, value: Any, may_be_complex: bool = False) -> Operand:
    found = try_operand(value)
    if found is None:
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    if isinstance(found, Tensor) and found._layout.numel != 1:
        raise TypeError(f"{what} must be one number, not {type(value).__name__} of shape {list(found._layout.shape)}")
    if not may_be_complex and (found._layout.dtype.is_complex if isinstance(found, Tensor) else type(found) is complex):
        raise TypeError(f"{what} must be a real number, not a complex one")
    return found


def refuse_derivatives(what: str, value: Any) -> None:
    """For an argument whose derivative would be lost. It reads no value, so it does not wait for the GPU."""
    if isinstance(value, Tensor) and has_derivatives(value):
        raise RuntimeError(
            f"{what} is a tensor that needs a derivative, and none can flow through this argument; "
            "pass a Python number, or the tensor's detach()"
        )


def as_number(what: str, value: Any) -> Number:
    """For an argument that no derivative can flow through. A tensor of one element will do, unless it `varies`."""
    if type(value) is float or type(value) is int:
        return value
    found = _one_number(what, value)
    if not isinstance(found, Tensor):
        return found
    refuse_derivatives(what, found)
    return read(found, what, "pass a Python number").item()


def as_scalar(what: str, value: Any, like: Tensor) -> Operand:
    """For an argument that may be learnt: a number, or a 0-d tensor that keeps its history and is never read.

    Like a number, the tensor has no say in the result's shape, device or float dtype, which are those of `like`.
    """
    if type(value) is float or type(value) is int:
        return value
    found = _one_number(what, value, like._layout.dtype.is_complex)
    if not isinstance(found, Tensor):
        return found
    if not isinstance(value, Tensor):
        return read(found, what).item()
    scalar = views.reshape(found, ())
    if like._layout.is_on_cpu:  # the other way, pointwise ops move it themselves, and a check need not wait for the GPU
        scalar = to_device(scalar, "cpu")
    return scalar if like._layout.dtype.is_exact else copies.cast(scalar, like._layout.dtype)


def require_that(holds: Tensor | bool, what: str, value: Operand, rule: str, error: type[Exception]) -> None:
    """Check what `as_scalar` gave, as in `require_that(p >= 0, "p", p, "cannot be negative", ValueError)`."""
    if isinstance(holds, Tensor):
        apply1(REQUIRE, copies.cast(holds, dtypes.int64), (1, 2, error, f"{what} {rule}"))
    elif not holds:
        raise error(f"{what} {rule}, but is {value}")


def is_constant(value: Any, number: Number) -> bool:
    """Whether a short cut for `number` may be taken. For a tensor none may, or its derivative there would be lost."""
    return not isinstance(value, Tensor) and value == number
