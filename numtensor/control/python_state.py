"""The Python objects that a user's function can reach, as they are now.

A traced body runs once, whereas in Python it might run never, or many times. So it must change none of them. If it
does, the change is undone, and the branch or loop runs in Python.

Globals and attributes count only if the user's code names them, or numtensor's own methods of their object do. The
others are none of the body's business, and another thread may be changing them.
"""

from __future__ import annotations

import functools
import operator
import random
import types
from collections import defaultdict, deque
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.control import attributes
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator

# What is larger is data. `compile` itself refuses a change to any object from outside the compiled call.
MOST_ITEMS = 4096  # of a container whose items are searched too
MOST_OBJECTS = 100_000
MOST_ARRAY_BYTES = 1 << 26  # of one that is copied, to see whether it changes
_CALLED_UNNAMED = (
    "forward", "__call__", "__getitem__", "__setitem__", "__getattr__", "__iter__", "__iadd__", "__enter__", "__exit__",
)  # fmt: skip
_UNSET: Any = object()


class _Namespace(NamedTuple):
    """Globals or attributes."""

    members: MutableMapping[str, Any]
    before: dict[str, Any]
    named_by_library: frozenset[str]

    def undo_changes(self, named_by_user: set[str]) -> list[str]:
        now = dict(self.members)
        changed = [
            name
            for name in {**self.before, **now}
            if now.get(name, _UNSET) is not self.before.get(name, _UNSET)
            # No code need name the place of a staged tensor, as when a hook sets a module's weight.
            and (name in named_by_user or name in self.named_by_library or _is_staged(now.get(name)))
        ]
        for name in changed:
            if name in self.before:
                self.members[name] = self.before[name]
            else:
                del self.members[name]
        return changed


def _has_hidden_position(kind: type) -> bool:
    """Whether using an instance moves it on, which nobody can see or undo."""
    is_random = issubclass(kind, random.Random) or f"{kind.__module__}.".startswith("numpy.random.")
    return is_random or hasattr(kind, "__next__")


def _is_staged(value: Any) -> bool:
    level = value._level if issubclass(type(value), Tensor) else None
    return level is not None and any(each.is_symbolic for each in level.chain)


def _contents(holder: Any) -> list[Any]:
    if type(holder) is not types.CellType:
        return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)
    try:
        return [holder.cell_contents]
    except ValueError:
        return []


def _refill(holder: Any, contents: Sequence[Any]) -> None:
    if type(holder) is types.CellType:
        if contents:
            holder.cell_contents = contents[0]
        else:
            del holder.cell_contents
        return
    holder.clear()
    if isinstance(holder, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:]):
            holder[key] = value
    else:
        (holder.update if isinstance(holder, set) else holder.extend)(contents)


class PythonState:
    def __init__(self, *roots: Any) -> None:
        self.generators: list[Generator] = []
        self.unwatchable: str | None = None  # describes something whose change would not be seen
        # Each of these two has the object, and then what it held.
        self._holders: list[tuple[str, Any, list[Any]]] = []  # containers and cells, each after its name
        self._arrays: list[tuple[str, np.ndarray[Any, Any], np.ndarray[Any, Any]]] = []
        self._namespaces: list[_Namespace] = []
        self._owners: set[int] = set()  # the ids of the dicts and classes among those

        self._named = set(_CALLED_UNNAMED)
        self._unnamed: dict[str, list[Any]] = defaultdict(list)  # the values that wait until code names them
        self._pending: deque[tuple[str, Any]] = deque(("an argument", root) for root in roots)
        seen: dict[int, Any] = {}
        while self._pending and len(seen) < MOST_OBJECTS:
            name, value = self._pending.popleft()
            if id(value) not in seen and not purity.is_atom(value):
                seen[id(value)] = value
                self._visit(name, value)

    def _reach(self, name: str, values: Sequence[Any]) -> None:
        if len(values) <= MOST_ITEMS:
            self._pending.extend((name, value) for value in values)

    def _remember(self, name: str, holder: Any) -> None:
        contents = _contents(holder)
        self._holders.append((name, holder, contents))
        self._reach(name, contents)

    def _reach_by_name(self, members: Mapping[str, Any], also: frozenset[str] = frozenset()) -> None:
        for name, value in members.items():
            if name in self._named or name in also:
                self._reach(name, [value])
            else:
                self._unnamed[name].append(value)

    def _remember_namespace(self, members: MutableMapping[str, Any], also: frozenset[str] = frozenset()) -> None:
        before = dict(members)
        self._namespaces.append(_Namespace(members, before, also))
        self._reach_by_name(before, also)

    def _is_new(self, owner: Any) -> bool:
        is_new = id(owner) not in self._owners
        self._owners.add(id(owner))
        return is_new

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if _has_hidden_position(kind):
            self.unwatchable = f"an iterator or a random generator, through {name}"
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._reach("self", [value.__self__, value.__func__])
        elif kind in (staticmethod, classmethod):
            self._reach(name, [value.__func__])
        elif kind is property:
            self._reach(name, [value.fget, value.fset])
        elif kind in (types.BuiltinFunctionType, types.MethodWrapperType):  # such as the `append` of a list
            self._reach(name, [value.__self__])
        elif kind is functools.partial:
            self._reach(name, [value.func, value.args, value.keywords])
        elif issubclass(kind, Generator):
            self.generators.append(value)
        elif issubclass(kind, tuple):
            self._reach(name, value)
        elif issubclass(kind, (dict, list, set, deque, bytearray)):
            self._remember(name, value)
            if attributes.is_users_class(kind):
                self._visit_instance(value)
        elif kind is np.ndarray:
            self._visit_array(name, value)
        elif issubclass(kind, Tensor):
            self._remember_namespace(vars(value))
        elif issubclass(kind, type):
            self._visit_class(value)
            self._reach(name, [vars(base).get("__init__") for base in value.__mro__ if attributes.is_users_class(base)])
        elif issubclass(kind, types.ModuleType):
            if attributes.is_users_module(value.__name__) and self._is_new(vars(value)):
                self._remember_namespace(vars(value))
        else:
            self._visit_instance(value)

    def _visit_array(self, name: str, array: np.ndarray[Any, Any]) -> None:
        if not array.flags.writeable:
            return
        if array.nbytes > MOST_ARRAY_BYTES:
            self.unwatchable = f"a writeable array of more than {MOST_ARRAY_BYTES >> 20} MiB, through {name}"
        else:
            self._arrays.append((name, array, array.copy()))

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        if kind.__dictoffset__:
            self._remember_namespace(object.__getattribute__(value, "__dict__"), attributes.named_by_library(kind))
        if hasattr(kind, "__slots__"):
            self._remember_namespace(attributes.Slots(value))
        self._visit_class(kind)

    def _visit_class(self, kind: type) -> None:
        for base in filter(self._is_new, kind.__mro__):
            if attributes.is_users_class(base):
                self._remember_namespace(attributes.ClassAttributes(base))
            else:  # the user may have replaced a method
                self._reach_by_name({name: each for name, each in vars(base).items() if purity.is_followed(each)})

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        if not purity.is_followed(function):
            if not purity.is_constant(function):  # such as what `vmap` returns, which leads to the user's function
                self._pending.extend((name, value) for name, cell in cells.items() for value in _contents(cell))
            return
        if purity.is_standard(code, function.__globals__):  # such as a queue's, whose insides other threads share
            return
        for name, cell in cells.items():
            self._remember(name, cell)
        self._reach("a default argument", [function.__defaults__, function.__kwdefaults__])
        for name in attributes.names_in(code):
            self._named.add(name)
            self._reach(name, self._unnamed.pop(name, ()))
        self._remember_namespace(vars(function))
        if self._is_new(function.__globals__):
            self._remember_namespace(function.__globals__)

    def undo_changes(self) -> str | None:
        """The name through which the first change was found, if there was any."""
        changed = []
        for name, holder, before in self._holders:
            now = _contents(holder)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                _refill(holder, before)
                changed.append(name)
        for name, array, values in self._arrays:
            if array.tobytes() != values.tobytes():
                array[...] = values
                changed.append(name)
        for namespace in self._namespaces:
            changed += namespace.undo_changes(self._named)
        return changed[0] if changed else None
