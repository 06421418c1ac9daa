"""Checks and conversions of tensor arguments: their type, dtype, rank and memory format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes, memory_formats
from numtensor.base.layout import ordered
from numtensor.core.tensor import Tensor
from numtensor.primitives import copies, views


def has_format(x: Tensor, memory_format: Any) -> bool:
    own = x._layout
    order = memory_formats.order_of(memory_format, own.ndim)
    return order is None or own.has_strides(ordered(own.shape, order, own.dtype, own.device).strides)


def in_format(x: Tensor, memory_format: Any, copy: bool = False) -> Tensor:
    if not copy and has_format(x, memory_format):
        return x
    return copies.COPY(x, params=(x._layout.dtype, memory_formats.order_of(memory_format, x._layout.ndim)))


def not_a_tensor(name: str, value: Any) -> TypeError:
    return TypeError(f"{name}: expected a tensor, got {type(value).__name__}; convert it with numtensor.tensor")


def as_tensors(values: Any) -> Sequence[Tensor]:
    if not isinstance(values, (tuple, list)):
        raise TypeError(f"expected a list or tuple of tensors, got {type(values).__name__}")
    for value in values:
        if not isinstance(value, Tensor):
            index = [each is value for each in values].index(True)
            raise TypeError(f"expected tensors, but element {index} is a {type(value).__name__}")
    return values


def converted(x: Tensor, dtype: Any) -> Tensor:
    """`x` under an optional `dtype=` argument."""
    return x if dtype is None else copies.cast_or_warn(x, dtypes.check("dtype", dtype))


def as_floats(x: Tensor) -> Tensor:
    return copies.cast(x, dtypes.floating(x._layout.dtype))


def require_floats(x: Tensor) -> Tensor:
    if not x._layout.dtype.is_real_float:
        remedy = "take .real or .abs()" if x._layout.dtype.is_complex else "convert with .float()"
        raise RuntimeError(f"takes float tensors, not {x._layout.dtype.name}; {remedy}")
    return x


def require_inexact(x: Tensor) -> Tensor:
    """Floats or complex numbers."""
    if x._layout.dtype.is_exact:
        raise RuntimeError(f"takes float tensors, not {x._layout.dtype.name}; convert with .float()")
    return x


def require_rank(what: str, x: Tensor, lowest: int, highest: int | None = None) -> Tensor:
    if not lowest <= x._layout.ndim <= (x._layout.ndim if highest is None else highest):
        wanted = f"at least {lowest}" if highest is None else lowest if lowest == highest else f"{lowest} to {highest}"
        raise RuntimeError(f"{what} must have {wanted} dims, but has shape {list(x._layout.shape)}")
    return x


def at_least_1d(x: Tensor) -> Tensor:
    return x if x._layout.ndim else views.reshape(x, (1,))
