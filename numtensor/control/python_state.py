"""The Python objects that a user's function can reach, as they are now.

A traced body runs once, whereas in Python it might run never, or many times. So it must change none of them. If it
does, the change is undone, and the branch or loop runs in Python.

Globals and attributes count only if the code names them. The others are none of the body's business, and another
thread may be changing them.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.compilation.traits import traits_of
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator

# What is larger is data. `compile` itself refuses a change to any object from outside the compiled call.
MOST_ITEMS = 4096  # of a container whose items are searched too
MOST_ARRAY_BYTES = 1 << 20
MOST_OBJECTS = 100_000
_CALLED_UNNAMED = ("__call__", "forward", "_modules")
_UNSET: Any = object()


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _names_in(constant)
        elif type(constant) is str:  # as for `setattr`
            yield constant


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
        self.iterator: str | None = None  # the name of a variable that has one, whose state nobody can see
        # Each of these three has the object, and then what it held.
        self._holders: list[tuple[str, Any, list[Any]]] = []  # containers and cells, each after its name
        self._arrays: list[tuple[str, np.ndarray[Any, Any], np.ndarray[Any, Any]]] = []
        self._namespaces: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}  # globals and attributes, by id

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

    def _reach_by_name(self, members: Mapping[str, Any]) -> None:
        for name, value in members.items():
            if name in self._named:
                self._reach(name, [value])
            else:
                self._unnamed[name].append(value)

    def _remember_namespace(self, namespace: dict[str, Any]) -> None:
        if id(namespace) not in self._namespaces:
            before = dict(namespace)
            self._namespaces[id(namespace)] = namespace, before
            self._reach_by_name(before)

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._reach("self", [value.__self__, value.__func__])
        elif kind is types.BuiltinFunctionType:  # such as the `append` of a list
            self._reach(name, [value.__self__])
        elif kind is functools.partial:
            self._reach(name, [value.func, value.args, value.keywords])
        elif issubclass(kind, Generator):
            self.generators.append(value)
        elif issubclass(kind, tuple):
            self._reach(name, value)
        elif issubclass(kind, (dict, list, set, deque)):
            self._remember(name, value)
        elif kind is np.ndarray:
            if value.flags.writeable and value.nbytes <= MOST_ARRAY_BYTES:
                self._arrays.append((name, value, value.copy()))
        elif not issubclass(kind, (Tensor, type, types.ModuleType)):
            self._visit_instance(value)

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        if kind.__dictoffset__:
            attributes = object.__getattribute__(value, "__dict__")
            self._remember_namespace(attributes)
            traits = traits_of(kind)
            if traits is not None and traits.lazy_state in attributes:  # numtensor's own code fills that
                self._reach(f"the state of its {traits.noun}", [attributes[traits.lazy_state]])
        for base in kind.__mro__:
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
            if any(hasattr(type(value), "__next__") for value in _contents(cell)):
                self.iterator = name
        self._reach("a default argument", [function.__defaults__, function.__kwdefaults__])
        for name in _names_in(code):
            self._named.add(name)
            self._reach(name, self._unnamed.pop(name, ()))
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
        for namespace, members in self._namespaces.values():
            for name in self._named.intersection([*namespace, *members]):
                if namespace.get(name, _UNSET) is not members.get(name, _UNSET):
                    changed.append(name)
                    if name in members:
                        namespace[name] = members[name]
                    else:
                        del namespace[name]
        return changed[0] if changed else None
