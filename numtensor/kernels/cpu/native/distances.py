"""Distances of order 1 and 2 between the rows of two matrices, and their gradients, from the differences themselves.

A product of matrices would cancel for near points. These kernels are tiled like one, with a subtraction before each
multiply-add. The points of the second matrix lie along the lanes, in a *panel* that is packed by coordinate. Pairs
whose squares leave the range of floats go to kernels that take one pair at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel_by_blocks
from numtensor.kernels.cpu.native.language.values import Value, Variable, transposed
from numtensor.kernels.formats import float_format
from numtensor.kernels.planning.distances import DEPTH, ROWS, Pairs
from numtensor.kernels.scalar.ranges import rescaling

ORDINARY = {"float32": 2.0**40, "float64": 2.0**300}  # a gradient is divided by distances between this and its inverse


@inline
def _scaled_length(a: Any, b: Any, depth: int) -> tuple[float, float]:
    """The distance times a factor that keeps its square in range, and that factor."""
    total = 0.0
    for k in range(depth):
        total += (float64(a[k]) - b[k]) * (float64(a[k]) - b[k])
    factor, total = rescaling(math.sqrt(total)), 0.0
    for k in range(depth):
        gap = (float64(a[k]) - b[k]) * factor
        total += gap * gap
    return math.sqrt(total), factor


@inline
def _coincide(a: Any, b: Any, depth: int) -> bool:
    """The loop has no exit, so that it runs on vectors."""
    differs = False
    for k in range(depth):
        differs |= read(a, k) != read(b, k)
    return not differs


def mend_row(name: str) -> Any:
    """Finds again those distances from one point whose squares have overflowed or lost digits."""
    element = float_type(name)
    size, least = element.bitwidth // 8, 1 / float_format(name).large

    def run(out_address: int, a: int, b: int, columns: int, depth: int) -> int:
        out = pointer(out_address, element)
        for j in range(columns):
            if not 2 * least <= out[j] < math.inf:
                own, other = pointer(a, element), pointer(b + j * depth * size, element)
                if not (out[j] == 0 and _coincide(own, other, depth)):
                    length, factor = _scaled_length(own, other, depth)
                    out[j] = length / factor
        return 0

    return run


def pull_pairs(name: str) -> Any:
    """Adds to the gradients of points of `b` pair by pair. A pair with no gradient adds nothing, whatever it holds."""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(out: int, g: int, row_step: int, step: int, a: int, b: int, rows: int, columns: int, depth: int) -> int:
        for j in range(columns):
            target, own = pointer(out + j * depth * size, element), pointer(b + j * depth * size, element)
            for i in range(rows):
                weight, other = pointer(g + i * row_step + j * step, element)[0], pointer(a + i * depth * size, element)
                length, factor = _scaled_length(own, other, depth if weight else 0)
                for k in range(depth if length else 0):
                    target[k] += (float64(own[k]) - other[k]) * factor / length * weight
        return 0

    return run


def _pack(code: Code, panel: Value, width: int, length: Value, load: Callable[[Value, Value, Any], Value]) -> None:
    """panel[k, j] = load(j, k), where `load` gives a vector along k, under a mask."""
    for first in code.range(width, step=code.lanes):
        for k in code.range(length, step=code.lanes):
            mask = code.lanes_below(length - k)
            for offset, vector in enumerate(transposed([load(first + j, k, mask) for j in range(code.lanes)])):
                code.store(panel + ((k + offset) * width + first) * code.itemsize, vector)


class _Block:
    """A panel of the points of `b` in one matrix of the stack. A panel at the edge repeats its last point."""

    def __init__(self, code: Code, vectors: int, number: Value) -> None:
        self.code, self.width = code, vectors * code.lanes
        self.sizes = code.record(Pairs, code.plan)[0]
        panels = (self.sizes.columns + (self.width - 1)) // self.width
        self.matrix, self.first = number // panels, number % panels * self.width
        self.columns = (self.sizes.columns - self.first).minimum(self.width)
        self.point = self.sizes.depth * code.itemsize  # in bytes
        self.a = self.operand(self.sizes.a) + self.matrix * self.sizes.rows * self.point
        self.b_offset = (self.matrix * self.sizes.columns + self.first) * self.point
        self.b = self.operand(self.sizes.b) + self.b_offset
        self.panel = code.memory
        self.tile = code.memory + DEPTH * self.width * code.itemsize  # a value for each pair, row by row
        self.starts = [each * code.lanes * code.itemsize for each in range(vectors)]

    def operand(self, place: Any) -> Value:
        return self.code.word(self.code.args, place.argument) + place.offset

    def pack_points(self, start: Value, length: Value) -> None:
        def load(j: Value, k: Value, mask: Any) -> Value:
            return self.code.load(self.b + j.minimum(self.columns - 1) * self.point + (start + k) * size, mask)

        size = self.code.itemsize
        _pack(self.code, self.panel, self.width, length, load)

    def row(self, origin: Value, index: Value) -> list[Value]:
        """The addresses of the vectors in a row of the panel or the tile."""
        return [origin + index * (self.width * self.code.itemsize) + start for start in self.starts]


def distances(name: str, order: int, lanes: int, vectors: int, height: int) -> Any:
    """(out, a, b). A block is a panel and up to ROWS points of `a`, of which `height` are in registers."""
    least = float_format(name).large ** -2

    def emit(code: Code) -> None:
        size, sizes = code.itemsize, code.record(Pairs, code.plan)[0]
        bands = (sizes.rows + (ROWS - 1)) // ROWS
        block, top = _Block(code, vectors, code.block // bands), code.block % bands * ROWS
        rows, a = (sizes.rows - top).minimum(ROWS), block.a + top * block.point
        for start in code.range(sizes.depth, step=DEPTH):
            length = (sizes.depth - start).minimum(DEPTH)
            block.pack_points(start, length)
            for i in code.range(rows, step=height):
                points = [a + (i + each).minimum(rows - 1) * block.point + start * size for each in range(height)]
                sums = [[Variable(code.real(0)) for _ in range(vectors)] for _ in points]
                for k in code.range(length):
                    others = [code.load(each) for each in block.row(block.panel, k)]
                    for point, own in zip(points, sums):
                        coordinate = code.load_one(point + k * size)
                        for other, total in zip(others, own):
                            gap = other - coordinate
                            total.value = (gap * gap if order == 2 else abs(gap)) + total.value
                for each, own in enumerate(sums):
                    for address, total in zip(block.row(block.tile, i + each), own):
                        code.store(address, (start > 0).select(total.value + code.load(address), total.value))
        for i in code.range(rows):
            out = code.word(code.args) + ((block.matrix * sizes.rows + top + i) * sizes.columns + block.first) * size
            is_safe = code.all_lanes()
            for each, address in enumerate(block.row(block.tile, i)):
                found = code.load(address)
                if order == 2:
                    is_safe &= (found > least) & (found < math.inf)
                    found = found.sqrt()
                code.store(out + block.starts[each], found, code.lanes_below(block.columns - each * lanes))
            with code.when((~is_safe).anywhere()):
                code.call(sizes.careful, out, a + i * block.point, block.b, block.columns, sizes.depth)

    return kernel_by_blocks(emit, name, lanes)


def gradient(name: str, order: int, lanes: int, vectors: int, height: int, is_transposed: int) -> Any:
    """(out, g, distances, a, b): that of `b`, or with g and the distances transposed, that of the other operand.

    A block is a panel. The tile holds g / distance for ROWS points of `a`, and `height` coordinates are in registers.
    """
    most = ORDINARY[name] if order == 2 else None

    def emit(code: Code) -> None:
        size, block = code.itemsize, _Block(code, vectors, code.block)
        sizes, out = block.sizes, code.word(code.args) + block.b_offset
        row_step = code.integer(size) if is_transposed else sizes.columns * size
        step = sizes.rows * size if is_transposed else code.integer(size)
        count = block.columns * sizes.depth
        for k in code.range(count, step=lanes):
            code.store(out + k * size, code.real(0), code.lanes_below((count - k).minimum(lanes)))
        for top in code.range(sizes.rows, step=ROWS):
            rows, a = (sizes.rows - top).minimum(ROWS), block.a + top * block.point
            corner = block.matrix * sizes.rows * sizes.columns * size + top * row_step + block.first * step
            g, lengths = block.operand(sizes.g) + corner, block.operand(sizes.lengths) + corner
            is_rare = _weigh(block, g, lengths, rows, row_step, step, most, is_transposed)
            with code.when(is_rare):
                code.call(sizes.careful, out, g, row_step, step, a, block.b, rows, block.columns, sizes.depth)
            with code.when(~is_rare):
                for start in code.range(sizes.depth, step=DEPTH):
                    length = (sizes.depth - start).minimum(DEPTH)
                    block.pack_points(start, length)
                    _pull(block, a + start * size, rows, length, height, order)
                    _add_panel(block, out + start * size, length)

    return kernel_by_blocks(emit, name, lanes)


def _weigh(
    block: _Block,
    g: Value,
    lengths: Value,
    rows: Value,
    row_step: Value,
    step: Value,
    most: float | None,
    is_transposed: int,
) -> Value:
    """Fills the tile with g / distance, and says whether any of those is out of range. Without a range, with g."""
    code = block.code
    is_safe = Variable(code.all_lanes())

    def weights(offset: Value, mask: Any) -> Value:
        if most is None:
            return code.load(g + offset, mask)
        length = code.load(lengths + offset, mask)
        weight = length.equals(0).select(0, code.load(g + offset, mask) / length)
        is_safe.value &= ~((length > 0) & (length < 1 / most)) & (length < most) & weight.is_finite()
        return weight

    def down_a_column(j: Value, i: Value, mask: Any) -> Value:
        return weights(j.minimum(block.columns - 1) * step + i * row_step, mask)

    if is_transposed:
        _pack(code, block.tile, block.width, rows, down_a_column)
    else:
        for i in code.range(rows):
            for each, address in enumerate(block.row(block.tile, i)):
                mask = code.lanes_below(block.columns - each * code.lanes)
                code.store(address, weights(i * row_step + block.starts[each], mask))
    return (~is_safe.value).anywhere()


def _pull(block: _Block, a: Value, rows: Value, length: Value, height: int, order: int) -> None:
    """Replaces each coordinate in the panel by the weighted sum of its gaps to the points of `a`, or of their signs."""
    code = block.code
    for k in code.range(length, step=height):
        coordinates = [(k + each).minimum(length - 1) for each in range(height)]
        own = [[code.load(address) for address in block.row(block.panel, each)] for each in coordinates]
        sums = [[Variable(code.real(0)) for _ in block.starts] for _ in coordinates]
        for i in code.range(rows):
            weights = [code.load(address) for address in block.row(block.tile, i)]
            for coordinate, values, totals in zip(coordinates, own, sums):
                other = code.load_one(a + i * block.point + coordinate * code.itemsize)
                for weight, value, total in zip(weights, values, totals):
                    if order == 2:
                        total.value = (value - other) * weight + total.value
                    else:
                        total.value += (value > other).select(weight, (value < other).select(-weight, 0))
        for coordinate, totals in zip(coordinates, sums):
            for address, total in zip(block.row(block.panel, coordinate), totals):
                code.store(address, total.value)


def _add_panel(block: _Block, out: Value, length: Value) -> None:
    """The reverse of `pack_points`, as a sum."""
    code = block.code
    for first in code.range(block.columns, step=code.lanes):
        for k in code.range(length, step=code.lanes):
            square = [block.panel + ((k + each) * block.width + first) * code.itemsize for each in range(code.lanes)]
            for j, vector in enumerate(transposed([code.load(address) for address in square])):
                mask = code.lanes_below((first + j < block.columns).select(length - k, 0))
                address = out + (first + j) * block.point + k * code.itemsize
                code.store(address, code.load(address, mask) + vector, mask)
