"""What an object of each kind holds, as links."""

from __future__ import annotations

import array
import contextvars
import enum
import functools
import operator
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from numtensor.compilation.reads import caches, links, purity
from numtensor.compilation.reads.paths import (
    MISSING,
    AccessPath,
    CallMethod,
    CompareBy,
    Dot,
    PassTo,
    PathStep,
    Subscript,
)
from numtensor.compilation.traits import package_of, traits_of
from numtensor.core.tensor import Tensor
from numtensor.operations.random import Generator

# These read attributes by names that only their arguments tell.
BY_ANY_NAME = (
    getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter, operator.methodcaller, object.__getattribute__,
    object.__setattr__, object.__delattr__, object.__reduce_ex__, object.__reduce__, object.__getstate__, str.format,
    str.format_map,
)  # fmt: skip
BY_ANY_NAME_IDS = frozenset(map(id, BY_ANY_NAME))
NAMES_FOR_ANY_NAME = frozenset(("__dict__", *(each.__name__ for each in BY_ANY_NAME if hasattr(each, "__objclass__"))))
_RAW_MEMORY = ("__array_interface__", "__array_struct__", "__cuda_array_interface__", "__dlpack__")
_IMMUTABLE = (int, float, complex, str, bytes)  # as the base of a class such as an IntEnum


def _dots(*names: str) -> list[AccessPath]:
    return [AccessPath(Dot(name)) for name in names]


def _as_list(*steps: PathStep, label: str) -> AccessPath:
    return AccessPath(*steps, PassTo(list), label=label, comparison=CompareBy.NEW_LIST)


def _present(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


# All that an instance of these native classes holds, besides its attributes.
_PARTS: dict[type, list[AccessPath]] = {
    object: [],
    threading.local: [],
    types.SimpleNamespace: [],
    types.MethodType: _dots("__func__", "__self__"),
    types.BuiltinMethodType: _dots("__name__", "__self__"),
    types.MethodWrapperType: _dots("__name__", "__self__"),
    functools.partial: _dots("func", "args", "keywords"),
    staticmethod: _dots("__func__"),
    classmethod: _dots("__func__"),
    property: _dots("fget", "fset", "fdel"),
    slice: _dots("start", "stop", "step"),
    weakref.ref: [AccessPath(PassTo(operator.call), label="$()")],
    contextvars.ContextVar: [AccessPath(PassTo(_present), label="$.get()")],
    operator.attrgetter: [AccessPath(CallMethod("__reduce__"), Subscript(1))],
}
_BUFFER_CONTENTS = [
    AccessPath(PassTo(memoryview), Dot("format"), label="$", comparison=CompareBy.WHOLE),
    AccessPath(PassTo(memoryview), Dot("shape"), label="$", comparison=CompareBy.WHOLE),
    AccessPath(PassTo(bytes), label="$", comparison=CompareBy.WHOLE),
]
_CACHE_CONTENTS = [
    AccessPath(Dot("__wrapped__"), label="$"),
    AccessPath(PassTo(caches.entries), label="the cache of $", comparison=CompareBy.NEW_LIST),
]
_CLASS_ATTRIBUTES = {name: AccessPath(Dot(name)) for name in ("__name__", "__qualname__")}
_FUNCTION_ATTRIBUTES = _CLASS_ATTRIBUTES | {
    name: AccessPath(Dot(name)) for name in ("__module__", "__doc__", "__defaults__", "__kwdefaults__")
}


def functions_of(member: Any) -> list[Any]:
    if type(member) is property:
        return [each for each in (member.fget, member.fset, member.fdel) if each is not None]
    return [member.__func__ if type(member) in (staticmethod, classmethod) else member]


def contents_of(value: Any) -> list[AccessPath] | None:
    """All that it holds besides attributes, or None if that cannot be known. NumPy's arrays are not treated here."""
    kind = type(value)
    base = purity.native_base(kind)
    if base in links.CONTAINERS:
        return _items_of(value, base) + (_dots("maxlen") if base is deque else [])
    if kind is caches.CACHED_FUNCTION:
        return _CACHE_CONTENTS
    if base is types.MappingProxyType:
        return [_as_list(label="the keys of $"), _as_list(CallMethod("values"), label="$.values()")]
    if kind is base and issubclass(kind, (KeysView, ValuesView, ItemsView)):
        return [_as_list(label="the items of $")]
    if base in (bytearray, memoryview, array.array):
        return _BUFFER_CONTENTS
    if issubclass(kind, type):
        return None if purity.is_native(value) and value not in _PARTS else []
    if kind is types.FunctionType:
        return _closure_of(value)
    if _is_native_function(value) or (not issubclass(kind, Tensor) and _lends_memory(value)):
        return None
    if base in _PARTS:
        return _PARTS[base]
    return [] if base in (types.ModuleType, *_IMMUTABLE) else None


def _closure_of(function: types.FunctionType) -> list[AccessPath] | None:
    role = purity.role_of(function.__globals__)
    if role is purity.Role.KERNELS:
        return None
    if role is purity.Role.FOLLOWED:
        return []  # each cell waits until its variable is read
    return [links.cell(index, name) for index, name in enumerate(function.__code__.co_freevars)]


def _items_of(container: Any, base: Any) -> list[AccessPath]:
    """A guard must not run the methods of a subclass."""
    kind = type(container)
    if base in links.SEQUENCES and kind.__getitem__ is base.__getitem__ and kind.__len__ is base.__len__:
        return [links.LENGTH, *map(links.item_at, range(len(container)))]
    if kind in (dict, OrderedDict) and all(type(key) in (str, int) for key in container):
        return [links.KEYS, *map(links.item_at, container)]
    if not issubclass(base, dict):
        return [_as_list(PassTo(base.__iter__), label="the items of $")]
    found = [_as_list(PassTo(base.keys), label="the keys of $"), _as_list(PassTo(base.values), label="$.values()")]
    return found + (_dots("default_factory") if base is defaultdict else [])


def is_unique(value: Any) -> bool:
    """Whether no other object could stand for it, however equal their attributes are."""
    kind = type(value)
    if issubclass(kind, (type, types.ModuleType, Generator, enum.Enum, *_IMMUTABLE)) or _is_native_function(value):
        return True
    if issubclass(kind, (Tensor, tuple)) or traits_of(kind) is not None:
        return False
    # numtensor compares its other objects, such as memory formats, by identity, and keeps state in their slots.
    return any(package_of(base.__module__) and purity.is_trusted_class(base) for base in kind.__mro__)


def attributes_of(value: Any) -> dict[str, AccessPath]:
    """The link to each attribute that it has itself."""
    kind = type(value)
    found: dict[str, AccessPath] = {}
    for base in kind.__mro__:
        if not (purity.is_native(base) or purity.is_trusted_class(base)):
            slots = [name for name, member in vars(base).items() if type(member) is types.MemberDescriptorType]
            found |= {name: links.slot(name) for name in slots}
    if issubclass(kind, Tensor):
        return found | {name: links.own_attribute(name) for name in links.extras(value)}
    if has_dict(value):
        found |= {name: links.own_attribute(name) for name in vars(value) if type(name) is str}
    if kind is types.FunctionType:
        found |= _FUNCTION_ATTRIBUTES
    elif issubclass(kind, type):
        found |= _CLASS_ATTRIBUTES
    return found


def has_dict(value: Any) -> bool:
    kind = type(value)
    return bool(kind.__dictoffset__) or issubclass(kind, threading.local)


def _lends_memory(value: Any) -> bool:
    """Whether it is an array whose values lie behind a bare address."""
    tables = [*map(vars, type(value).__mro__), *([vars(value)] if has_dict(value) else [])]
    return any(name in table for name in _RAW_MEMORY for table in tables)


def _is_native_function(value: Any) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return not _is_method(value)
    return callable(value) and purity.is_native(kind) and kind is not types.FunctionType and kind not in _PARTS


def _is_method(builtin: Any) -> bool:
    """Whether it is bound to an object, which then decides whether it is pure."""
    is_bound = not isinstance(builtin.__self__, (type, types.ModuleType, type(None)))
    return is_bound and builtin.__name__ not in purity.IMPURE_ATTRIBUTES | NAMES_FOR_ANY_NAME
