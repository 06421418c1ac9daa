"""Bilinear `grid_sample` in two dims as one primitive, with a kernel for each gradient in a final pass.

Any other derivative finds the four corners around each position with pointwise ops, and uses the weighted gathers of
`sampling`. The corners count from 0 to 3, row by row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.dtypes import int64
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply
from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, ShortCut, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.kernels.planning.sampling import PIXELS, SAMPLES, WEIGHTS
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast
from numtensor.primitives.families.pointwise import Algebra
from numtensor.primitives.indexing import iota
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import sum_to
from numtensor.primitives.rule_helpers import all_batched, is_final_pass, sum_of_terms
from numtensor.primitives.sampling import BY_ROLE
from numtensor.primitives.shape import cat
from numtensor.primitives.views import constant, detach, reshape

WHOLE_IN_FLOAT32 = 1 << 24  # it holds every whole number up to this
MARGIN = 2  # a position this many pixels outside the image has no corner inside it


class Options(NamedTuple):
    pads_with_zeros: bool  # or else the border continues
    align_corners: bool


@composite
def clipped(f: Algebra, places: Any, low: Any, high: Any) -> Any:
    """`clamp`, but with no slope at the bounds themselves."""
    return f.where(places <= low, low, f.where(places >= high, high, places))


@composite
def scaled_and_clipped(f: Algebra, coordinates: Any, scale: Any, shift: Any, low: Any, high: Any) -> Any:
    return clipped.function(f, (coordinates + 1) * scale - shift, low, high)


@composite
def nearest_offset(f: Algebra, pixel: Any, last: Any, stride: Any) -> Any:
    """A NaN gets the first pixel."""
    return f.where(pixel > 0, f.where(pixel < last, pixel, last), 0) * stride


def scale_and_shift(size: int, align_corners: bool) -> tuple[float, float]:
    """A coordinate c lies at the pixel (c + 1) * scale - shift."""
    return ((size - 1) / 2, 0.0) if align_corners else (size / 2, 0.5)


@composite
def _share(f: Algebra, place: Any, is_next: Any) -> Any:
    fraction = place - f.floor(place)
    return f.where(is_next > 0, fraction, 1 - fraction)


@composite
def _offset_or_outside(f: Algebra, row: Any, column: Any, height: Any, width: Any) -> Any:
    return f.where((row >= 0) & (row < height) & (column >= 0) & (column < width), row * width + column, -1)


class _Axis:
    """The positions along one dim of the image, from coordinates (N, 1, positions). `is_next` is (4, 1)."""

    def __init__(self, coordinates: Tensor, size: int, is_next: Tensor, options: Options) -> None:
        self.scale, shift = scale_and_shift(size, options.align_corners)
        margin = MARGIN if options.pads_with_zeros else 0
        self.bounds = -margin, size - 1 + margin
        self.places = scaled_and_clipped(coordinates, self.scale, shift, *self.bounds)
        self.is_next = is_next

    def pixels(self) -> Tensor:
        return detach(self.places).floor() + self.is_next

    def shares(self) -> Tensor:
        return _share(self.places, self.is_next)

    def is_clipped(self) -> Tensor:
        return (self.places == self.bounds[0]) | (self.places == self.bounds[1])

    def times_slope(self, values: Tensor) -> Tensor:
        """That of the shares by the coordinate, where it is not clipped."""
        return values * ((2 * self.is_next - 1) * self.scale)


def _by_axis(points: Tensor) -> Sequence[Tensor]:
    """(N, h, w, 2) as x and y, each (N, 1, positions)."""
    return reshape(points, (points._layout.shape[0], 1, math.prod(points._layout.shape[1:3]), 2)).unbind(-1)


def _as_points(x: Tensor, y: Tensor, grid: Layout) -> Tensor:
    return reshape(cat([x.unsqueeze(-1), y.unsqueeze(-1)], 3), grid.shape)


class Corners:
    """The operands of the weighted gathers, for a plan of `BILINEAR` and its grid."""

    def __init__(self, plan: Plan, grid: Tensor) -> None:
        self.plan = plan
        self.height, self.width = plan.operands[0].shape[2:]
        corner = reshape(cast(iota(4, grid._layout.device), grid._layout.dtype), (4, 1))
        is_below = (corner / 2).floor()
        x, y = _by_axis(grid)
        self.x = _Axis(x, self.width, corner - 2 * is_below, plan.params)
        self.y = _Axis(y, self.height, is_below, plan.params)

    def places(self) -> Tensor:
        rows, columns = self.y.pixels(), self.x.pixels()
        if self.plan.params.pads_with_zeros:
            return cast(_offset_or_outside(rows, columns, self.height, self.width), int64)
        offsets = nearest_offset(rows, self.height - 1, self.width) + nearest_offset(columns, self.width - 1, 1)
        return cast(offsets, int64)

    def gathered(self, role: int, places: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return apply(BY_ROLE[role], places, first.flatten(2), second.flatten(2), params=self.height * self.width)

    def readers(self, counts: Tensor) -> Tensor:
        """For each pixel, the sum of the `counts` of the samples that read it."""
        places = self.places()
        ones = constant(1, places._layout.dense(counts._layout.dtype))
        return self.gathered(PIXELS, places, ones, counts).unflatten(2, (self.height, self.width))

    def is_free(self) -> Tensor:
        """Where the samples depend on the grid."""
        return ~_as_points(self.x.is_clipped(), self.y.is_clipped(), self.plan.operands[1])


class Bilinear(Primitive):
    """(images, grid) -> samples. params: the Options."""

    dependence = DependenceKind.BILINEAR
    saves = ((1,), (0, 1))
    drops = True

    def takes(self, images: Layout) -> bool:
        """The kernels read pairs of pixels, and places are counted in floats."""
        height, width = images.shape[-2:]
        is_countable = height * width <= WHOLE_IN_FLOAT32 and max(height, width) + MARGIN < WHOLE_IN_FLOAT32
        return images.ndim == 4 and width > 1 and is_countable

    def layout(self, operands: Values, params: Options) -> Layout:
        images, grid = operands
        fits = grid.ndim == 4 and grid.shape[::3] == (images.shape[0], 2) and grid.dtype is images.dtype
        if not (fits and images.numel and grid.numel and self.takes(images)):
            raise RuntimeError(f"{self.name}: cannot read {images} at {grid}")
        return images.resized((*images.shape[:2], *grid.shape[1:3]))

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Options) -> Run:
        return backend.sampling.planners(out.dtype).bilinear(SAMPLES, out, operands, *params)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        images, grid = saved[:2]
        if is_final_pass():
            params = plan.params, plan.operands[0].shape
            by_images = wanted[0] and apply(BY_IMAGES, grid, g, params=params)
            return by_images, wanted[1] and apply(BY_GRID, images, grid, g, params=params)
        corners = Corners(plan, grid)
        x, y, places = corners.x, corners.y, corners.places()
        across, down = x.shares(), y.shares()
        by_images = by_grid = None
        if wanted[0]:
            by_images = reshape(corners.gathered(PIXELS, places, down * across, g), plan.operands[0].shape)
        if wanted[1]:
            by_weights = corners.gathered(WEIGHTS, places, images, g)
            by_x, by_y = (
                where(axis.is_clipped(), 0, sum_to(axis.times_slope(by_weights * other), axis.places._layout.shape))
                for axis, other in ((x, down), (y, across))
            )
            by_grid = _as_points(by_x, by_y, plan.operands[1])
        return by_images, by_grid

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        (images, grid), (d_images, d_grid) = args, tangents
        by_images = None if d_images is None else apply(self, d_images, grid, params=plan.params)
        if d_grid is None:
            return sum_of_terms(by_images, None)
        corners = Corners(plan, grid)
        x, y = corners.x, corners.y
        dx, dy = (axis.times_slope(where(axis.is_clipped(), 0, d)) for axis, d in zip((x, y), _by_axis(d_grid)))
        by_grid = corners.gathered(SAMPLES, corners.places(), images, dx * y.shares() + dy * x.shares())
        return sum_of_terms(by_images, reshape(by_grid, plan.layout.shape))

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        merged = [each.flatten(0, 1) for each in all_batched(args, batched, size)]
        return reshape(apply(self, *merged, params=plan.params), (size, *plan.layout.shape))


class BilinearBackward(ShortCut):
    """(grid, g) gives the gradient of the images, and (images, grid, g) that of the grid. It has no rules.

    params: the Options, and the shape of the images.
    """

    differentiable = False

    def __init__(self, name: str, result: int) -> None:
        super().__init__(name)
        self.result = result

    def layout(self, operands: Values, params: Any) -> Layout:
        *given, grid, g = operands
        images = g.resized(params[1])
        samples = BILINEAR.layout((images, grid), params[0])
        if g.shape != samples.shape or any((each.shape, each.dtype) != (images.shape, g.dtype) for each in given):
            raise RuntimeError(f"{self.name}: {list(operands)} do not fit images of shape {list(images.shape)}")
        return images if self.result == PIXELS else grid.resized(grid.shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.sampling.planners(out.dtype).bilinear(self.result, out, operands, *params[0])


BILINEAR = Bilinear("bilinear_sample")
BY_IMAGES = BilinearBackward("bilinear_by_images", PIXELS)
BY_GRID = BilinearBackward("bilinear_by_grid", WEIGHTS)
