"""Bilinear `grid_sample` and its two gradients, on contiguous operands. Each lane has another position.

A plan is the channels, height, width and positions, the channels and positions of a block, whether to align corners,
and then the place and offset of the images, the grid and the samples' gradient. A row has at least two pixels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import F64, Value, Variable
from numtensor.kernels.cpu.native.vectors import I32, I64
from numtensor.kernels.planning.sampling import PIXELS, SAMPLES

CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))  # down and across


class _Neighbours(NamedTuple):
    """Along one dim, the two pixels around each position."""

    first: Value
    weights: tuple[Value, Value]
    are_inside: tuple[Value, Value]
    scale: Value  # from coordinates to pixels
    is_clipped: Value


def _neighbours(coordinates: Value, size: Value, aligns: Value, pads_with_zeros: int) -> _Neighbours:
    code = coordinates.code
    scale = code.real(aligns.select(size - 1, size)) * 0.5
    places = (coordinates + 1) * scale - aligns.select(0, 0.5)
    margin = 2 if pads_with_zeros else 0  # further out, nothing changes
    last = code.real(size - 1 + margin)
    is_clipped = (places <= -margin) | (places >= last)
    places = places.maximum(-margin).minimum(last)
    first = places.is_nan().select(-2, places).to(I32)  # a NaN lies before the image, and stays in the weights
    first = (first.to(code.element) > places).select(first - 1, first)
    fraction = places - first.to(code.element)
    are_inside = first.is_index_below(size.to(I32)), (first + 1).is_index_below(size.to(I32))
    return _Neighbours(first, (1 - fraction, fraction), are_inside, scale, is_clipped)


def _keep_in_memory(code: Code) -> None:
    """Makes LLVM load the lanes of a vector that was just stored, which is faster than to unpack them."""
    code.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def _gather(start: Value, offsets: Value) -> Value:
    """The words at a vector of offsets in bytes. Single loads are faster than the CPU's gather."""
    code, lanes = start.code, offsets.lanes
    memory = code.stack(4 * lanes)
    code.store(memory, offsets)
    _keep_in_memory(code)
    words = code.constant(0, F64, lanes).raw
    for lane in range(lanes):
        word = code.read(start + code.read(memory + 4 * lane, I32).to(I64), F64)
        words = code.builder.insert_element(words, word.raw, I32(lane))
    return Value(code, words).bits()


def _pairs(plane: Value, offsets: Value) -> tuple[Value, Value]:
    """The pixels at the offsets, and those to their right. Two float32s take one load."""
    code, words = plane.code, _gather(plane, offsets)
    if code.itemsize == 8:
        return words.viewed_as(code.element), _gather(plane + 8, offsets).viewed_as(code.element)
    return words.to(I32).viewed_as(code.element), (words >> 32).to(I32).viewed_as(code.element)


class _Block:
    """Some channels and positions of one image. While `positions` runs, `x` and `y` describe a vector of them."""

    def __init__(self, code: Code, block: Value, pads_with_zeros: int) -> None:
        self.code, self.size, self.pads_with_zeros = code, code.itemsize, pads_with_zeros
        channels, self.height, self.width, self.count, group, chunk, aligns, *operands = code.words(code.plan, 13)
        self.images, self.grid, self.gradient = map(code.operand, operands[::2], operands[1::2])
        self.out, self.aligns = code.read(code.args), aligns.differs(0)
        self.plane_bytes = self.height * self.width * self.size
        chunks, groups = (self.count + chunk - 1) // chunk, (channels + group - 1) // group
        self.image = block // chunks // groups
        channel, position = block // chunks % groups * group, block % chunks * chunk
        self.planes = self.image * channels + channel, self.image * channels + (channel + group).minimum(channels)
        self.span = position, (position + chunk).minimum(self.count)

    def positions(self) -> Iterator[Value]:
        code, lanes = self.code, self.code.lanes
        for position in code.range(*self.span, step=lanes):
            self.remaining = self.count - position
            self.point_offset = (self.image * self.count + position) * (2 * self.size)
            self.point_mask = code.first_lanes(2 * self.remaining, 2 * lanes)
            points = code.read(self.grid + self.point_offset, code.element, 2 * lanes, self.point_mask)
            self.x, self.y = (
                _neighbours(points.picked(range(first, 2 * lanes, 2)), size, self.aligns, self.pads_with_zeros)
                for first, size in enumerate((self.width, self.height))
            )
            yield position

    def _sample_offset(self, plane: Value, position: Value) -> Value:
        return (plane * self.count + position) * self.size

    def _offset(self, row: Value, column: Value) -> Value:
        """In bytes. It moves the pixel into the image."""
        height, width = self.height.to(I32), self.width.to(I32)
        return (row.maximum(0).minimum(height - 1) * width + column.maximum(0).minimum(width - 1)) * self.size

    def _is_inside(self, down: int, across: int) -> Value:
        return self.y.are_inside[down] & self.x.are_inside[across]

    def _weights(self) -> list[Value]:
        return [self.y.weights[down] * self.x.weights[across] for down, across in CORNERS]

    def _corners_by_plane(self) -> Iterator[tuple[Value, list[Value]]]:
        first = self.x.first
        column = first.maximum(0).minimum((self.width - 2).to(I32))  # of a pair that lies in the image
        rows = [self._offset(self.y.first + down, column) for down in (0, 1)]
        for plane in self.code.range(*self.planes):
            pixels: list[Value] = []
            for offsets in rows:
                left, right = _pairs(self.images + plane * self.plane_bytes, offsets)
                pixels += (first > column).select(right, left), (first < column).select(left, right)
            if self.pads_with_zeros:
                pixels = [self._is_inside(*corner).select(each, 0) for corner, each in zip(CORNERS, pixels)]
            yield plane, pixels

    def samples(self) -> None:
        for position in self.positions():
            weights = self._weights()
            for plane, pixels in self._corners_by_plane():
                total = self.code.real(-0.0)
                for pixel, weight in zip(pixels, weights):
                    total = pixel.times_plus(weight, total)
                self.code.store_each([self.out + self._sample_offset(plane, position)], [total], self.remaining)

    def by_grid(self) -> None:
        code, lanes = self.code, self.code.lanes
        for position in self.positions():
            totals = [Variable(code.real(0)) for _ in CORNERS]
            for plane, pixels in self._corners_by_plane():
                (g,) = code.load_each([self.gradient + self._sample_offset(plane, position)], self.remaining)
                for total, pixel in zip(totals, pixels):
                    total.value = pixel.times_plus(g, total.value)
            top_left, top_right, low_left, low_right = (each.value for each in totals)
            x, y = self.x, self.y
            by_x = (top_right - top_left) * y.weights[0] + (low_right - low_left) * y.weights[1]
            by_y = (low_left - top_left) * x.weights[0] + (low_right - top_right) * x.weights[1]
            by_x, by_y = x.is_clipped.select(0, by_x * x.scale), y.is_clipped.select(0, by_y * y.scale)
            points = by_x.picked([lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], by_y)
            code.store(self.out + self.point_offset, points, self.point_mask)

    def by_images(self) -> None:
        """Positions may share pixels, so they add their terms one by one. Those outside go to a spare float."""
        code, size, lanes = self.code, self.size, self.code.lanes
        first, end = self.planes
        for index, mask in code.vectors((end - first) * self.height * self.width):
            code.store(self.out + first * self.plane_bytes + index * size, code.real(0), mask)
        spare = code.stack(size)
        code.store(spare, code.constant(0, code.element))
        targets, terms = code.stack(8 * lanes), code.stack(size * lanes)
        for position in self.positions():
            weights = self._weights()
            offsets = [self._offset(self.y.first + down, self.x.first + across) for down, across in CORNERS]
            is_position = code.first_lanes(self.remaining)
            for plane in code.range(first, end):
                (g,) = code.load_each([self.gradient + self._sample_offset(plane, position)], self.remaining)
                # Corner by corner, since the right pixel of one position is often the left one of the next.
                for corner, offset, weight in zip(CORNERS, offsets, weights):
                    counts = is_position & self._is_inside(*corner) if self.pads_with_zeros else is_position
                    code.store(targets, counts.select(self.out + plane * self.plane_bytes + offset.to(I64), spare))
                    code.store(terms, g * weight)
                    _keep_in_memory(code)
                    for lane in range(lanes):
                        address, term = code.word(targets, lane), code.read(terms + lane * size, code.element)
                        code.store(address, code.read(address, code.element) + term)


def sample(name: str, lanes: int, result: int, pads_with_zeros: int) -> Any:
    """Without zeros the border continues."""

    def emit(code: Code) -> None:
        for index in code.blocks():
            block = _Block(code, index, pads_with_zeros)
            {SAMPLES: block.samples, PIXELS: block.by_images}.get(result, block.by_grid)()

    return kernel(emit, name, lanes)
