"""How attention's kernels move the rows of one head between its tensors and a thread's buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import subroutine
from numtensor.kernels.cpu.native.language.values import Value, Variable, transposed
from numtensor.kernels.cpu.native.vectors import I8
from numtensor.kernels.planning.attention import BOOLS, Buffers, Matrices, Matrix, Product, Words

_PRODUCT_BYTES = 8 * len(Product._fields)


@subroutine
def _multiply(code: Code, product: Value, c: Value, a: Value, b: Value, rows: Value, depth: Value, adds: Value) -> None:
    how, _ = code.record(Product, product)
    moves = product + 8 * Product._fields.index("c_move")
    with code.when(how.repeats > 0):
        code.call(how.inner, c, a, b, rows, how.columns, depth, adds, product, how.repeats, moves)
    with code.when(how.rest > 0):
        done = how.repeats * how.c_move
        code.call(how.edge, c + done, a, b + done, rows, how.rest, depth, adds, product, 1, moves)


def _adjacent(code: Code, start: Value, step: Value, columns: Value, line: Value, itemsize: int) -> Value:
    """The address of a row, or if its elements are not adjacent, that of a copy in `line`."""
    with code.when(~step.equals(itemsize)):
        for column in code.range(columns):
            code.store(line + column * itemsize, code.read(start + column * step, ir.IntType(8 * itemsize)))
    return step.equals(itemsize).select(start, line)


@subroutine
def _fetch(
    code: Code,
    target: Value,
    source: Value,
    pitch: Value,
    step: Value,
    rows: Value,
    columns: Value,
    line: Value,
    scale: Value,
) -> Value:
    factor = Variable(code.real(1))
    with code.when(~scale.equals(0)):
        factor.value = code.load_one(scale)
    is_finite = Variable(code.all_lanes())
    for row in code.range(rows):
        start = _adjacent(code, source + row * pitch, step, columns, line, code.itemsize)
        for column, mask in code.vectors(columns):
            x = code.load(start + column * code.itemsize, mask) * factor.value
            is_finite.value &= x.is_finite()
            code.store(target + row * code.padded_bytes(columns) + column * code.itemsize, x)
    return (~is_finite.value).anywhere()


@subroutine
def _fill(code: Code, start: Value, nbytes: Value, hides: Value) -> None:
    value = (hides > 0).select(code.real(-math.inf), 0)
    for index, mask in code.vectors(nbytes // code.itemsize):
        code.store(start + index * code.itemsize, value, mask)


@subroutine
def _transpose(code: Code, target: Value, target_pitch: Value, source: Value, source_pitch: Value) -> None:
    """Each side has as many rows as the other's pitch holds elements."""
    for row in code.range(target_pitch // code.itemsize, step=code.lanes):
        for column in code.range(source_pitch // code.itemsize, step=code.lanes):
            corner = source + row * source_pitch + column * code.itemsize
            square = [code.load(corner + source_pitch * k) for k in range(code.lanes)]
            corner = target + column * target_pitch + row * code.itemsize
            for k, vector in enumerate(transposed(square)):
                code.store(corner + target_pitch * k, vector)


class Head:
    """The head of a block. The `offset` of each of its `matrices` has become an address, and so have the `buffers`."""

    def __init__(self, code: Code, product_count: int) -> None:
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

    def number(self, operand: int) -> Value:
        """The address of an operand that is a Python number."""
        return self.code.word(self.code.args, 1 + operand)

    def parts(self, count: Value, size: Value, share: Value, shares: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Of `count` rows in parts of `size`, every `shares`-th part: its number among those, its start, its length."""
        stride = size * shares
        for number in self.code.range((count + stride - 1 - share * size) // stride):
            first = number * stride + share * size
            yield number, first, (count - first).minimum(size)

    def lanes_of_panel(self) -> Iterator[tuple[Value, Value]]:
        """For each vector of queries, its first one's number in the panel, and its byte offset in a turned row."""
        for lane in self.code.range(self.sizes.panel, step=self.code.lanes):
            yield lane, lane * self.code.itemsize

    def multiply(self, product: int, c: Value, a: Value, b: Value, rows: Value, depth: Value, adds: int) -> None:
        """`c = a @ b`, or `c += a @ b`."""
        _multiply(self.code, self.code.plan + product * _PRODUCT_BYTES, c, a, b, rows, depth, adds)

    def fetch(self, target: Value, source: Matrix, first: Value, rows: Value, columns: Value, scale: Any = 0) -> Value:
        """Copies rows, times the number at the address `scale` if any. It says whether an element is not finite."""
        start = source.offset + first * source.row
        return _fetch(self.code, target, start, source.row, source.column, rows, columns, self.buffers.line, scale)

    def fetch_biases(self, first: Value, rows: Value, first_key: Value, keys: Value) -> Value:
        """Copies a part of the mask into `rows`, as what to add to the scores, and says whether it shows any key."""
        code, mask = self.code, self.matrices.mask
        corner = mask.offset + first * mask.row + first_key * mask.column
        is_hidden = Variable(code.all_lanes())

        def copy(itemsize: int, load: Callable[[Value, Value | None], Value]) -> None:
            for row in code.range(rows):
                start = _adjacent(code, corner + row * mask.row, mask.column, keys, self.buffers.line, itemsize)
                for key, inside in code.vectors(keys):
                    bias = load(start + key * itemsize, inside)
                    bias = bias if inside is None else inside.select(bias, -math.inf)
                    is_hidden.value &= bias.equals(-math.inf)
                    code.store(self.buffers.rows + row * self.code.padded_bytes(keys) + key * code.itemsize, bias)

        has_bools = self.options.mask.equals(BOOLS)
        with code.when(has_bools):
            copy(1, lambda address, inside: code.read(address, I8, code.lanes, inside).differs(0).select(0, -math.inf))
        with code.when(~has_bools):
            copy(code.itemsize, code.load)
        return (~is_hidden.value).anywhere()

    def clear(self, start: Value, nbytes: Value) -> None:
        _fill(self.code, start, nbytes, 0)

    def hide(self, start: Value, nbytes: Value) -> None:
        """Fills with -inf."""
        _fill(self.code, start, nbytes, 1)

    def turn(
        self, target: Value, source: Value, rows: Value, columns: Value, padding: Callable[[Value, Value], None]
    ) -> None:
        """Rows that were fetched become columns. The spare queries of a last panel get `padding`: `clear` or `hide`."""
        pitch = self.code.padded_bytes(columns)
        padding(source + rows * pitch, (self.sizes.panel - rows) * pitch)
        _transpose(self.code, target, self.pitch, source, pitch)

    def deliver(self, target: Matrix, first: Value, rows: Value, columns: Value, factor: Value, adds: Value) -> Value:
        """Writes `turned_sums` as rows of a result, and says whether any element is not finite."""
        code, pitch = self.code, self.code.padded_bytes(columns)
        _transpose(self.code, self.buffers.rows, pitch, self.buffers.turned_sums, self.pitch)
        is_finite = Variable(code.all_lanes())
        for row in code.range(rows):
            for column, mask in code.vectors(columns):
                address = target.offset + (first + row) * target.row + column * code.itemsize
                x = Variable(code.load(self.buffers.rows + row * pitch + column * code.itemsize, mask) * factor)
                with code.when(adds):
                    x.value += code.load(address, mask)
                is_finite.value &= x.value.is_finite()
                code.store(address, x.value, mask)
        return (~is_finite.value).anywhere()
