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
from typing import Any, NamedTuple

from numtensor.base.namespaces import defining_module
from numtensor.compilation.reads import caches, purity
from numtensor.compilation.reads.links import CONTAINERS, SEQUENCES, extras, own_attribute
from numtensor.core.tensor import Tensor
from numtensor.nn.module import Module
from numtensor.operations.random import Generator
from numtensor.optim.optimizer import Optimizer

# These read attributes by names that only their arguments tell.
BY_ANY_NAME = (
    getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter, operator.methodcaller, object.__getattribute__,
    object.__setattr__, object.__delattr__, object.__reduce_ex__, object.__reduce__, object.__getstate__, str.format,
    str.format_map,
)  # fmt: skip
BY_ANY_NAME_IDS = frozenset(map(id, BY_ANY_NAME))
NAMES_FOR_ANY_NAME = frozenset(("__dict__", *(each.__name__ for each in BY_ANY_NAME if hasattr(each, "__objclass__"))))
_RAW_MEMORY = ("__array_interface__", "__array_struct__", "__cuda_array_interface__", "__dlpack__")
# All that an instance of these native classes holds, besides its attributes.
_PARTS: dict[type, tuple[str, ...]] = {
    object: (),
    threading.local: (),
    types.SimpleNamespace: (),
    types.MethodType: ("$.__func__", "$.__self__"),
    types.BuiltinMethodType: ("$.__name__", "$.__self__"),
    types.MethodWrapperType: ("$.__name__", "$.__self__"),
    functools.partial: ("$.func", "$.args", "$.keywords"),
    staticmethod: ("$.__func__",),
    classmethod: ("$.__func__",),
    property: ("$.fget", "$.fset", "$.fdel"),
    slice: ("$.start", "$.stop", "$.step"),
    weakref.ref: ("$()",),
    contextvars.ContextVar: ("present($)",),
    operator.attrgetter: ("$.__reduce__()[1]",),
}
_IMMUTABLE = (int, float, complex, str, bytes)  # as the base of a class such as an IntEnum


def scope_of(module: str) -> str | None:
    """The part of numtensor that a module belongs to. Its code reads attributes of that part's classes alone."""
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "numtensor" and not rest.startswith("nn.functional") else None


def functions_of(member: Any) -> list[Any]:
    if type(member) is property:
        return [each for each in (member.fget, member.fset, member.fdel) if each is not None]
    return [member.__func__ if type(member) in (staticmethod, classmethod) else member]


class Link(NamedTuple):
    template: str
    shown: str | None = None  # in messages, where the template itself would not help
    whole: bool = False  # its value is new each time, and is compared as one


def contents_of(value: Any) -> list[Link] | None:
    """All that it holds besides attributes, or None if that cannot be known. NumPy's arrays are not treated here."""
    kind = type(value)
    base = purity.native_base(kind)
    if base in CONTAINERS:
        return _items_of(value, base) + ([Link("$.maxlen")] if base is deque else [])
    if kind is caches.CACHED_FUNCTION:
        return [Link("$.__wrapped__", "$"), Link("[*entries($)]", "the cache of $")]
    if base is types.MappingProxyType:
        return [Link("[*$]", "the keys of $"), Link("[*$.values()]", "$.values()")]
    if kind is base and issubclass(kind, (KeysView, ValuesView, ItemsView)):
        return [Link("[*$]", "the items of $")]
    if base in (bytearray, memoryview, array.array):
        return [Link(each, "$", whole=True) for each in ("memoryview($).format", "memoryview($).shape", "bytes($)")]
    if issubclass(kind, type):
        return None if purity.is_native(value) and value not in _PARTS else []
    if kind is types.FunctionType:
        role = purity.role_of(value.__globals__)
        cells = () if role is purity.Role.FOLLOWED else enumerate(value.__code__.co_freevars)  # those wait
        return None if role is purity.Role.KERNELS else [Link(cell(index), name) for index, name in cells]
    if _is_native_function(value) or (not issubclass(kind, Tensor) and _lends_memory(value)):
        return None
    if base in _PARTS:
        return list(map(Link, _PARTS[base]))
    return [] if base in (types.ModuleType, *_IMMUTABLE) else None


def _items_of(container: Any, base: type) -> list[Link]:
    """A guard must not run the methods of a subclass."""
    kind = type(container)
    if base in SEQUENCES and all(getattr(kind, name) is getattr(base, name) for name in ("__getitem__", "__len__")):
        return [Link("len($)"), *(Link(f"$[{index}]") for index in range(len(container)))]
    if kind in (dict, OrderedDict) and all(type(key) in (str, int) for key in container):
        return [Link("tuple($)", "the keys of $", whole=True), *(Link(f"$[{key!r}]") for key in container)]
    if not issubclass(base, dict):
        return [Link(f"[*{base.__name__}.__iter__($)]", "the items of $")]
    links = [Link(f"[*{base.__name__}.keys($)]", "the keys of $"), Link(f"[*{base.__name__}.values($)]", "$.values()")]
    return [*links, Link("$.default_factory")] if base is defaultdict else links


def cell(index: int) -> str:
    """The link to a variable of a function's closure."""
    return f"$.__closure__[{index}].cell_contents"


def is_unique(value: Any) -> bool:
    """Whether no other object could stand for it, however equal their attributes are."""
    kind = type(value)
    if issubclass(kind, (type, types.ModuleType, Generator, enum.Enum, *_IMMUTABLE)) or _is_native_function(value):
        return True
    if issubclass(kind, (Tensor, Module, Optimizer, tuple)):
        return False
    # numtensor compares its other objects, such as memory formats, by identity, and keeps state in their slots.
    return any(scope_of(defining_module(base)) and purity.is_trusted_class(base) for base in kind.__mro__)


def attributes_of(value: Any) -> dict[str, str]:
    """The link to each attribute that it has itself."""
    kind = type(value)
    found: dict[str, str] = {}
    for base in kind.__mro__:
        if not (purity.is_native(base) or purity.is_trusted_class(base)):
            slots = [name for name, member in vars(base).items() if type(member) is types.MemberDescriptorType]
            found |= {name: f"$.{name}" for name in slots}
    if issubclass(kind, Tensor):
        return found | {name: own_attribute(name) for name in extras(value)}
    if has_dict(value):
        found |= {name: own_attribute(name) for name in vars(value) if type(name) is str}
    if kind is types.FunctionType:
        found |= {name: f"$.{name}" for name in ("__name__", "__qualname__", "__module__", "__doc__")}
        found |= {name: f"$.{name}" for name in ("__defaults__", "__kwdefaults__")}
    elif issubclass(kind, type):
        found |= {name: f"$.{name}" for name in ("__name__", "__qualname__")}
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
