"""The values on a follower's stack, and the three things that an instruction can do to one: read, use or change it."""

from __future__ import annotations

import re
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.compilation.reads.objects import BY_ANY_NAME
from numtensor.compilation.reads.paths import AccessPath
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.core.tensor import Tensor

UNKNOWN: Any = object()
_MUTATORS = ("add", "append", "appendleft", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")
_READS_AN_ATTRIBUTE = re.compile(r"\{[^{}:]*\.")  # as "{0.scale}" does


class BoundMethod(NamedTuple):
    """A bound method that the call is about to make."""

    function: Any
    owner: Any


def among(value: Any, choices: Sequence[Any]) -> bool:
    """`in` would run the value's `__eq__`."""
    return any(value is choice for choice in choices)


def follow(snapshot: Snapshot, owner: Any, link: AccessPath, label: str = "") -> Any:
    """The value of a link, or MISSING. An object that the call made needs no link: all that it holds has been used."""
    seen = snapshot.seen.get(id(owner))
    return link.peek(owner) if seen is None else snapshot.link(seen, link, label)


def use(snapshot: Snapshot, *values: Any) -> Any:
    """The values go where they cannot be followed. Returns UNKNOWN, which is then safe for whatever is made of them."""
    for value in values:
        if type(value) is BoundMethod:
            _use_method(snapshot, value.function, value.owner)
        elif id(value) in snapshot.seen:
            snapshot.used_by_followed_code.add(id(value))
            snapshot.use(value)
        elif type(value) not in (int, float, str, object):
            snapshot.use(value)
    return UNKNOWN


def _use_method(snapshot: Snapshot, function: Any, owner: Any) -> None:
    if type(owner) is str:
        if among(function, BY_ANY_NAME) and _READS_AN_ATTRIBUTE.search(owner):
            snapshot.escapes.expose_all()
    elif among(function, BY_ANY_NAME):
        expose(snapshot, owner)
    else:
        if type(function) is types.MethodDescriptorType and function.__name__ in _MUTATORS:
            about_to_change(snapshot, owner)
        use(snapshot, function, owner)


def expose(snapshot: Snapshot, owner: Any) -> None:
    """Any attribute of the value may be read."""
    if owner is UNKNOWN or type(owner) in (super, BoundMethod):
        snapshot.escapes.expose_all()
    else:  # if the call made it, its class may still be from outside
        snapshot.escapes.expose(owner)
        snapshot.escapes.expose(type(owner))


def about_to_change(snapshot: Snapshot, value: Any) -> None:
    """Changes are found after the call. This is only for a call that must not get that far."""
    if snapshot.is_read_only and id(value) in snapshot.seen and not issubclass(type(value), Tensor):
        snapshot.refuse(f"it changes {snapshot.seen[id(value)].name}")
