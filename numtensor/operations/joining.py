"""New tensors from the elements of others: joined, reversed, rolled and repeated."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims, as_ints, varargs, wrap_dim, wrap_dims
from numtensor.operations.arguments.tensors import as_tensors, at_least_1d
from numtensor.operations.declaring.declaration import op
from numtensor.primitives import shape as primitives
from numtensor.primitives.copies import cast, clone, contiguous_copy
from numtensor.primitives.views import expand, reshape

ROLLED_AT_ONCE = 3  # dims, each of which doubles the pieces of the copy


@op("numtensor", out=True, aliases=["concat", "concatenate"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors concatenated along `dim`, in their promoted dtype. Tensors of shape [0] match any shape.

    >>> import numtensor as torch
    >>> torch.cat([torch.tensor([1, 2]), torch.tensor([0.5])])
    tensor([1.0000, 2.0000, 0.5000])
    """
    if not as_tensors(tensors):
        raise ValueError("expected at least one tensor")
    first = tensors[0]._layout
    for x in tensors:
        if x._layout.dtype is not first.dtype or not 0 < x._layout.ndim == first.ndim:
            return _cat_unlike(tensors, dim)
    return primitives.cat(tensors, dim if type(dim) is int and 0 <= dim < first.ndim else wrap_dim(dim, first.ndim))


def _cat_unlike(tensors: Sequence[Tensor], dim: int) -> Tensor:
    layouts = {x._layout for x in tensors}
    kinds, ranks = {each.dtype for each in layouts}, {each.ndim for each in layouts}
    if 0 in ranks:
        raise RuntimeError("a 0-d tensor has no dim to join along; use stack")
    dim = wrap_dim(dim, max(ranks))
    if len(kinds) > 1:
        common = functools.reduce(dtypes.promote_types, kinds)
        tensors = [cast(x, common) for x in tensors]
    if len(ranks) > 1:
        shape = max((each.shape for each in layouts), key=len)
        tensors = [reshape(x, (*shape[:dim], 0, *shape[dim + 1 :])) if x._layout.shape == (0,) else x for x in tensors]
    return primitives.cat(tensors, dim)


@op("numtensor", out=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new dim."""
    if not as_tensors(tensors):
        raise RuntimeError("expected at least one tensor")
    shape = tensors[0]._layout.shape
    for index, x in enumerate(tensors):
        if x._layout.shape != shape:
            raise RuntimeError(
                f"all tensors must have one shape, but tensor 0 has {list(shape)} and tensor {index} has "
                f"{list(x._layout.shape)}"
            )
    dim = wrap_dim(dim, len(shape) + 1)
    if dim < len(shape):  # each tensor is already one run of the result's dims `dim` and `dim + 1`
        return reshape(cat(tensors, dim), (*shape[:dim], len(tensors), *shape[dim:]))
    return cat([reshape(x, (*shape, 1)) for x in tensors], dim)


@op("numtensor", out=True)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors concatenated along dim 1, or along dim 0 if they are vectors."""
    parts = [at_least_1d(x) for x in as_tensors(tensors)]
    if not parts:
        raise RuntimeError("expected at least one tensor")
    return cat(parts, min(parts[0]._layout.ndim - 1, 1))


@op("numtensor", out=True, aliases=["row_stack"])
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors concatenated along dim 0, with vectors treated as rows."""
    if not as_tensors(tensors):
        raise RuntimeError("expected at least one tensor")
    return cat([x if x._layout.ndim > 1 else reshape(x, (1, x._layout.numel)) for x in tensors], 0)


@op("numtensor", out=True)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors concatenated along dim 1, with vectors treated as columns."""
    return hstack([x if x._layout.ndim > 1 else reshape(x, (x._layout.numel, 1)) for x in as_tensors(tensors)])


@op("numtensor", "Tensor")
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A copy with the order along `dims` reversed."""
    return primitives.flip(input, wrap_dims(varargs("dims", axes, dims), input._layout.ndim))


@op("numtensor", "Tensor")
def roll(input: Tensor, shifts: Dims, dims: Dims = None) -> Tensor:
    """A copy with the elements shifted cyclically along `dims`, or along the flattened tensor."""
    steps, own = as_ints("shifts", shifts), input._layout
    axes = () if dims is None else as_ints("dims", dims)
    if not axes and len(steps) == 1:
        return reshape(roll(reshape(input, (own.numel,)), steps, 0), own.shape)
    if len(steps) != len(axes) or not steps:
        raise RuntimeError(f"shifts {list(steps)} and dims {list(axes)} must pair up")
    totals: dict[int, int] = {}
    for step, dim in zip(steps, [wrap_dim(dim, own.ndim) for dim in axes]):
        if own.ndim and own.numel:
            totals[dim] = (totals.get(dim, 0) + step) % own.shape[dim]
    moving = [dim for dim in totals if totals[dim]]
    x = input
    for first in range(0, len(moving), ROLLED_AT_ONCE):
        together = moving[first : first + ROLLED_AT_ONCE]
        x = apply2(primitives.ROLL, x, 0, tuple([totals[dim] if dim in together else 0 for dim in range(own.ndim)]))
    return clone(x) if x is input else x


@op("Tensor")
def repeat(self: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """The whole tensor, tiled the given number of times along each dim. Extra counts add leading dims."""
    times, own = varargs("repeats", counts, repeats), self._layout.shape
    if len(times) < len(own) or min(times, default=0) < 0:
        raise RuntimeError(f"repeats {list(times)} must give a count of at least 0 for each dim of shape {list(own)}")
    pairs = list(zip(times, (1,) * (len(times) - len(own)) + own))
    spaced = reshape(self, tuple([n for _, size in pairs for n in (1, size)]))
    return reshape(
        contiguous_copy(expand(spaced, tuple([n for pair in pairs for n in pair]))), tuple(map(math.prod, pairs))
    )


@op("numtensor", "Tensor")
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """Like `repeat`, but with fewer counts than dims it repeats the last dims."""
    times = varargs("dims", counts, dims)
    return repeat(input, (1,) * (input._layout.ndim - len(times)) + times)
