"""Trading time for memory: what a function saved for backward is dropped, and computed again there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.autograd.custom import attach
from numtensor.base.layout import Layout
from numtensor.base.namespaces import publish
from numtensor.core.observers import Observer, observed, observing
from numtensor.core.primitive import Plan, Values
from numtensor.core.sharing import fingerprints_of, is_lent
from numtensor.core.state import state, tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, allocate, handle
from numtensor.history.mutation import copy_
from numtensor.history.saved import changed_by
from numtensor.interop.exchange import Borrowed, lent, values_of
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.primitives import random
from numtensor.utils.recomputation import Dropped, Part, RecordedBuffer, behind

__all__ = ["checkpoint", "checkpoint_sequential"]

# In bytes. Constants up to this size are copied, since a time, a counter or running statistics often move on in place.
SMALL = 16384


@functools.lru_cache(maxsize=1024)
def _copier(target: Layout, source: Layout | None) -> Run:
    return BACKENDS[target.device].copy.copy(target, source)


def _restored(values: Values, node: Node) -> tuple[Values, int]:
    return [each.take() if type(each) is Dropped else each for each in values], node.time


class _Segment(Observer):
    """Records the kernels of one call, and then drops the saved tensors that those kernels can make again.

    Each result gets a version of its own, so a version names what a storage holds, without keeping it alive.
    A value that cannot be made again, such as one that NumPy may have written to, simply stays in its node.
    """

    def __init__(self) -> None:
        self.start = self.kernel_start = tick()
        self.made: dict[int, tuple[RecordedBuffer, int]] = {}  # by version and in order, each with its storage's id
        self.read: dict[tuple[Any, ...], RecordedBuffer] = {}  # what came from elsewhere
        self.constants: set[RecordedBuffer] = set()  # those of them that had no history
        self.exposed: dict[int, Any] = {}  # by id, the storages that another library has had
        self.nodes: list[weakref.ref[Node]] = []
        self.inner_inputs: list[RecordedBuffer] = []  # what checkpoints inside this one keep

    def _made_part(self, tensor: Tensor) -> Part | None:
        if tensor._storage.version not in self.made:
            return None
        buffer, storage_id = self.made[tensor._storage.version]
        offset, layout = tensor._address - buffer.address, tensor._layout
        is_inside = 0 <= offset <= buffer.layout.nbytes - layout.span * layout.dtype.itemsize
        return Part(buffer, offset, layout) if is_inside and storage_id == id(tensor._storage) else None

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

    def _note(self, out: Tensor, run: Run, args: Sequence[Any]) -> None:
        operands = [self._part(each) if isinstance(each, Tensor) else each for each in args]
        version = out._storage.version
        self.made[version] = RecordedBuffer(out, version, run, operands), id(out._storage)

    def references_to(self, storage: Any) -> None:
        return None

    def starts(self) -> None:
        self.kernel_start = tick()  # before the kernel's node is made, or that would take its result for overwritten

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._level is not None:
            return
        if out._node is not None:
            self.nodes.append(weakref.ref(out._node))
        if plan.run is None or plan.primitive.may_have_state:  # a view has no kernel to repeat
            return
        out._synced_at = out._storage.version = out._storage.version or self.kernel_start
        self._note(out, random.repeating(plan) if plan.primitive is random.RANDOM else plan.run, args)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is values_of or effect is lent:
            self.exposed[id(args[0]._storage)] = args[0]._storage
        elif effect is attach:  # all results of a Function lead to the node that has what it saved
            self.nodes += [weakref.ref(each._node.edges[0]) for each in out if each._node is not None][:1]
        elif effect is copy_:
            self._note_write(*args[:2])

    def _note_write(self, target: Tensor, value: Any) -> None:
        """A tensor that was overwritten whole is a copy of the value."""
        source = value._layout if isinstance(value, Tensor) else None
        is_own = isinstance(value, Tensor) and value._storage is target._storage
        if target._base is None and target._layout.is_dense and not is_own:
            self._note(target, _copier(target._layout, source), [value])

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
        for buffer, storage_id in self.made.values():
            if storage_id in self.exposed:
                continue
            if found.issuperset(buffer.sources()):
                found.add(buffer)
            elif buffer in at_hand:
                buffer.keep(at_hand[buffer])
                found.add(buffer)
        return found

    def drop(self) -> list[RecordedBuffer]:
        """Replace what the nodes saved. The result is what must be kept to make it again."""
        nodes = [node for each in self.nodes if (node := each()) is not None and type(node.saved) in (tuple, list)]
        places = {node: _plainly_saved(node) for node in nodes}
        inputs = {each: each.kept for each in self.inner_inputs if isinstance(each.kept, Tensor)}
        inputs = {
            each: tensor for each, tensor in inputs.items() if not changed_by(tensor, each.time, each.fingerprints)
        }
        saved = [tensor for each in places.values() for tensor in each.values()]
        dependable = self._dependable([*saved, *inputs.values()])
        group: weakref.WeakSet[Dropped] = weakref.WeakSet()

        def lightened(tensor: Tensor) -> Tensor | Dropped:
            part = self._made_part(tensor)
            return Dropped(part, group) if part and part.buffer in dependable and part.buffer.run else tensor

        for node, tensors in places.items():
            values = list(node.saved or ())
            for place, tensor in tensors.items():
                values[place] = lightened(tensor)
            if Dropped in map(type, values):
                node.saved = functools.partial(_restored, values)  # type: ignore[assignment]
        for each, tensor in inputs.items():
            each.kept = lightened(tensor)
        kept = [each for each in behind(each.part.buffer for each in group) if each.run is None]
        for each in self.constants.intersection(kept):
            assert isinstance(each.kept, Tensor)
            each.kept = _copy_if_small(each.kept)
        for each in kept:
            each.fingerprints = each.fingerprints or fingerprints_of([each.kept])
        return kept


def _is_foreign(storage: Any) -> bool:
    return isinstance(storage, Borrowed) or is_lent(storage)


def _plainly_saved(node: Node) -> dict[int, Tensor]:
    """By place, the saved tensors that are unchanged, and whose history the node's edges can give back."""
    found = {}
    for place, value in enumerate(node.saved or ()):
        edge = node.edges[place] if place < len(node.edges) else None
        if isinstance(value, Tensor) and value._node in (None, edge) and not changed_by(value, node.time, {}):
            found[place] = value
    return found


def _copy_if_small(tensor: Tensor) -> Tensor:
    """The copy has the same strides, so the recorded kernels fit it. It is no op, so observers do not hear of it."""
    span = tensor._layout.resized([tensor._layout.span])
    if span.nbytes > SMALL:
        return tensor
    copy = allocate(span)
    _copier(span, span)(copy._address, tensor._address)
    return handle(tensor._layout, copy._storage, copy._address)


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    determinism_check: str = "default", debug: bool = False, early_stop: bool = True, **kwargs: Any,
) -> Any:  # fmt: skip
    """Call `function(*args, **kwargs)` without saving its activations. The backward pass recomputes them.

    The function is called once. Backward replays its kernels, with the same random numbers, so derivatives of any order
    are those of a plain call. Inside a transform it is a plain call. The other options have no effect.

    >>> import numtensor as torch
    >>> x = torch.tensor(0.0, requires_grad=True)
    >>> checkpoint(lambda x: x.sin().exp(), x).backward()
    >>> x.grad
    tensor(1.)
    """
    is_traced = observed and any(observer.traces for observer in state.observers)
    if not state.grad_enabled or state.level is not None or is_traced:
        return function(*args, **kwargs)
    with observing(segment := _Segment()):
        results = function(*args, **kwargs)
    kept = segment.drop()
    for outer in state.observers:
        if isinstance(outer, _Segment):
            outer.inner_inputs += kept
    return results


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, *, preserve_rng_state: bool = True
) -> Any:
    """A chain of functions or a `Sequential`, cut into `segments` of which all but the last are checkpointed."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments")

    def run(part: list[Any], x: Any) -> Any:
        return functools.reduce(lambda value, step: step(value), part, x)

    length = len(steps) // segments
    for start in range(0, length * (segments - 1), length):
        input = checkpoint(run, steps[start : start + length], input, preserve_rng_state=preserve_rng_state)
    return run(steps[length * (segments - 1) :], input)


publish(__name__)
