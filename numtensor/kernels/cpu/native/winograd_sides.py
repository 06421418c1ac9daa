"""Moves a box of a tensor to the points of Winograd's method, or back. `cpu.winograd_sides` describes each *side*.

A box is `count` items from `first` and `width` channels from `channel`. Its buffer has one matrix for each point, with
the items as rows. On the way, a few items at a time lie in a *strip*, and between the two passes in a second one.
"""

from __future__ import annotations

from typing import Any

from numba import float32

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import LINE, call, pointer, splat, stack
from numtensor.kernels.cpu.native.records import reader_of
from numtensor.kernels.cpu.runtime.winograd_plan import SIDE_WORDS, Filters, Side, Tiles

Dims = tuple[int, int, int, int, int, int, int, int, int]
side_at, tiles_at, filters_at = map(reader_of, (Side, Tiles, Filters))


@inline
def clear(start: int, nbytes: int) -> None:
    for at in range(start, start + nbytes, LINE):
        splat(at, float32(0), LINE)


@inline
def inward(kernel: int, inner: int, outer: int, dims: Dims) -> int:
    """Runs a mover towards the points. Each dim is a size, its stride in `inner` and its stride in `outer`."""
    n2, inner2, outer2, n1, inner1, outer1, n0, inner0, outer0 = dims
    return call(kernel, (inner, outer, n2, inner2, outer2, n1, inner1, outer1, n0, inner0, outer0))


@inline
def outward(kernel: int, inner: int, outer: int, dims: Dims) -> int:
    """Runs a mover the other way."""
    n2, inner2, outer2, n1, inner1, outer1, n0, inner0, outer0 = dims
    return call(kernel, (outer, inner, n2, outer2, inner2, n1, outer1, inner1, n0, outer0, inner0))


@inline
def both_passes(
    contracts: int, kernel: int, pixels: int, halfway: int, points: int, along_y: Dims, along_x: Dims
) -> int:
    """Transforms one phase of a strip. Only the way back has a status."""
    if contracts:
        return outward(kernel, points, halfway, along_x) | outward(kernel, halfway, pixels, along_y)
    inward(kernel, halfway, pixels, along_y)
    inward(kernel, points, halfway, along_x)
    return 0


def image(lanes: int, strip_bytes: int, contracts: int) -> Any:
    """The items are tiles. A strip holds a run of them from one row of tiles, with zeros outside the image."""
    pixel = 4 * lanes

    def run(
        plan: int, tensor: int, bias: int, buffer: int, strip: int, first: int, count: int, channel: int, width: int
    ) -> int:
        side, grid = side_at(plan), tiles_at(plan + 8 * SIDE_WORDS)
        points, point_bytes, window, stride = side.points, side.point_bytes, side.window, side.stride
        item_bytes, tile, y_stride, x_stride = side.item_bytes, grid.tile, grid.y_stride, grid.x_stride
        halfway = strip + strip_bytes
        zeros = stack(LINE)
        addend = stack(LINE)
        clear(zeros, LINE)
        clear(addend, LINE)
        status = 0
        done = 0
        while done < count:
            line = (first + done) // grid.across
            column = first + done - line * grid.across
            tiles = min(side.longest_run, grid.across - column, count - done)
            y = line % grid.down * tile * stride + grid.y_origin
            x = column * tile * stride + grid.x_origin
            span = (tiles - 1) * tile + window  # in pixels of one phase
            pitch = span * stride * pixel
            top = max(0, -y)
            left = max(0, -x)
            rows = min(window * stride, grid.height - y) - top
            pixels = min(span * stride, grid.width - x) - left
            has_border = rows < window * stride or pixels < span * stride
            inside = strip + top * pitch + left * pixel
            start = tensor + line // grid.down * grid.sample_stride + (y + top) * y_stride + (x + left) * x_stride
            half_row = span * pixel
            along_y = 1, 0, 0, span, pixel, stride * pixel, addend, half_row, stride * pitch
            along_x = tiles, item_bytes, tile * pixel, points, points * point_bytes, half_row, zeros, point_bytes, pixel
            lane = 0
            while lane < width:
                present = min(lanes, side.channels - channel - lane)
                at = start + (channel + lane) * side.channel_stride
                box = rows, pitch, y_stride, pixels, pixel, x_stride, present, 4, side.channel_stride
                if not contracts:
                    if (has_border and not lane) or present < lanes:
                        clear(strip, window * stride * pitch)
                    inward(side.mover, inside, at, box)
                elif bias:
                    for i in range(present):
                        pointer(addend, float32)[i] = pointer(bias, float32)[channel + lane + i]
                phase = 0
                while phase < stride * stride:
                    own = strip + phase // stride * pitch + phase % stride * pixel
                    at_points = buffer + done * item_bytes + 4 * (phase * width + lane)
                    status |= both_passes(contracts, side.transform, own, halfway, at_points, along_y, along_x)
                    phase += 1
                if contracts:
                    outward(side.mover, inside, at, box)
                lane += lanes
            done += tiles
        return status

    return run


def weight(lanes: int, strip_bytes: int, contracts: int) -> Any:
    """The items are the channels that are not in the lanes. Those past the last are zeros."""
    pixel = 4 * lanes

    def run(
        plan: int, tensor: int, bias: int, buffer: int, strip: int, first: int, count: int, channel: int, width: int
    ) -> int:
        side, filters = side_at(plan), filters_at(plan + 8 * SIDE_WORDS)
        points, point_bytes, taps, stride = side.points, side.point_bytes, side.window, side.stride
        item_bytes, channel_stride = side.item_bytes, side.channel_stride
        item_stride, tap_stride = filters.item_stride, filters.tap_stride
        halfway = strip + strip_bytes
        zeros = stack(LINE)
        clear(zeros, LINE)
        length = taps * stride
        area = length * length
        pitch = area * pixel
        half_row = taps * pixel
        half_pitch = points * half_row
        # Phases go with the image's channels, which are in the lanes for its gradient, and otherwise are the items.
        phase_bytes = 4 * width if filters.is_mirrored else count * item_bytes
        across = (-stride if filters.is_mirrored else stride) * pixel
        down = length * across
        first_tap = strip - (taps - 1) * (across + down) * filters.is_mirrored
        status = 0
        lane = 0
        while lane < width:
            present = min(lanes, side.channels - channel - lane)
            done = 0
            while done < count:
                n = min(side.longest_run, count - done)
                real = min(n, filters.items - first - done)
                at = tensor + (first + done) * item_stride + (channel + lane) * channel_stride
                box = real, pitch, item_stride, area, pixel, tap_stride, present, 4, channel_stride
                if item_stride == area * tap_stride:  # one long row, whose stride tells the mover what to prefetch
                    box = 1, pitch, count * item_stride, real * area, pixel, tap_stride, present, 4, channel_stride
                along_y = taps, pixel, across, n, half_pitch, pitch, zeros, half_row, down
                along_x = points, points * point_bytes, half_row, n, item_bytes, half_pitch, zeros, point_bytes, pixel
                if not contracts:
                    if real < n or present < lanes:
                        clear(strip, n * pitch)
                    inward(side.mover, strip, at, box)
                phase = 0
                while phase < stride * stride:
                    own = first_tap + (phase // stride * length + phase % stride) * pixel
                    at_points = buffer + done * item_bytes + phase * phase_bytes + 4 * lane
                    status |= both_passes(contracts, side.transform, own, halfway, at_points, along_y, along_x)
                    phase += 1
                if contracts:
                    outward(side.mover, strip, at, box)
                done += n
            lane += lanes
        return status

    return run
