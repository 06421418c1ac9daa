"""Convolution and its two transposes as one kind of matrix product, whose operands are never built.

For each group, `out[row, column]` is the sum over the depth of `plain[row, depth] * windowed[depth, column]`:

| result | plain | windowed | rows | columns | depth |
| --- | --- | --- | --- | --- | --- |
| response | weight | image | output channels | samples, windows | input channels, taps |
| image | weight | response | input channels | samples, pixels | output channels, taps |
| weight | response | image | output channels | input channels, taps | samples, windows |

An element's offset in the windowed tensor is a term for its column plus a term for its depth. So is its *place*: its
spatial coordinates packed into one integer, which tells in three instructions whether it lies in the padding.

With a stride, only some taps reach a given pixel of the image. Pixels that share their taps form a *phase*, and each
phase is a product of its own, so no work is spent on the taps in between.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.planning.windows import IMAGE, WEIGHT, Windows


class Axis(NamedTuple):
    """The columns or the depth. It moves through the windowed tensor, the places, and either `out` or the plain one."""

    dims: list[Ints]  # a size and those three strides, with the outermost first
    origin: Ints

    @property
    def length(self) -> int:
        return math.prod(dim[0] for dim in self.dims)

    def reach(self, k: int) -> int:
        return abs(self.origin[k]) + sum((size - 1) * abs(strides[k]) for size, *strides in self.dims)

    def step(self, k: int) -> float:
        """The distance between neighbours, which is endless if there are none."""
        return abs(self.dims[-1][1 + k]) if self.dims else math.inf


WINDOWED, PLACE, OTHER = range(3)  # the strides of an axis


class Phase(NamedTuple):
    columns: Axis
    depth: Axis


class Strides(NamedTuple):
    group: int
    row: int


class Bounds(NamedTuple):
    """A place is inside the windowed tensor if `(place | last - place) & signs` is zero.

    Each dim that has padding takes a field of bits, topped by a sign bit. A coordinate below zero sets that bit in
    `place`, and one past the end sets it in `last - place`.
    """

    units: Ints  # what a step along each dim adds to a place
    last: int
    signs: int


class ImplicitGemm(NamedTuple):
    groups: int
    rows: int
    phases: list[Phase]  # the deepest first, so that the blocks that start last are the shortest
    bounds: Bounds
    out: Strides
    plain: Strides
    windowed_group: int
    windowed_along_depth: bool  # whether its neighbours in memory lie along the depth, and not along the columns

    def reach(self) -> int:
        """A bound on every count, offset and place within one group, and on the number of tiles."""
        widest = max(phase.columns.length for phase in self.phases)
        reaches = [self.groups * self.rows * widest * len(self.phases), self.bounds.signs]
        for columns, depth in self.phases:
            reaches += (
                depth.length,
                columns.reach(WINDOWED) + depth.reach(WINDOWED),
                columns.reach(PLACE) + depth.reach(PLACE) + self.bounds.last,
                columns.reach(OTHER) + (self.rows - 1) * self.out.row,
                depth.reach(OTHER) + (self.rows - 1) * self.plain.row,
            )
        return max(reaches)


class _Slide(NamedTuple):
    """One spatial dim of one phase. Its i-th position and j-th tap meet at `start + i * stride + j * gap`."""

    positions: range
    taps: range
    start: int
    stride: int
    gap: int

    def corners(self) -> list[int]:
        ends = itertools.product((0, len(self.positions) - 1), (0, len(self.taps) - 1))
        return [self.start + i * self.stride + j * self.gap for i, j in ends]


def _over_image(windows: Windows, dim: int) -> list[_Slide]:
    _, taps, count, stride, padding, dilation = (each[dim] for each in windows)
    return [_Slide(range(count), range(taps), -padding, stride, dilation)]


def _over_response(windows: Windows, dim: int) -> list[_Slide]:
    """Pixel i meets tap k in window `(i + padding - k * dilation) / stride`, if that is a whole number."""
    size, taps, _, stride, padding, dilation = (each[dim] for each in windows)
    common = math.gcd(stride, dilation)
    period = stride // common
    slides = []
    for tap in range(min(taps, period)):
        window, pixel = divmod(tap * dilation - padding, stride)
        if pixel < size:
            slides.append(_Slide(range(pixel, size, stride), range(tap, taps, period), -window, 1, -dilation // common))
    return slides


def _bounds(sizes: Ints, slides: Sequence[Sequence[_Slide]]) -> Bounds:
    units = []
    last = signs = 0
    unit = 1
    for size, choices in zip(sizes, slides):
        overhang = max((max(-at, at - size + 1) for slide in choices for at in slide.corners()), default=0)
        units.append(unit if overhang > 0 else 0)
        if overhang > 0:
            sign = unit << (max(size, overhang) - 1).bit_length()
            last += (size - 1) * unit
            signs += sign
            unit = 2 * sign
    return Bounds(tuple(units), last, signs)


def _positions(windowed: Layout, other: Layout, slides: Sequence[_Slide], units: Ints) -> Axis:
    """Samples and positions. `other` is the one of image and response that is not windowed."""
    dims = [(windowed.shape[0], windowed.strides[0], 0, other.strides[0])]
    offset = place = other_offset = 0
    for slide, step, unit, other_step in zip(slides, windowed.strides[2:], units, other.strides[2:]):
        dims.append((len(slide.positions), slide.stride * step, slide.stride * unit, slide.positions.step * other_step))
        offset += slide.start * step
        place += slide.start * unit
        other_offset += slide.positions.start * other_step
    return Axis(collapse(dims), (offset, place, other_offset))


def _taps(windowed: Layout, weight: Layout, channel: Ints, slides: Sequence[_Slide], units: Ints) -> Axis:
    """The dim `channel` and the taps, in the order in which the windowed tensor stores them."""
    dims: list[Ints] = []
    first = 0
    for slide, step, unit, weight_step in zip(slides, windowed.strides[2:], units, weight.strides[2:]):
        dims.append((len(slide.taps), slide.gap * step, slide.gap * unit, slide.taps.step * weight_step))
        first += slide.taps.start * weight_step
    dims.insert(len(dims) if _has_channels_last(windowed) else 0, channel)
    return Axis(collapse(dims), (0, 0, first))


def _has_channels_last(layout: Layout) -> bool:
    return layout.order[-1] == 1


def as_product(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> ImplicitGemm:
    """None of the tensors is empty. The operands come in the order of their roles."""
    layouts = [first, second]
    layouts.insert(result, out)
    image, weight, response = layouts
    windowed, other = (response, image) if result == IMAGE else (image, response)
    channels, rows = windowed.shape[1] // groups, other.shape[1] // groups
    channel_step, row_step = weight.strides[:2] if result == IMAGE else weight.strides[1::-1]
    channel = channels, windowed.strides[1], 0, channel_step

    slides = [(_over_response if result == IMAGE else _over_image)(windows, dim) for dim in range(len(windows.taps))]
    bounds = _bounds(windowed.shape[2:], slides)
    phases = []
    for chosen in itertools.product(*slides):
        positions = _positions(windowed, other, chosen, bounds.units)
        taps = _taps(windowed, weight, channel, chosen, bounds.units)
        phases.append(Phase(taps, positions) if result == WEIGHT else Phase(positions, taps))
    phases.sort(key=lambda phase: -phase.depth.length)

    in_weight = Strides(weight.shape[0] // groups * weight.strides[0], row_step)
    in_other = Strides(rows * other.strides[1], other.strides[1])
    in_out, in_plain = (in_weight, in_other) if result == WEIGHT else (in_other, in_weight)
    along_depth = (result == WEIGHT) != _has_channels_last(windowed)
    return ImplicitGemm(groups, rows, phases, bounds, in_out, in_plain, channels * windowed.strides[1], along_depth)
