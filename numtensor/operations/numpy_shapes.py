"""NumPy's names for adding dims, splitting, stacking and turning along the first three dims."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.layout import Ints
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import as_int, as_ints, wrap_dims
from numtensor.operations.arguments.tensors import as_tensors, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat
from numtensor.operations.views import tensor_split
from numtensor.primitives.copies import clone
from numtensor.primitives.shape import flip
from numtensor.primitives.views import reshape, swap


def _reshaped(tensors: tuple[Any, ...], shape_for: Callable[[Ints], Ints]) -> Any:
    """A tensor for one tensor, and a tuple for several or for a list."""
    is_list = len(tensors) == 1 and not isinstance(tensors[0], Tensor)
    results = tuple([reshape(x, shape_for(x._layout.shape)) for x in as_tensors(tensors[0] if is_list else tensors)])
    return results[0] if len(results) == 1 and not is_list else results


def _with_rows(shape: Ints) -> Ints:
    return (1,) * (2 - len(shape)) + shape


def _with_depth(shape: Ints) -> Ints:
    return shape if len(shape) > 2 else (*_with_rows(shape), 1)


@op("numtensor")
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, or for a 0-d one a view of shape (1,)."""
    return _reshaped(tensors, lambda shape: shape or (1,))


@op("numtensor")
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, or for one with fewer than two dims a view of it as a row."""
    return _reshaped(tensors, _with_rows)


@op("numtensor")
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, or for one with fewer than three dims a view of its `atleast_2d` with a last dim of size 1."""
    return _reshaped(tensors, _with_depth)


@op("numtensor", out=True)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The `atleast_3d` of the tensors, concatenated along dim 2."""
    if not as_tensors(tensors):
        raise RuntimeError("expected at least one tensor")
    return cat(atleast_3d(tensors), 2)


def _split_evenly(input: Tensor, indices_or_sections: Any, dim: int) -> tuple[Tensor, ...]:
    size = require_rank("input", input, dim + 1)._layout.shape[dim]
    if not isinstance(indices_or_sections, (list, tuple)) and not getattr(indices_or_sections, "ndim", 0):
        count = as_int("sections", indices_or_sections)
        if count > 0 and size % count:
            raise RuntimeError(f"dim {dim} of size {size} has no {count} equal parts; tensor_split takes unequal ones")
    return tensor_split(input, indices_or_sections, dim)


@op("numtensor", "Tensor")
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views that split dim 1, or a vector's only dim, at the listed indices or into that many equal parts."""
    return _split_evenly(input, indices_or_sections, 1 if input._layout.ndim > 1 else 0)


@op("numtensor", "Tensor")
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views that split dim 0 at the listed indices, or into that many equal parts."""
    return _split_evenly(require_rank("input", input, 2), indices_or_sections, 0)


@op("numtensor", "Tensor")
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views that split dim 2 at the listed indices, or into that many equal parts."""
    return _split_evenly(input, indices_or_sections, 2)


@op("numtensor", "Tensor")
def fliplr(input: Tensor) -> Tensor:
    """A copy with dim 1 reversed."""
    return flip(require_rank("input", input, 2), (1,))


@op("numtensor", "Tensor")
def flipud(input: Tensor) -> Tensor:
    """A copy with dim 0 reversed."""
    return flip(require_rank("input", input, 1), (0,))


@op("numtensor", "Tensor")
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of the two `dims` towards the second."""
    ndim = require_rank("input", input, 2)._layout.ndim
    if len(as_ints("dims", dims)) != 2:
        raise RuntimeError(f"dims must name two dims, not {dims}")
    first, second = wrap_dims(dims, ndim)
    turns = as_int("k", k) % 4
    if turns % 2:
        return swap(flip(input, (second if turns == 1 else first,)), first, second)
    return flip(input, (first, second)) if turns else clone(input)
