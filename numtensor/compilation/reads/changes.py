"""What a traced call has itself changed of Python's state. A replay could not repeat that, so none is made of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from numtensor.compilation.reads import links
from numtensor.compilation.reads.events import EventKind
from numtensor.compilation.reads.paths import ABSENCE, AccessPath, CompareBy
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.compilation.traits import traits_of

_LEFT_TO_THE_TRACER = frozenset((links.HISTORY, links.LAYOUT))


class Change(NamedTuple):
    owner: Any
    link: AccessPath
    name: str  # for messages
    before: Any

    def is_counting(self) -> bool:
        """Whether a number has changed, or the length of a list. That goes on for ever, unlike setting up state."""
        if self.link.comparison is CompareBy.SIZE:
            return issubclass(type(self.owner), links.SEQUENCES)
        return type(self.before) in (int, float)


def changes_since(snapshot: Snapshot) -> Iterator[Change]:
    for owner in snapshot.seen.values():
        for link, before in owner.links.items():
            if link not in _LEFT_TO_THE_TRACER and _differs(owner.value, link, before.value):
                yield Change(owner.value, link, before.name, before.value)
    # numtensor may have set an attribute by a name that it computed, for which no event came.
    for waiting in snapshot.waiting.still_waiting(EventKind.LIBRARY_NAME):
        if _differs(waiting.owner.value, waiting.link, waiting.value):
            yield Change(waiting.owner.value, waiting.link, waiting.name, waiting.value)


def lazy_states(snapshot: Snapshot) -> dict[int, str]:
    """By id, the dicts that objects fill when they are first used, each with the noun for its owner."""
    found = {}
    for seen in snapshot.seen.values():
        traits = traits_of(type(seen.value))
        if traits is not None and traits.lazy_state is not None:
            found[id(getattr(seen.value, traits.lazy_state, None))] = traits.noun
    return found


def _differs(owner: Any, link: AccessPath, before: Any) -> bool:
    try:
        now = link.read(owner)
    except ABSENCE:
        return True
    if link.comparison is CompareBy.NEW_LIST:
        return not links.same(tuple(now), tuple(before))
    return not links.same(now, before)
