"""Pooling. The stride is the kernel's size unless it is given."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.resampling import MOST_TAPS, Axes, Axis, keeping_axes
from numtensor.kernels.planning.windows import Divisor, Windows
from numtensor.nn.functional.windows import Sizes, adaptive_counts, fitted, per_dim, spatial_shape
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.declaring.declaration import op
from numtensor.operations.indexing import index_select
from numtensor.primitives.convolution import patches
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.pooling import (
    GATHER_MAXIMA,
    POOL_MEAN,
    composite_argmax,
    has_max_pools,
    has_mean_pools,
    pooled_maxima,
)
from numtensor.primitives.reductions import MEAN, SUM
from numtensor.primitives.resampling import has_resampling, resampled
from numtensor.primitives.views import reshape


def _windows(rank: int, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Windows:
    taps = per_dim("kernel_size", size, rank)
    stride = taps if stride is None or (isinstance(stride, (tuple, list)) and not stride) else stride
    return _checked(fitted(spatial_shape(x, rank), taps, stride, padding, dilation, bool(ceil_mode)))


@lru_cache(maxsize=1024)
def _checked(windows: Windows) -> Windows:
    for size, taps, count, stride, padding, dilation in zip(*windows):
        if 2 * padding > (taps - 1) * dilation + 1:
            raise RuntimeError(f"padding {list(windows.padding)} exceeds half the kernel's size {list(windows.taps)}")
        starts = range(-padding, count * stride - padding, stride)
        if any(start % dilation >= size or start + (taps - 1) * dilation < 0 for start in starts if start < 0):
            raise RuntimeError(f"a window holds only padding, for an input of size {list(windows.image)}")
    return windows


def max_pool_by_kernel(x: Tensor, windows: Windows, return_indices: bool) -> Any:
    values, places = pooled_maxima(x, windows, return_indices)
    return (values, cast(places, dtypes.int64)) if return_indices and places is not None else values


def _max_pool(x: Tensor, windows: Windows, return_indices: bool) -> Any:
    if has_max_pools(x, windows):
        return max_pool_by_kernel(x, windows, return_indices)
    places = composite_argmax(x, windows)
    lead = x._layout.shape[: -len(windows.image)]
    flat = reshape(x, (*lead, math.prod(windows.image)))
    maxima = apply2(GATHER_MAXIMA, flat, reshape(places, (*lead, math.prod(windows.counts))), len(lead))
    values = reshape(maxima, places._layout.shape)
    return (values, places) if return_indices else values


@op("nn.functional")
def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """`max_pool2d` for (N, C, L)."""
    return _max_pool(input, _windows(1, input, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


@op("nn.functional")
def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window of (N, C, H, W), and with `return_indices` its place in the flattened image.

    Of equal maxima the first gets the gradient. With `ceil_mode`, a last window may stick out of the image.
    """
    return _max_pool(input, _windows(2, input, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


@op("nn.functional")
def max_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """`max_pool2d` for (N, C, D, H, W)."""
    return _max_pool(input, _windows(3, input, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def _divisor(like: Layout, windows: Windows, counts_padding: bool) -> Any:
    """How many taps of each window lie in the image, or in the padded image. A number if all are alike."""
    divisor: Any = 1
    for later, (size, taps, count, stride, padding, _) in enumerate(reversed(list(zip(*windows)))):
        low, high = (-padding, size + padding) if counts_padding else (0, size)
        if low <= -padding and (count - 1) * stride - padding + taps <= high:
            divisor = divisor * taps
        else:
            starts = reshape(iota(count, like.device), (count,) + (1,) * later) * stride - padding
            divisor = divisor * ((starts + taps).clamp_max(high) - starts.clamp_min(low))
    return divisor


@keeping_axes
def _window_axes(windows: Windows, by: Divisor) -> Axes | None:
    """None if the tables would be too long."""
    axes: list[Axis | None] = []
    for size, taps, count, stride, padding, _ in zip(*windows):
        if not size or max(size, count * taps, stride) > MOST_TAPS:
            return None
        starts = np.arange(count) * stride - padding
        inside = starts.clip(0), (starts + taps).clip(None, size)
        counted = inside if by is Divisor.INSIDE else (starts, (starts + taps).clip(None, size + padding))
        divisors = np.ones(count) if by is Divisor.ONE else counted[1] - counted[0]
        axes.append(None if taps == 1 and count == size and stride == 1 else Axis.of_means(size, *inside, divisors))
    return tuple(axes)


def _means_by_kernel(x: Tensor, windows: Windows, by: Divisor) -> Tensor | None:
    if has_mean_pools(x, windows):
        return apply1(POOL_MEAN, x, (windows, by))
    axes = _window_axes(windows, by) if has_resampling(x) else None
    return None if axes is None else resampled(x, axes)


def _avg_pool(x: Tensor, windows: Windows, count_include_pad: bool, divisor: Any = None) -> Tensor:
    layout = x._layout
    if divisor == 0:
        raise RuntimeError("divisor_override cannot be 0")
    by = Divisor.ONE if divisor is not None else Divisor.PADDED if count_include_pad else Divisor.INSIDE
    if (means := _means_by_kernel(x, windows, by)) is not None:
        return means if divisor is None else means / divisor
    total = apply1(SUM, patches(x, windows), (tuple(range(layout.ndim - len(windows.image), layout.ndim)), False))
    divisor = _divisor(layout, windows, count_include_pad) if divisor is None else divisor
    if not layout.dtype.is_exact:
        return total / divisor
    return cast(total.div(divisor, rounding_mode="trunc"), layout.dtype)


@op("nn.functional", widens=True)
def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """`avg_pool2d` for (N, C, L)."""
    return _avg_pool(input, _windows(1, input, kernel_size, stride, padding, 1, ceil_mode), count_include_pad)


@op("nn.functional", widens=True)
def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window of (N, C, H, W). With `count_include_pad`, the padding counts as zeros."""
    windows = _windows(2, input, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, count_include_pad, divisor_override)


@op("nn.functional", widens=True)
def avg_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """`avg_pool2d` for (N, C, D, H, W)."""
    windows = _windows(3, input, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, count_include_pad, divisor_override)


def _uneven_means(x: Tensor, dim: int, count: int) -> Tensor:
    """Window i runs from floor(i * size / count) to ceil((i + 1) * size / count)."""
    shape, device = x._layout.shape, x._layout.device
    size, tail = shape[dim], (1,) * (len(shape) - dim - 1)
    index, longest = reshape(iota(count, device), (count, 1)), min(size // count + 2, size)
    starts, stops = index * size // count, ((index + 1) * size + count - 1) // count
    places = starts + iota(longest, device)
    taken = index_select(x, dim, places.clamp_max(size - 1).flatten()).unflatten(dim, (count, longest))
    total = where(reshape(places < stops, (count, longest, *tail)), taken, 0).sum(dim + 1)
    return total / reshape(cast(stops - starts, dtypes.floating(x._layout.dtype)), (count, *tail))


@keeping_axes
def _adaptive_axis(size: int, count: int) -> Axis | None:
    """The windows of `_uneven_means`."""
    index = np.arange(count)
    starts, stops = index * size // count, -(-(index + 1) * size // count)
    return None if count == size else Axis.of_means(size, starts, stops, stops - starts)


def adaptive_means(rank: int, x: Tensor, output_size: Any) -> Tensor:
    image = spatial_shape(require_floats(x), rank)
    counts, lead = adaptive_counts(image, output_size), x._layout.shape[:-rank]
    has_short_tables = all(count and size + 2 * count <= MOST_TAPS for size, count in zip(image, counts))
    if has_short_tables and math.prod(counts) > 1 and has_resampling(x):  # a single window is a plain reduction
        means = resampled(x, tuple(map(_adaptive_axis, image, counts)))
        if means is not None:
            return means
    split = []
    for dim, (size, count) in enumerate(zip(image, counts), len(lead)):
        if not count or size % count:
            x = _uneven_means(x, dim, count) if count else x.narrow(dim, 0, 0)
        split += [count, x._layout.shape[dim] // count if count else 1]
    return apply1(MEAN, reshape(x, (*lead, *split)), (tuple(range(len(lead) + 1, len(lead) + 2 * rank, 2)), False))


@op("nn.functional", widens=True)
def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, L)."""
    return adaptive_means(1, input, output_size)


@op("nn.functional", widens=True)
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """The means of `output_size` windows that cover (N, C, H, W) evenly. None keeps a dim's size."""
    return adaptive_means(2, input, output_size)


@op("nn.functional", widens=True)
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` for (N, C, D, H, W)."""
    return adaptive_means(3, input, output_size)
