"""The observers behind `checkpoint`: one for the call, and one for a backward pass through it that is recorded too."""

from __future__ import annotations

import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from numtensor.autograd.custom import attach
from numtensor.core.level import Level
from numtensor.core.observers import Observer
from numtensor.core.primitive import Plan, Values
from numtensor.core.reuse import has_reused
from numtensor.core.sharing import fingerprints_of, is_lent
from numtensor.core.state import state, tick
from numtensor.core.tape import Node, recomputing
from numtensor.core.tensor import Tensor, allocate, handle, shallow_copy
from numtensor.history.mutation import copy_
from numtensor.history.saved import changed_by
from numtensor.interop.exchange import Borrowed, lent, values_of
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.primitives import random
from numtensor.primitives.writes import copier
from numtensor.utils.recomputation import Dropped, Part, RecordedBuffer, behind, plain_parts, with_plain_parts

# In bytes. Constants up to this size are copied, since a time, a counter or running statistics often move on in place.
SMALL = 16384


class _Origin:
    """What the nodes of one segment share."""

    def __init__(self, start: int, tapes: set[Level | None]) -> None:
        self.start = start
        self.tapes = tapes  # the levels on whose tapes it has nodes
        recomputing.add(self)


class _Recomputed:
    """In place of what a node saved, of which some tensors were dropped."""

    __slots__ = ("origin", "values")

    def __init__(self, values: Values, origin: _Origin) -> None:
        self.values, self.origin = values, origin

    def __call__(self, node: Node) -> tuple[Values, int]:
        passes = [each for each in state.observers if type(each) is RecordedPass]
        segment = passes[-1].segment_for(self.origin) if passes else None

        def restored(value: Any) -> Tensor:
            if type(value) is not Dropped:
                return value
            tensor = value.take()
            if segment is not None:
                segment.adopt(tensor, value.part)
            return shallow_copy(tensor, value.node)

        return with_plain_parts(self.values, restored), node.time

    def pass_observer(self) -> Observer | None:
        """See `core.hooks.Recomputation`. The tape of a level that has ended records nothing more."""
        is_recorded = any(level is None or not level.is_closed for level in self.origin.tapes)
        return RecordedPass() if is_recorded and not any(each.traces for each in state.observers) else None


class RecordedPass(Observer):
    """A backward pass that is recorded would save all that it recomputes. So its way through each segment is one too.

    The nodes of a segment are of one span of time, and so run one after the other.
    """

    def __init__(self) -> None:
        self.origin: _Origin | None = None
        self.segment: Segment | None = None

    def segment_for(self, origin: _Origin) -> Segment | None:
        if origin is not self.origin:
            self.pass_ended()
            self.origin, self.segment = origin, Segment()
        return self.segment

    def pass_ended(self) -> None:
        segment, self.origin, self.segment = self.segment, None, None
        if segment is not None:
            segment.drop()

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        if self.origin is not None and node.time < self.origin.start:
            self.pass_ended()

    def references_to(self, storage: Any) -> int | None:
        return 0 if self.segment is None else self.segment.references_to(storage)

    def starts(self) -> None:
        if self.segment is not None:
            self.segment.starts()

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if self.segment is not None:
            self.segment.ran(plan, args, out)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if self.segment is not None:
            self.segment.caused(effect, args, out)

    def attached(self, name: str, args: Sequence[Any], out: Any) -> None:
        if self.segment is not None:
            self.segment.attached(name, args, out)


class _Made(NamedTuple):
    buffer: RecordedBuffer
    storage_id: int
    address: int  # of the buffer, which is elsewhere once it has been recomputed


class Segment(Observer):
    """Records the kernels of one call, and then drops the saved tensors that those kernels can make again.

    Each result gets a version of its own, so a version names what a storage holds, without keeping it alive.
    A value that cannot be made again, such as one that NumPy may have written to, simply stays in its node.

    Levels rewrite every op into kernels on plain tensors. So inside a transform it drops the plain tensors within the
    saved ones, on the tapes of all levels, and leaves the wrappers.
    """

    def __init__(self) -> None:
        self.start = self.kernel_start = tick()
        self.made: dict[int, _Made] = {}  # by version, and in order
        self.adopted: set[RecordedBuffer] = set()  # those of them that an earlier segment made
        self.read: dict[tuple[Any, ...], RecordedBuffer] = {}  # what came from elsewhere
        self.constants: set[RecordedBuffer] = set()  # those of them that had no history
        self.exposed: dict[int, Any] = {}  # by id, the storages that another library has had
        self.nodes: list[tuple[weakref.ref[Node], Level | None]] = []  # each with the level of its tape
        self.inner_inputs: list[RecordedBuffer] = []  # what checkpoints inside this one keep

    def _made_part(self, tensor: Tensor, version: int | None = None) -> Part | None:
        made = self.made.get(tensor._storage.version if version is None else version)
        if made is None or made.storage_id != id(tensor._storage):
            return None
        offset, layout = tensor._address - made.address, tensor._layout
        is_inside = 0 <= offset <= made.buffer.layout.nbytes - layout.span * layout.dtype.itemsize
        return Part(made.buffer, offset, layout) if is_inside else None

    def _part(self, tensor: Tensor) -> Part:
        if part := self._made_part(tensor):
            return part
        is_borrowed = _is_foreign(tensor._storage)
        if is_borrowed:  # its owner may write to it at any time, unseen
            tensor = _copy_if_small(tensor)
        key = id(tensor._storage), tensor._storage.version, tensor._address, tensor._layout
        if key not in self.read:
            self.read[key] = RecordedBuffer(tensor, tick())
            self.read[key].keep(tensor._storage)
            if tensor._node is None and not is_borrowed:
                self.constants.add(self.read[key])
        return Part(self.read[key], 0, tensor._layout)

    def _note(self, out: Tensor, run: Run, args: Sequence[Any]) -> RecordedBuffer:
        operands = [self._part(each) if isinstance(each, Tensor) else each for each in args]
        buffer = RecordedBuffer(out, out._storage.version, run, operands)
        self.made[buffer.time] = _Made(buffer, id(out._storage), out._address)
        return buffer

    def adopt(self, tensor: Tensor, part: Part) -> None:
        """A tensor was recomputed by an earlier segment's recipe, which will do for this one too."""
        tensor._storage.version = part.buffer.time
        self.made[part.buffer.time] = _Made(part.buffer, id(tensor._storage), tensor._address - part.offset)
        self.adopted.add(part.buffer)

    def references_to(self, storage: Any) -> int | None:
        """Memory from elsewhere may be needed again."""
        made = self.made.get(storage.version)
        return 0 if made is not None and made.storage_id == id(storage) else None

    def starts(self) -> None:
        self.kernel_start = tick()  # before the kernel's node is made, or that would take its result for overwritten

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._node is not None:
            self._note_node(out._node, out._level)
        if out._level is not None or plan.primitive.is_view or plan.primitive.may_have_state:
            return
        if has_reused(plan, args, out):
            self._note_reuse(plan, list(args), out)
            return
        assert plan.run is not None
        out._synced_at = out._storage.version = out._storage.version or self.kernel_start
        self._note(out, random.repeating(plan) if plan.primitive is random.RANDOM else plan.run, args)

    def _note_reuse(self, plan: Plan, args: list[Any], out: Tensor) -> None:
        """The target's handle still tells the version that the memory had, even if another segment has changed it."""
        position, storage = plan.primitive.target(plan), out._storage
        before = args[position]._synced_at
        args[position] = self._made_part(args[position], before)
        out._synced_at = storage.version = self.kernel_start if storage.version == before else storage.version
        run = plan.run or plan.primitive.kernel(BACKENDS[plan.layout.device], plan.layout, plan.operands, plan.params)
        self._note(out, run, args).write = plan

    def _note_node(self, node: Node | None, level: Level | None) -> None:
        if node is not None:
            self.nodes.append((weakref.ref(node), level))

    def _note_call(self, result: Tensor) -> None:
        """All results of a Function lead to the node that has what it saved."""
        if result._node is not None:
            self._note_node(result._node.edges[0], result._level)

    def attached(self, name: str, args: Sequence[Any], out: Tensor) -> None:
        while out._level is not None:  # `caused` has heard of the plain one
            self._note_call(out)
            out = out._inner

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is values_of or effect is lent:
            self.exposed[id(args[0]._storage)] = args[0]._storage
        elif effect is attach:
            for result in [each for each in out if each._node is not None][:1]:
                self._note_call(result)
        elif effect is copy_:
            self._note_write(*args[:2])

    def _note_write(self, target: Tensor, value: Any) -> None:
        """A tensor that was overwritten whole is a copy of the value."""
        source = value._layout if isinstance(value, Tensor) else None
        is_own = isinstance(value, Tensor) and value._storage is target._storage
        if target._base is None and target._layout.is_dense and not is_own:
            self._note(target, copier(target._layout, source), [value])

    def _is_steady(self, buffer: RecordedBuffer, relied_on: set[tuple[int, int]]) -> bool:
        """Whether memory from elsewhere can be counted on. What this call wrote to, the next one will too.

        Another library's memory counts only if the plain call relies on it too, as it does on weights from a file.
        """
        assert isinstance(buffer.kept, Tensor)
        storage = buffer.kept._storage
        is_foreign = _is_foreign(storage) and (buffer.address, buffer.layout.span) not in relied_on
        return not is_foreign and id(storage) not in self.exposed and storage.version < self.start

    def _dependable(self, saved: Sequence[Tensor]) -> set[RecordedBuffer]:
        """The buffers that backward can have. One that cannot be made again is kept, if a node has it anyway."""
        at_hand = {part.buffer: tensor._storage for tensor in saved if (part := self._made_part(tensor))}
        relied_on = {(tensor._address, tensor._layout.span) for tensor in saved}
        found = {buffer for buffer in self.read.values() if self._is_steady(buffer, relied_on)}
        found |= {each.buffer for each in self.made.values() if each.storage_id not in self.exposed} & self.adopted
        for buffer, storage_id, _ in self.made.values():
            if storage_id in self.exposed or buffer in self.adopted:
                continue
            if found.issuperset(buffer.sources()):
                found.add(buffer)
            elif buffer in at_hand:
                buffer.keep(at_hand[buffer])
                found.add(buffer)
        return found

    def drop(self) -> None:
        """Replace what the nodes saved, and tell the segments around this one what must be kept to make it again."""
        alive = [(node, level) for each, level in self.nodes if (node := each()) is not None]
        tapes = {node: level for node, level in alive if node.saved and type(node.saved) in (tuple, list)}
        droppable = {node: _droppable(node) for node in tapes}
        inputs = {each: each.kept for each in self.inner_inputs if isinstance(each.kept, Tensor)}
        inputs = {
            each: tensor for each, tensor in inputs.items() if not changed_by(tensor, each.time, each.fingerprints)
        }
        saved = [tensor for each in droppable.values() for tensor in each.values()]
        dependable = self._dependable([*saved, *inputs.values()])
        origin = _Origin(self.start, {level for _, level in alive})
        # A pass goes along one tape, and what it recomputed for the others would stay in memory.
        groups: dict[Any, weakref.WeakSet[Dropped]] = defaultdict(weakref.WeakSet)

        def lightened(tensor: Tensor, tape: Any, history: Node | None) -> Tensor | Dropped:
            part = self._made_part(tensor)
            is_dropped = part and part.buffer in dependable and part.buffer.run
            return Dropped(part, groups[tape], history) if part and is_dropped else tensor

        def in_saved(node: Node, tensor: Tensor) -> Tensor | Dropped:
            if id(tensor) not in droppable[node]:
                return tensor
            return lightened(tensor, tapes[node], tensor._node)

        for node in droppable:
            before = node.saved or ()
            values = with_plain_parts(before, partial(in_saved, node))
            if any(map(operator.is_not, values, before)):
                node.saved = _Recomputed(values, origin)  # type: ignore[assignment]
        tape_of_inputs = next(iter(origin.tapes)) if len(origin.tapes) == 1 else "all"
        for each, tensor in inputs.items():
            each.kept = lightened(tensor, tape_of_inputs, None)
        kept = [each for each in behind(each.part.buffer for each in chain(*groups.values())) if each.run is None]
        for each in self.constants.intersection(kept):
            assert isinstance(each.kept, Tensor)
            each.kept = _copy_if_small(each.kept)
        for each in kept:
            each.fingerprints = each.fingerprints or fingerprints_of([each.kept])
        for outer in state.observers:
            if isinstance(outer, Segment):
                outer.inner_inputs += kept


def _is_foreign(storage: Any) -> bool:
    return isinstance(storage, Borrowed) or is_lent(storage)


def _droppable(node: Node) -> dict[int, Tensor]:
    """By id, the plain tensors in what it saved that are unchanged.

    An operand must still have the history that the node's edge leads to. A tensor within a wrapper is on another tape.
    """
    found, refused = {}, set()
    for place, value in enumerate(node.saved or ()):
        edge = node.edges[place] if place < len(node.edges) else None
        for tensor in plain_parts(value):
            if (tensor is not value or value._node in (None, edge)) and not changed_by(tensor, node.time, {}):
                found[id(tensor)] = tensor
            else:
                refused.add(id(tensor))
    return {key: tensor for key, tensor in found.items() if key not in refused}


def _copy_if_small(tensor: Tensor) -> Tensor:
    """The copy has the same strides, so the recorded kernels fit it. It is no op, so observers do not hear of it."""
    span = tensor._layout.resized([tensor._layout.span])
    if span.nbytes > SMALL:
        return tensor
    copy = allocate(span)
    copier(span, span)(copy._address, tensor._address)
    return handle(tensor._layout, copy._storage, copy._address)
