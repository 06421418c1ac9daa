"""Which variable of a trace each tensor is, known without keeping tensors alive for longer than eager code would."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.tensor import Tensor
from numtensor.transforms.steps import TracedTensor

BYTES_PER_LOOK = 256  # a sweep looks at every storage, so it waits until so much has been allocated for each
_UNUSED = next(map(sys.getrefcount, {0: object()}.values()))  # the count of an object that only its dict holds


class TensorNames:
    """A tensor is known by its handle, and also by its place in memory, since the tape keeps results under other
    handles. A storage cannot be referred to weakly, and its id must not pass to another one unnoticed. So it is held,
    until a sweep finds that nothing else holds it.
    """

    def __init__(self) -> None:
        self._by_handle: dict[int, tuple[TracedTensor, weakref.ref[Tensor]]] = {}
        self._by_place: dict[int, dict[tuple[int, Layout], TracedTensor]] = {}  # first by the id of the storage
        self._storages: dict[int, Any] = {}
        self._bytes_since_sweep = 0
        self.constant: set[int] = set()  # the ids of storages whose values depend on no input

    def add(self, tensor: Tensor, variable: TracedTensor, by_place: bool) -> None:
        self._by_handle[id(tensor)] = variable, weakref.ref(tensor)
        key = id(tensor._storage)
        if key not in self._storages:
            self._storages[key], self._by_place[key] = tensor._storage, {}
            self._bytes_since_sweep += tensor._layout.nbytes
        if by_place:
            self._by_place[key].setdefault((tensor._address, tensor._layout), variable)

    def of_handle(self, tensor: Tensor) -> TracedTensor | None:
        entry = self._by_handle.get(id(tensor))
        return entry[0] if entry is not None and entry[1]() is tensor else None

    def of(self, tensor: Tensor) -> TracedTensor | None:
        places = self._by_place.get(id(tensor._storage), {})
        return self.of_handle(tensor) or places.get((tensor._address, tensor._layout))

    def holds(self, storage: Any) -> bool:
        return id(storage) in self._storages

    def forget_values(self, storage: Any) -> None:
        """A result has taken over this memory, and no other tensor in it is left."""
        self._by_place.get(id(storage), {}).clear()
        self.constant.discard(id(storage))

    def sweep(self) -> None:
        if self._bytes_since_sweep < BYTES_PER_LOOK * len(self._storages):
            return
        self._bytes_since_sweep = 0
        counts = map(sys.getrefcount, self._storages.values())
        for key in [key for key, count in zip(self._storages, counts) if count == _UNUSED]:
            del self._storages[key], self._by_place[key]
            self.constant.discard(key)
