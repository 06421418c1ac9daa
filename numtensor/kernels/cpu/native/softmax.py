"""softmax, log_softmax and their derivatives. A block of sets stays in the cache for all its passes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numtensor.kernels.cpu.native.emitter import Emitter, Variable, Word, kernel
from numtensor.kernels.cpu.native.lanes import Mask, Real
from numtensor.kernels.planning.softmax import SUMS_BYTES, Words


class Place(NamedTuple):
    """A vector of a block."""

    code: Emitter
    offset: Word  # in each array
    mask: Mask | None
    statistics: list[Real]  # of the sets of its lanes

    def load(self, array: Word) -> Real:
        return self.code.load(array + self.offset, self.mask)

    def store(self, array: Word, x: Real) -> None:
        self.code.store(array + self.offset, x, self.mask)

    def inside(self, x: Real, otherwise: float) -> Real:
        return x if self.mask is None else self.mask.select(x, otherwise)


Term = Callable[[Place], Real]


class Block:
    """`count` sets from the byte offset `start` on. `peaks` and `totals` are lists with an element for each."""

    count: Word
    start: Word

    def __init__(self, code: Emitter) -> None:
        self.code = code
        self.plan, _ = code.record(Words, code.plan)
        self.peaks = code.memory + SUMS_BYTES
        self.totals = code.memory + 2 * SUMS_BYTES
        self.out = code.word(code.args)
        self.first = code.word(code.args, self.plan.first_place) + self.plan.first_offset
        self.second = code.word(code.args, self.plan.second_place) + self.plan.second_offset
        self.is_logarithmic = self.plan.is_logarithmic > 0

    def places(self, *lists: Word) -> Iterator[Place]:
        """All the vectors, each with its sets' elements of the `lists`."""
        raise NotImplementedError

    def find_peaks(self) -> None:
        """Of the first operand. They ignore NaN, which reaches the totals anyway."""
        raise NotImplementedError

    def find_totals(self, term: Term, *lists: Word) -> None:
        """It sums in float64."""
        raise NotImplementedError

    def each_of_list(self, start: Word) -> Iterator[Word]:
        for index in self.code.range(self.count, step=self.code.lanes):
            yield start + index * self.code.itemsize

    def replace_totals(self, function: Callable[[Real], Real]) -> None:
        for index, mask in self.code.vectors_in(self.count):
            address = self.totals + index * self.code.itemsize
            total = self.code.load(address)
            self.code.store(address, function(total if mask is None else mask.select(total, 1)))


class Rows(Block):
    def __init__(self, code: Emitter) -> None:
        super().__init__(code)
        first = code.block * self.plan.sets
        self.count = (self.plan.outer - first).at_most(self.plan.sets)
        self.start = first * self.plan.length * code.itemsize

    def _places_in(self, row: Word, lists: tuple[Word, ...]) -> Iterator[Place]:
        code = self.code
        statistics = [code.load_one(each + row * code.itemsize) for each in lists]
        for column, mask in code.vectors_in(self.plan.length):
            yield Place(code, self.start + (row * self.plan.length + column) * code.itemsize, mask, statistics)

    def places(self, *lists: Word) -> Iterator[Place]:
        for row in self.code.range(self.count):
            yield from self._places_in(row, lists)

    def find_peaks(self) -> None:
        code = self.code
        for row in code.range(self.count):
            peak = Variable(code.real(-math.inf))
            for place in self._places_in(row, ()):
                peak.value = peak.value.maximum(place.inside(place.load(self.first), -math.inf))
            code.store_one(self.peaks + row * code.itemsize, code.across_lanes(peak.value, Real.maximum))

    def find_totals(self, term: Term, *lists: Word) -> None:
        code = self.code
        for row in code.range(self.count):
            total = Variable(code.widened(code.real(0)))
            for place in self._places_in(row, lists):
                total.value += code.widened(place.inside(term(place), 0))
            whole = code.across_lanes(code.narrowed(total.value), operator.add)
            code.store_one(self.totals + row * code.itemsize, whole)


class Columns(Block):
    def __init__(self, code: Emitter) -> None:
        super().__init__(code)
        plan = self.plan
        strips = (plan.inner + plan.sets - 1) // plan.sets
        first = code.block % strips * plan.sets
        self.count = (plan.inner - first).at_most(plan.sets)
        self.start = (code.block // strips * plan.length * plan.inner + first) * code.itemsize

    def _with_columns(self, lists: tuple[Word, ...]) -> Iterator[tuple[Word, Place]]:
        code = self.code
        for row in code.range(self.plan.length):
            for column, mask in code.vectors_in(self.count):
                statistics = [code.load(each + column * code.itemsize) for each in lists]
                offset = self.start + (row * self.plan.inner + column) * code.itemsize
                yield column, Place(code, offset, mask, statistics)

    def places(self, *lists: Word) -> Iterator[Place]:
        return (place for _, place in self._with_columns(lists))

    def find_peaks(self) -> None:
        code = self.code
        for address in self.each_of_list(self.peaks):
            code.store(address, code.real(-math.inf))
        for column, place in self._with_columns((self.peaks,)):
            code.store(self.peaks + column * code.itemsize, place.statistics[0].maximum(place.load(self.first)))

    def find_totals(self, term: Term, *lists: Word) -> None:
        code = self.code
        zero = code.widened(code.real(0)).value

        def sums(column: Word) -> Real:
            return Real(code.untyped, code.read(code.memory + column * 8, zero.type))

        for column in code.range(self.count, step=code.lanes):
            code.write(code.memory + column * 8, zero)
        for column, place in self._with_columns(lists):
            code.write(code.memory + column * 8, (sums(column) + code.widened(term(place))).value)
        for column in code.range(self.count, step=code.lanes):
            code.store(self.totals + column * code.itemsize, code.narrowed(sums(column)))


def _forward(block: Block) -> None:
    code, x, out = block.code, block.first, block.out

    def weight(place: Place) -> Real:
        found = code.exp(place.load(x) - place.statistics[0], has_subnormals=True)
        place.store(out, found)  # log_softmax does not need it, but so the result reaches the cache meanwhile
        return found

    block.find_peaks()
    block.find_totals(weight, block.peaks)
    with code.when(block.is_logarithmic):
        block.replace_totals(code.log)
        for place in block.places(block.peaks, block.totals):
            peak, logarithm = place.statistics
            place.store(out, place.load(x) - peak - logarithm)
    with code.when(~block.is_logarithmic):
        block.replace_totals(lambda total: 1 / total)
        for place in block.places(block.totals):
            place.store(out, place.load(out) * place.statistics[0])


def _backward(block: Block) -> None:
    code, g, y, out = block.code, block.first, block.second, block.out
    with code.when(block.is_logarithmic):
        block.find_totals(lambda place: place.load(g))
        for place in block.places(block.totals):
            place.store(out, place.load(g) - code.exp(place.load(y), has_subnormals=True) * place.statistics[0])
    with code.when(~block.is_logarithmic):
        block.find_totals(lambda place: place.load(g) * place.load(y))
        for place in block.places(block.totals):
            place.store(out, (place.load(g) - place.statistics[0]) * place.load(y))


def forward(name: str, lanes: int, has_rows: int) -> Any:
    return kernel(lambda code: _forward(Rows(code) if has_rows else Columns(code)), name, lanes)


def backward(name: str, lanes: int, has_rows: int) -> Any:
    return kernel(lambda code: _backward(Rows(code) if has_rows else Columns(code)), name, lanes)
