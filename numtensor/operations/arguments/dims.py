"""Checks of dims, sizes and flags."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numtensor.base.layout import Ints

Dims = int | Sequence[int] | None


def as_int(what: str, value: Any) -> int:
    if type(value) is int:
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an int, not {type(value).__name__}") from None


def as_flag(what: str, value: Any) -> bool:
    """Only a bool will do, or `x.sum(0, 1)` would quietly take its second dim for `keepdim`."""
    if value is True or value is False:
        return value
    if not isinstance(value, np.bool_):
        raise TypeError(f"{what} must be a bool, not {type(value).__name__}; give several dims as a tuple")
    return bool(value)


def _are_ints(values: tuple[Any, ...]) -> bool:
    for each in values:  # noqa: SIM110 (a generator would take three times as long)
        if type(each) is not int:
            return False
    return True


def as_ints(what: str, values: Any) -> Ints:
    """From an int or a sequence of them, which may stand alone in a tuple of `*args`."""
    if type(values) is tuple and len(values) == 1:
        values = values[0]
    if type(values) is int:
        return (values,)
    if isinstance(values, tuple) and _are_ints(values):
        return tuple(values)
    if not isinstance(values, (tuple, list)) and not (isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0):
        return (as_int(what, values),)
    return tuple([each if type(each) is int else as_int(what, each) for each in values])


def varargs(what: str, args: tuple[Any, ...], by_name: Any) -> Ints:
    """Ints given one by one, as a sequence, or by keyword."""
    if (by_name is None) == (not args):
        raise TypeError(f"give {what} once, as ints or as a sequence of them")
    return as_ints(what, args or by_name)


def wrap_dim(dim: Any, ndim: int) -> int:
    """A dim counted from the front. A 0-d tensor takes 0 and -1."""
    bound = ndim or 1
    if type(dim) is not int:
        dim = as_int("dim", dim)
    if not -bound <= dim < bound:
        raise IndexError(f"dim {dim} is out of range; it must lie in [{-bound}, {bound - 1}]")
    return dim % bound


def wrap_dims(dims: Any, ndim: int) -> Ints:
    given = as_ints("dim", dims)
    wrapped = tuple([wrap_dim(dim, ndim) for dim in given])
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"dims {list(given)} name one dim twice")
    return wrapped if ndim else ()


def reduced_dims(dims: Dims, ndim: int) -> Ints:
    """Sorted dims, where None and () mean all."""
    is_plain = dims is None or type(dims) is int or (type(dims) is tuple and _are_ints(dims))
    return _sorted_dims(dims if is_plain else as_ints("dim", dims), ndim)


@functools.lru_cache(maxsize=1024)
def _sorted_dims(dims: Ints | int | None, ndim: int) -> Ints:
    return tuple(range(ndim) if dims is None else sorted(wrap_dims(dims, ndim)) or range(ndim))
