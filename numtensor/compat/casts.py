"""`torch._cast_Long` and its kin, the oldest spellings of `x.long()`."""

from __future__ import annotations

from collections.abc import Callable

from numtensor.core.tensor import Tensor

_TYPES = ("Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def _converter(method: str) -> Callable[..., Tensor]:
    return lambda input, non_blocking=False: getattr(input, method)()


globals().update({f"_cast_{name}": _converter(name.lower()) for name in _TYPES})
__all__ = [f"_cast_{name}" for name in _TYPES]
