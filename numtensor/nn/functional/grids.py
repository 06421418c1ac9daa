"""Reading images at positions that a tensor gives, with derivatives by both."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.core.dispatch import apply
from numtensor.core.primitive import backend_of
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.filters import CUBIC_SLOPE
from numtensor.operations.arguments.dims import as_flag, as_ints
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.bilinear import (
    BILINEAR,
    WHOLE_IN_FLOAT32,
    Options,
    clipped,
    nearest_offset,
    scale_and_shift,
    scaled_and_clipped,
)
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.indexing import gather, iota
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.pointwise import where
from numtensor.primitives.sampling import SAMPLE
from numtensor.primitives.shape import cat
from numtensor.primitives.views import detach, expand, reshape

MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")
OUT_OF_REACH = 3  # a position this many pixels outside the image has no tap inside it


class _Tap(NamedTuple):
    """One of the pixels that each position reads along one dim. All are of shape (N, 1, positions)."""

    offset: Tensor  # in the flattened image, or past its end for a pixel outside it; a whole number in floats
    weight: Tensor


@composite
def _offset_or(f: Algebra, pixel: Any, size: Any, stride: Any, outside: Any) -> Any:
    return f.where((pixel >= 0) & (pixel < size), pixel * stride, outside)


@composite
def _folded(f: Algebra, coordinates: Any) -> Any:
    """Mirrored at -1 and 1, which is what `_reflected` does to pixels. Dividing by the period of 4 is exact."""
    distance = f.abs(coordinates + 1)
    phase = distance - 4 * f.floor(distance * 0.25)
    return f.where(f.abs(coordinates) <= 1, coordinates, f.where(phase < 2, phase - 1, 3 - phase))


def _reflected(places: Tensor, size: int, align_corners: bool) -> Tensor:
    """Mirrored at the centres of the outermost pixels, or without `align_corners` at their outer edges."""
    start, span = (0, size - 1) if align_corners else (-0.5, size)
    if not span:
        return places
    phase = (places - start).abs().fmod(2 * span)
    return where(phase < span, phase, 2 * span - phase) + start


def _cubic_weights(fraction: Tensor) -> list[Tensor]:
    def near(gap: Tensor) -> Tensor:
        return (gap * (CUBIC_SLOPE + 2) - (CUBIC_SLOPE + 3)) * gap * gap + 1

    rest = 1 - fraction
    outer = fraction * rest * CUBIC_SLOPE
    return [outer * rest, near(fraction), near(rest), outer * fraction]


def _places(coordinates: Tensor, size: int, mode: str, padding: str, align_corners: bool) -> Tensor:
    """In pixels along one dim. The bicubic mode pads the image, tap by tap. The others move the position itself."""
    scale, shift = scale_and_shift(size, align_corners)
    if padding != "reflection":
        reach = OUT_OF_REACH if padding == "zeros" or mode == "bicubic" else 0
        return scaled_and_clipped(coordinates, scale, shift, -reach, size - 1 + reach)
    places = (coordinates + 1) * scale - shift
    return places if mode == "bicubic" else clipped(_reflected(places, size, align_corners), 0, size - 1)


def _taps(coordinates: Tensor, image: list[int], dim: int, mode: str, padding: str, align_corners: bool) -> list[_Tap]:
    size, stride = image[dim], math.prod(image[dim + 1 :])
    places = _places(coordinates, size, mode, padding, align_corners)
    if mode == "nearest":
        first = places.round()
        weights = [first * 0 + 1]  # it gives the grid a slope of zero, and passes its NaNs on
    else:
        first = detach(places).floor()
        fraction = places - first
        weights = [1 - fraction, fraction] if mode == "bilinear" else _cubic_weights(fraction)

    first = detach(first) if math.prod(image) <= WHOLE_IN_FLOAT32 else cast(detach(first), dtypes.float64)
    taps = []
    for shift, weight in enumerate(weights, -1 if mode == "bicubic" else 0):
        pixel = first + shift if shift else first
        if padding == "reflection" and mode == "bicubic":
            pixel = _reflected(pixel, size, align_corners)
        if padding == "zeros":
            taps.append(_Tap(_offset_or(pixel, size, stride, math.prod(image)), weight))
        else:
            taps.append(_Tap(nearest_offset(pixel, size - 1, stride), weight))
    return taps


def _blend(pixels: Tensor, taps_by_dim: list[list[_Tap]], offset: Tensor | int, pads_with_zeros: bool) -> Tensor:
    """The weighted sum over the taps of the first dim, each of which is such a sum over the later dims."""
    if not taps_by_dim:
        assert isinstance(offset, Tensor)
        batch, channels, count = pixels._layout.shape
        places = cast(offset.clamp_max(count - 1) if pads_with_zeros else offset, dtypes.int64)
        values = gather(pixels, expand(places, (batch, channels, offset._layout.shape[2])), 2)
        return where(offset < count, values, 0) if pads_with_zeros else values
    total = None
    for tap in taps_by_dim[0]:
        values = _blend(pixels, taps_by_dim[1:], tap.offset + offset, pads_with_zeros)
        total = values * tap.weight if total is None else AFFINE(values, tap.weight, total)
    assert total is not None
    return total


def _blend_by_kernel(pixels: Tensor, taps_by_dim: list[list[_Tap]]) -> Tensor:
    """Each tap of the image is one tap of each dim."""
    first, *rest = [[cat(parts, 1) for parts in zip(*taps)] for taps in taps_by_dim]
    places, weights = first
    for offsets, factors in rest:
        places = (places.unsqueeze(2) + offsets.unsqueeze(1)).flatten(1, 2)
        weights = (weights.unsqueeze(2) * factors.unsqueeze(1)).flatten(1, 2)
    return apply(SAMPLE, cast(places, dtypes.int64), pixels, weights, params=pixels._layout.shape[2])


@op("nn.functional", widens=True)
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of `input` (N, C, H, W) at the points (x, y) of `grid` (N, h, w, 2), or likewise in three dims.

    The coordinates -1 and 1 are the image's outer edges, or with `align_corners` the centres of its corner pixels.
    `mode` is "bilinear", "nearest" or "bicubic". Outside the image lie "zeros", its "border" or its "reflection".
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {list(MODES)}, not {mode!r}")
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {list(PADDING_MODES)}, not {padding_mode!r}")
    align_corners = align_corners is not None and as_flag("align_corners", align_corners)
    batch, channels, *image = require_floats(require_rank("input", input, 4, 5))._layout.shape
    rank, points = len(image), grid._layout.shape[1:-1]
    if grid._layout.shape != (batch, *points, rank) or len(points) != rank:
        raise RuntimeError(
            f"an input of shape {list(input.shape)} needs a grid of shape [{batch}, {'size, ' * rank}{rank}], "
            f"not {list(grid.shape)}"
        )
    if grid._layout.dtype is not input._layout.dtype:
        raise RuntimeError(f"the input is {input.dtype} and the grid {grid.dtype}; give them one dtype")
    if 0 in image:
        raise RuntimeError(f"an image of size {image} has no pixel to read")

    has_kernel = input._layout.dtype in backend_of(input).sampling.dtypes and channels and grid._layout.numel
    # The kernels first copy an image in another layout, which a few positions do not repay.
    is_worth_it = input._layout.is_contiguous or math.prod(image) <= 2**rank * math.prod(points)
    # Transforms get finer masks and patterns from simpler ops.
    uses_kernel = has_kernel and is_worth_it and state.level is None
    if uses_kernel and mode == "bilinear" and BILINEAR.takes(input._layout):
        grid = _folded(grid) if padding_mode == "reflection" else grid
        return apply(BILINEAR, input, grid, params=Options(padding_mode == "zeros", align_corners))

    # The coordinates come as x, y, z, which is the reverse of the image's dims.
    coordinates = reshape(grid, (batch, 1, math.prod(points), rank)).unbind(-1)[::-1]
    taps_by_dim = [_taps(along, image, dim, mode, padding_mode, align_corners) for dim, along in enumerate(coordinates)]
    pixels = reshape(input, (batch, channels, math.prod(image)))
    if uses_kernel:
        values = _blend_by_kernel(pixels, taps_by_dim)
    else:
        values = _blend(pixels, taps_by_dim, 0, padding_mode == "zeros")
    return reshape(values, (batch, channels, *points))


def _centres(size: int, align_corners: bool, like: Tensor) -> Tensor:
    """The coordinates of the pixels of one dim."""
    steps = cast(iota(size, like._layout.device) * 2 - (size - 1), like._layout.dtype)
    return steps / (max(size - 1, 1) if align_corners else size)


@op("nn.functional", widens=True)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps the pixels of images of `size` (N, C, H, W) by the matrices (N, 2, 3).

    Volumes (N, C, D, H, W) take matrices (N, 3, 4).
    """
    shape = as_ints("size", size)
    align_corners = align_corners is not None and as_flag("align_corners", align_corners)
    if theta._layout.dtype.is_exact:
        raise ValueError(f"theta must hold floats, not {theta._layout.dtype.name}; convert with .float()")
    require_floats(theta)
    if len(shape) not in (4, 5):
        raise NotImplementedError(f"size must be (N, C, H, W) or (N, C, D, H, W), not {list(shape)}")
    if min(shape) < 1:
        raise ValueError(f"size must be positive, not {list(shape)}")
    batch, _, *image = shape
    rank = len(image)
    if theta._layout.shape != (batch, rank, rank + 1):
        raise ValueError(f"size {list(shape)} needs theta of shape {[batch, rank, rank + 1]}, not {list(theta.shape)}")
    theta._layout.resized((batch, *image, rank))  # refuses a size that overflows

    *columns, grid = reshape(theta, (batch, *(1,) * rank, rank, rank + 1)).unbind(-1)
    for later, (column, count) in enumerate(zip(columns, reversed(image))):
        grid = grid + column * reshape(_centres(count, align_corners, theta), (count, *(1,) * later, 1))
    return grid
