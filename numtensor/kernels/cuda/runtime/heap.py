"""Which ranges of the driver's segments are free. Ranges are split to fit a request, and merged when they return."""

from __future__ import annotations

from bisect import bisect_left, insort

MOST_SLACK = 2  # times a block's size


class Heap:
    """Addresses and sizes only: it never calls the driver. Segments may touch, but no range spans two of them.

    A block that takes much of a free segment keeps the rest as *slack*. Otherwise a small tensor would settle there,
    and if it lived long, the segment could neither be given back nor serve the next large tensor.
    """

    def __init__(self) -> None:
        self.segments: dict[int, int] = {}  # their sizes, by address
        self._slack: dict[int, tuple[int, int]] = {}  # its start and size, by the start of its block
        self._by_size: list[tuple[int, int]] = []  # the free ranges as (size, start), in order
        self._size_at: dict[int, int] = {}  # by a free range's start
        self._start_before: dict[int, int] = {}  # by a free range's end

    def _list(self, start: int, size: int) -> None:
        insort(self._by_size, (size, start))
        self._size_at[start] = size
        self._start_before[start + size] = start

    def _unlist(self, start: int) -> int:
        size = self._size_at.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect_left(self._by_size, (size, start))]
        return size

    def take(self, size: int) -> int | None:
        """The start of `size` bytes from the smallest free range that has them."""
        place = bisect_left(self._by_size, (size, 0))
        if place == len(self._by_size):
            return None
        room, start = self._by_size[place]
        self._unlist(start)
        if self.segments.get(start) == room and 0 < room - size <= MOST_SLACK * size:
            self._slack[start] = start + size, room - size
        elif room > size:
            self._list(start + size, room - size)
        return start

    def give(self, start: int, size: int) -> None:
        end = sum(self._slack.pop(start, (start, size)))
        if end in self._size_at and end not in self.segments:
            end += self._unlist(end)
        if start in self._start_before and start not in self.segments:
            start = self._start_before[start]
            self._unlist(start)
        self._list(start, end - start)

    def free_slack(self) -> None:
        """For when memory is short."""
        while self._slack:
            self._list(*self._slack.popitem()[1])

    def unused_segments(self) -> list[int]:
        return [start for start, size in self.segments.items() if self._size_at.get(start) == size]

    def remove_segment(self, start: int) -> None:
        """Forget a segment that is wholly free."""
        self._unlist(start)
        del self.segments[start]
