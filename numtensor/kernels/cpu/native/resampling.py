"""Weighted sums of pixels along one dim after another. `runtime.resampling_plan` has the plan."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE
from numtensor.kernels.cpu.native.language.code import Code, has_free_masks
from numtensor.kernels.cpu.native.language.kernels import kernel_with_workspace
from numtensor.kernels.cpu.native.language.values import Value, Variable, transposed
from numtensor.kernels.cpu.runtime.resampling_plan import HEADER_WORDS, IN_WORKSPACE, RESULT_WORDS, TAP_WORDS, Step

WIDE = 4  # vectors that share the reading of a tap
BYTES_AHEAD = 2048


class _Pass:
    """One step's share of a block."""

    def __init__(self, code: Code, step: Step, block: Value) -> None:
        self.code = code
        self.element = code.element
        self.itemsize = code.itemsize
        self.lanes = code.lanes
        self.step = step
        self.source = self._address(step.source_place, step.source_offset - block * step.source_shift)
        self.target = self._address(step.target_place, step.target_offset - block * step.target_shift)
        self.first = block * step.units_per_block
        self.end = (self.first + step.units_per_block).minimum(step.units)

    def _address(self, place: Value, offset: Value) -> Value:
        return place.equals(IN_WORKSPACE).select(self.code.memory + offset, self.code.operand(place, offset))

    def _result(self, index: Value, lanes: int, pixel: Callable[[Value], Value]) -> Value:
        """`pixel` loads the vector at a tap's offset. The table of results starts with an entry that ends at 0."""
        code, step = self.code, self.step
        before = code.plan + step.results + index * (8 * RESULT_WORDS)
        own = before + 8 * RESULT_WORDS
        start, stop = code.read(before), code.read(own)
        # Adding to -0 changes no number, not even a zero's sign.
        total = Variable((start < stop).select(code.constant(-0.0, self.element), 0).spread(lanes))
        taps = code.plan + step.taps
        for tap in code.range(taps + start, taps + stop, step=8 * TAP_WORDS):
            total.value = pixel(code.read(tap)).times_plus(code.read(tap + 8, self.element), total.value)
        divisor = code.read(own + 8, self.element)
        with code.when(divisor.differs(1), is_costly=True):
            total.value /= divisor
        return total.value

    def across_rows(self) -> None:
        """A pixel is a row of `inner` elements."""
        code, step = self.code, self.step
        row_bytes = step.inner * self.itemsize
        image = Variable(self.source + self.first // step.count * step.size * row_bytes)
        index = Variable(self.first % step.count)

        def combine(unit: Value, column: Value, lanes: int, mask: Value | None) -> None:
            start = image.value + column * self.itemsize
            total = self._result(index.value, lanes, lambda at: code.read(start + at, self.element, lanes, mask))
            target = self.target + unit * row_bytes + column * self.itemsize
            for offset in range(BYTES_AHEAD, BYTES_AHEAD + lanes * self.itemsize, LINE):
                code.prefetch(target + offset)
            code.store(target, total, mask)

        wide = WIDE * self.lanes
        wide_part = step.inner & -wide
        rest = step.inner - wide_part
        for unit in code.range(self.first, self.end):
            for column in code.range(wide_part, step=wide):
                combine(unit, column, wide, None)
            if has_free_masks():
                for fewer, lanes in pairwise((0, self.lanes, 2 * self.lanes, wide)):
                    with code.when((rest > fewer) & (rest <= lanes)):
                        combine(unit, wide_part, lanes, code.first_lanes(rest, lanes))
            else:
                for column, mask in code.vectors(rest):
                    combine(unit, wide_part + column, self.lanes, mask)
            is_last = (index.value + 1).equals(step.count)
            image.value += is_last.select(step.size * row_bytes, 0)
            index.value = is_last.select(0, index.value + 1)

    def _rows(self, start: Value, row: Value, length: Value, column: Value) -> list[Value]:
        """The addresses of a column in `lanes` rows. Lanes beyond the last row repeat it."""
        first = start + (row * length + column) * self.itemsize
        last = first + (self.end - 1 - row) * length * self.itemsize
        return [(first + length * (lane * self.itemsize)).minimum(last) for lane in range(self.lanes)]

    def along_rows(self) -> None:
        """Squares are transposed into a ring, so that each lane has another row and a pixel is one vector again."""
        code, step, lanes = self.code, self.step, self.lanes
        vector_bytes = lanes * self.itemsize
        ring = code.memory
        square = code.stack(lanes * vector_bytes)

        def from_ring(offset: Value) -> Value:
            return code.load(ring + offset)

        for row in code.range(self.first, self.end, step=lanes):
            read = Variable(code.constant(0))
            for first in code.range(step.count, step=lanes):
                needed = code.read(code.plan + step.needs + first // lanes * 8)
                for column in code.range(read.value, needed, step=lanes):
                    addresses = self._rows(self.source, row, step.size, column)
                    for address in addresses:
                        code.prefetch(address + step.size * vector_bytes)
                    pixels = transposed(code.load_each(addresses, step.size - column))
                    for lane, pixel in enumerate(pixels):
                        code.store(ring + (column & step.ring_pixels - 1) * vector_bytes + lane * vector_bytes, pixel)
                    read.value = column + lanes
                for own in code.range((step.count - first).minimum(lanes)):
                    code.store(square + own * vector_bytes, self._result(first + own, lanes, from_ring))
                results = [code.load(square + lane * vector_bytes) for lane in range(lanes)]
                addresses = self._rows(self.target, row, step.count, first)
                for address in addresses:
                    code.prefetch(address + step.count * vector_bytes)
                code.store_each(addresses, transposed(results), step.count - first)


def resample(name: str, lanes: int) -> Any:
    def emit(code: Code) -> None:
        for block in code.blocks():
            for number in code.range(code.read(code.plan + 8)):
                step, _ = code.record(Step, code.plan + (number * len(Step._fields) + HEADER_WORDS) * 8)
                own = _Pass(code, step, block)
                for is_last_dim in code.either(own.step.inner.equals(1)):
                    own.along_rows() if is_last_dim else own.across_rows()

    return kernel_with_workspace(emit, name, lanes)
