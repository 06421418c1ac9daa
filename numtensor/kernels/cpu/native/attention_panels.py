"""How attention's kernels move the rows of one head between its tensors and a thread's buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from numtensor.kernels.cpu.native.emitter import Emitter, Truth, Variable, Word
from numtensor.kernels.cpu.native.intrinsics import transposed
from numtensor.kernels.cpu.native.lanes import Mask, Real
from numtensor.kernels.planning.attention import BOOLS, Buffers, Matrices, Matrix, Product, Words


class Head:
    """The head of a block. The `offset` of each of its `matrices` has become an address, and so have the `buffers`."""

    def __init__(self, code: Emitter, product_count: int) -> None:
        self.code = code
        self.products = []
        address = code.plan
        for _ in range(product_count):
            self.products.append(address)
            address = address + 8 * len(Product._fields)
        plan, dims = code.record(Words, address)
        self.sizes = plan.sizes
        self.options = plan.options
        self.buffers = Buffers(*(code.memory + offset for offset in plan.buffers))
        self.share = code.block % plan.sizes.shares
        self.pitch = plan.sizes.panel * code.itemsize  # of a turned buffer

        starts = [Variable(code.word(code.args, each.place) + each.offset) for each in plan.matrices]
        rest = Variable(code.block // plan.sizes.shares)
        for dim in code.range(plan.dims):
            size, *strides = (code.word(dims, dim * (1 + len(starts)) + k) for k in range(1 + len(starts)))
            for start, stride in zip(starts, strides):
                start.value += rest.value % size * stride
            rest.value //= size
        self.matrices = Matrices(*(each._replace(offset=start.value) for each, start in zip(plan.matrices, starts)))

    def number(self, operand: int) -> Word:
        """The address of an operand that is a Python number."""
        return self.code.word(self.code.args, 1 + operand)

    def parts(self, count: Word, size: Word, share: Word, shares: Word) -> Iterator[tuple[Word, Word, Word]]:
        """Of `count` rows in parts of `size`, every `shares`-th part: its number among those, its start, its length."""
        stride = size * shares
        for number in self.code.range((count + stride - 1 - share * size) // stride):
            first = number * stride + share * size
            yield number, first, (count - first).at_most(size)

    def lanes_of_panel(self) -> Iterator[tuple[Word, Word]]:
        """For each vector of queries, its first one's number in the panel, and its byte offset in a turned row."""
        for lane in self.code.range(self.sizes.panel, step=self.code.lanes):
            yield lane, lane * self.code.itemsize

    def multiply(self, product: int, c: Word, a: Word, b: Word, rows: Word, depth: Word, adds: Any) -> None:
        """`c = a @ b`, or `c += a @ b`."""
        code, strides = self.code, self.products[product]
        how, _ = code.record(Product, strides)
        moves = strides + 8 * Product._fields.index("c_move")
        with code.when(how.repeats > 0):
            code.call(how.inner, c, a, b, rows, how.columns, depth, adds, strides, how.repeats, moves)
        with code.when(how.rest > 0):
            done = how.repeats * how.c_move
            code.call(how.edge, c + done, a, b + done, rows, how.rest, depth, adds, strides, 1, moves)

    def _adjacent(self, source: Matrix, row: Word, columns: Word, itemsize: int) -> Word:
        """The address of a row, or of a copy of it in which the elements are adjacent."""
        code = self.code
        start = source.offset + row * source.row
        is_adjacent = source.column.matches(itemsize)
        with code.when(~is_adjacent):
            for column in code.range(columns):
                element = code.read(start + column * source.column, ir.IntType(8 * itemsize))
                code.write(self.buffers.line + column * itemsize, element)
        return is_adjacent.select(start, self.buffers.line)

    def fetch(
        self, target: Word, source: Matrix, first: Word, rows: Word, columns: Word, factor: Real | None = None
    ) -> Truth:
        """Copies rows into a buffer, and says whether any element is not finite."""
        code = self.code
        is_finite = Variable(code.all_lanes())
        for row in code.range(rows):
            start = self._adjacent(source, first + row, columns, code.itemsize)
            for column, mask in code.vectors_in(columns):
                x = code.load(start + column * code.itemsize, mask)
                x = x if factor is None else x * factor
                is_finite.value &= code.is_finite(x)
                code.store(target + row * self.code.padded_bytes(columns) + column * code.itemsize, x)
        return code.anywhere(~is_finite.value)

    def fetch_biases(self, first: Word, rows: Word, first_key: Word, keys: Word) -> Truth:
        """Copies a part of the mask into `rows`, as what to add to the scores, and says whether it shows any key."""
        code, mask = self.code, self.matrices.mask
        source = mask._replace(offset=mask.offset + first_key * mask.column)
        is_hidden = Variable(code.all_lanes())

        def copy(itemsize: int, load: Callable[[Word, Mask | None], Real]) -> None:
            for row in code.range(rows):
                start = self._adjacent(source, first + row, keys, itemsize)
                for key, inside in code.vectors_in(keys):
                    bias = load(start + key * itemsize, inside)
                    bias = bias if inside is None else inside.select(bias, -math.inf)
                    is_hidden.value &= bias.equals(-math.inf)
                    code.store(self.buffers.rows + row * self.code.padded_bytes(keys) + key * code.itemsize, bias)

        has_bools = self.options.mask.matches(BOOLS)
        with code.when(has_bools):
            copy(1, lambda address, inside: code.load_bools(address, inside).select(0, -math.inf))
        with code.when(~has_bools):
            copy(code.itemsize, code.load)
        return code.anywhere(~is_hidden.value)

    def fill(self, start: Word, nbytes: Word, value: float) -> None:
        code = self.code
        for index, mask in code.vectors_in(nbytes // code.itemsize):
            code.store(start + index * code.itemsize, code.real(value), mask)

    def _transpose(self, target: Word, target_pitch: Word, source: Word, source_pitch: Word) -> None:
        """Each side has as many rows as the other's pitch holds elements."""
        code = self.code
        for row in code.range(target_pitch // code.itemsize, step=code.lanes):
            for column in code.range(source_pitch // code.itemsize, step=code.lanes):
                corner = source + row * source_pitch + column * code.itemsize
                square = [code.load(corner + source_pitch * k).value for k in range(code.lanes)]
                corner = target + column * target_pitch + row * code.itemsize
                for k, vector in enumerate(transposed(code.builder, square)):
                    code.write(corner + target_pitch * k, vector)

    def turn(self, target: Word, source: Word, rows: Word, columns: Word, padding: float) -> None:
        """Rows that were fetched become columns. The spare queries of a last panel get `padding`."""
        pitch = self.code.padded_bytes(columns)
        self.fill(source + rows * pitch, (self.sizes.panel - rows) * pitch, padding)
        self._transpose(target, self.pitch, source, pitch)

    def deliver(self, target: Matrix, first: Word, rows: Word, columns: Word, factor: Real, adds: Truth) -> Truth:
        """Writes `turned_sums` as rows of a result, and says whether any element is not finite."""
        code, pitch = self.code, self.code.padded_bytes(columns)
        self._transpose(self.buffers.rows, pitch, self.buffers.turned_sums, self.pitch)
        is_finite = Variable(code.all_lanes())
        for row in code.range(rows):
            for column, mask in code.vectors_in(columns):
                address = target.offset + (first + row) * target.row + column * code.itemsize
                x = Variable(code.load(self.buffers.rows + row * pitch + column * code.itemsize, mask) * factor)
                with code.when(adds):
                    x.value += code.load(address, mask)
                is_finite.value &= code.is_finite(x.value)
                code.store(address, x.value, mask)
        return code.anywhere(~is_finite.value)
