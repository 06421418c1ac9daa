"""The maxima of windows of contiguous volumes and their places, which `runtime.pooling_plan` describes.

The taps of a window are read from the last to the first. One that is no smaller than the best so far takes its place.
So the first maximum wins, and a window of -inf needs no case of its own. The first NaN wins over any number.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import FLOAT_TYPES, Value, Variable, bytes_of
from numtensor.kernels.cpu.native.squares import transposed
from numtensor.kernels.cpu.native.vectors import I32, I64
from numtensor.kernels.cpu.runtime.pooling_plan import Dim, Plan

NOWHERE = 2**31 - 1
BYTES_AHEAD = 4096


def _extent(dim: Dim, window: Value) -> tuple[Value, Value]:
    """The first and the last tap of a window that lie in the image."""
    code = window.code
    first, last = Variable(window), Variable(window)
    for is_adaptive in code.either(dim.stride.equals(0)):
        if is_adaptive:
            first.value = window * dim.size // dim.windows
            last.value = ((window + 1) * dim.size - 1) // dim.windows
        else:
            first.value = window * dim.stride - dim.padding
            last.value = first.value + (dim.taps - 1) * dim.dilation
    for is_dense in code.either(dim.dilation.equals(1)):
        if is_dense:
            first.value, last.value = first.value.maximum(0), last.value.minimum(dim.size - 1)
        else:
            first.value += ((-first.value).maximum(0) + dim.dilation - 1) // dim.dilation * dim.dilation
            last.value -= ((last.value - dim.size + 1).maximum(0) + dim.dilation - 1) // dim.dilation * dim.dilation
    return first.value, last.value


def _backwards(extent: tuple[Value, Value], step: Any) -> Iterator[Value]:
    first, last = extent
    for back in first.code.range(last - first + 1, step=step):
        yield last - back


class _Best:
    """In each lane the greatest number so far and its place, and the place of a NaN."""

    def __init__(self, code: Code, element: Any, lanes: int) -> None:
        self.maxima = Variable(code.constant(-math.inf, element, lanes))
        self.places = Variable(code.constant(NOWHERE, I32, lanes))
        self.nans = Variable(code.constant(NOWHERE, I32, lanes))

    def offer(self, values: Value, places: Value, is_valid: Value) -> None:
        wins = is_valid & (values >= self.maxima.value)
        self.maxima.value = wins.select(values, self.maxima.value)
        self.places.value = wins.select(places, self.places.value)
        self.nans.value = (is_valid & values.is_nan()).select(places, self.nans.value)

    def of_each_lane(self) -> tuple[Value, Value]:
        """The maximum and its place."""
        has_nan = self.nans.value.differs(NOWHERE)
        return has_nan.select(math.nan, self.maxima.value), has_nan.select(self.nans.value, self.places.value)

    def place_of_all(self) -> Value:
        maxima = self.maxima.value
        candidates = maxima.equals(maxima.folded(Value.maximum)).select(self.places.value, NOWHERE)
        first_nan = self.nans.value.folded(Value.minimum)
        return first_nan.equals(NOWHERE).select(candidates.folded(Value.minimum), first_nan)


class _Lines:
    """Walks the lines of windows of the kernel's blocks."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.element = code.element
        self.itemsize = code.itemsize
        (self.header, self.depth, self.height, self.width), _ = code.record(Plan, code.plan)
        self.source = code.operand(self.header.source, self.header.source_offset)
        self.maxima, self.places = (code.operand(each, code.constant(0)) for each in self.header[2:4])

    def __iter__(self) -> Iterator[Value]:
        """Each line's number. Meanwhile `volume` is the index of the first element of its volume."""
        code, header, depth, height = self.code, self.header, self.depth, self.height
        first = code.start * header.lines_per_block
        row = Variable(first % height.windows)
        layer = Variable(first // height.windows % depth.windows)
        volume = Variable(first // height.windows // depth.windows)
        for line in code.range(first, (code.stop * header.lines_per_block).minimum(header.lines)):
            self.volume = volume.value * (depth.size * height.size * self.width.size)
            self._extents = _extent(depth, layer.value), _extent(height, row.value)
            yield line
            row.value += 1
            with code.when(row.value.equals(height.windows)):
                is_last = (layer.value + 1).equals(depth.windows)
                row.value = 0
                layer.value = is_last.select(0, layer.value + 1)
                volume.value = is_last.select(volume.value + 1, volume.value)

    def rows(self) -> Iterator[Value]:
        """The place in the volume of each row that the line's windows cover, from the last."""
        for z in _backwards(self._extents[0], self.depth.dilation):
            for y in _backwards(self._extents[1], self.height.dilation):
                yield (z * self.height.size + y) * self.width.size

    def address(self, place: Value) -> Value:
        return self.source + (self.volume + place) * self.itemsize

    def store(self, index: Value, maxima: Value, places: Value, count: Value | None = None) -> None:
        for target, values in ((self.maxima, maxima), (self.places, places)):
            with self.code.when(target.differs(0)):
                address = target + index * bytes_of(values.element)
                self.code.store(address, values) if count is None else self.code.store_each([address], [values], count)


def across_windows(name: str, lanes: int, stride: int) -> Any:
    """Each lane has another window of a line."""

    def emit(code: Code) -> None:
        lines = _Lines(code)
        width = lines.width
        span = lanes * stride
        reach = (width.taps - 1) * width.dilation
        for line in lines:
            for first in code.range(width.windows, step=lanes):
                best = _Best(code, lines.element, lanes)
                left = first * stride - width.padding
                for row in lines.rows():
                    # Elements of other rows do no harm, but those outside the tensor must not be read.
                    start = lines.volume + row + left
                    for offset in range(0, span * lines.itemsize, LINE):
                        code.prefetch(lines.address(row + left) + (BYTES_AHEAD + offset))
                    for is_inside in code.either((start >= 0) & (start + reach + span <= lines.header.numel)):
                        for column in _backwards((left, left + reach), width.dilation):
                            is_in_row = (code.counting(span) + column.to(I32)).is_index_below(width.size.to(I32))
                            mask = None if is_inside else is_in_row
                            values = code.read(lines.address(row + column), lines.element, span, mask)
                            columns = code.counting(lanes) * stride + column.to(I32)
                            is_valid = columns.is_index_below(width.size.to(I32))
                            best.offer(values.picked(range(0, span, stride)), columns + row.to(I32), is_valid)
                lines.store(line * width.windows + first, *best.of_each_lane(), width.windows - first)

    return kernel(emit, name, lanes)


def within_windows(name: str, lanes: int) -> Any:
    """The lanes share one window. With dilation along the last dim there is only one."""

    def emit(code: Code) -> None:
        lines = _Lines(code)
        for line in lines:
            for window in code.range(lines.width.windows):
                best = _Best(code, lines.element, lanes)
                left, right = _extent(lines.width, window)
                last_vector = left + (right - left & -lanes)
                for row in lines.rows():
                    for column in _backwards((left, last_vector), lines.width.dilation * lanes):
                        mask = code.first_lanes(right + 1 - column, lanes)
                        values = code.load(lines.address(row + column), mask)
                        best.offer(values, code.counting(lanes) + (row + column).to(I32), mask)
                place = best.place_of_all()
                maximum = code.read(lines.address(place.to(I64)), lines.element)
                lines.store(line * lines.width.windows + window, maximum, place)

    return kernel(emit, name, lanes)


def across_channels(name: str, lanes: int) -> Any:
    """For a source in channels_last, whose count of channels follows the plan. Each lane has another channel.

    The results are contiguous, so squares of windows and channels are collected, and transposed.
    """

    def emit(code: Code) -> None:
        lines = _Lines(code)
        width, size = lines.width, lines.itemsize
        channels = code.read(code.record(Plan, code.plan)[1])
        lines_per_volume = lines.depth.windows * lines.height.windows
        plane = lines_per_volume * width.windows
        to_next_line = lines.height.stride * width.size * channels * size  # the CPU does not foresee these jumps
        maxima, places = code.stack(lanes * lanes * size), code.stack(lanes * lanes * 4)

        def write(target: Value, square: Value, element: Any, index: Value, rows: Value, count: Value) -> None:
            step = lanes * bytes_of(element)
            with code.when(target.differs(0)):
                by_window = [code.read(square + k * step, element, lanes) for k in range(lanes)]
                for lane, row in enumerate(transposed(by_window)):
                    code.store(square + lane * step, row)
                for k in code.range(rows.minimum(lanes)):
                    address = target + (index + k * plane) * bytes_of(element)
                    code.prefetch(address + 2 * LINE)
                    code.store_each([address], [code.read(square + k * step, element, lanes)], count)

        for line in lines:
            line_start = line // lines_per_volume * channels * plane + line % lines_per_volume * width.windows
            for first in code.range(width.windows, step=lanes):
                for channel in code.range(channels, step=lanes):
                    mask = code.first_lanes(channels - channel, lanes)
                    for k in code.range((width.windows - first).minimum(lanes)):
                        best, columns = _Best(code, lines.element, lanes), _extent(width, first + k)
                        for row in lines.rows():
                            for column in _backwards(columns, width.dilation):
                                address = lines.source + ((lines.volume + row + column) * channels + channel) * size
                                code.prefetch(address + to_next_line)
                                best.offer(code.load(address, mask), (row + column).to(I32), code.all_lanes())
                        maximum, place = best.of_each_lane()
                        code.store(maxima + k * (lanes * size), maximum)
                        code.store(places + k * (lanes * 4), place)
                    where = line_start + channel * plane + first, channels - channel, width.windows - first
                    write(lines.maxima, maxima, lines.element, *where)
                    write(lines.places, places, I32, *where)

    return kernel(emit, name, lanes)


def by_places(name: str, lanes: int, is_transposed: int) -> Any:
    """Takes the pixel at each window's place, or adds each window's value there, to zeros. A block is some images.

    A plan is the images, those in a block, the pixels and windows of each, and the places and offsets of the operands.
    """
    element = FLOAT_TYPES[name]
    size = bytes_of(element)

    def emit(code: Code) -> None:
        images, per_block, pixels, windows, *operands = code.words(code.plan, 8)
        out, source, places = code.read(code.args), code.operand(*operands[:2]), code.operand(*operands[2:])
        by_pixel, by_window = (out, source) if is_transposed else (source, out)
        for image in code.range(code.start * per_block, (code.stop * per_block).minimum(images)):
            start = by_pixel + image * pixels * size
            for first, mask in code.vectors(pixels) if is_transposed else ():
                code.store(start + first * size, code.constant(0, element, lanes), mask)
            for window in code.range(image * windows, (image + 1) * windows):
                pixel = start + code.read(places + window * 4, I32).to(I64) * size
                if is_transposed:
                    code.store(pixel, code.read(pixel, element) + code.read(by_window + window * size, element))
                else:
                    code.store(by_window + window * size, code.read(pixel, element))

    return kernel(emit, name, lanes)
