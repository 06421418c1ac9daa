"""Masks as bool tensors.

A mask broadcasts to the shape that it describes, and keeps size 1 in the dims along which it is constant, so a mask of
rows costs one element for each row. Dims count from the end. None is the mask of every element.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2, current
from numtensor.core.level import Level
from numtensor.core.observers import observed
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import peek
from numtensor.primitives.copies import cast
from numtensor.primitives.pointwise import AND, NE, where
from numtensor.primitives.reductions import AMAX
from numtensor.primitives.retyping import as_complex
from numtensor.primitives.views import constant, expand, narrow, reshape

_LARGEST_COPIED = 1 << 16  # elements of a mask for which a copy of its bytes is quicker than making an array


def can_read(layout: Layout) -> bool:
    """Whether a look at values may spare work. It would wait for a GPU, and a trace must fit any values."""
    return layout.is_on_cpu and not (observed and any(observer.traces for observer in state.observers))


def _is_full(mask: Tensor) -> bool:
    plain = current(mask)
    while plain._level is not None:
        plain = plain._inner
    if plain._layout.is_dense and plain._layout.numel <= _LARGEST_COPIED:
        return 0 not in ctypes.string_at(plain._address, plain._layout.numel)
    return bool(peek(mask)[0].all())


def unless_full(mask: Tensor | None) -> Tensor | None:
    """None for a mask that is seen to drop nothing."""
    return None if mask is None or (can_read(mask._layout) and _is_full(mask)) else mask


def is_seen_to_be_spoiled(x: Tensor) -> bool:
    return can_read(x._layout) and not np.isfinite(peek(x)[0]).all()


def both(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else apply2(AND, first, second)


def with_rank(mask: Tensor, ndim: int) -> Tensor:
    shape = mask._layout.shape
    return reshape(mask, (1,) * (ndim - len(shape)) + shape)


def varying(mask: Tensor, dims: Iterable[int]) -> Ints:
    """Those of `dims` along which the mask may change, counted from its front."""
    shape = mask._layout.shape
    return tuple(sorted([dim + len(shape) for dim in dims if -dim <= len(shape) and shape[dim] != 1]))


def any_over(mask: Tensor, dims: Iterable[int]) -> Tensor:
    reduced = varying(mask, dims)
    return apply1(AMAX, mask, (reduced, True)) if reduced else mask


def unbroadcast(mask: Tensor, shape: Ints) -> Tensor:
    """The mask of a tensor of this shape, from the mask of what it was broadcast to."""
    if mask._layout.ndim <= len(shape) and 1 not in shape:
        return mask
    dims = [dim for dim in range(-mask._layout.ndim, 0) if -dim > len(shape) or shape[dim] == 1]
    mask = any_over(mask, dims)
    return reshape(mask, mask._layout.shape[max(mask._layout.ndim - len(shape), 0) :])


def _matching_dims(old: Ints, new: Ints) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of dims that a reshape turns into each other."""
    old_start = new_start = 0
    while old_start < len(old) and new_start < len(new):
        old_stop, new_stop = old_start + 1, new_start + 1
        while surplus := math.prod(old[old_start:old_stop]) - math.prod(new[new_start:new_stop]):
            if surplus < 0:
                old_stop += 1
            else:
                new_stop += 1
        yield slice(old_start, old_stop), slice(new_start, new_stop)
        old_start, new_start = old_stop, new_stop


def reshaped(mask: Tensor, old: Ints, new: Ints) -> Tensor:
    """The mask of a tensor of shape `old`, once that has shape `new`."""
    if 0 in old:
        return reshape(expand(mask, old), new)
    mask = with_rank(mask, len(old))
    before, after = list(mask._layout.shape), [1] * len(new)
    for old_dims, new_dims in _matching_dims(old, new):
        if math.prod(before[old_dims]) > 1:
            before[old_dims], after[new_dims] = old[old_dims], new[new_dims]
    return reshape(expand(mask, tuple(before)), tuple(after))


def without_repeats(x: Tensor) -> Tensor:
    """With size 1 in the dims that were expanded."""
    layout = x._layout
    if 0 not in layout.strides:
        return x
    for dim, (size, stride) in enumerate(zip(layout.shape, layout.strides)):
        if size > 1 and stride == 0:
            x = narrow(x, dim, 0, 1)
    return x


def as_counts(mask: Tensor | None, like: Layout) -> Tensor:
    """Ones and zeros like a derivative. A linear rule takes them where it would take the derivative.

    A complex number has them in both parts, so that it still counts once a write has replaced one of those.
    """
    if like.dtype.is_complex:
        pairs = None if mask is None else reshape(mask, (*mask._layout.shape, 1))
        shape = () if mask is None else mask._layout.shape
        return expand(as_complex(as_counts(pairs, like.resized((*shape, 2), like.dtype.to_real()))), like.shape)
    return constant(1, like) if mask is None else expand(cast(mask, like.dtype), like.shape)


def from_counts(counts: Tensor) -> Tensor:
    return apply2(NE, without_repeats(counts), 0)


def _mapping_levels(x: Tensor) -> set[Level]:
    levels = set()
    while x._level is not None:
        if x._level.is_batched(x):
            levels.add(x._level)
        x = x._inner
    return levels


def blanked(factor: Tensor, mask: Tensor, is_largest: Callable[[], bool]) -> Tensor:
    """A factor of a derivative, with 0 in place of the elements that meet only dropped ones.

    If the mask differs between the samples of a vmap, each gets its own copy of a factor that they shared. For the
    largest tensor of an op, such as a weight, that is worth it only if it is not finite.
    """
    mask = unbroadcast(mask, factor._layout.shape)
    is_cheap = _mapping_levels(mask) <= _mapping_levels(factor) or not is_largest()
    return where(mask, factor, 0) if is_cheap or is_seen_to_be_spoiled(factor) else factor
