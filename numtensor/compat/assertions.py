"""The assertions that libraries write in place of `assert`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.primitives.indexing import require

__all__ = ["_assert", "_assert_async", "_check", "_check_index", "_check_type", "_check_value", "_check_with"]


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(tensor: Tensor, assert_msg: str = "") -> None:
    """Python does not read the value, so it works under `vmap` and in a replay."""
    if tensor.numel() != 1:
        raise RuntimeError(f"_assert_async: expected a tensor with one element, not {tensor.numel()}")
    require(tensor != 0, assert_msg or "_assert_async: the tensor is zero")


def _check_with(error_type: type[Exception], cond: bool, message: Callable[[], Any] | None = None) -> None:
    if not cond:
        raise error_type("a check failed" if message is None else str(message() if callable(message) else message))


_check = partial(_check_with, RuntimeError)
_check_index = partial(_check_with, IndexError)
_check_type = partial(_check_with, TypeError)
_check_value = partial(_check_with, ValueError)
