"""How attention's kernels move the rows of one head between its tensors and a thread's buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from numtensor.kernels.cpu.native.emitter import Emitter, Truth, Variable, Word, subroutine
from numtensor.kernels.cpu.native.intrinsics import transposed
from numtensor.kernels.cpu.native.lanes import Mask, Real
from numtensor.kernels.planning.attention import BOOLS, Buffers, Matrices, Matrix, Product, Words

_PRODUCT_BYTES = 8 * len(Product._fields)


@subroutine
def _multiply(code: Emitter, product: Word, c: Word, a: Word, b: Word, rows: Word, depth: Word, adds: Word) -> None:
    how, _ = code.record(Product, product)
    moves = product + 8 * Product._fields.index("c_move")
    with code.when(how.repeats > 0):
        code.call(how.inner, c, a, b, rows, how.columns, depth, adds, product, how.repeats, moves)
    with code.when(how.rest > 0):
        done = how.repeats * how.c_move
        code.call(how.edge, c + done, a, b + done, rows, how.rest, depth, adds, product, 1, moves)


def _adjacent(code: Emitter, start: Word, step: Word, columns: Word, line: Word, itemsize: int) -> Word:
    """The address of a row, or if its elements are not adjacent, that of a copy in `line`."""
    with code.when(~step.matches(itemsize)):
        for column in code.range(columns):
            code.write(line + column * itemsize, code.read(start + column * step, ir.IntType(8 * itemsize)))
    return step.matches(itemsize).select(start, line)


@subroutine
def _fetch(
    code: Emitter,
    target: Word,
    source: Word,
    pitch: Word,
    step: Word,
    rows: Word,
    columns: Word,
    line: Word,
    scale: Word,
) -> Truth:
    factor = Variable(code.real(1))
    with code.when(~scale.matches(0)):
        factor.value = code.load_one(scale)
    is_finite = Variable(code.all_lanes())
    for row in code.range(rows):
        start = _adjacent(code, source + row * pitch, step, columns, line, code.itemsize)
        for column, mask in code.vectors_in(columns):
            x = code.load(start + column * code.itemsize, mask) * factor.value
            is_finite.value &= code.is_finite(x)
            code.store(target + row * code.padded_bytes(columns) + column * code.itemsize, x)
    return code.anywhere(~is_finite.value)


@subroutine
def _fill(code: Emitter, start: Word, nbytes: Word, hides: Word) -> None:
    value = (hides > 0).select(code.real(-math.inf), 0)
    for index, mask in code.vectors_in(nbytes // code.itemsize):
        code.store(start + index * code.itemsize, value, mask)


@subroutine
def _transpose(code: Emitter, target: Word, target_pitch: Word, source: Word, source_pitch: Word) -> None:
    """Each side has as many rows as the other's pitch holds elements."""
    for row in code.range(target_pitch // code.itemsize, step=code.lanes):
        for column in code.range(source_pitch // code.itemsize, step=code.lanes):
            corner = source + row * source_pitch + column * code.itemsize
            square = [code.load(corner + source_pitch * k).value for k in range(code.lanes)]
            corner = target + column * target_pitch + row * code.itemsize
            for k, vector in enumerate(transposed(code.builder, square)):
                code.write(corner + target_pitch * k, vector)


class Head:
    """The head of a block. The `offset` of each of its `matrices` has become an address, and so have the `buffers`."""

    def __init__(self, code: Emitter, product_count: int) -> None:
        self.code = code
        plan, dims = code.record(Words, code.plan + product_count * _PRODUCT_BYTES)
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

    def multiply(self, product: int, c: Word, a: Word, b: Word, rows: Word, depth: Word, adds: int) -> None:
        """`c = a @ b`, or `c += a @ b`."""
        _multiply(self.code, self.code.plan + product * _PRODUCT_BYTES, c, a, b, rows, depth, adds)

    def fetch(self, target: Word, source: Matrix, first: Word, rows: Word, columns: Word, scale: Any = 0) -> Truth:
        """Copies rows, times the number at the address `scale` if any. It says whether an element is not finite."""
        start = source.offset + first * source.row
        return _fetch(self.code, target, start, source.row, source.column, rows, columns, self.buffers.line, scale)

    def fetch_biases(self, first: Word, rows: Word, first_key: Word, keys: Word) -> Truth:
        """Copies a part of the mask into `rows`, as what to add to the scores, and says whether it shows any key."""
        code, mask = self.code, self.matrices.mask
        corner = mask.offset + first * mask.row + first_key * mask.column
        is_hidden = Variable(code.all_lanes())

        def copy(itemsize: int, load: Callable[[Word, Mask | None], Real]) -> None:
            for row in code.range(rows):
                start = _adjacent(code, corner + row * mask.row, mask.column, keys, self.buffers.line, itemsize)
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

    def clear(self, start: Word, nbytes: Word) -> None:
        _fill(self.code, start, nbytes, 0)

    def hide(self, start: Word, nbytes: Word) -> None:
        """Fills with -inf."""
        _fill(self.code, start, nbytes, 1)

    def turn(
        self, target: Word, source: Word, rows: Word, columns: Word, padding: Callable[[Word, Word], None]
    ) -> None:
        """Rows that were fetched become columns. The spare queries of a last panel get `padding`: `clear` or `hide`."""
        pitch = self.code.padded_bytes(columns)
        padding(source + rows * pitch, (self.sizes.panel - rows) * pitch)
        _transpose(self.code, target, self.pitch, source, pitch)

    def deliver(self, target: Matrix, first: Word, rows: Word, columns: Word, factor: Real, adds: Truth) -> Truth:
        """Writes `turned_sums` as rows of a result, and says whether any element is not finite."""
        code, pitch = self.code, self.code.padded_bytes(columns)
        _transpose(self.code, self.buffers.rows, pitch, self.buffers.turned_sums, self.pitch)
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
