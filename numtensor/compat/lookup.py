"""Makes the modules and finds the names that the tables list, each when it is first asked for."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from numtensor.base.namespaces import add_compatible_names, compatible_listings, held_by
from numtensor.compat.refusals import stand_in
from numtensor.errors import missing_name_error


def _places(module: str) -> dict[str, tuple[str, str]]:
    """It imports the sources that give all their names."""
    listing = compatible_listings()[module]
    places = {
        name: (source, name)
        for source, prefix in listing.prefixes
        for name in importlib.import_module(source).__all__
        if name.startswith(prefix) and not (name in listing.submodules and _is_module(source, name))
    }
    return places | listing.places


def _is_module(source: str, name: str) -> bool:
    """`nn.modules` takes all that `nn` has, but its `utils` is a module of its own."""
    return isinstance(vars(sys.modules[source]).get(name), ModuleType)


def names_in(module: str) -> list[str]:
    return [*_places(module), *compatible_listings()[module].refusals]


def _is_absent(source: str, name: str) -> bool:
    """A row may list a public class that its namespace lacks. Finding that out imports nothing."""
    if source not in sys.modules:
        return False
    members = held_by(sys.modules[source])
    listing = compatible_listings().get(source)
    return not (name in members or name in members.get("__all__", ()) or (listing and listing.may_have(name)))


def _existing_names(module: str) -> list[str]:
    absent = {name for name, place in _places(module).items() if _is_absent(*place)}
    return [name for name in names_in(module) if name not in absent]


def _value(module: str, name: str) -> Any:
    listing = compatible_listings()[module]
    if name in listing.refusals:
        return stand_in(name, listing.refusals[name])
    if place := listing.places.get(name) or _places(module).get(name):
        source, _, member = place[0].partition(":")
        owner = importlib.import_module(source)
        return getattr(getattr(owner, member) if member else owner, place[1])
    if name in listing.submodules:
        return importlib.import_module(f"{module}.{name}")
    raise missing_name_error(f"module {module!r}", name, module)


def find_name(module: str, name: str) -> Any:
    """The value of a name that a listed module does not hold yet."""
    value = _value(module, name)
    setattr(sys.modules[module], name, value)
    return value


def is_shadowed(module: str) -> bool:
    """Whether its package has something else of its name.

    In PyTorch `nn.utils.weight_norm` is a function as an attribute, and a module in a `from` statement. Such a module
    exists only below `torch`, so that a dotted path below `numtensor` has one meaning.
    """
    package, _, child = module.rpartition(".")
    parent = sys.modules[package]
    is_own = child in held_by(parent) or child in held_by(parent).get("__all__", ())
    is_taken = is_own or (package in compatible_listings() and child in names_in(package))
    return is_taken and not isinstance(getattr(parent, child), ModuleType)


def shadowed_module(module: str) -> ModuleType:
    made = ModuleType(module)
    vars(made).update({name: _value(module, name) for name in _existing_names(module)})
    return made


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        names = _existing_names(module.__name__)
        members = vars(module)
        members["__all__"] = [name for name in names if not name.startswith("_")]
        members["__dir__"] = [*{*names, *compatible_listings()[module.__name__].submodules}].copy
        members |= {name: _value(module.__name__, name) for name in names if name.startswith("__")}
        add_compatible_names(module.__name__)


def find_spec(module: str) -> ModuleSpec | None:
    """For a listed module."""
    return None if is_shadowed(module) else ModuleSpec(module, _Loader(), is_package=True)  # type: ignore[arg-type]
