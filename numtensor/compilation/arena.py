"""Places the temporaries of a list of kernels in one block of memory, so that few bytes are touched."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.compilation.program import TraceBuffer

ALIGNMENT = 256
LARGE_BYTES = 1 << 16  # smaller buffers lie apart, where they cannot cut up the room of large ones
SKEW = 250  # a large buffer is followed by a gap of this part of its size, so equal ones get different cache sets


class _Slots:
    """For small buffers: each takes a freed slot of about its size. The last one freed is still in the cache."""

    def __init__(self) -> None:
        self.size = 0
        self._free: dict[int, list[int]] = defaultdict(list)
        self._capacities: dict[int, int] = {}

    def take(self, nbytes: int) -> int:
        fitting = [room for room, free in self._free.items() if free and nbytes <= room <= 4 * nbytes]
        if fitting:
            return self._free[min(fitting)].pop()
        start = self.size
        self._capacities[start] = nbytes
        self.size += nbytes + ALIGNMENT
        return start

    def free(self, start: int) -> None:
        self._free[self._capacities[start]].append(start)


class _Hole(NamedTuple):
    start: int
    stop: int
    age: int  # the number of buffers that had been freed when it last grew


class _Heap:
    """For large buffers: neighbouring holes are joined, and a buffer takes the tightest, or of those the newest."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[_Hole] = []  # by their starts
        self._stops: dict[int, int] = {}
        self._freed = 0

    def take(self, nbytes: int) -> int:
        nbytes += nbytes // SKEW // ALIGNMENT * ALIGNMENT
        if fitting := [hole for hole in self._holes if hole.stop - hole.start >= nbytes]:
            hole = min(fitting, key=lambda each: (each.stop - each.start, -each.age))
            place = self._holes.index(hole)
            start = hole.start
            if start + nbytes < hole.stop:
                self._holes[place] = hole._replace(start=start + nbytes)
            else:
                del self._holes[place]
        else:
            ends_in_hole = self._holes and self._holes[-1].stop == self.size
            start = self._holes.pop().start if ends_in_hole else self.size
            self.size = start + nbytes
        self._stops[start] = start + nbytes
        return start

    def free(self, start: int) -> None:
        holes, stop = self._holes, self._stops.pop(start)
        place = bisect.bisect(holes, (start,))
        if place < len(holes) and holes[place].start == stop:
            stop = holes.pop(place).stop
        if place and holes[place - 1].stop == start:
            place -= 1
            start = holes.pop(place).start
        self._freed += 1
        holes.insert(place, _Hole(start, stop, self._freed))


def arena_offsets(uses: Sequence[Sequence[TraceBuffer]]) -> tuple[dict[TraceBuffer, int], int]:
    """An offset for each buffer, given those that each kernel uses, and the bytes of all."""
    last = {buffer: index for index, buffers in enumerate(uses) for buffer in buffers}
    slots, heap = _Slots(), _Heap()
    regions = {buffer: heap if buffer.layout.nbytes >= LARGE_BYTES else slots for buffer in last}
    starts: dict[TraceBuffer, int] = {}
    for index, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in starts:
                starts[buffer] = regions[buffer].take(-(-buffer.layout.nbytes // ALIGNMENT) * ALIGNMENT)
        for buffer in dict.fromkeys(buffers):
            if last[buffer] == index:
                regions[buffer].free(starts[buffer])
    offsets = {buffer: start + (slots.size if regions[buffer] is heap else 0) for buffer, start in starts.items()}
    return offsets, slots.size + heap.size
