"""Passes over a block of sets along one dim, which are rows or columns. It stays in the cache for all of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel_by_blocks
from numtensor.kernels.cpu.native.language.values import F64, Value, Variable
from numtensor.kernels.planning.sets import LIST_BYTES, SPARE_BYTES, Sets

SHORT_SUM = 16  # terms that each lane adds up in their own dtype


class Place(NamedTuple):
    """A vector of a block."""

    code: Code
    offset: Value  # in each array
    spare: Value  # an address that can hold it between two passes: in the thread's memory, or else in the result
    mask: Value | None
    statistics: list[Value]  # of the sets of its lanes
    along: Value  # the index of its first element within its set

    def load(self, array: Value) -> Value:
        return self.code.load(array + self.offset, self.mask)

    def store(self, array: Value, x: Value) -> None:
        self.code.store(array + self.offset, x, self.mask)

    def inside(self, x: Value, otherwise: float) -> Value:
        return x if self.mask is None else self.mask.select(x, otherwise)


Term = Callable[[Place], Value]


class Block:
    """`count` sets. `peaks`, `totals` and `factors` are lists with an element for each."""

    count: Value
    start: Value  # the byte offset of the first set in each array
    first_set: Value  # its number among all sets
    set_step: Value  # bytes from a set to the next
    to_next_block: Value  # bytes

    def __init__(self, code: Code) -> None:
        self.code = code
        self.sets, self.more_words = code.record(Sets, code.plan)
        self.sums, self.peaks, self.totals, self.factors, self.spare = (code.memory + k * LIST_BYTES for k in range(5))
        self.out = code.word(code.args)

    def _spare_rows(self, rows: Value, columns: Value, pitch: Value) -> tuple[Value, Value]:
        """Their start and pitch. With padded rows, no load waits for the masked store at the end of the last row."""
        padded = self.code.padded_bytes(columns)
        is_too_large = rows * padded > SPARE_BYTES
        return is_too_large.select(self.out + self.start, self.spare), is_too_large.select(pitch, padded)

    def places(self, *lists: Value) -> Iterator[Place]:
        """All the vectors, each with its sets' elements of the `lists`."""
        raise NotImplementedError

    def load_along(self, vector: Value, place: Place) -> Value:
        """From a vector with the length of a set."""
        raise NotImplementedError

    def indices_along(self, place: Place, element: Any) -> Value:
        """Of each lane within its set, as a vector of integers."""
        return place.along.to(element).spread(self.code.lanes)

    def find_peaks(self, array: Value) -> None:
        """They ignore NaN, which reaches the totals anyway."""
        raise NotImplementedError

    def find_totals(self, term: Term, *lists: Value) -> None:
        """Long sums are in float64."""
        raise NotImplementedError

    def replace_totals(self, function: Callable[[Value], Value]) -> None:
        for index, mask in self.code.vectors(self.count):
            address = self.totals + index * self.code.itemsize
            total = self.code.load(address)
            self.code.store(address, function(total if mask is None else mask.select(total, 1)))


class Rows(Block):
    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.first_set = code.block * self.sets.per_block
        self.count = (self.sets.outer - self.first_set).minimum(self.sets.per_block)
        self.set_step = self.sets.length * code.itemsize
        self.start = self.first_set * self.set_step
        self.to_next_block = self.count * self.set_step

    def _places_in(
        self, row: Value, lists: tuple[Value, ...], first: Value | int = 0, most: int = 1 << 62
    ) -> Iterator[Place]:
        code = self.code
        spare, pitch = self._spare_rows(self.count, self.sets.length, self.set_step)
        statistics = [code.load_one(each + row * code.itemsize) for each in lists]
        for index, mask in code.vectors((self.sets.length - first).minimum(most)):
            column = index + first
            offset = self.start + row * self.set_step + column * code.itemsize
            yield Place(code, offset, spare + row * pitch + column * code.itemsize, mask, statistics, column)

    def places(self, *lists: Value) -> Iterator[Place]:
        for row in self.code.range(self.count):
            yield from self._places_in(row, lists)

    def load_along(self, vector: Value, place: Place) -> Value:
        return self.code.load(vector + place.along * self.code.itemsize, place.mask)

    def indices_along(self, place: Place, element: Any) -> Value:
        return super().indices_along(place, element) + self.code.counting(self.code.lanes, element)

    def find_peaks(self, array: Value) -> None:
        code = self.code
        for row in code.range(self.count):
            peak = Variable(code.real(-math.inf))
            for place in self._places_in(row, ()):
                peak.value = peak.value.maximum(place.inside(place.load(array), -math.inf))
            code.store_one(self.peaks + row * code.itemsize, peak.value.across_lanes(Value.maximum))

    def find_totals(self, term: Term, *lists: Value) -> None:
        code = self.code
        for row in code.range(self.count):
            total = Variable(code.constant(0, F64, code.lanes))
            for first in code.range(self.sets.length, step=SHORT_SUM * code.lanes):
                part = Variable(code.real(0))
                for place in self._places_in(row, lists, first, SHORT_SUM * code.lanes):
                    part.value += place.inside(term(place), 0)
                total.value += part.value.to(F64)
            whole = total.value.to(code.element).across_lanes(operator.add)
            code.store_one(self.totals + row * code.itemsize, whole)


class Columns(Block):
    """If rows are folded, `count` has each set `fold` times."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        sets = self.sets
        strips = (sets.inner + sets.per_block - 1) // sets.per_block
        outer, first = code.block // strips, code.block % strips * sets.per_block
        self.count = (sets.inner - first).minimum(sets.per_block) * sets.fold
        self.first_set = outer * sets.inner + first
        self.set_step = code.integer(code.itemsize)
        self.start = (outer * sets.length * sets.inner + first) * code.itemsize
        self.to_next_block = (strips > 1).select(self.count, sets.length * sets.inner) * code.itemsize

    def _with_columns(self, lists: tuple[Value, ...]) -> Iterator[tuple[Value, Place]]:
        code, sets = self.code, self.sets
        rows, width = (sets.length + sets.fold - 1) // sets.fold, sets.inner * sets.fold
        spare, pitch = self._spare_rows(rows, self.count, width * code.itemsize)
        for row in code.range(rows):
            for column, mask in code.vectors(self.count.minimum(sets.length * sets.inner - row * width)):
                statistics = [code.load(each + column * code.itemsize) for each in lists]
                offset = self.start + (row * width + column) * code.itemsize
                yield column, Place(code, offset, spare + row * pitch + column * code.itemsize, mask, statistics, row)

    def places(self, *lists: Value) -> Iterator[Place]:
        return (place for _, place in self._with_columns(lists))

    def load_along(self, vector: Value, place: Place) -> Value:
        return self.code.load_one(vector + place.along * self.code.itemsize)

    def _unfold(self, values: Value, combine: Callable[[Value, Value], Value]) -> None:
        code, step = self.code, self.sets.inner * self.code.itemsize
        with code.when(self.sets.fold > 1):
            for first in code.range(values, values + step, step=code.itemsize):
                joined = Variable(code.load_one(first))
                for copy in code.range(1, self.sets.fold):
                    joined.value = combine(joined.value, code.load_one(first + copy * step))
                for copy in code.range(self.sets.fold):
                    code.store_one(first + copy * step, joined.value)

    def find_peaks(self, array: Value) -> None:
        code = self.code
        for column in code.range(self.count, step=code.lanes):
            code.store(self.peaks + column * code.itemsize, code.real(-math.inf))
        for column, place in self._with_columns((self.peaks,)):
            peak = place.statistics[0].maximum(place.inside(place.load(array), -math.inf))
            code.store(self.peaks + column * code.itemsize, peak)
        self._unfold(self.peaks, Value.maximum)

    def find_totals(self, term: Term, *lists: Value) -> None:
        code = self.code

        def sums(column: Value) -> Value:
            return code.read(self.sums + column * 8, F64, code.lanes)

        for column in code.range(self.count, step=code.lanes):
            code.store(self.sums + column * 8, code.constant(0, F64, code.lanes))
        for column, place in self._with_columns(lists):
            code.store(self.sums + column * 8, sums(column) + place.inside(term(place), 0).to(F64))
        for column in code.range(self.count, step=code.lanes):
            code.store(self.totals + column * code.itemsize, sums(column).to(code.element))
        self._unfold(self.totals, operator.add)


def over_sets(emit: Callable[[Block], None], name: str, lanes: int, has_rows: int) -> Any:
    return kernel_by_blocks(lambda code: emit(Rows(code) if has_rows else Columns(code)), name, lanes)
