"""Lets a node save the target of its own write, and gives it a copy only if another write comes.

`relu_` needs its result for backward. Programs may overwrite that result, but nearly all leave it alone.
"""

from __future__ import annotations

import weakref

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import clone


class BorrowedVersion(int):
    """The version of a storage in which a node has saved a tensor that it should have copied."""

    saved: weakref.ref[Tensor]


def lend(saved: Tensor) -> None:
    """`saved` is a node's own handle."""
    version = saved._storage.version = BorrowedVersion(saved._storage.version)
    version.saved = weakref.ref(saved)


def take_back(version: BorrowedVersion) -> None:
    """Before a write to the storage: move the node's handle to a copy."""
    saved = version.saved()
    if saved is None or saved._storage.version is not version or saved._storage.sharing:  # NumPy may have written
        return
    with switched(level=None, observers=()):
        copy = clone(saved)
    saved._layout, saved._storage, saved._address = copy._layout, copy._storage, copy._address
