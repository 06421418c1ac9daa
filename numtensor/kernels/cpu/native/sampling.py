"""Weighted gathers and their two transposes, on contiguous operands. A place outside the image holds a zero.

A plan is the channels, pixels and positions, and then the place and offset of the pixels, weights, samples and places.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import Value
from numtensor.kernels.planning.sampling import PIXELS, SAMPLES


class _Sampler:
    """Works on `width` channels at once, which share the reading of places and weights."""

    def __init__(self, code: Code, taps: int, width: int) -> None:
        self.code = code
        self.element = code.element
        self.size = code.itemsize
        self.taps = taps
        self.width = width
        self.channels, self.pixel_count, self.positions, *operands = code.words(code.plan, 11)
        self.pixels, self.weights, self.samples, self.places = map(code.operand, operands[::2], operands[1::2])

    def _rows(self, start: Value, first: Value, length: Value) -> list[Value]:
        return [start + (first + k) * length * self.size for k in range(self.width)]

    def _taps(self, image: Value, position: Value) -> Iterator[tuple[Value, Value, Value]]:
        """The address of each weight, the offset of its pixel or else of the first, and whether it has one."""
        for tap in range(self.taps):
            index = (image * self.taps + tap) * self.positions + position
            place = self.code.read(self.places + index * 8)
            is_inside = place.is_index_below(self.pixel_count)
            yield self.weights + index * self.size, is_inside.select(place * self.size, 0), is_inside

    def _pixel(self, row: Value, offset: Value, is_inside: Value) -> Value:
        return is_inside.select(self.code.read(row + offset, self.element), 0)

    def _clear(self, start: Value, count: Value) -> None:
        for index in self.code.range(count):
            self.code.store(start + index * self.size, self.code.constant(0, self.element))

    def gather(self, group: Value) -> None:
        code, first = self.code, group * self.width
        image = first // self.channels
        planes = self._rows(self.pixels, first, self.pixel_count)
        for position in code.range(self.positions):
            totals = [code.constant(-0.0, self.element)] * self.width
            for address, *place in self._taps(image, position):
                weight = code.read(address, self.element)
                totals = [self._pixel(row, *place).times_plus(weight, total) for row, total in zip(planes, totals)]
            for row, total in zip(self._rows(self.samples, first, self.positions), totals):
                code.store(row + position * self.size, total)

    def spread(self, group: Value) -> None:
        code, first = self.code, group * self.width
        image = first // self.channels
        planes = self._rows(self.pixels, first, self.pixel_count)
        self._clear(planes[0], self.pixel_count * self.width)
        for position in code.range(self.positions):
            rows = self._rows(self.samples, first, self.positions)
            samples = [code.read(row + position * self.size, self.element) for row in rows]
            for address, offset, is_inside in self._taps(image, position):
                with code.when(is_inside):
                    weight = code.read(address, self.element)
                    for row, sample in zip(planes, samples):
                        code.store(row + offset, sample.times_plus(weight, code.read(row + offset, self.element)))

    def weigh(self, image: Value) -> None:
        code, count = self.code, self.taps * self.positions
        self._clear(self.weights + image * count * self.size, count)
        for first in code.range(image * self.channels, (image + 1) * self.channels, step=self.width):
            planes = self._rows(self.pixels, first, self.pixel_count)
            for position in code.range(self.positions):
                rows = self._rows(self.samples, first, self.positions)
                samples = [code.read(row + position * self.size, self.element) for row in rows]
                for address, *place in self._taps(image, position):
                    total = code.read(address, self.element)
                    for row, sample in zip(planes, samples):
                        total = self._pixel(row, *place).times_plus(sample, total)
                    code.store(address, total)


def sample(name: str, result: int, taps: int, width: int) -> Any:
    """A block is an image if the result is the weights, and otherwise `width` of its channels."""

    def emit(code: Code) -> None:
        sampler = _Sampler(code, taps, width)
        for block in code.blocks():
            {SAMPLES: sampler.gather, PIXELS: sampler.spread}.get(result, sampler.weigh)(block)

    return kernel(emit, name, 1)
