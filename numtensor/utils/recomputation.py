"""How to make a tensor's memory again: the kernel that filled it, and the same for that kernel's operands.

No Python of the user's runs a second time, so nothing that it read or changed in the meantime matters.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan
from numtensor.core.sharing import Fingerprints
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, allocate, handle, shallow_copy
from numtensor.history.masks.masked import Masked, known
from numtensor.history.saved import changed_by
from numtensor.kernels.backend import Run


class RecordedBuffer:
    """Memory as it was at one time. It either has a kernel that can `run` again, or is `kept`."""

    __slots__ = ("address", "fingerprints", "kept", "layout", "operands", "run", "time", "write")

    def __init__(self, tensor: Tensor, time: int, run: Run | None = None, operands: Sequence[Any] = ()) -> None:
        self.layout, self.address, self.time = tensor._layout, tensor._address, time
        self.run, self.operands = run, operands  # each is a number or a Part
        self.kept: Tensor | Dropped | None = None
        self.fingerprints: Fingerprints = {}  # of what is kept
        self.write: Plan | None = None  # if it took the memory of an operand, as it may again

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
        operands = [each.within(memory) if type(each) is Part else each for each in buffer.operands]
        write = buffer.write
        target = write and buffer.operands[write.primitive.target(write)].buffer
        if write and target and target.run is not None and uses[target] == 1:
            write.primitive.run_in_place(write, operands)
            memory[buffer] = handle(buffer.layout, memory[target]._storage, memory[target]._address)
        else:
            memory[buffer] = allocate(buffer.layout)
            words = [each._address if isinstance(each, Tensor) else each for each in operands]
            buffer.run(memory[buffer]._address, *words)
        del operands
        for source in buffer.sources():
            uses[source] -= 1
            if not uses[source]:
                del memory[source]
    return [part.within(memory) for part in parts]


class Dropped:
    """Stands for a tensor that was let go. Those of one checkpoint are a `group`, and are made again together."""

    __slots__ = ("__weakref__", "group", "node", "part", "ready")

    def __init__(self, part: Part, group: weakref.WeakSet[Dropped], node: Node | None) -> None:
        self.part, self.group = part, group
        self.node = node  # the tensor's history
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


def with_plain_parts(values: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
    """Saved values with `change` applied to the plain or dropped tensors in them. What does not change stays itself.

    Those tensors are the values themselves, or lie within the inner values and the tangents of a level's tensors. One
    that comes twice stays one, since a rule may treat `x * x` as a square.
    """
    done: dict[int, Any] = {}
    return [_changed(change, done, value) for value in values]


def _changed(change: Callable[[Any], Any], done: dict[int, Any], value: Any) -> Any:
    if id(value) not in done:
        is_plain = type(value) is Dropped or (isinstance(value, Tensor) and value._level is None)
        done[id(value)] = change(value) if is_plain else _with_parts(value, partial(_changed, change, done))
    return done[id(value)]


def _with_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor):
        inner, tangent = change(value._inner), change(value._tangent)
        if inner is value._inner and tangent is value._tangent:
            return value
        other = shallow_copy(value, value._node)
        other._inner, other._tangent = inner, tangent
        return other
    if type(value) is Masked:
        values, found = change(value.value), change(value.mask.found)
        if values is value.value and found is value.mask.found:
            return value
        mask: Any = value.mask if found is value.mask.found else known(found, value.mask.drops_rows)
        return Masked(values, mask, value.is_clean)
    if type(value) is dict:  # the coefficients of a series
        changed = {key: change(each) for key, each in value.items()}
        return value if all(changed[key] is each for key, each in value.items()) else changed
    return value


def plain_parts(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    with_plain_parts([value], note)
    return found
