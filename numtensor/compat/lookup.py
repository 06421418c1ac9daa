"""Makes the modules and finds the names that `paths` lists, each when it is first asked for."""

from __future__ import annotations

import importlib
import sys
from collections import defaultdict
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from numtensor.compat.paths import PATHS
from numtensor.errors import missing_name_error

_PACKAGE = "numtensor"


def _full(path: str) -> str:
    return f"{_PACKAGE}.{path}" if path else _PACKAGE


_ROWS = {_full(path): row for path, row in PATHS.items()}
_CHILDREN: dict[str, set[str]] = defaultdict(set)
for _name in _ROWS:
    while "." in _name:
        _name, _, _child = _name.rpartition(".")
        _CHILDREN[_name].add(_child)


def _places(module: str) -> dict[str, tuple[str, str]]:
    """For each name in the module's row, the module that has it and its name there."""
    places: dict[str, tuple[str, str]] = {}
    for source, entries in _ROWS.get(module, {}).items():
        for entry in entries.split():
            if entry == "*":
                places |= {name: (_full(source), name) for name in importlib.import_module(_full(source)).__all__}
            else:
                name, _, original = entry.partition("=")
                places[name] = _full(source), original or name
    return places


def find_name(module: str, name: str) -> Any:
    """The value of a name that `module` itself lacks."""
    is_child = name in _CHILDREN.get(module, ())
    if place := _places(module).get(name):
        source, original = place
        value = getattr(importlib.import_module(source), original)
    elif is_child:
        value = importlib.import_module(f"{module}.{name}")
    else:
        raise missing_name_error(f"module {module!r}", name, module)
    setattr(sys.modules[module], name, value)
    return value


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__

        def __getattr__(member: str) -> Any:
            if member == "__all__":
                return [each for each in _places(name) if not each.startswith("_")]
            return find_name(name, member)

        vars(module).update(__getattr__=__getattr__, __dir__=lambda: [*{*_places(name), *_CHILDREN.get(name, ())}])
        keep_shadowing_name(name)


def find_spec(module: str) -> ModuleSpec | None:
    is_listed = module in _ROWS or module in _CHILDREN
    return ModuleSpec(module, _Loader(), is_package=True) if is_listed else None  # type: ignore[arg-type]


class _IgnoresOneModule(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            ModuleType.__setattr__(self, "__class__", ModuleType)
        else:
            super().__setattr__(name, value)


def keep_shadowing_name(module: str) -> None:
    """Python ends an import by binding the module in its package. That must not replace a function of the same name.

    `nn.utils.weight_norm`, for one, is a function as an attribute, and a module in a `from` statement.
    """
    package, _, child = module.rpartition(".")
    if not package:
        return
    parent = sys.modules[package]
    is_taken = child in vars(parent) or child in vars(parent).get("__all__", ()) or child in _places(package)
    if is_taken and not isinstance(getattr(parent, child), ModuleType):
        parent.__class__ = _IgnoresOneModule
