"""Passes over a block of sets along one dim, which are rows or columns. It stays in the cache for all of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numtensor.kernels.cpu.native.emitter import Emitter, Variable, Word, kernel
from numtensor.kernels.cpu.native.lanes import Mask, Real
from numtensor.kernels.planning.sets import LIST_BYTES, SPARE_BYTES, Sets

SHORT_SUM = 16  # terms that each lane adds up in their own dtype


class Place(NamedTuple):
    """A vector of a block."""

    code: Emitter
    offset: Word  # in each array
    spare: Word  # an address that can hold it between two passes: in the thread's memory, or else in the result
    mask: Mask | None
    statistics: list[Real]  # of the sets of its lanes
    along: Word  # the index of its first element within its set

    def load(self, array: Word) -> Real:
        return self.code.load(array + self.offset, self.mask)

    def store(self, array: Word, x: Real) -> None:
        self.code.store(array + self.offset, x, self.mask)

    def inside(self, x: Real, otherwise: float) -> Real:
        return x if self.mask is None else self.mask.select(x, otherwise)


Term = Callable[[Place], Real]


class Block:
    """`count` sets. `peaks`, `totals` and `factors` are lists with an element for each."""

    count: Word
    start: Word  # the byte offset of the first set in each array
    first_set: Word  # its number among all sets
    set_step: Word  # bytes from a set to the next
    to_next_block: Word  # bytes

    def __init__(self, code: Emitter) -> None:
        self.code = code
        self.sets, self.more_words = code.record(Sets, code.plan)
        self.sums, self.peaks, self.totals, self.factors, self.spare = (code.memory + k * LIST_BYTES for k in range(5))
        self.out = code.word(code.args)

    def _spare_rows(self, rows: Word, columns: Word, pitch: Word) -> tuple[Word, Word]:
        """Their start and pitch. With padded rows, no load waits for the masked store at the end of the last row."""
        padded = self.code.padded_bytes(columns)
        is_too_large = rows * padded > SPARE_BYTES
        return is_too_large.select(self.out + self.start, self.spare), is_too_large.select(pitch, padded)

    def places(self, *lists: Word) -> Iterator[Place]:
        """All the vectors, each with its sets' elements of the `lists`."""
        raise NotImplementedError

    def load_along(self, vector: Word, place: Place) -> Real:
        """From a vector with the length of a set."""
        raise NotImplementedError

    def indices_along(self, place: Place, kind: Any) -> Any:
        """Of each lane within its set, as a vector of integers."""
        return self.code.vectors.splat(self.code.builder.trunc(place.along.value, kind.element))

    def find_peaks(self, array: Word) -> None:
        """They ignore NaN, which reaches the totals anyway."""
        raise NotImplementedError

    def find_totals(self, term: Term, *lists: Word) -> None:
        """Long sums are in float64."""
        raise NotImplementedError

    def replace_totals(self, function: Callable[[Real], Real]) -> None:
        for index, mask in self.code.vectors_in(self.count):
            address = self.totals + index * self.code.itemsize
            total = self.code.load(address)
            self.code.store(address, function(total if mask is None else mask.select(total, 1)))


class Rows(Block):
    def __init__(self, code: Emitter) -> None:
        super().__init__(code)
        self.first_set = code.block * self.sets.per_block
        self.count = (self.sets.outer - self.first_set).at_most(self.sets.per_block)
        self.set_step = self.sets.length * code.itemsize
        self.start = self.first_set * self.set_step
        self.to_next_block = self.count * self.set_step

    def _places_in(
        self, row: Word, lists: tuple[Word, ...], first: Word | int = 0, most: int = 1 << 62
    ) -> Iterator[Place]:
        code = self.code
        spare, pitch = self._spare_rows(self.count, self.sets.length, self.set_step)
        statistics = [code.load_one(each + row * code.itemsize) for each in lists]
        for index, mask in code.vectors_in((self.sets.length - first).at_most(most)):
            column = index + first
            offset = self.start + row * self.set_step + column * code.itemsize
            yield Place(code, offset, spare + row * pitch + column * code.itemsize, mask, statistics, column)

    def places(self, *lists: Word) -> Iterator[Place]:
        for row in self.code.range(self.count):
            yield from self._places_in(row, lists)

    def load_along(self, vector: Word, place: Place) -> Real:
        return self.code.load(vector + place.along * self.code.itemsize, place.mask)

    def indices_along(self, place: Place, kind: Any) -> Any:
        return self.code.builder.add(super().indices_along(place, kind), kind(list(range(self.code.lanes))))

    def find_peaks(self, array: Word) -> None:
        code = self.code
        for row in code.range(self.count):
            peak = Variable(code.real(-math.inf))
            for place in self._places_in(row, ()):
                peak.value = peak.value.maximum(place.inside(place.load(array), -math.inf))
            code.store_one(self.peaks + row * code.itemsize, code.across_lanes(peak.value, Real.maximum))

    def find_totals(self, term: Term, *lists: Word) -> None:
        code = self.code
        for row in code.range(self.count):
            total = Variable(code.widened(code.real(0)))
            for first in code.range(self.sets.length, step=SHORT_SUM * code.lanes):
                part = Variable(code.real(0))
                for place in self._places_in(row, lists, first, SHORT_SUM * code.lanes):
                    part.value += place.inside(term(place), 0)
                total.value += code.widened(part.value)
            whole = code.across_lanes(code.narrowed(total.value), operator.add)
            code.store_one(self.totals + row * code.itemsize, whole)


class Columns(Block):
    """If rows are folded, `count` has each set `fold` times."""

    def __init__(self, code: Emitter) -> None:
        super().__init__(code)
        sets = self.sets
        strips = (sets.inner + sets.per_block - 1) // sets.per_block
        outer, first = code.block // strips, code.block % strips * sets.per_block
        self.count = (sets.inner - first).at_most(sets.per_block) * sets.fold
        self.first_set = outer * sets.inner + first
        self.set_step = code.integer(code.itemsize)
        self.start = (outer * sets.length * sets.inner + first) * code.itemsize
        self.to_next_block = (strips > 1).select(self.count, sets.length * sets.inner) * code.itemsize

    def _with_columns(self, lists: tuple[Word, ...]) -> Iterator[tuple[Word, Place]]:
        code, sets = self.code, self.sets
        rows, width = (sets.length + sets.fold - 1) // sets.fold, sets.inner * sets.fold
        spare, pitch = self._spare_rows(rows, self.count, width * code.itemsize)
        for row in code.range(rows):
            for column, mask in code.vectors_in(self.count.at_most(sets.length * sets.inner - row * width)):
                statistics = [code.load(each + column * code.itemsize) for each in lists]
                offset = self.start + (row * width + column) * code.itemsize
                yield column, Place(code, offset, spare + row * pitch + column * code.itemsize, mask, statistics, row)

    def places(self, *lists: Word) -> Iterator[Place]:
        return (place for _, place in self._with_columns(lists))

    def load_along(self, vector: Word, place: Place) -> Real:
        return self.code.load_one(vector + place.along * self.code.itemsize)

    def _unfold(self, values: Word, combine: Callable[[Real, Real], Real]) -> None:
        code, step = self.code, self.sets.inner * self.code.itemsize
        with code.when(self.sets.fold > 1):
            for first in code.range(values, values + step, step=code.itemsize):
                joined = Variable(code.load_one(first))
                for copy in code.range(1, self.sets.fold):
                    joined.value = combine(joined.value, code.load_one(first + copy * step))
                for copy in code.range(self.sets.fold):
                    code.store_one(first + copy * step, joined.value)

    def find_peaks(self, array: Word) -> None:
        code = self.code
        for column in code.range(self.count, step=code.lanes):
            code.store(self.peaks + column * code.itemsize, code.real(-math.inf))
        for column, place in self._with_columns((self.peaks,)):
            peak = place.statistics[0].maximum(place.inside(place.load(array), -math.inf))
            code.store(self.peaks + column * code.itemsize, peak)
        self._unfold(self.peaks, Real.maximum)

    def find_totals(self, term: Term, *lists: Word) -> None:
        code = self.code
        zero = code.widened(code.real(0)).value

        def sums(column: Word) -> Real:
            return Real(code.untyped, code.read(self.sums + column * 8, zero.type))

        for column in code.range(self.count, step=code.lanes):
            code.write(self.sums + column * 8, zero)
        for column, place in self._with_columns(lists):
            code.write(self.sums + column * 8, (sums(column) + code.widened(place.inside(term(place), 0))).value)
        for column in code.range(self.count, step=code.lanes):
            code.store(self.totals + column * code.itemsize, code.narrowed(sums(column)))
        self._unfold(self.totals, operator.add)


def over_sets(emit: Callable[[Block], None], name: str, lanes: int, has_rows: int) -> Any:
    return kernel(lambda code: emit(Rows(code) if has_rows else Columns(code)), name, lanes)
