"""What the public modules share: a clean `dir()`, a helpful error for a missing name, and imports on first use."""

from __future__ import annotations

import importlib
import itertools
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from numtensor.base import first_use, index
from numtensor.errors import missing_module_error, missing_name_error

if TYPE_CHECKING:
    from numtensor.compat.listing import Listing

_published: set[str] = set()
_deferred: list[tuple[ModuleType, str]] = []
_completions: dict[ModuleType, Callable[[], None]] = {}


def held_by(module: ModuleType) -> dict[str, Any]:
    """`vars(module)`, without loading anything."""
    return vars(ModuleType)["__dict__"].__get__(module)


class _Incomplete(ModuleType):
    """The class of a namespace until it holds all its members. Programs look for them in `nn.__dict__[name]` too."""

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        _completions[self]()
        return held_by(self)

    def __dir__(self) -> list[str]:
        return held_by(self)["__dir__"]()


def publish(module: str, ops: Mapping[str, Any] | None = None, deferred: Mapping[str, str] | None = None) -> None:
    """Make a module a public namespace. It is the module's last statement.

    The public names are those in its `__all__`. A module that only gathers names needs none: its public names are then
    all that it has imported or assigned, but for internal modules and names with an underscore.

    Three kinds of name are imported on first use:

    - `ops`, from `ops_in`;
    - the public names that the module imports under `if TYPE_CHECKING:`, which is where the index has them from;
    - `deferred`, each of which maps to the module that has it or, for a submodule, is it. These are for large parts,
      which even `vars` of the namespace must not load.
    """
    ops = ops or {}
    deferred = deferred or {}
    namespace = sys.modules[module]
    members = held_by(namespace)
    own = members.get("__all__") or _gathered(members)
    imports = first_use.LazyTable(index.IMPORTS.get(module, {}), partial(_imported, module))
    _published.add(module)
    _deferred.extend((namespace, name) for name in deferred)
    for name in members.keys() & own:
        _report_module(members[name], name, module)
    for name in members.keys() & ops.keys():  # such as `complex`, if a module of that name was imported
        members[name] = ops[name]
    public = members["__all__"] = sorted({*own, *ops, *imports, *deferred})

    def __getattr__(name: str) -> Any:
        if name in ops:
            value = ops[name]
        elif name in imports:
            value = imports[name]
        elif name in deferred:
            value = _imported(module, first_use.load(deferred[name]), name)
        elif f"{module}.{name}" in imports.sources.values():  # such as `optim.lbfgs`
            value = first_use.load(f"{module}.{name}")
        else:
            return _compatible_name(module, name)
        return members.setdefault(name, value)

    def complete() -> None:
        for name in (*ops, *imports):
            getattr(namespace, name)
        if type(namespace) is _Incomplete:
            namespace.__class__ = ModuleType  # type: ignore[assignment]

    # Set like this they are out of type checkers' sight, which therefore still catch typos.
    members["__getattr__"] = __getattr__
    members["__dir__"] = public.copy
    members.setdefault("__path__", [])  # or Python would not ask `NamespaceFinder` for the modules below it
    if ops or imports:
        _completions[namespace] = complete
        namespace.__class__ = _Incomplete
        first_use.completed_by(complete)


def _imported(module: str, source: ModuleType, name: str) -> Any:
    value = source if source.__name__ == f"{module}.{name}" else getattr(source, name)
    _report_module(value, name, module)
    return value


def add_compatible_names(module: str) -> None:
    """For a module that is not published, but has the path of one of PyTorch's: it gets what `compat` lists for it."""
    vars(sys.modules[module])["__getattr__"] = partial(_compatible_name, module)


def _compatible_name(module: str, name: str) -> Any:
    # Python and many tools ask every module for `__wrapped__` and the like, which is no reason to read the tables.
    listing = None if name.startswith("__") or _has_file(module, name) else compatible_listings().get(module)
    if listing is None or not listing.may_have(name):
        raise missing_name_error(f"module {module!r}", name, module)
    with first_use.loading():
        return _compatibility().find_name(module, name)


def _has_file(package: str, name: str) -> bool:
    """`from package import name` asks for the attribute before it imports the file."""
    return any(f"{name}.py" in _files_in(folder) for folder in held_by(sys.modules[package]).get("__path__", ()))


_files_in = cache(os.listdir)


@cache
def compatible_listings() -> dict[str, Listing]:
    """By module, the names that exist only for programs written for PyTorch. Finding them out imports nothing."""

    def run_file(name: str) -> dict[str, Any]:
        path = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compat", f"{name}.py")
        module = ModuleType(f"numtensor.compat.{name}")
        SourceFileLoader(module.__name__, path).exec_module(module)
        return vars(module)

    with first_use.loading():
        return run_file("listing")["read_tables"](run_file)


def _compatibility() -> Any:
    return importlib.import_module("numtensor.compat.lookup")


class NamespaceFinder:
    """The last of Python's finders. It is asked for a module below `numtensor` or its alias that has no file."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, child = name.rpartition(".")
        own_package = getattr(sys.modules.get(package), "__name__", "")
        if own_package.partition(".")[0] != "numtensor" or own_package.startswith("numtensor.compat"):
            return None
        if name in compatible_listings() and (spec := _compatibility().find_spec(name)):
            return spec
        # `importlib.util.find_spec` must answer None. Only a real import may fail with a better message than Python's.
        frames = first_use.frames_from(sys._getframe(2))
        callers = [frame.f_code.co_name for frame in itertools.islice(frames, 4)]
        if callers[0] != "_find_and_load_unlocked":
            return None
        if callers[-1] == "_handle_fromlist":  # `from package import child` would swallow a ModuleNotFoundError
            raise ImportError(str(missing_name_error(f"module {package!r}", child, package)), name=package)
        raise missing_module_error(name)


sys.meta_path.append(NamespaceFinder)


def is_deferred(module: ModuleType, name: str) -> bool:
    return (module, name) in _deferred


def load_deferred() -> None:
    """Import every public name."""
    first_use.complete_all()
    for module, name in _deferred:  # the list grows on the way
        getattr(module, name)


def load_if_behind_public_names(module: str) -> None:
    """Imports a module that a file names, but only if using some public name would. `__main__`, for one, is not run."""
    path = module.split(".")
    if module in sys.modules or module in _sources_of_public_names():
        first_use.load(module)
        return
    for depth in range(1, len(path)):  # a namespace brings in the modules below it, or lists them
        parent = sys.modules.get(".".join(path[:depth]))
        if parent is not None and path[depth] in held_by(parent).get("__all__", ()):
            getattr(parent, path[depth])
    if module not in sys.modules:
        load_deferred()


def _sources_of_public_names() -> set[str]:
    return {module for table in (index.OPS, index.IMPORTS) for rows in table.values() for module in rows}


def _gathered(members: dict[str, Any]) -> list[str]:
    def is_internal_module(value: Any) -> bool:
        return isinstance(value, ModuleType) and value.__name__ not in _published

    return [name for name, value in members.items() if not name.startswith("_") and not is_internal_module(value)]


def _report_module(value: Any, name: str, module: str) -> None:
    """Gives a function its public namespace as `__module__`, so that a pickle of it outlasts a move of its source.

    The first namespace to publish it under its own name keeps it. A class is left alone, since `inspect.getsource`
    finds it by its `__module__`.
    """
    if isinstance(value, FunctionType) and value.__name__ == name:
        home = value.__module__
        if home not in _published and home.startswith("numtensor."):
            value.__module__ = module
