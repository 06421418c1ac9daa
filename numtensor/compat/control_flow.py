"""PyTorch's spellings of `scan` and `map`, on `func.scan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.base import pytree
from numtensor.control import looping
from numtensor.core.tensor import Tensor


def scan(
    combine_fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, dim: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """`func.scan` along `dim` of `xs`. The steps lie along that dim of each output too, if it has one."""
    first = next((x for x in pytree.leaves(xs) if isinstance(x, Tensor)), None)
    if dim < 0 and first is not None and dim >= -first.ndim:
        dim += first.ndim
    rows = pytree.tree_map(lambda x: x.movedim(dim, 0) if dim and isinstance(x, Tensor) else x, xs)
    carry, ys = looping.scan(combine_fn, init, rows, reverse=reverse)
    return carry, pytree.tree_map(lambda y: y.movedim(0, dim) if isinstance(y, Tensor) and dim < y.ndim else y, ys)


def map_rows(f: Callable[..., Any], xs: Any, *args: Any) -> Any:
    """`f(x, *args)` for each row `x` of `xs`, one after another, stacked."""
    return looping.scan(lambda _, x: (None, f(x, *args)), None, xs)[1]
