"""The ways to walk the sets of a norm, so that one text in `native.normalization` serves them all.

Whatever a set has one of, such as its mean, is a vector with a lane for each set of the strip. So the roots and
quotients of small sets are found together. Long sums add up short pieces, and their totals in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numtensor.kernels.cpu.native.intrinsics import LINE
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.values import F64, Value, Variable
from numtensor.kernels.cpu.runtime.norm_plan import Operands, Sizes

PIECE = 512  # elements
ROWS_AHEAD = 16  # of columns, whose jumps the CPU does not foresee


class Place(NamedTuple):
    """One vector of elements."""

    strip: Strip
    first: Value  # its index in the input
    mask: Value | None
    lane: Value | None  # of its set in the strip, unless each element has its own
    weight: Any = None
    bias: Any = None
    ahead: Value | None = None  # elements to those that are worth fetching meanwhile

    def __call__(self, operand: Value) -> Value:
        if self.ahead is not None:
            self.strip.prefetch(operand, self.first + self.ahead)
        return self.strip.load(operand, self.first, self.mask)

    def write(self, operand: Value, value: Value) -> None:
        self.strip.store(operand, self.first, value, self.mask)

    def own(self, by_set: Value) -> Value:
        return by_set if self.lane is None else by_set.lane(self.lane)


Terms = Callable[[Place], Sequence[Value]]


class Strip:
    """The sets from `first_set` on."""

    def __init__(self, code: Code, sizes: Sizes, operands: Operands, index: Value) -> None:
        self.code = code
        self.element = code.element
        self.lanes = code.lanes
        self.sizes = sizes
        self.operands = operands
        self.itemsize = code.itemsize
        self.inner = sizes.members * sizes.image
        lead = index // sizes.strips_per_lead
        own = index % sizes.strips_per_lead * sizes.per_strip
        self.first_set = lead * sizes.count + own
        self.first_element = (lead * sizes.outer * sizes.count + own) * self.inner
        self.length = (sizes.count - own).minimum(sizes.per_strip)
        self.mask = code.first_lanes(self.length)
        self.per_set = (sizes.outer * self.inner).to(F64)

    def load(self, operand: Value, first: Value, mask: Value | None) -> Value:
        return self.code.load(operand + first * self.itemsize, mask)

    def store(self, operand: Value, first: Value, value: Value, mask: Value | None) -> None:
        self.code.store(operand + first * self.itemsize, value.to(self.element), mask)

    def prefetch(self, operand: Value, first: Value) -> None:
        for offset in range(0, self.lanes * self.itemsize, LINE):
            self.code.prefetch(operand + first * self.itemsize + offset)

    def by_set(self, operand: Value, default: float = 0.0) -> Value:
        """Of an operand with a value for each set, which may be left out."""
        is_given = operand.differs(0)
        return is_given.select(self.load(operand, self.first_set, self.mask & is_given), default)

    def moments(self) -> tuple[Value, Value]:
        address = self.operands.moments + self.first_set * (2 * self.itemsize)
        mask = self.code.first_lanes(self.length * 2, 2 * self.lanes)
        pairs = self.code.read(address, self.element, 2 * self.lanes, mask)
        return pairs.picked(range(0, 2 * self.lanes, 2)), pairs.picked(range(1, 2 * self.lanes, 2))

    def store_moments(self, mean: Value, deviation: Value) -> None:
        pairs = mean.picked([i // 2 + i % 2 * self.lanes for i in range(2 * self.lanes)], deviation)
        mask = self.code.first_lanes(self.length * 2, 2 * self.lanes)
        self.store(self.operands.moments, self.first_set * 2, pairs, mask)

    def zeros(self, count: int, element: Any = F64) -> list[Variable]:
        return [Variable(self.code.constant(0, element, self.lanes)) for _ in range(count)]

    def leaders(self) -> Value:
        """The first element of each set."""
        raise NotImplementedError

    def totals(self, terms: Terms, count: int, element: Any) -> list[Value]:
        """Each set's sums, in float64, of `count` terms of the type `element`."""
        raise NotImplementedError

    def weighted_totals(self, terms: Terms, targets: Sequence[Value]) -> list[Value]:
        """The same for a term for each target, times the weight.

        The targets get each channel's sums without the weight, unless they are all 0.
        """
        raise NotImplementedError

    def map(self, formula: Callable[[Place], Value]) -> None:
        """Write the result. Only here does a place have its weight and bias."""
        raise NotImplementedError


class Columns(Strip):
    """Neighbouring elements belong to neighbouring sets, each of which is a channel."""

    def _places(self, weight: Value | None = None, bias: Value | None = None) -> Iterator[Place]:
        for is_full in self.code.either(self.length.equals(self.lanes)):
            for row in self.code.range(self.sizes.outer):
                first = self.first_element + row * self.sizes.count
                yield Place(
                    self, first, None if is_full else self.mask, None, weight, bias, self.sizes.count * ROWS_AHEAD
                )

    def leaders(self) -> Value:
        return self.load(self.operands.x, self.first_element, self.mask)

    def totals(self, terms: Terms, count: int, element: Any) -> list[Value]:
        sums = self.zeros(count)
        for place in self._places():
            for total, term in zip(sums, terms(place)):
                total.value += term.to(F64)
        return [total.value for total in sums]

    def weighted_totals(self, terms: Terms, targets: Sequence[Value]) -> list[Value]:
        sums = [total.to(self.element) for total in self.totals(terms, len(targets), self.element)]
        with self.code.when(targets[0].differs(0)):
            for target, total in zip(targets, sums):
                self.store(target, self.first_set, total, self.mask)
        weight = self.by_set(self.operands.weight, 1.0).to(F64)
        return [total.to(F64) * weight for total in sums]

    def map(self, formula: Callable[[Place], Value]) -> None:
        for place in self._places(self.by_set(self.operands.weight, 1.0), self.by_set(self.operands.bias, -0.0)):
            self.prefetch(self.operands.out, place.first + place.ahead)
            self.store(self.operands.out, place.first, formula(place), place.mask)


class Runs(Strip):
    """A set is `outer` runs of neighbouring elements. Within a run, each image has one weight."""

    def _sets(self) -> Iterator[tuple[Value, Value, Value]]:
        """Each set's lane, its first element, and its first channel."""
        group = Variable(self.first_set % self.sizes.groups)
        for lane in self.code.range(self.length):
            yield lane, self.first_element + lane * self.inner, group.value * self.sizes.members
            following = group.value + 1
            group.value = (following < self.sizes.groups).select(following, 0)

    def _runs(self, first: Value) -> Iterator[Value]:
        for run in self.code.range(self.sizes.outer):
            yield first + run * (self.sizes.count * self.inner)

    def _in_lanes(self, find: Callable[[Value, Value, Value], Sequence[Value]], count: int) -> list[Value]:
        """Vectors of the float64s that `find` gives for each of `_sets`."""
        slots = [self.code.stack(8 * self.lanes) for _ in range(count)]
        for slot in slots:
            self.code.store(slot, self.code.constant(0, F64, self.lanes))
        for lane, first, channel in self._sets():
            for slot, value in zip(slots, find(lane, first, channel)):
                self.code.store(slot + lane * 8, value)
        return [self.code.read(slot, F64, self.lanes) for slot in slots]

    def _sums(self, terms: Terms, count: int, element: Any, lane: Value, first: Value, length: Value) -> list[Value]:
        """Over `length` elements of each run of one set."""
        totals = self.zeros(count)
        written_next = self.operands.out.differs(0).select(self.operands.out, self.operands.x)
        for start in self._runs(first):
            for piece in self.code.range(length, step=PIECE):
                sums = self.zeros(count, element)
                for offset, mask in self.code.vectors((length - piece).minimum(PIECE)):
                    self.prefetch(written_next, start + piece + offset)
                    for own, term in zip(sums, terms(Place(self, start + piece + offset, mask, lane))):
                        own.value += term if mask is None else mask.select(term, 0)
                for total, own in zip(totals, sums):
                    total.value += own.value.to(F64)
        return [total.value.folded(Value.__add__) for total in totals]

    def _by_channel(self, operand: Value, channel: Value, default: float) -> Value:
        value = Variable(self.code.constant(default, self.element))
        with self.code.when(operand.differs(0)):
            value.value = self.code.read(operand + channel * self.itemsize, self.element)
        return value.value

    def leaders(self) -> Value:
        def leader(lane: Value, first: Value, channel: Value) -> list[Value]:
            return [self.code.read(self.operands.x + first * self.itemsize, self.element).to(F64)]

        return self._in_lanes(leader, 1)[0]

    def totals(self, terms: Terms, count: int, element: Any) -> list[Value]:
        return self._in_lanes(lambda lane, first, _: self._sums(terms, count, element, lane, first, self.inner), count)

    def weighted_totals(self, terms: Terms, targets: Sequence[Value]) -> list[Value]:
        sizes, operands = self.sizes, self.operands

        def of_set(lane: Value, first: Value, channel: Value) -> list[Value]:
            totals = [Variable(self.code.constant(0, F64)) for _ in targets]
            for member in self.code.range(sizes.members):
                wide = self._sums(terms, len(targets), self.element, lane, first + member * sizes.image, sizes.image)
                sums = [each.to(self.element) for each in wide]
                with self.code.when(targets[0].differs(0)):
                    for target, own in zip(targets, sums):
                        self.store(target, (self.first_set + lane) * sizes.members + member, own, None)
                weight = self._by_channel(operands.weight, channel + member, 1.0).to(F64)
                for total, own in zip(totals, sums):
                    total.value += own.to(F64) * weight
            return [total.value for total in totals]

        return self._in_lanes(of_set, len(targets))

    def map(self, formula: Callable[[Place], Value]) -> None:
        for lane, first, channel in self._sets():
            for member in self.code.range(self.sizes.members):
                weight = self._by_channel(self.operands.weight, channel + member, 1.0)
                bias = self._by_channel(self.operands.bias, channel + member, -0.0)
                for start in self._runs(first + member * self.sizes.image):
                    for offset, mask in self.code.vectors(self.sizes.image):
                        place = Place(self, start + offset, mask, lane, weight, bias, self.sizes.per_strip * self.inner)
                        self.store(self.operands.out, place.first, formula(place), mask)


class Rows(Runs):
    """A set is one run, in which each element has its own weight. Each block adds to its own row of channel sums."""

    def __init__(self, code: Code, sizes: Sizes, operands: Operands, index: Value) -> None:
        one = code.constant(1)
        super().__init__(code, sizes._replace(outer=one, image=one), operands, index)
        self.index = index
        # A job without a weight or a bias uses nothing that comes from them. Reading x instead spares a test.
        self.affine = [each.differs(0).select(each, operands.x) for each in (operands.weight, operands.bias)]

    def weighted_totals(self, terms: Terms, targets: Sequence[Value]) -> list[Value]:
        code = self.code
        channels = self.sizes.groups * self.sizes.members
        own_row = self.index // self.sizes.strips_per_block * channels
        keeps_sums = targets[0].differs(0)
        with code.when(keeps_sums & (self.index % self.sizes.strips_per_block).equals(0)):
            for offset, mask in code.vectors(channels):
                for target in targets:
                    self.store(target, own_row + offset, code.constant(0, self.element, self.lanes), mask)

        def of_set(lane: Value, first: Value, channel: Value) -> list[Value]:
            def weighted(place: Place) -> list[Value]:
                own = channel + (place.first - first)
                found = terms(place)
                with code.when(keeps_sums):
                    for target, term in zip(targets, found):
                        total = self.load(target, own_row + own, place.mask) + term
                        self.store(target, own_row + own, total, place.mask)
                weight = self.load(self.affine[0], own, place.mask)
                return [term * weight for term in found]

            return self._sums(weighted, len(targets), self.element, lane, first, self.inner)

        return self._in_lanes(of_set, len(targets))

    def map(self, formula: Callable[[Place], Value]) -> None:
        for lane, first, channel in self._sets():
            for offset, mask in self.code.vectors(self.inner):
                weight, bias = (self.load(each, channel + offset, mask) for each in self.affine)
                place = Place(self, first + offset, mask, lane, weight, bias, self.sizes.per_strip * self.inner)
                self.store(self.operands.out, place.first, formula(place), mask)


WALKS: dict[str, type[Strip]] = {"columns": Columns, "runs": Runs, "rows": Rows}
