"""Changing the resolution of images."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from numtensor.base.dtypes import float64, uint8
from numtensor.base.layout import Ints
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array
from numtensor.kernels.cpu.runtime import capacity
from numtensor.kernels.planning.resampling import MOST_TAPS, Axis, keeping_axes
from numtensor.nn.functional.filters import CUBIC_SLOPE, KERNELS, Filter, antialiasing_filter, filtered, table_like
from numtensor.nn.functional.pooling import adaptive_means
from numtensor.operations.arguments.dims import as_int, as_ints
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.indexing import index_select
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.resampling import has_resampling, resampled
from numtensor.primitives.views import expand, move, permute, reshape

# The numbers of spatial dims that each mode takes.
MODES = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "trilinear": (3,), "bicubic": (2,), "lanczos": (2,),
}  # fmt: skip
TABLE_BYTES = 32  # that NumPy needs for each new row or column, while it works out their sources
TAPS_PER_PIXEL = 4  # about the most, for each old or new pixel
SMALL_2D = 128  # up to this height plus width, PyTorch picks the nearest pixels of an image by other rules


@lru_cache(maxsize=256)
def _nearest(size: int, count: int, step: float, centred: bool, wide: bool, is_small_2d: bool) -> Array:
    """Stepped and rounded as in PyTorch, so that a pixel on a boundary falls to the same side."""
    if is_small_2d and not centred and count in (size, 2 * size):
        step = size / count
    places = (np.arange(count) + 0.5 * centred) * (step if wide and not is_small_2d else np.float32(step))
    if centred and not (wide or is_small_2d):  # it rounds the distance from the centre of the first pixel
        places = (places - 0.5).astype(np.float32).astype(np.float64) + 0.5
    return np.minimum(places.astype(np.float32).astype(np.int64), size - 1)


@lru_cache(maxsize=256)
def _blend(size: int, count: int, step: float, align_corners: bool, cubic: bool) -> list[tuple[Array, Array]]:
    """For each tap, the pixel that each result takes and its weight."""
    index = np.arange(count)
    places = index * ((size - 1) / max(count - 1, 1)) if align_corners else (index + 0.5) * step - 0.5
    places = places if cubic else places.clip(0, size - 1)
    below, taps = np.floor(places).astype(np.int64), []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        gap = np.abs(places - (below + offset))
        weight = 1 - gap
        if cubic:
            near = offset in (0, 1)
            weight *= 1 + gap - (CUBIC_SLOPE + 2) * gap**2 if near else -CUBIC_SLOPE * (gap - 2) ** 2
        taps.append(((below + offset).clip(0, size - 1), weight))
    if not cubic:  # a pixel with no weight is left alone, since it may be infinite
        (first, share), (second, rest) = taps
        exact = rest == 0
        taps = [(first, np.where(exact, 0.5, share)), (np.where(exact, first, second), np.where(exact, 0.5, rest))]
    return taps


def _blended(x: Tensor, dim: int, taps: list[tuple[Array, Array]]) -> Tensor:
    layout = x._layout
    if dim == layout.ndim - 1:  # whole rows are much quicker to gather than elements
        return contiguous_copy(move(_blended(contiguous_copy(move(x, dim, 0)), 0, taps), 0, dim))
    total = None
    for places, weights in taps:
        rows = index_select(x, dim, table_like(places, x))
        shares = cast(table_like(weights.reshape(-1, *(1,) * (layout.ndim - dim - 1)), x), layout.dtype)
        total = rows * shares if total is None else AFFINE(rows, shares, total)
    assert total is not None
    return total


def _filter(size: int, count: int, step: float, mode: str, align_corners: bool, antialias: bool) -> Filter:
    if antialias:
        step = ((size - 1) / (count - 1) if count > 1 else 0.0) if align_corners else step
        return antialiasing_filter(size, count, step, mode)
    places, weights = zip(*_blend(size, count, step, align_corners, mode == "bicubic"))
    return Filter(np.stack(places, 1), np.stack(weights, 1))


def _filtered_image(
    x: Tensor, counts: Ints, steps: list[float], mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    """The width goes first, which matters to the rounding of bytes."""
    if x._layout.shape[2:] == counts:
        return contiguous_copy(x)
    for dim in (1, 0):
        old, new, step = x._layout.shape[dim + 2], counts[dim], steps[dim]
        if new == old:
            continue
        x = filtered(x, dim + 2, _filter(old, new, step, mode, align_corners, antialias))
    return x


@keeping_axes
def _blending_axis(size: int, count: int, step: float, mode: str, align_corners: bool, antialias: bool) -> Axis | None:
    if count == size and (antialias or mode != "bicubic"):  # as in PyTorch, whatever the step
        return None
    return Axis.of_table(size, *_filter(size, count, step, mode, align_corners, antialias))


@keeping_axes
def _nearest_axis(size: int, count: int, step: float, rounding: tuple[bool, bool, bool] | None) -> Axis | None:
    """`rounding` has the options of `_nearest`. Without it, each pixel is repeated equally often."""
    places = np.arange(count) // (count // size) if rounding is None else _nearest(size, count, step, *rounding)
    is_unchanged = np.array_equal(places, np.arange(size))
    return None if is_unchanged else Axis.of_table(size, places[:, None], np.ones((count, 1)))


def _repeats_pixels(x: Tensor, counts: Ints, steps: list[float]) -> bool:
    return all(new % old == 0 and step == old / new for old, new, step in zip(x._layout.shape[2:], counts, steps))


def _rounding(x: Tensor, counts: Ints, mode: str) -> tuple[bool, bool, bool]:
    """The options of `_nearest`."""
    return mode != "nearest", x._layout.dtype.compute is float64, len(counts) == 2 and sum(counts) <= SMALL_2D


def _by_kernel(
    x: Tensor, counts: Ints, steps: list[float], mode: str, align_corners: bool, antialias: bool
) -> Tensor | None:
    dims = list(zip(x._layout.shape[2:], counts, steps))
    if not has_resampling(x) or max(max(old, new) for old, new, _ in dims) * TAPS_PER_PIXEL > MOST_TAPS:
        return None
    if mode.startswith("nearest"):
        rounding = None if _repeats_pixels(x, counts, steps) else _rounding(x, counts, mode)
        return resampled(x, tuple([_nearest_axis(*dim, rounding) for dim in dims]))
    return resampled(x, tuple([_blending_axis(*dim, mode, align_corners, antialias) for dim in dims]))


def _repeated(x: Tensor, factors: Ints) -> Tensor:
    lead, image = x._layout.shape[:2], x._layout.shape[2:]
    spread = reshape(x, (*lead, *(each for size in image for each in (size, 1))))
    copies = contiguous_copy(expand(spread, (*lead, *(each for pair in zip(image, factors) for each in pair))))
    return reshape(copies, (*lead, *(size * factor for size, factor in zip(image, factors))))


def _target(image: Ints, size: Any, scale_factor: Any, recompute: bool | None) -> tuple[Ints, list[float]]:
    """The new size, and in each dim the distance between two new pixels in old ones."""
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    given = scale_factor if size is None else size
    values = list(given) if isinstance(given, (tuple, list)) else [given] * len(image)
    if len(values) != len(image):
        raise ValueError(f"{given} must have a value for each spatial dim of an input of size {list(image)}")
    if size is None:
        values = [as_number("scale_factor", factor) for factor in values]
        if not all(math.isfinite(old * float(factor)) for old, factor in zip(image, values)):
            raise ValueError(f"scale_factor {given} must give finite sizes")
        counts = tuple([math.floor(old * float(factor)) for old, factor in zip(image, values)])
    else:
        counts = as_ints("size", values)
    if min(*image, *counts) < 1:
        raise RuntimeError(f"cannot resize {list(image)} to {list(counts)}; sizes must be positive")
    if size is None and not recompute:
        return counts, [1 / float(factor) for factor in values]
    return counts, [old / new for old, new in zip(image, counts)]


@op("nn.functional", widens=True)
def interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> Tensor:  # fmt: skip
    """Resize (N, C, ...) to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "trilinear", "bilinear", "bicubic" and "lanczos". With
    `align_corners`, the linear and cubic ones keep the centres of the corner pixels in place, and otherwise their outer
    edges. The last three also take uint8, and `antialias`, which smooths an image as it shrinks; "lanczos" needs it.
    """
    image = require_rank("input", input, 3, 5)._layout.shape[2:]
    if len(image) not in MODES.get(mode, ()):
        fitting = [name for name, ranks in MODES.items() if len(image) in ranks]
        raise NotImplementedError(f"an input with {input.ndim} dims takes the modes {fitting}, not {mode!r}")
    if antialias and mode not in KERNELS:
        raise ValueError(f"antialias needs an input with 4 dims and one of the modes {list(KERNELS)}, not {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("mode 'lanczos' needs antialias=True, and takes no align_corners")
    if align_corners is not None and len(MODES[mode]) > 1:
        raise ValueError(f"mode {mode!r} takes no align_corners")
    counts, steps = _target(image, size, scale_factor, recompute_scale_factor)
    needed = max(input._layout.resized((*input._layout.shape[:2], *counts)).nbytes, TABLE_BYTES * sum(counts))
    if input._layout.device == "cpu":
        capacity.require(needed)
    if mode == "area":
        return adaptive_means(len(image), input, counts)
    if (resized := _by_kernel(input, counts, steps, mode, bool(align_corners), antialias)) is not None:
        return resized
    is_bytes = input._layout.dtype is uint8 and mode in KERNELS
    if antialias or is_bytes:
        x = input if is_bytes else require_floats(input)
        return _filtered_image(x, counts, steps, mode, bool(align_corners), antialias)
    is_nearest = mode.startswith("nearest")
    if is_nearest and _repeats_pixels(input, counts, steps):
        return _repeated(input, tuple([new // old for old, new in zip(image, counts)]))
    x = input if is_nearest else require_floats(input)
    # The last dim costs the most, so it goes when the tensor is smallest.
    for dim in sorted(range(len(image)), reverse=counts[-1] >= image[-1]):
        old, new, step = image[dim], counts[dim], steps[dim]
        if is_nearest:
            places = _nearest(old, new, step, *_rounding(x, counts, mode))
            x = index_select(x, dim + 2, table_like(places, x))
        else:
            step = 1.0 if new == old and mode != "bicubic" else step  # as in PyTorch
            x = _blended(x, dim + 2, _blend(old, new, step, bool(align_corners), mode == "bicubic"))
    return x


def _factor(what: str, value: int, x: Tensor) -> int:
    require_rank("input", x, 3)
    if as_int(what, value) < 1:
        raise RuntimeError(f"{what} must be positive, not {value}")
    return int(value)


def _shuffled(x: Tensor, split: Ints, order: Ints, merged: Ints) -> Tensor:
    lead = x._layout.shape[:-3]
    dims = (*range(len(lead)), *(len(lead) + dim for dim in order))
    return reshape(contiguous_copy(permute(reshape(x, lead + split), dims)), lead + merged)


@op("nn.functional")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) rearranged as (..., C, H * r, W * r)."""
    r = _factor("upscale_factor", upscale_factor, input)
    channels, height, width = input._layout.shape[-3:]
    if channels % (r * r):
        raise RuntimeError(f"the {channels} channels must be a multiple of upscale_factor ** 2 = {r * r}")
    channels //= r * r
    return _shuffled(input, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


@op("nn.functional")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = _factor("downscale_factor", downscale_factor, input)
    channels, height, width = input._layout.shape[-3:]
    if height % r or width % r:
        raise RuntimeError(f"the size {[height, width]} must be a multiple of downscale_factor = {r}")
    height, width = height // r, width // r
    return _shuffled(input, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))


@op("nn.functional")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """The channels of (N, C, ...) split into `groups`, and interleaved."""
    groups = _factor("groups", groups, input)
    batch, channels, *image = input._layout.shape
    if channels % groups:
        raise RuntimeError(f"the {channels} channels must be a multiple of groups = {groups}")
    split = reshape(input, (batch, groups, channels // groups, math.prod(image)))
    return reshape(contiguous_copy(move(split, 1, 2)), input._layout.shape)
