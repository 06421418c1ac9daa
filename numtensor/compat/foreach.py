"""`torch._foreach_*`, with which libraries write optimisers: one op for each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.operations.creation import as_tensor

# Each has a form that returns a list, and one with an underscore that writes in place.
_METHODS = """
abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp lgamma
log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""


def _scaled(method: str) -> Callable[..., Tensor]:
    """Here the factor may come by position."""
    return lambda x, tensor1, tensor2, value=1: getattr(x, method)(tensor1, tensor2, value=value)


def _call(method: str) -> Callable[..., Tensor]:
    if method.startswith("addc"):
        return _scaled(method)
    return lambda x, *args, **kwargs: getattr(x, method)(*args, **kwargs)


def _over_lists(name: str, function: Callable[..., Tensor]) -> Callable[..., Any]:
    def foreach(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        if name.startswith("_foreach_addc") and len(args) == 4 and isinstance(args[3], Tensor) and args[3].ndim:
            args = (*args[:3], args[3].tolist())  # a factor for each tensor
        lengths = {len(each) for each in (*args, *kwargs.values()) if _is_list(each)}
        if len(lengths) != 1 or 0 in lengths:
            raise RuntimeError(f"{name}: expected lists of one length above 0, got the lengths {sorted(lengths)}")
        count = lengths.pop()
        columns = [each if _is_list(each) else [each] * count for each in (*args, *kwargs.values())]
        if not kwargs:
            return tuple(map(function, *columns))
        return tuple([function(*row[: len(args)], **dict(zip(kwargs, row[len(args) :]))) for row in zip(*columns)])

    foreach.__name__ = foreach.__qualname__ = name
    return foreach


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{method + suffix: _call(method + suffix) for method in _METHODS.split() for suffix in ("", "_")},
    "pow": lambda base, exponent: base**exponent,  # the base may be a number
    "maximum": _call("clamp_min"),
    "maximum_": _call("clamp_min_"),
    "minimum": _call("clamp_max"),
    "minimum_": _call("clamp_max_"),
    "copy_": _call("copy_"),
    "zero_": _call("zero_"),
    "clone": _call("clone"),
    "max": _call("max"),
    "mm": _call("mm"),
    "powsum": lambda x, ord=2, dtype=None: as_tensor(x, dtype).abs().pow(ord).sum(),
    "norm": lambda x, ord=2, dtype=None: as_tensor(x, dtype).flatten().norm(ord),
}
globals().update({f"_foreach_{name}": _over_lists(f"_foreach_{name}", each) for name, each in _FUNCTIONS.items()})
__all__ = [f"_foreach_{name}" for name in _FUNCTIONS]
