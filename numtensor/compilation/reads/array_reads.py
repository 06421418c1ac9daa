"""The parts of NumPy arrays from outside that a call has read. Their values are constants of the trace."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from numtensor.compilation.reads import arrays, events
from numtensor.compilation.reads.paths import AccessPath, CallMethod, CompareBy, Dot, PassTo, Subscript

if TYPE_CHECKING:
    from numtensor.compilation.reads.snapshot import Seen, Snapshot

_GEOMETRY = [AccessPath(Dot(name), label="$", comparison=CompareBy.WHOLE) for name in ("shape", "strides", "dtype")]
_MEMORY_OWNER = AccessPath(PassTo(arrays.whole), label="$.base")
_IS_PLAIN = AccessPath(Dot("flags"), Dot("carray"), label="$")
_NO_ELEMENTS = AccessPath(Subscript(slice(0)))


class ArrayReads:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.read: dict[int, Seen] = {}  # by the id of the array
        self.large_parts: Counter[str] = Counter()  # the bytes that a guard must compare, by the name of the part
        self._lent: dict[range, Seen] = {}  # large arrays that tensors were made over, by their addresses

    def link_part(self, array: Seen, part: AccessPath) -> None:
        """The call reads the elements that `part` gives."""
        snapshot = self._snapshot
        for link in _GEOMETRY:
            snapshot.link(array, link)
        if array.value.dtype.hasobject:
            return snapshot.refuse(f"it reads {array.name}, an array of Python objects")
        size = part.read(array.value).nbytes
        snapshot.wait(array, _MEMORY_OWNER, events.attribute_read("base"))
        self.read[id(array.value)] = array
        if size <= arrays.SMALL_BYTES:
            snapshot.link(array, AccessPath(*part.steps, CallMethod("tobytes"), label="$", comparison=CompareBy.WHOLE))
            return
        digest = AccessPath(*part.steps, PassTo(arrays.digest), label="$", comparison=CompareBy.ARRAY_CONTENTS)
        if digest not in array.links:
            self.large_parts[part.describe(array.name)] += size  # parts by index arrays all have one name
            snapshot.link(array, digest)

    def lend(self, array: Any) -> bool:
        """A tensor is about to share an array's memory. If this accepts, `link_memory` must hear what is read of it."""
        seen = self._snapshot.seen.get(id(array))
        if seen is None or type(array) is not np.ndarray or array.nbytes <= arrays.SMALL_BYTES:
            return False
        if not (self._snapshot.link(seen, _IS_PLAIN) and array.dtype.isnative):  # it may be copied
            return False
        self.link_part(seen, _NO_ELEMENTS)
        self._lent[arrays.addresses(array)] = seen
        return True

    def link_memory(self, read: range) -> None:
        """An op reads these addresses through a tensor."""
        for addresses, seen in self._lent.items():
            if read.start in addresses:
                start = (read.start - addresses.start) // seen.value.itemsize
                stop = math.ceil((read.stop - addresses.start) / seen.value.itemsize)
                self.link_part(seen, AccessPath(CallMethod("reshape", (-1,)), Subscript(slice(start, stop))))
