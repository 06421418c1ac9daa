"""The places where an object keeps its attributes, each as a mapping that reads and writes without running its code."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator, MutableMapping
from typing import Any

from numtensor.compilation.reads import purity


class ClassAttributes(MutableMapping[str, Any]):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __getitem__(self, name: str) -> Any:
        return vars(self._kind)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        type.__setattr__(self._kind, name, value)

    def __delitem__(self, name: str) -> None:
        type.__delattr__(self._kind, name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(vars(self._kind)))

    def __len__(self) -> int:
        return len(vars(self._kind))


class Slots(MutableMapping[str, Any]):
    """Those that the user's classes declare, as far as they are filled."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self._slots = {
            name: member
            for base in filter(is_users_class, type(instance).__mro__)
            for name, member in vars(base).items()
            if type(member) is types.MemberDescriptorType
        }

    def __getitem__(self, name: str) -> Any:
        try:
            return self._slots[name].__get__(self._instance)
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self._slots[name].__set__(self._instance, value)

    def __delitem__(self, name: str) -> None:
        self._slots[name].__delete__(self._instance)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._slots if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _role_of_module(name: str) -> purity.Role:
    return purity.role_of(getattr(sys.modules.get(name), "__dict__", {}))


def is_users_module(name: str) -> bool:
    return name.partition(".")[0] not in sys.stdlib_module_names and _role_of_module(name) is purity.Role.FOLLOWED


def is_users_class(kind: type) -> bool:
    return not purity.is_native(kind) and is_users_module(str(kind.__module__))


def names_in(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that it may read or write."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from names_in(constant)
        elif type(constant) is str:  # as for `setattr`
            yield constant


def named_by_library(kind: type) -> frozenset[str]:
    """The attributes that an instance's methods from numtensor name, such as a module's `training`."""
    bases = [base for base in kind.__mro__ if _role_of_module(str(base.__module__)) is purity.Role.LIBRARY]
    return frozenset().union(*map(_named_by_methods, bases))


@functools.cache
def _named_by_methods(kind: type) -> frozenset[str]:
    methods = [member for member in vars(kind).values() if type(member) is types.FunctionType]
    return frozenset(name for method in methods for name in names_in(method.__code__))
