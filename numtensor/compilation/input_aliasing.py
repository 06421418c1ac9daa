"""How the inputs of a trace share memory and history. A guard checks each tensor alone, and this checks them together.

The kernels of `a.add_(1) * b` are ordered and fused on the belief that the write does not reach `b`. So they are wrong
for `f(x, x)` or `f(x[1:], x[:-1])`, and such a call needs a variant of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.compilation.outputs import Outputs
from numtensor.compilation.program import TraceBuffer
from numtensor.compilation.reads.links import History
from numtensor.compilation.tracing import CallTracer
from numtensor.core.conjugates import followers, follows
from numtensor.core.extents import offset_of
from numtensor.core.tensor import Tensor
from numtensor.history.engine import leading_to


class _AliasPattern(NamedTuple):
    same_storage: list[int]  # for each input, the place of the first one with its storage
    same_tensor: list[int]  # likewise, of the first one that is the very same tensor
    offsets: list[int]  # for each written input, its distance from the first one with its storage


class InputAliasing:
    def __init__(
        self, tracer: CallTracer, outputs: Outputs, written: Sequence[int], buffers: Sequence[TraceBuffer]
    ) -> None:
        on_entry = list(tracer.inputs.values())
        self._written = written
        has_history = any(each.history is not History.NONE for each in on_entry)
        # A call that only reads values cannot tell whether its inputs share memory.
        changes_state = written or outputs.grads or outputs.leaves or outputs.new_data
        self._matters = bool(changes_state or has_history or tracer.storage_starts)
        # Where an input starts matters if the call views it as a wider dtype, or has asked for its storage offset.
        self._alignments = [
            (place, buffer.alignment, each.address % buffer.alignment)
            for place, (each, buffer) in enumerate(zip(on_entry, buffers))
            if buffer.alignment > 1
        ]
        self._offsets = [
            (place, each.address - tracer.storage_starts[id(each.storage)])
            for place, each in enumerate(on_entry)
            if id(each.storage) in tracer.storage_starts
        ]
        self._pattern = self._pattern_of(
            storages=[id(each.storage) for each in on_entry],
            tensors=[id(tracer.tensors[name]) for name in tracer.inputs],
            addresses=[each.address for each in on_entry],
        )
        # The call's backward passes stopped at these. They would go on if one were computed from another input.
        computed = [place for place, each in enumerate(on_entry) if each.history is History.COMPUTED]
        self._ends_of_backward = computed if tracer.grads.ran_backward else []

    def _pattern_of(self, storages: list[int], tensors: list[int], addresses: list[int]) -> _AliasPattern | None:
        """None if no two share a storage."""
        if len(set(storages)) == len(storages):
            return None
        same_storage = _first_places(storages)
        offsets = [addresses[place] - addresses[same_storage[place]] for place in self._written]
        return _AliasPattern(same_storage, _first_places(tensors), offsets)

    def fits(self, tensors: list[Tensor]) -> bool:
        """Whether these share memory and history as the inputs of the trace did."""
        if self._matters and (self._pattern or len({id(x._storage) for x in tensors}) < len(tensors)):
            storages = [id(x._storage) for x in tensors]
            if self._pattern_of(storages, list(map(id, tensors)), [x._address for x in tensors]) != self._pattern:
                return False
        if followers and self._written:
            written = [id(tensors[place]._storage) for place in self._written]
            if any(follows(x, written) for x in tensors):  # the kernels would read a conjugate that is behind
                return False
        for place, alignment, remainder in self._alignments:
            if tensors[place]._address % alignment != remainder:
                return False
        for place, offset in self._offsets:
            if offset_of(tensors[place]) != offset:
                return False
        for place in self._ends_of_backward:
            node: Any = tensors[place]._node
            if node in leading_to([node], {x._node for x in tensors if x._node and x._node is not node}):
                return False
        return True


def _first_places(ids: list[int]) -> list[int]:
    first: dict[int, int] = {}
    return list(map(first.setdefault, ids, range(len(ids))))
