"""For each view, the function with `_copy` in its name, which gives the same values in new, contiguous memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.operations import conversion, views
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import Owner, declared_so_far, op
from numtensor.primitives.copies import contiguous_copy


def _declare_copy_of(public_view: Any, *more_owners: Owner) -> None:
    view: Callable[..., Any] = public_view.__wrapped__  # without its border, which would put its own name into errors

    @functools.wraps(view)
    def function(*args: Any, **kwargs: Any) -> Any:
        shown = view(*args, **kwargs)
        return tuple(map(contiguous_copy, shown)) if isinstance(shown, tuple) else contiguous_copy(shown)

    function.__doc__ = f"What `{view.__name__}` shows, in new memory."
    op("numtensor", *more_owners, name=f"{view.__name__}_copy", out=True)(function)


_declare_copy_of(views.narrow, "Tensor")
_declare_copy_of(conversion.detach)
for _name in (
    "diagonal", "expand", "permute", "select", "split", "split_with_sizes", "squeeze", "t", "transpose",
    "unbind", "unfold", "unsqueeze",
):  # fmt: skip
    _declare_copy_of(declared_so_far("numtensor").get(_name) or declared_so_far("Tensor")[_name])


@op("numtensor", out=True)
def alias_copy(input: Tensor) -> Tensor:
    """A contiguous copy."""
    return contiguous_copy(input)


@op("numtensor", out=True)
def view_copy(input: Tensor, size: Any) -> Tensor:
    """What `view` shows for a shape or a dtype, in new memory. Any strides will do."""
    return views.view(contiguous_copy(input), size)


@op("numtensor", out=True)
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """The slice `start:end:step` along `dim`, in new memory."""
    if as_int("step", step) < 1:
        raise RuntimeError(f"step must be positive, not {step}")
    before = (slice(None),) * wrap_dim(dim, require_rank("input", input, 1)._layout.ndim)
    return contiguous_copy(input[(*before, slice(start, end, step))])
