"""Keeps tensors that share memory together when `deepcopy` or `pickle` copies them, one by one and in any order.

Each tensor brings only its own elements, so a row of a large table costs a row. Once the ranges of two copies meet,
both move into one block of memory, at the distance that their originals had. A handle can be moved in place, so
whatever holds the earlier copy goes along. For `cache[:2]` and then `cache`:

    first copy     [a b]          in memory of its own
    second copy    [a b c d]      a new block, into which the first one moves
"""

from __future__ import annotations

import bisect
import weakref
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from numtensor.base.layout import Ints
from numtensor.core.dispatch import current
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.aliasing import take_over
from numtensor.history.mutation import write
from numtensor.operations.arguments.scalars import varies
from numtensor.primitives.copies import full
from numtensor.primitives.views import Region, detach, narrow, window
from numtensor.primitives.writes import put


class Place(NamedTuple):
    """Where an original lies in its memory, in elements. Pickles hold it as a plain tuple."""

    start: int
    strides: Ints
    view_group: int  # a base and its views, which share their history, have one number
    is_view: bool


class _Member(NamedTuple):
    copy: Tensor
    place: Place


@dataclass
class _Block:
    """The copies that lie in [start, end). One that is alone keeps the memory that it came with."""

    start: int
    end: int
    members: list[_Member]
    memory: Tensor | None = None
    bases: dict[int, Tensor] = field(default_factory=dict)  # by view group


class Copies:
    """The copies of the tensors in one memory. Pickles refer to this class by its module and name."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []  # sorted, and apart

    def add(self, copy: Tensor, place: Place) -> None:
        layout = copy._layout.restrided(copy._layout.shape, place.strides)
        member, start, end = _Member(copy, place), place.start, place.start + layout.span
        met = self._blocks[self._meeting(start, end)]
        if not met:
            bisect.insort(self._blocks, _Block(start, end, [member]), key=attrgetter("start"))
        elif met[0].memory is not None and met[0].start <= start and end <= met[0].end:
            block = met[0]
            block.members.append(member)
            has_views_here = not place.is_view and place.view_group in block.bases
            _move_in(block, block.members if has_views_here else [member])
        else:
            self._merge(member, *_with_room_to_grow(start, end, met))

    def _meeting(self, start: int, end: int) -> slice:
        first = bisect.bisect_right(self._blocks, start, key=attrgetter("end"))
        return slice(first, bisect.bisect_left(self._blocks, end, key=attrgetter("start")))

    def _merge(self, member: _Member, start: int, end: int) -> None:
        where = self._meeting(start, end)
        met = self._blocks[where]
        start, end = min(start, met[0].start), max(end, met[-1].end)
        members = [each for block in met for each in block.members] + [member]
        block = _Block(start, end, members, full(member.copy._layout.resized([end - start]), 0))
        _move_in(block, members)
        self._blocks[where] = [block]


def _with_room_to_grow(start: int, end: int, met: list[_Block]) -> tuple[int, int]:
    """A block that is outgrown doubles, or the n sliding windows of a series would each move n times."""
    first, last = met[0], met[-1]
    if first.memory is not None and start < first.start:
        start = min(start, first.start - (first.end - first.start))
    if last.memory is not None and end > last.end:
        end = max(end, last.end + (last.end - last.start))
    return start, end


def _move_in(block: _Block, members: list[_Member]) -> None:
    memory = block.memory
    assert memory is not None
    with switched(grad_enabled=False):
        for copy, place in members:
            layout = copy._layout.restrided(copy._layout.shape, place.strides)
            offset = place.start - block.start
            target = window(memory, Region(memory._layout, layout, offset))
            if layout.repeats_elements():  # `write` refuses such a target, but here the repeats agree
                spanned = narrow(memory, 0, offset, layout.span)
                write("copy", spanned, put(spanned, copy, Region(spanned._layout.dense(), layout, 0)))
            else:
                write("copy", target, copy)
            take_over(copy, detach(target))
        _link(block, memory, members)


def _link(block: _Block, memory: Tensor, members: list[_Member]) -> None:
    """Make the copies of views views again, so that a recorded write to one gives its base and all views a history."""
    for copy, place in members:
        if not place.is_view:
            block.bases[place.view_group] = copy
    for copy, place in members:
        if place.is_view and copy._node is None:
            if place.view_group not in block.bases:
                block.bases[place.view_group] = detach(memory)  # stands in for a base that was not copied
            if block.bases[place.view_group]._node is None:
                copy._base, copy._base_node = block.bases[place.view_group], None


class Originals:
    """Stands for one memory while its tensors are copied. Its own copy is a new `Copies`.

    `deepcopy` and `pickle` copy an object once however often they meet it, so all the tensors find the same one.
    """

    def __init__(self, first: Tensor) -> None:
        self._storage = first._storage  # held, so that its id stays its own
        self._origin = first._address  # places count from here, so that pickles hold no addresses
        self._view_groups: dict[Tensor, int] = {}

    def place_of(self, x: Tensor) -> Place:
        view_group = self._view_groups.setdefault(x if x._base is None else x._base, len(self._view_groups))
        start = (x._address - self._origin) // x._layout.dtype.itemsize
        return Place(start, x._layout.strides, view_group, x._base is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Copies, ()


_being_copied: weakref.WeakValueDictionary[Any, Originals] = weakref.WeakValueDictionary()


def whereabouts(tensor: Tensor) -> tuple[Originals, tuple[Any, ...]]:
    """What a copy of `tensor` needs to find its aliases."""
    x = current(tensor)
    # Two inputs of a vmap may agree in their first sample alone, so there only a base and its views are compared.
    may_be_a_sample = x._level is not None and x._storage.level is not x._level and varies(x)
    view_group = id(x if x._base is None else x._base) if may_be_a_sample else None
    originals = _being_copied.setdefault((id(x._storage), x._layout.dtype, view_group), Originals(x))
    return originals, tuple(originals.place_of(x))
