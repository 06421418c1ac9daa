"""The version that a write gives to a storage: a time, by which an error can later look up the write's name."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from operator import itemgetter

from numtensor.core.primitive import Primitive
from numtensor.core.state import tick

# A storage has room for a number only, and a record of each write would cost as much as a small op.
_recent: deque[tuple[int, str | Primitive]] = deque(maxlen=4096)
note_version = _recent.append  # of (version, name), or (version, primitive) for that op's in-place form


def new_version(op: str) -> int:
    """The version for a storage that `op` has just written to."""
    now = tick()
    note_version((now, op))
    return now


def writer_of(version: int) -> str | None:
    """The op that gave this version, unless thousands of writes have come since."""
    place = bisect_right(_recent, version, key=itemgetter(0))
    found, op = _recent[place - 1] if place else (0, "")
    if found != version:
        return None
    return f"{op.name}_" if isinstance(op, Primitive) else op
