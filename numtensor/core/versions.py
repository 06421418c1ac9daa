"""The version that a write gives to a storage: a time, by which an error can later look up the write's name."""

from __future__ import annotations

from collections import deque

from numtensor.core.state import tick

# A storage has room for a number only, and a record of each write would cost as much as a small op.
_recent: deque[tuple[int, str]] = deque(maxlen=4096)


def new_version(op: str) -> int:
    """The version for a storage that `op` has just written to."""
    now = tick()
    _recent.append((now, op))
    return now


def writer_of(version: int) -> str | None:
    """The op that gave this version, unless thousands of writes have come since."""
    return dict(_recent.copy()).get(version)
