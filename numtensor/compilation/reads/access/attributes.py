"""Attributes. This repeats Python's look-up, and links each place that it searches, also those that have no entry."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from numtensor.compilation.reads import events, links, purity
from numtensor.compilation.reads.access.values import UNKNOWN, BoundMethod, about_to_change, expose, follow, use
from numtensor.compilation.reads.objects import NAMES_FOR_ANY_NAME, has_dict
from numtensor.compilation.reads.paths import MISSING, AccessPath, CompareBy, Dot
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.compilation.traits import traits_of
from numtensor.core.tensor import Tensor

_ARRAY_FACTS = {
    name: AccessPath(Dot(name), comparison=CompareBy.WHOLE)
    for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes")
}
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_PLAIN_BASES = (object, types.SimpleNamespace, types.FunctionType, np.ndarray, str, *links.CONTAINERS)
_DICT = AccessPath(Dot("__dict__"))
_GETTER = AccessPath(Dot("fget"), label="$")


def read(snapshot: Snapshot, owner: Any, name: str) -> Any:
    kind = type(owner)
    if owner is UNKNOWN or kind is BoundMethod:
        return read_unknown(snapshot, owner, name)
    if kind is types.ModuleType:
        return _of_module(snapshot, owner, name)
    if kind is np.ndarray and name in _ARRAY_FACTS:
        return follow(snapshot, owner, _ARRAY_FACTS[name])
    if kind is np.ndarray and name == "flat":  # it stays on the stack as a method does, for `items.read` to find
        return BoundMethod(np.ndarray.flat, owner)
    if kind is types.FunctionType and name == "__globals__":
        return snapshot.fix(owner.__globals__, "globals()").value
    if issubclass(kind, type):
        return _of_class(snapshot, owner, name)
    has_own_lookup = type(_peek_member(kind, "__getattribute__")) is not types.WrapperDescriptorType
    if has_own_lookup or not (purity.native_base(kind) in _PLAIN_BASES or purity.is_atom(owner)):
        return read_unknown(snapshot, owner, name)
    return _of_instance(snapshot, owner, name)


def read_unknown(snapshot: Snapshot, owner: Any, name: str) -> Any:
    """The look-up cannot be repeated, so it may read the attribute of this name of any object that was used."""
    use(snapshot, owner)
    if name in purity.IMPURE_ATTRIBUTES:
        snapshot.refuse(f"it uses the attribute {name}")
    if name in NAMES_FOR_ANY_NAME:
        expose(snapshot, owner)
    snapshot.waiting.announce(events.attribute_read(name))
    return UNKNOWN


def write(snapshot: Snapshot, owner: Any, name: str) -> None:
    """The link to the old value is what later shows the change."""
    about_to_change(snapshot, owner)
    read(snapshot, owner, name)
    use(snapshot, owner)


def member_of(snapshot: Snapshot, kind: type, name: str) -> Any:
    """What a class or one of its bases defines, or MISSING."""
    for base in kind.__mro__:
        member = follow(snapshot, base, links.own_attribute(name), f"{base.__name__}.{name}")
        if member is not MISSING:
            if name in purity.IMPURE_ATTRIBUTES and id(base) not in snapshot.seen:
                snapshot.refuse(f"it uses {base.__name__}.{name}")
            return member
    return MISSING


def _peek_member(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _bound(snapshot: Snapshot, member: Any, owner: Any, kind: type) -> Any:
    """What a member of a class gives, unless it is a descriptor that computes its value."""
    if type(member) in (staticmethod, classmethod):
        function = follow(snapshot, member, links.FUNCTION)
        return function if type(member) is staticmethod else BoundMethod(function, kind)
    if type(member) in _METHODS:
        return member if owner is kind else BoundMethod(member, owner)
    return member if _peek_member(type(member), "__get__") is MISSING else UNKNOWN


def _of_module(snapshot: Snapshot, module: types.ModuleType, name: str) -> Any:
    if name not in vars(module) and purity.role_of(vars(module)) is not purity.Role.FOLLOWED:
        getattr(module, name, None)  # NumPy imports its parts when they are first named
    value = follow(snapshot, module, links.own_attribute(name))
    if value is MISSING:
        snapshot.waiting.announce(events.attribute_read("__getattr__"))
        return read_unknown(snapshot, module, name)
    return value


def _of_class(snapshot: Snapshot, kind: type, name: str) -> Any:
    is_hidden_by_metaclass = type(_peek_member(type(kind), name)) not in (type(MISSING), *_METHODS)
    if is_hidden_by_metaclass or (purity.is_native(kind) and not purity.is_constant(kind)):
        return read_unknown(snapshot, kind, name)
    member = member_of(snapshot, kind, name)
    value = UNKNOWN if member is MISSING else _bound(snapshot, member, kind, kind)
    return read_unknown(snapshot, kind, name) if value is UNKNOWN else value


def _of_instance(snapshot: Snapshot, owner: Any, name: str) -> Any:
    kind = type(owner)
    if name == "__class__":
        return kind
    if name == "__dict__" and has_dict(owner) and not issubclass(kind, Tensor):
        return follow(snapshot, owner, _DICT)
    member = member_of(snapshot, kind, name)
    if type(member) is types.MemberDescriptorType and id(member.__objclass__) in snapshot.seen:
        value = follow(snapshot, owner, links.slot(name))
        return use(snapshot, owner) if value is MISSING else value
    takes_precedence = _peek_member(type(member), "__set__") is not MISSING
    is_of_all_tensors = issubclass(kind, Tensor) and hasattr(Tensor, name)
    if is_of_all_tensors or kind is np.ndarray:
        snapshot.waiting.announce(events.attribute_read(name))
    if has_dict(owner) and not takes_precedence and not is_of_all_tensors:
        value = follow(snapshot, owner, links.own_attribute(name))
        if value is not MISSING:
            return value
    if member is MISSING:
        return _from_getattr(snapshot, owner, name)
    if type(member) is property and purity.is_followed(member.fget):
        follow(snapshot, member, _GETTER)
        return UNKNOWN
    value = _bound(snapshot, member, owner, kind)
    if value is not UNKNOWN and not (is_of_all_tensors and value is member):
        return value
    if name == "__dict__" or kind is types.FunctionType:
        return read_unknown(snapshot, owner, name)
    return use(snapshot, member, owner)


def _from_getattr(snapshot: Snapshot, owner: Any, name: str) -> Any:
    """Only the result of the `__getattr__` of a class with traits can be foreseen."""
    fallback = member_of(snapshot, type(owner), "__getattr__")
    traits = traits_of(type(owner))
    if traits is not None and fallback is _peek_member(traits.base, "__getattr__"):
        for table_name in traits.member_tables:
            table = follow(snapshot, owner, links.own_attribute(table_name))
            if table is not MISSING and name in table:
                use(snapshot, owner)
                return table[name]
    return use(snapshot, fallback, owner)
