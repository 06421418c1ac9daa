"""How to make a tensor's memory again: the kernel that filled it, and the same for that kernel's operands.

No Python of the user's runs a second time, so nothing that it read or changed in the meantime matters.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.sharing import Fingerprints
from numtensor.core.tensor import Tensor, allocate, handle
from numtensor.history.saved import changed_by
from numtensor.kernels.backend import Run


class RecordedBuffer:
    """Memory as it was at one time. It either has a kernel that can `run` again, or is `kept`."""

    __slots__ = ("address", "fingerprints", "kept", "layout", "operands", "run", "time")

    def __init__(self, tensor: Tensor, time: int, run: Run | None = None, operands: Sequence[Any] = ()) -> None:
        self.layout, self.address, self.time = tensor._layout, tensor._address, time
        self.run, self.operands = run, operands  # each is a number or a Part
        self.kept: Tensor | Dropped | None = None
        self.fingerprints: Fingerprints = {}  # of what is kept

    def keep(self, storage: Any) -> None:
        self.kept = handle(self.layout, storage, self.address)
        self.run, self.operands = None, ()

    def sources(self) -> list[RecordedBuffer]:
        return [each.buffer for each in self.operands if type(each) is Part]

    def unchanged(self) -> Tensor:
        """The memory that was kept."""
        if isinstance(self.kept, Dropped):  # by an enclosing checkpoint
            return self.kept.take()
        assert self.kept is not None
        if culprit := changed_by(self.kept, self.time, self.fingerprints):
            raise RuntimeError(
                f"checkpoint: a tensor like {self.layout} that the function read has been modified by an inplace "
                f"operation: {culprit}. Call backward before that write, or change a clone()."
            )
        return self.kept


class Part(NamedTuple):
    """A tensor within a buffer."""

    buffer: RecordedBuffer
    offset: int  # in bytes
    layout: Layout

    def within(self, memory: dict[RecordedBuffer, Tensor]) -> Tensor:
        whole = memory[self.buffer]
        return handle(self.layout, whole._storage, whole._address + self.offset)


def behind(buffers: Iterable[RecordedBuffer]) -> list[RecordedBuffer]:
    """These buffers and all that they are made from, oldest first."""
    found = list(dict.fromkeys(buffers))
    seen = set(found)
    for buffer in found:  # the list grows on the way
        fresh = set(buffer.sources()) - seen
        seen |= fresh
        found += fresh
    return sorted(found, key=lambda buffer: (buffer.run is not None, buffer.time))


def recomputed(parts: Sequence[Part]) -> list[Tensor]:
    """Runs only the kernels that the parts need, and frees each temporary after its last use."""
    order = behind(part.buffer for part in parts)
    uses = Counter(source for buffer in order for source in buffer.sources())
    uses.update(part.buffer for part in parts)
    memory: dict[RecordedBuffer, Tensor] = {}
    for buffer in order:
        if buffer.run is None:
            memory[buffer] = buffer.unchanged()
            continue
        words = [memory[each.buffer]._address + each.offset if type(each) is Part else each for each in buffer.operands]
        memory[buffer] = allocate(buffer.layout)
        buffer.run(memory[buffer]._address, *words)
        for source in buffer.sources():
            uses[source] -= 1
            if not uses[source]:
                del memory[source]
    return [part.within(memory) for part in parts]


class Dropped:
    """Stands for a tensor that was let go. Those of one checkpoint are a `group`, and are made again together."""

    __slots__ = ("__weakref__", "group", "part", "ready")

    def __init__(self, part: Part, group: weakref.WeakSet[Dropped]) -> None:
        self.part, self.group = part, group
        self.ready: Tensor | None = None
        group.add(self)

    def take(self) -> Tensor:
        """The tensor, which is not kept for a second backward pass."""
        tensor = self.ready
        if tensor is None:
            waiting = [self, *(each for each in self.group if each.ready is None and each is not self)]
            tensor, *others = recomputed([each.part for each in waiting])
            for each, other in zip(waiting[1:], others):
                each.ready = other
        self.ready = None
        return tensor
