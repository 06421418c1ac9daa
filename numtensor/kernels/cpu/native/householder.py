"""QR of real matrices that fit the second-level cache, with LAPACK's reflections and signs. A block is one matrix.

Below 128 columns LAPACK applies each reflection to the whole matrix in turn. Here a *panel* of a few columns stays in
the first-level cache while it takes all the reflections. Nothing is rescaled, so the kernel gives up with a status of 1
on elements whose squares would overflow or vanish.

A plan is the rows, the columns, those of Q, the elements of a result, the starts there of R and of Q, and the place and
offset of the contiguous matrices. Memory holds the panel, the vectors of the reflections and their scales.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel_by_blocks
from numtensor.kernels.cpu.native.language.values import Value, Variable

GIVES_UP = 1


class _Factoriser:
    """Columns in memory are padded with zeros to whole vectors, and a reflection's vector has zeros before its 1."""

    def __init__(self, code: Code, width: int) -> None:
        self.code, self.size, self.width = code, code.itemsize, width
        self.rows, self.columns, self.q_columns, packed, r_start, q_start, *operand = code.words(code.plan, 8)
        self.least = self.rows.minimum(self.columns)
        self.matrix = code.operand(*operand) + code.block * self.rows * self.columns * self.size
        out = code.read(code.args) + code.block * packed * self.size
        self.r, self.q = out + r_start * self.size, out + q_start * self.size
        self.column_bytes = code.padded_bytes(self.rows)
        self.panel = [code.memory + k * self.column_bytes for k in range(width)]
        self.vectors = code.memory + width * self.column_bytes
        self.scales = self.vectors + self.least * self.column_bytes
        limits = np.finfo(code.name)
        self.largest = float(limits.max) ** 0.5 / 1024  # a million of its squares add up
        self.least_square = float(limits.tiny / limits.eps**2)

    def _offsets_from(self, row: Value) -> Iterator[Value]:
        lanes = self.code.lanes
        return self.code.range((row & -lanes) * self.size, self.column_bytes, step=lanes * self.size)

    def _is_below(self, offset: Value, row: Value) -> Value:
        """For each lane of the vector at that offset in a column."""
        return ~self.code.lanes_below(row + 1 - offset // self.size)

    def _clear_panel(self) -> None:
        for offset in self.code.range(self.width * self.column_bytes, step=self.code.lanes * self.size):
            self.code.store(self.panel[0] + offset, self.code.real(0))

    def _reflect_panel(self, index: Value) -> None:
        code, vector = self.code, self.vectors + index * self.column_bytes
        products = [Variable(code.real(0)) for _ in self.panel]
        for offset in self._offsets_from(index):
            part = code.load(vector + offset)
            for product, column in zip(products, self.panel):
                product.value += part * code.load(column + offset)
        scale = code.read(self.scales + index * self.size, code.element)
        factors = [product.value.folded(operator.add) * scale for product in products]
        for offset in self._offsets_from(index):
            part = code.load(vector + offset)
            for factor, column in zip(factors, self.panel):
                code.store(column + offset, code.load(column + offset) - part * factor)

    def _find_reflection(self, index: Value, column: Value) -> None:
        """That which clears the column below its diagonal. The element on the diagonal becomes R's."""
        code = self.code
        squares, is_nonzero = Variable(code.real(0)), Variable(~code.all_lanes())
        for offset in self._offsets_from(index):
            part = self._is_below(offset, index).select(code.load(column + offset), 0)
            squares.value += part * part
            is_nonzero.value |= part.differs(0)
        tail, has_tail = squares.value.folded(operator.add), is_nonzero.value.anywhere()
        with code.when(has_tail & (tail < self.least_square)):
            code.finish(GIVES_UP)
        head = code.read(column + index * self.size, code.element)
        length = (head * head + tail).sqrt()
        pivot = has_tail.select((head.bits() < 0).select(length, -length), head)
        inverse = has_tail.select(1 / (head - pivot), 0)
        vector = self.vectors + index * self.column_bytes
        for offset in self._offsets_from(index):
            code.store(vector + offset, self._is_below(offset, index).select(code.load(column + offset) * inverse, 0))
        code.store(vector + index * self.size, code.constant(1, code.element))
        code.store(self.scales + index * self.size, has_tail.select((pivot - head) / pivot, 0))
        code.store(column + index * self.size, pivot)

    def _write(self, target: Value, column: Value, count: Value, kept: Value) -> None:
        """`count` elements, of which those after the first `kept` are zeros."""
        code = self.code
        for first, mask in code.vectors(count):
            part = code.lanes_below(kept - first).select(code.load(column + first * self.size), 0)
            code.store(target + first * self.size, part, mask)

    def require_moderate_elements(self) -> None:
        code = self.code
        are_moderate = Variable(code.all_lanes())
        for first, mask in code.vectors(self.rows * self.columns):
            are_moderate.value &= abs(code.load(self.matrix + first * self.size, mask)) < self.largest
        with code.when((~are_moderate.value).anywhere()):
            code.finish(GIVES_UP)

    def find_r(self) -> None:
        code = self.code
        for first in code.range(self.columns, step=self.width):
            count = (self.columns - first).minimum(self.width)
            self._clear_panel()
            for k in code.range(count):
                for row in code.range(self.rows):
                    element = code.read(self.matrix + (row * self.columns + first + k) * self.size, code.element)
                    code.store(self.panel[0] + k * self.column_bytes + row * self.size, element)
            for index in code.range(first.minimum(self.least)):
                self._reflect_panel(index)
            for index in code.range(first, first + count):
                column = self.panel[0] + (index - first) * self.column_bytes
                with code.when(index < self.least):
                    self._find_reflection(index, column)
                self._write(self.r + index * self.least * self.size, column, self.least, index + 1)
                with code.when(index < self.least):
                    self._reflect_panel(index)

    def find_q(self) -> None:
        code = self.code
        for first in code.range(self.q_columns, step=self.width):
            end = (first + self.width).minimum(self.q_columns)
            self._clear_panel()
            for index in code.range(first, end):
                diagonal = self.panel[0] + (index - first) * self.column_bytes + index * self.size
                code.store(diagonal, code.constant(1, code.element))
            count = end.minimum(self.least)  # later reflections leave these columns of the identity alone
            for back in code.range(count):
                self._reflect_panel(count - 1 - back)
            for index in code.range(first, end):
                column = self.panel[0] + (index - first) * self.column_bytes
                self._write(self.q + index * self.rows * self.size, column, self.rows, self.rows)


def qr(name: str, lanes: int, width: int) -> Any:
    """`width` is the columns of a panel."""

    def emit(code: Code) -> None:
        factoriser = _Factoriser(code, width)
        factoriser.require_moderate_elements()
        factoriser.find_r()
        factoriser.find_q()

    return kernel_by_blocks(emit, name, lanes)
