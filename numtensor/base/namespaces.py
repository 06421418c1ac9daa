"""What the public modules share: a clean `dir()`, a helpful error for a missing name, and imports on first use."""

from __future__ import annotations

import importlib
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache, partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from numtensor.base import system
from numtensor.errors import missing_module_error, missing_name_error

if TYPE_CHECKING:
    from numtensor.compat.listing import Listing

_published: set[str] = set()
_deferred: list[tuple[ModuleType, str]] = []

# Python locks a module before its package. So a thread that imports `optim`, and with it `nn.parameter`, and a thread
# that imports `nn` would wait for each other, and Python would hand one of them a half-made module.
_importing = threading.RLock()
system.hold_across_fork(_importing)  # or the child would wait for an import that no thread of its own will finish


def is_loading() -> bool:
    """Whether this thread is importing something on its first use."""
    return _importing._is_owned()  # type: ignore[attr-defined]


def publish(module: str, ops: Mapping[str, Any] | None = None, deferred: Mapping[str, str] | None = None) -> None:
    """Make a module a public namespace. It is the module's last statement.

    The public names are those in its `__all__`. A module that only gathers names needs none: its public names are then
    all that it has imported or assigned, but for internal modules and names with an underscore.

    `ops` and `deferred` add more. The latter are imported on first use, and each maps to the module that has it or,
    for a submodule, is it.
    """
    ops = ops or {}
    deferred = deferred or {}
    members = vars(sys.modules[module])
    own = members.get("__all__") or _gathered(members)
    _published.add(module)
    _deferred.extend((sys.modules[module], name) for name in deferred)
    for name in set(own) - set(deferred):
        _report_module(members[name], name, module)
    members.update(ops)
    public = members["__all__"] = sorted({*own, *ops, *deferred})

    def __getattr__(name: str) -> Any:
        if name not in deferred:
            return _compatible_name(module, name)
        with _importing:
            source = importlib.import_module(deferred[name])
        value = source if deferred[name] == f"{module}.{name}" else getattr(source, name)
        _report_module(value, name, module)
        members[name] = value
        return value

    # Set like this they are out of type checkers' sight, which therefore still catch typos.
    members["__getattr__"] = __getattr__
    members["__dir__"] = public.copy
    members.setdefault("__path__", [])  # or Python would not ask `NamespaceFinder` for the modules below it


def add_compatible_names(module: str) -> None:
    """For a module that is not published, but has the path of one of PyTorch's: it gets what `compat` lists for it."""
    vars(sys.modules[module])["__getattr__"] = partial(_compatible_name, module)


def _compatible_name(module: str, name: str) -> Any:
    # Python and many tools ask every module for `__wrapped__` and the like, which is no reason to read the tables.
    listing = None if name.startswith("__") else compatible_listings().get(module)
    if listing is None or not listing.may_have(name):
        raise missing_name_error(f"module {module!r}", name, module)
    with _importing:
        return _compatibility().find_name(module, name)


@cache
def compatible_listings() -> dict[str, Listing]:
    """By module, the names that exist only for programs written for PyTorch. Finding them out imports nothing."""

    def run_file(name: str) -> dict[str, Any]:
        path = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compat", f"{name}.py")
        module = ModuleType(f"numtensor.compat.{name}")
        SourceFileLoader(module.__name__, path).exec_module(module)
        return vars(module)

    with _importing:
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
        callers = [frame.f_code.co_name for frame in itertools.islice(_frames_from(sys._getframe(2)), 4)]
        if callers[0] != "_find_and_load_unlocked":
            return None
        if callers[-1] == "_handle_fromlist":  # `from package import child` would swallow a ModuleNotFoundError
            raise ImportError(str(missing_name_error(f"module {package!r}", child, package)), name=package)
        raise missing_module_error(name)


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


sys.meta_path.append(NamespaceFinder)


def load_deferred(*packages: str) -> None:
    """Import what waits for its first use in these parts of numtensor, such as "nn", or else in all of it."""
    for module, name in _deferred:  # the list grows on the way
        if not packages or f"{module.__name__}.{name}".split(".")[1] in packages:
            getattr(module, name)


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
