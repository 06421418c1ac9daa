"""Imports on first use, so that a program pays only for the ops, layers and planners that it needs.

`index.py` says which module has each public name. A `LazyTable` lists those names without importing anything, and
imports a name's module when it is asked for the value. Namespaces and Tensor take their members from such tables.
"""

from __future__ import annotations

import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import FrameType, ModuleType
from typing import Any

from numtensor.base import system

# Python locks a module before its package. So a thread that imports `optim`, and with it `nn.parameter`, and a thread
# that imports `nn` would wait for each other, and Python would hand one of them a half-made module.
_lock = threading.RLock()
system.hold_across_fork(_lock)  # or the child would wait for an import that no thread of its own will finish

_completions: list[Callable[[], None]] = []
_is_lazy = True


def is_loading() -> bool:
    """Whether this thread is importing something on its first use."""
    return _lock._is_owned()  # type: ignore[attr-defined]


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def loading() -> AbstractContextManager[Any]:
    """Only one thread at a time is in this block, unless an `import` statement has led it into one of our modules.

    Such a thread holds Python's lock for that module, for which the thread in the block may be waiting.
    """
    return nullcontext() if is_loading() or any(map(_is_our_module_body, frames_from(sys._getframe()))) else _lock


def _is_our_module_body(frame: FrameType) -> bool:
    spec = frame.f_globals.get("__spec__") if frame.f_code.co_name == "<module>" else None
    return getattr(spec, "_initializing", False) and f"{frame.f_globals.get('__name__')}.".startswith("numtensor.")


def load(module: str) -> ModuleType:
    with loading():
        return importlib.import_module(module)


def load_without_collecting(module: str) -> ModuleType:
    """For a large import. It makes lasting objects and no garbage, so the collector would only add a tenth to it."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program has its own plans
        return load(module)
    try:
        gc.disable()
        return load(module)
    finally:
        gc.freeze()  # these two put all objects into the oldest generation, without a search
        gc.unfreeze()
        gc.enable()


class LazyTable(Mapping[str, Any]):
    """Values by name. `rows` has the names of each module, and `fetch(module, name)` is asked once that is imported."""

    def __init__(self, rows: Mapping[str, str], fetch: Callable[[ModuleType, str], Any]) -> None:
        self.sources = {name: module for module, names in rows.items() for name in names.split()}
        self._fetch = fetch

    def __getitem__(self, name: str) -> Any:
        return self._fetch(load(self.sources[name]), name)

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


class LazyModule:
    """Stands for a module of which only functions are taken, such as a family of planners."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as when `copy` or `doctest` looks at it
            raise AttributeError(name)
        if "_loaded" not in vars(self):
            self._loaded = load(self._module)
        return getattr(self._loaded, name)


def completed_by(complete: Callable[[], None]) -> None:
    """Says how a namespace or a class gets all the members that it still lacks."""
    _completions.append(complete)
    if not _is_lazy:
        complete()


def complete_all() -> None:
    """From now on Tensor and each namespace hold all that the index lists for them, as soon as they exist."""
    global _is_lazy
    if _is_lazy:
        with loading():
            for complete in _completions:  # the list grows on the way
                complete()
            _is_lazy = False
