"""The classes and functions that a program lets its checkpoints use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Global = Callable[..., Any] | tuple[Callable[..., Any], str]

_lasting: list[Global] = []
_in_blocks: dict[object, list[Global]] = {}  # each block has its own list, so that its end takes nothing else away


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and callable(entry[0]) and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not callable(entry) or not hasattr(entry, "__qualname__"):
        raise TypeError(
            f"safe globals are classes, functions, or pairs of one and its name in the file; got {type(entry).__name__}"
        )
    return f"{getattr(entry, '__module__', None)}.{entry.__qualname__}", entry


def _checked(entries: Iterable[Global]) -> list[Global]:
    if callable(entries):
        raise TypeError("safe globals are given as a list, such as [Config]")
    listed = list(entries)
    for entry in listed:
        _named(entry)
    return listed


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` use these classes and functions from now on. A file can call them with any arguments.

    An entry may be a pair of the object and the name that files have for it, such as `(Config, "old.module.Config")`.
    """
    _lasting.extend(_checked(safe_globals))


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    block = object()
    try:
        _in_blocks[block] = _checked(safe_globals)
        yield
    finally:
        _in_blocks.pop(block, None)


def get_safe_globals() -> list[Global]:
    """All that `add_safe_globals` and the running `safe_globals` blocks have admitted."""
    return list(dict.fromkeys(entry for entries in (_lasting, *_in_blocks.values()) for entry in entries))


def clear_safe_globals() -> None:
    """Forget all that was admitted."""
    _lasting.clear()
    _in_blocks.clear()


def admitted_by_name() -> dict[str, Any]:
    return dict(map(_named, get_safe_globals()))
