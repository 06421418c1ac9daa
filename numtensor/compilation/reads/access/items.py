"""Items of containers and of NumPy arrays: subscripts, `in`, `len`, unpacking and loops."""

from __future__ import annotations

import enum
from collections import OrderedDict, defaultdict
from typing import Any

import numpy as np

from numtensor.compilation.reads import events, links
from numtensor.compilation.reads.access.values import UNKNOWN, BoundMethod, follow, use
from numtensor.compilation.reads.bytecode import Target
from numtensor.compilation.reads.escapes import MAX_ITEMS
from numtensor.compilation.reads.paths import MISSING, AccessPath, CallMethod, DictGet, Dot, Subscript, is_literal
from numtensor.compilation.reads.snapshot import Seen, Snapshot

_TABLES = (dict, OrderedDict, defaultdict)


def plain_int(value: Any) -> Any:
    """As an index, one of NumPy's integers means what an int does."""
    return int(value) if issubclass(type(value), np.integer) else value


def read(snapshot: Snapshot, owner: Any, key: Any) -> Any:
    kind = type(owner)
    key = plain_int(key)
    if type(key) is str:
        snapshot.keys_read.add(key)
    if kind in _TABLES and _is_fixed_key(key):
        value = entry(snapshot, owner, AccessPath(DictGet(key), label=f"$[{key!r}]"))
        if value is not MISSING:
            return value
        return use(snapshot, owner) if kind is defaultdict else UNKNOWN
    if kind is BoundMethod and owner.function is np.ndarray.flat and type(key) is int:
        return element(snapshot, owner.owner, [key])
    if kind is np.ndarray and (seen := snapshot.seen.get(id(owner))) is not None and not seen.is_used:
        return _part_of_array(snapshot, seen, key)
    if kind in (list, tuple) and type(key) is slice and is_literal(key) and key.step != 0:
        places = range(length(snapshot, owner))[key]
        if len(places) <= MAX_ITEMS:
            return use(snapshot, *(read(snapshot, owner, place) for place in places))
    if kind in links.SEQUENCES and type(key) is int:
        value = entry(snapshot, owner, links.item_at(key))
        return UNKNOWN if value is MISSING else value
    return use(snapshot, owner, key)


def _is_fixed_key(key: Any) -> bool:
    """Whether every call that passes the guard has this same key."""
    if is_literal(key):
        return type(key) is not slice
    return type(key) is type or (issubclass(type(key), enum.Enum) and type(key).__hash__ is enum.Enum.__hash__)


def entry(snapshot: Snapshot, container: Any, link: AccessPath) -> Any:
    """A container that was used is linked as it was then, and may now hold what the call has made."""
    seen = snapshot.seen.get(id(container))
    if seen is not None and seen.is_used:
        return link.peek(container)
    return follow(snapshot, container, link)


def contains(snapshot: Snapshot, container: Any, key: Any) -> Any:
    if type(container) in (*_TABLES, set, frozenset) and _is_fixed_key(key):
        entry(snapshot, container, AccessPath(CallMethod("__contains__", (key,)), label="the keys of $"))
        return UNKNOWN
    return use(snapshot, container, key)


def length(snapshot: Snapshot, value: Any) -> Any:
    """Also stands for a test of truth."""
    if type(value) in links.CONTAINERS:
        return entry(snapshot, value, links.LENGTH)
    return use(snapshot, value)


def compare_identities(snapshot: Snapshot, a: Any, b: Any) -> Any:
    if all(each is UNKNOWN or isinstance(each, links.CONTAINERS) for each in (a, b)):
        snapshot.compares_containers = True
    return UNKNOWN


# NumPy's arrays


def _part_of_array(snapshot: Snapshot, array: Seen, key: Any) -> Any:
    if type(key) is np.ndarray:  # if it comes from outside, the guard holds it to these values
        part = AccessPath(Subscript(key.copy()))
    elif is_literal(key):
        part = AccessPath(Subscript(key))
    else:
        return use(snapshot, array.value, key)
    if part.peek(array.value) is MISSING:
        return use(snapshot, array.value, key)
    snapshot.arrays.link_part(array, part)
    return use(snapshot, key)


def element(snapshot: Snapshot, array: Any, index: list[Any]) -> Any:
    """`array.item(i, j)`, or `array.item(i)` and `array.flat[i]`, which count through all dimensions."""
    seen = snapshot.seen.get(id(array))
    index = list(map(plain_int, index))
    if seen is not None and index and all(type(each) is int for each in index):
        part = AccessPath(Dot("flat"), Subscript(index[0])) if len(index) == 1 else AccessPath(Subscript(tuple(index)))
        if part.peek(array) is not MISSING:
            snapshot.arrays.link_part(seen, part)
            return UNKNOWN
    return use(snapshot, array, *index)


# Items that go into variables. Each is linked only if its variable is read, so the `_` of `x, _ = batch` is free.


def unpack(snapshot: Snapshot, sequence: Any, targets: tuple[Target, ...]) -> None:
    if not _is_unused(snapshot, sequence, (list, tuple)) or length(snapshot, sequence) != len(targets):
        use(snapshot, sequence)
        return
    for index, target in enumerate(targets):
        _assign(snapshot, sequence, links.item_at(index), target)


def loop(snapshot: Snapshot, iterable: Any, target: Target) -> None:
    if type(iterable) in (dict, OrderedDict):
        loop_over_view(snapshot, iterable, "keys", target)
    elif _is_unused(snapshot, iterable, (list, tuple)):
        unpack(snapshot, iterable, (target,) * len(iterable))
    elif type(iterable) is list and isinstance(target, str):  # the variable will show what becomes of each item
        snapshot.use(iterable)
    else:
        use(snapshot, iterable)


def loop_over_view(snapshot: Snapshot, table: Any, view: str, target: Target) -> None:
    """Of `table.keys()`, `table.values()` or `table.items()`."""
    if not (_is_unused(snapshot, table, (dict, OrderedDict)) and all(type(key) in (str, int) for key in table)):
        use(snapshot, table)
        return
    follow(snapshot, table, links.KEYS)
    if view == "keys":
        return
    if view == "items":
        target = target[1] if type(target) is tuple and len(target) == 2 else None
    for key in table:
        snapshot.keys_read.add(key)
        _assign(snapshot, table, links.item_at(key), target)


def _is_unused(snapshot: Snapshot, container: Any, kinds: tuple[type, ...]) -> bool:
    seen = snapshot.seen.get(id(container))
    return type(container) in kinds and seen is not None and not seen.is_used and len(container) <= MAX_ITEMS


def _assign(snapshot: Snapshot, container: Any, link: AccessPath, target: Target) -> None:
    if isinstance(target, str):
        snapshot.wait(snapshot.seen[id(container)], link, events.variable_read(target))
    elif target is None:
        use(snapshot, follow(snapshot, container, link))
    else:
        unpack(snapshot, follow(snapshot, container, link), target)
