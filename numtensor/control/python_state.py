"""The Python objects that a user's function can reach, as they are now.

A traced body runs once, whereas in Python it might run never, or many times. So it must change none of them. If it
does, the change is undone, and the branch or loop runs in Python.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.compilation.reads import purity
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator

# What is larger is data. `compile` itself refuses a change to any object from outside the compiled call.
MOST_ITEMS = 4096  # of a container whose items are searched too
MOST_ARRAY_BYTES = 1 << 20
MOST_OBJECTS = 100_000
_UNSET: Any = object()


class _Remembered(NamedTuple):
    name: str
    contents: Callable[[], Sequence[Any]]
    restore: Callable[[Sequence[Any]], Any]
    before: Sequence[Any]


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _global_names(constant)


def _in_cell(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _refill_cell(cell: types.CellType, contents: Sequence[Any]) -> None:
    if contents:
        cell.cell_contents = contents[0]
    else:
        del cell.cell_contents


def _rebind(namespace: dict[str, Any], name: str, contents: Sequence[Any]) -> None:
    if contents[0] is _UNSET:
        del namespace[name]
    else:
        namespace[name] = contents[0]


def _refill(container: Any, contents: Sequence[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:]):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


class PythonState:
    def __init__(self, *roots: Any) -> None:
        self.generators: list[Generator] = []
        self.iterator: str | None = None  # the name of a variable that has one, whose state nobody can see
        self._remembered: list[_Remembered] = []
        self._arrays: list[tuple[str, np.ndarray[Any, Any], np.ndarray[Any, Any]]] = []  # each with a copy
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

    def _remember(self, name: str, contents: Callable[[], Sequence[Any]], restore: Callable[..., Any]) -> Sequence[Any]:
        before = contents()
        self._remembered.append(_Remembered(name, contents, restore, before))
        self._reach(name, before)
        return before

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._reach("self", [value.__self__, value.__func__])
        elif kind is functools.partial:
            self._reach(name, [value.func, value.args, value.keywords])
        elif issubclass(kind, Generator):
            self.generators.append(value)
        elif issubclass(kind, tuple):
            self._reach(name, value)
        elif issubclass(kind, dict):
            self._remember(name, lambda: [*value, *value.values()], functools.partial(_refill, value))
        elif issubclass(kind, (list, set, deque)):
            self._remember(name, lambda: list(value), functools.partial(_refill, value))
        elif kind is np.ndarray:
            if value.flags.writeable and value.nbytes <= MOST_ARRAY_BYTES:
                self._arrays.append((name, value, value.copy()))
        elif not issubclass(kind, (Tensor, type, types.ModuleType)):
            self._visit_instance(name, value)

    def _visit_instance(self, name: str, value: Any) -> None:
        if type(value).__dictoffset__:
            self._reach(name, [object.__getattribute__(value, "__dict__")])
        for kind in type(value).__mro__:
            if not purity.is_trusted_class(kind):
                self._reach(name, [member for member in vars(kind).values() if type(member) is types.FunctionType])

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        if not purity.is_followed(function):
            if not purity.is_constant(function):  # such as what `vmap` returns, which leads to the user's function
                self._pending.extend((name, value) for name, cell in cells.items() for value in _in_cell(cell))
            return
        for name, cell in cells.items():
            before = self._remember(name, functools.partial(_in_cell, cell), functools.partial(_refill_cell, cell))
            if before and hasattr(type(before[0]), "__next__"):
                self.iterator = name
        self._reach("a default argument", [function.__defaults__, function.__kwdefaults__])
        namespace = function.__globals__
        for name in dict.fromkeys(_global_names(code)):
            bound = functools.partial(lambda name: [namespace.get(name, _UNSET)], name)
            self._remember(name, bound, functools.partial(_rebind, namespace, name))

    def undo_changes(self) -> str | None:
        """The name of the variable through which the first change was found, if there was any."""
        changed = []
        for name, contents, restore, before in self._remembered:
            now = contents()
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                restore(before)
                changed.append(name)
        for name, array, before_array in self._arrays:
            if array.tobytes() != before_array.tobytes():
                array[...] = before_array
                changed.append(name)
        return changed[0] if changed else None
