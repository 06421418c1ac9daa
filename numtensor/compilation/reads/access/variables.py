"""Variables and imports."""

from __future__ import annotations

import importlib.util
import sys
import types
from typing import Any

from numtensor.compilation.reads import events, links, purity
from numtensor.compilation.reads.access.values import UNKNOWN, among
from numtensor.compilation.reads.paths import MISSING
from numtensor.compilation.reads.snapshot import Snapshot


def read_local(snapshot: Snapshot, name: str) -> None:
    """Or a variable of a closure. The follower knows its value, and will say what becomes of that."""
    snapshot.waiting.announce(events.variable_read(name))


def read_unseen(snapshot: Snapshot, name: str) -> None:
    """A variable of a closure is read, and its value is not known."""
    read_local(snapshot, name)
    for seen in list(snapshot.seen.values()):
        if type(seen.value) is types.FunctionType and name in seen.value.__code__.co_freevars:
            index = seen.value.__code__.co_freevars.index(name)
            snapshot.use(snapshot.link(seen, links.cell(index, name)))


def read_global(snapshot: Snapshot, frame: types.FrameType, name: str) -> Any:
    for namespace in (frame.f_globals, frame.f_builtins):
        value = namespace.get(name, MISSING)
        if namespace is frame.f_globals or not purity.is_constant(value):
            snapshot.link(snapshot.fix(namespace, "globals()"), links.named_entry(name))
        if value is not MISSING:
            return value
    return UNKNOWN


def read_import(snapshot: Snapshot, frame: types.FrameType, name: str, level: int, members: Any) -> Any:
    package = frame.f_globals.get("__package__")
    if level and not package:
        return UNKNOWN
    name = importlib.util.resolve_name("." * level + name, package)
    modules = snapshot.fix(sys.modules, "sys.modules")
    imported = snapshot.link(modules, links.named_entry(name))
    given = imported if members else snapshot.link(modules, links.named_entry(name.partition(".")[0]))
    return UNKNOWN if among(MISSING, (imported, given)) else given
