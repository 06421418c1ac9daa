"""Links that wait until something happens that may read them.

Most attributes of an object are never read, and a guard should not mind them. But once the object has gone where it
cannot be followed, as `self` does in `[self][0].scale`, it is not known whose `scale` is read. So the link to each of
its attributes waits for the attribute's name. The value is taken at once, since the call may change it later.
"""

from __future__ import annotations

import enum
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.compilation.reads.paths import AccessPath

if TYPE_CHECKING:
    from numtensor.compilation.reads.snapshot import Seen


class EventKind(enum.IntEnum):  # which hashes faster than Enum, and each followed instruction may look one up
    ATTRIBUTE = enum.auto()
    LIBRARY_NAME = enum.auto()
    VARIABLE = enum.auto()
    CODE = enum.auto()


class ReadEvent(NamedTuple):
    kind: EventKind
    subject: str | int
    package: str | None = None


def attribute_read(name: str) -> ReadEvent:
    """Followed code reads an attribute of an object that is not known."""
    return ReadEvent(EventKind.ATTRIBUTE, name)


def library_mentions(package: str, name: str) -> ReadEvent:
    """A function in a package of numtensor runs, and has this name in its code."""
    return ReadEvent(EventKind.LIBRARY_NAME, name, package)


def variable_read(name: str) -> ReadEvent:
    """Followed code reads a variable, which may hold an argument, a default or a cell of a closure."""
    return ReadEvent(EventKind.VARIABLE, name)


def code_runs(code: types.CodeType) -> ReadEvent:
    return ReadEvent(EventKind.CODE, id(code))


class WaitingLink(NamedTuple):
    owner: Seen
    link: AccessPath
    name: str  # of the value, for messages
    value: Any  # before anything could change it


class WaitingList:
    """Calls `release` for a link at each of its events, also if that has happened already."""

    def __init__(self, release: Callable[[WaitingLink, ReadEvent], None]) -> None:
        self._release = release
        self._happened: set[ReadEvent] = set()
        self._waiting: dict[ReadEvent, list[WaitingLink]] = defaultdict(list)

    def add(self, waiting: WaitingLink, events: Iterable[ReadEvent]) -> None:
        for event in events:
            if event in self._happened:
                self._release(waiting, event)
            else:
                self._waiting[event].append(waiting)

    def announce(self, event: ReadEvent) -> None:
        if event not in self._happened:
            self._happened.add(event)
            for waiting in self._waiting.pop(event, ()):
                self._release(waiting, event)

    def has_happened(self, event: ReadEvent) -> bool:
        return event in self._happened

    def awaits(self, event: ReadEvent) -> bool:
        return event in self._waiting

    def still_waiting(self, kind: EventKind) -> Iterator[WaitingLink]:
        for event, links in self._waiting.items():
            if event.kind is kind:
                yield from links
