"""Copies of the NumPy memory that a trace reads as tensors. NumPy may write to it between two ops, unseen."""

from __future__ import annotations

from numtensor.compilation.reads import arrays
from numtensor.core.extents import addresses_of
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor, handle, shallow_copy
from numtensor.interop.exchange import peek
from numtensor.primitives.copies import clone

_RECENT = 8  # of the copies of one array, so many are searched


def _covers(outer: Tensor, inner: Tensor) -> bool:
    around, within = map(addresses_of, (outer, inner))
    return around.start <= within.start and within.stop <= around.stop


class Borrowings:
    def __init__(self) -> None:
        self._borrowed: dict[int, list[Tensor]] = {}  # by the id of their storage
        self._copies: dict[int, list[tuple[Tensor, Tensor]]] = {}  # likewise, each after its original

    def add(self, tensor: Tensor) -> None:
        self._borrowed.setdefault(id(tensor._storage), []).append(shallow_copy(tensor))

    def __contains__(self, tensor: Tensor) -> bool:
        return id(tensor._storage) in self._borrowed

    def copy_of(self, tensor: Tensor) -> Tensor:
        """A tensor with the same layout and the values that this one has now. It shares an earlier copy if it can."""
        copies = self._copies.setdefault(id(tensor._storage), [])
        with switched(level=None, observers=()):
            for original, copy in reversed(copies[-_RECENT:]):
                if _covers(original, tensor):
                    found = _alias(tensor, original, copy)
                    if arrays.are_equal(peek(tensor)[0], peek(found)[0]):
                        return found
            original = self._worth_copying(tensor)
            memory = handle(original._layout.resized([original._layout.span]), original._storage, original._address)
            copies.append((memory, clone(memory)))
            return _alias(tensor, *copies[-1])

    def _worth_copying(self, tensor: Tensor) -> Tensor:
        """One column spans nearly all of its array, so all columns share a copy of that."""
        if tensor._layout.span <= tensor._layout.numel:
            return tensor
        return next((whole for whole in self._borrowed[id(tensor._storage)] if _covers(whole, tensor)), tensor)


def _alias(tensor: Tensor, original: Tensor, copy: Tensor) -> Tensor:
    """What lies in `copy` where `tensor` lies in `original`."""
    return handle(tensor._layout, copy._storage, copy._address + tensor._address - original._address)
