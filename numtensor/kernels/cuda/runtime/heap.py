"""Which ranges of the driver's segments are free. Ranges are split to fit a request, and merged when they return."""

from __future__ import annotations

from bisect import bisect_left, insort


class Heap:
    """Addresses and sizes only: it never calls the driver. Segments may touch, but no range spans two of them."""

    def __init__(self) -> None:
        self.segments: dict[int, int] = {}  # their sizes, by address
        self.free_bytes = 0
        self._by_size: list[tuple[int, int]] = []  # the free ranges as (size, start), in order
        self._size_at: dict[int, int] = {}  # by a free range's start
        self._start_before: dict[int, int] = {}  # by a free range's end

    def _list(self, start: int, size: int) -> None:
        insort(self._by_size, (size, start))
        self._size_at[start] = size
        self._start_before[start + size] = start
        self.free_bytes += size

    def _unlist(self, start: int) -> int:
        size = self._size_at.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect_left(self._by_size, (size, start))]
        self.free_bytes -= size
        return size

    def take(self, size: int) -> int | None:
        """The start of `size` bytes from the smallest free range that has them."""
        place = bisect_left(self._by_size, (size, 0))
        if place == len(self._by_size):
            return None
        room, start = self._by_size[place]
        self._unlist(start)
        if room > size:
            self._list(start + size, room - size)
        return start

    def give(self, start: int, size: int) -> None:
        end = start + size
        if end in self._size_at and end not in self.segments:
            end += self._unlist(end)
        if start in self._start_before and start not in self.segments:
            start = self._start_before[start]
            self._unlist(start)
        self._list(start, end - start)

    def unused_segments(self) -> list[int]:
        return [start for start, size in self.segments.items() if self._size_at.get(start) == size]

    def remove_segment(self, start: int) -> None:
        """Forget a segment that is wholly free."""
        self._unlist(start)
        del self.segments[start]
