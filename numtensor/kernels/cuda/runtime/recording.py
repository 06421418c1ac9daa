"""Notes the launches that a plan would make, in place of making them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Launch(NamedTuple):
    kernel: tuple[Any, ...]  # its name and its builder's arguments
    blocks: int
    words: tuple[int, ...]


class LibraryCall(NamedTuple):
    function: Callable[..., None]  # it launches on the driver's `capture_stream`
    words: tuple[int, ...]


class Recording:
    """It holds the memory that its launches use. Recordings that run one after another can share their `scratch`."""

    def __init__(self, scratch: dict[tuple[int, int], Any]) -> None:
        self.launches: list[Launch | LibraryCall] = []
        self.tables: list[Any] = []
        self.sites: list[Any] = []  # of the launches that check indices
        self._scratch = scratch
        self._taken = 0

    def allocate(self, nbytes: int, fresh: Callable[[int], Any]) -> Any:
        key = (self._taken, nbytes)
        self._taken = self._taken + 1
        return self._scratch.get(key) or self._scratch.setdefault(key, fresh(nbytes))


class _Active(threading.local):
    recording: Recording | None = None


active = _Active()


class _NeedsHost(Exception):
    pass


def needs_host() -> None:
    """Call this before any work on tensors that a graph cannot hold."""
    if active.recording is not None:
        raise _NeedsHost


def record(run: Callable[..., Any], args: Sequence[Any], scratch: dict[tuple[int, int], Any]) -> Recording | None:
    """What `run(*args)` would launch, or None if it does more than launch. No tensor is read or written."""
    recording = active.recording = Recording(scratch)
    try:
        run(*args)
    except _NeedsHost:
        return None
    finally:
        active.recording = None
    return recording
