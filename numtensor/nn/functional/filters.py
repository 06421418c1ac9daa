"""Resizing along one dim by a table of pixels and weights: with antialiasing, and for images of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array, from_own_array
from numtensor.operations.indexing import index_select
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.transfer import to_device
from numtensor.primitives.views import move

CUBIC_SLOPE = -0.75  # of the bicubic kernel, one pixel from its centre; with antialiasing it is -0.5
MOST_FRACTION_BITS = 22  # of a weight for bytes, so that the sum fits an int32


class Filter(NamedTuple):
    """Row i holds the pixels that result i takes, and their weights."""

    places: Array
    weights: Array


def _triangle(gap: Array) -> Array:
    return 1 - gap


def _cubic(gap: Array) -> Array:
    return np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2)


def _lanczos(gap: Array) -> Array:
    return np.sinc(gap) * np.sinc(gap / 3)


# By mode: how many pixels the kernel reaches to each side, and its shape within that reach.
KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "bilinear": (1, _triangle), "bicubic": (2, _cubic), "lanczos": (3, _lanczos),
}  # fmt: skip


@lru_cache(maxsize=64)
def antialiasing_filter(size: int, count: int, step: float, mode: str) -> Filter:
    """When the image shrinks, the kernel is stretched by the same factor, so that every pixel has its share."""
    reach, kernel = KERNELS[mode]
    stretch = max(step, 1.0)
    centres = (np.arange(count)[:, None] + 0.5) * step
    first = np.floor(centres - reach * stretch + 0.5).astype(np.int64).clip(0, size - 1)
    places = first + np.arange(min(math.ceil(2 * reach * stretch) + 1, size))
    gaps = np.abs(places + 0.5 - centres) / stretch
    weights = np.where((gaps < reach) & (places < size), kernel(gaps), 0)
    totals = weights.sum(1, keepdims=True)
    return Filter(places.clip(0, size - 1), weights / np.where(totals == 0, 1, totals))


def _without_idle_taps(table: Filter) -> Filter:
    """A pixel with no weight must not be read, since it may be infinite. Such taps share the heaviest pixel."""
    places, weights = table
    heaviest = weights.argmax(1)[:, None]
    shares = (weights == 0) | (np.arange(weights.shape[1]) == heaviest)
    return Filter(
        np.where(shares, np.take_along_axis(places, heaviest, 1), places),
        np.where(shares, weights.max(1, keepdims=True) / shares.sum(1, keepdims=True), weights),
    )


def _in_fixed_point(table: Filter) -> tuple[Filter, int]:
    """The weights as integers of 16 bits, with as many bits after the point as fit; and that number of bits."""
    places, weights = table.places, table.weights.copy()
    repeats = places[:, 1:] == places[:, :-1]
    for tap in np.flatnonzero((repeats & (weights[:, 1:] != 0)).any(0))[::-1]:  # a pixel's weight is rounded once
        weights[:, tap] += np.where(repeats[:, tap], weights[:, tap + 1], 0)
        weights[:, tap + 1] *= ~repeats[:, tap]
    heaviest = weights.max()
    bits = max(each for each in range(1, MOST_FRACTION_BITS + 1) if heaviest * 2**each + 0.5 < 2**15)
    return Filter(places, np.trunc(weights * 2**bits + np.copysign(0.5, weights))), bits


def table_like(values: Array, x: Tensor) -> Tensor:
    return to_device(from_own_array(values), x._layout.device)


def _weighted_sums(x: Tensor, dim: int, table: Filter, dtype: dtypes.dtype) -> Tensor:
    layout = x._layout
    if dim == layout.ndim - 1:  # whole rows are much quicker to gather than elements
        return contiguous_copy(move(_weighted_sums(contiguous_copy(move(x, dim, 0)), 0, table, dtype), 0, dim))
    rows = index_select(x, dim, table_like(table.places.reshape(-1), x)).unflatten(dim, table.places.shape)
    weights = table.weights.reshape(*table.places.shape, *(1,) * (layout.ndim - dim - 1))
    return (rows * cast(table_like(weights, x), dtype)).sum(dim + 1)


def filtered(x: Tensor, dim: int, table: Filter) -> Tensor:
    """Bytes are computed as PyTorch does it: in fixed point, and rounded to bytes after each dim."""
    if x._layout.dtype is not dtypes.uint8:
        return _weighted_sums(x, dim, _without_idle_taps(table), x._layout.dtype)
    table, bits = _in_fixed_point(table)
    sums = _weighted_sums(x, dim, table, dtypes.int32)
    return cast(((sums + 2 ** (bits - 1)) >> bits).clamp(0, 255), dtypes.uint8)
