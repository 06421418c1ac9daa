"""Lets a node save the target of its own write, and gives it a copy only if another write comes.

`relu_` needs its result for backward. Programs may overwrite that result, but nearly all leave it alone.
"""

from __future__ import annotations

import weakref

from numtensor.core.sharing import was_overwritten
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import clone


class BorrowedVersion(int):
    """The version of a storage in which a node has saved a tensor that it should have copied."""

    handles: list[weakref.ref[Tensor]]  # which all show the same elements


def lend(saved: Tensor) -> None:
    """`saved` is a node's own handle."""
    version = saved._storage.version = BorrowedVersion(saved._storage.version)
    version.handles = [weakref.ref(saved)]


def pass_on(saved: Tensor, twin: Tensor) -> None:
    """If `saved` is borrowed, so is its twin, which the nodes of a recorded backward save."""
    if type(version := saved._storage.version) is BorrowedVersion and version.handles[0]() is saved:
        version.handles = [each for each in version.handles if each() is not None] + [weakref.ref(twin)]


def take_back(target: Tensor) -> None:
    """Before any write to its storage: move the handles that nodes have borrowed there to a copy."""
    version = target._storage.version
    if type(version) is not BorrowedVersion:
        return
    handles = [x for each in version.handles if (x := each()) is not None and x._storage.version is version]
    if not handles or was_overwritten(handles[0], version, {}):  # by NumPy, which backward must still notice
        return
    with switched(level=None, observers=(), grad_enabled=False):
        copy = clone(handles[0])
    for saved in handles:
        saved._layout, saved._storage, saved._address = copy._layout, copy._storage, copy._address
