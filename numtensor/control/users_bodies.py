"""Stages a user's function, which unlike numtensor's own may have effects.

Two kinds of effect become carries of the body: each tensor from outside that it writes to, and the place of each random
stream that it draws from. Any other makes it `Unstageable`, before anything has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.dtypes import int64
from numtensor.base.layout import Layout
from numtensor.control.bodies import Body
from numtensor.control.draws import StreamWatch, draw_for_vmaps, move_to, place_of
from numtensor.control.fallback import Unstageable, watcher_of_trace
from numtensor.control.python_state import PythonState
from numtensor.control.staging import Staging
from numtensor.core.dispatch import current
from numtensor.core.overriding.protocol import overrides
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node, retaining
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import get_grad
from numtensor.interop.exchange import values_of
from numtensor.primitives.copies import clone
from numtensor.primitives.indexing import ASSUME
from numtensor.primitives.random import PLACE, RANDOM, SEEK, Draw, Stream
from numtensor.transforms.reverse import INPUT
from numtensor.transforms.steps import TracedTensor

_MODES = ("grad_enabled", "autocast", "default_device")  # of the thread's state


class _UsersStaging(Staging):
    def __init__(self, name: str, streams: StreamWatch) -> None:
        super().__init__(name)
        self.start = tick()
        self.streams = streams
        self.first_places: dict[Stream, TracedTensor] = {}
        self.places: dict[Stream, Tensor] = {}
        self.nodes: list[Node] = []  # of its tape
        self.differentiates_by_captured = False
        self.taken_as_constant: set[int] = set()  # the ids of storages that Python has read, or that are NumPy's
        self.grads_on_entry: dict[Tensor, Tensor | None] = {}

    def enter(self, source: Tensor, layout: Layout) -> Tensor:
        tensor = self.placeholder(layout)
        if current(source)._node is not None:
            tensor._node = Node(INPUT, (), layout)
            self.nodes.append(tensor._node)
        return tensor

    def process(self, plan: Plan, args: Values) -> Tensor:
        if plan.primitive is RANDOM:
            return self.wrap(self._drawn(plan.params)._inner, plan.layout)
        if plan.primitive is SEEK:  # a nested construct has ended
            self.places[plan.params] = args[0]
            return self.wrap(args[0]._inner, plan.layout)
        if plan.primitive is ASSUME:
            raise Unstageable("a sparse pattern in it relies on a tensor's values")
        if plan.primitive.may_raise and (watcher := watcher_of_trace()) and watcher.may_catch():
            raise Unstageable("it may catch an error that depends on values")
        return super().process(plan, args)

    def _drawn(self, draw: Draw) -> Tensor:
        if state.on_read is not None:  # its backward may run it again, and would not know the place
            raise Unstageable("a Function in it draws random numbers")
        stream = draw.stream
        self.streams.drew(stream)
        if stream not in self.places:
            self.places[stream] = self.placeholder(draw.layout.resized((2,), int64))
            self.first_places[stream] = self.placeholders.pop()
        if draw.distribution == PLACE:
            return self.places[stream]
        with switched(level=self):
            numbers, self.places[stream] = draw_for_vmaps(draw, self.places[stream], self.chain)
        return numbers

    def on_grad_access(self, tensor: Tensor) -> None:
        if tensor._level is None or self not in tensor._level.chain:
            with switched(level=None):
                self.grads_on_entry.setdefault(tensor, get_grad(tensor))

    def undo_grad_changes(self) -> bool:
        changed = [tensor for tensor, grad in self.grads_on_entry.items() if tensor._grad is not grad]
        for tensor in changed:
            tensor._grad = self.grads_on_entry[tensor]
        return bool(changed)

    # What it hears as an observer

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._level is self and out._node is not None:
            self.nodes.append(out._node)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is values_of:
            self.taken_as_constant.add(id(args[0]._storage))

    def borrowed(self, tensor: Tensor) -> None:
        self.taken_as_constant.add(id(tensor._storage))

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        if not state.levels_in_backward:  # a transform's own pass stops at its inputs
            reached = [edge for edge, grad in zip(node.edges, grads) if edge is not None and grad is not None]
            self.differentiates_by_captured |= any(edge.time < self.start for edge in reached)


def _plain_storage(tensor: Tensor) -> Any:
    while tensor._level is not None:
        tensor = tensor._inner
    return tensor._storage


class UsersBody:
    """A staged function from carries and rows to new carries and outputs.

    `body` takes the user's carries, then the `effect_count` carries for its effects, then the rows, and then what it
    has captured. It gives the carries of both kinds, and then the outputs. `reachable` is what the user has handed in.
    """

    def __init__(
        self, op: str, function: Callable[..., Sequence[Tensor]], reachable: Sequence[Any],
        carries: Sequence[Tensor] = (), sequences: Sequence[Tensor] = (), repeats: bool = True, ever_runs: bool = True,
    ) -> None:  # fmt: skip
        python_state = PythonState(*reachable)
        if python_state.unwatchable is not None:
            raise Unstageable(f"it can reach {python_state.unwatchable}")
        staging = self._staging = _UsersStaging(op, StreamWatch(python_state.generators))
        args = [staging.enter(x, x._layout.dense()) for x in carries]
        args += [staging.enter(x, x._layout.resized(x._layout.shape[1:])) for x in sequences]
        results: list[Tensor] = []
        modes = {name: getattr(state, name) for name in _MODES}

        def keeping_results() -> list[Tensor]:
            results.extend(map(current, function(*args)))
            if any(getattr(state, name) != before for name, before in modes.items()):
                raise Unstageable("it switches the grad mode, autocast or the default device, and leaves it so")
            return results

        try:
            with switched(on_grad_access=staging.on_grad_access, on_read=None, **modes):
                outputs = staging.run(keeping_results, ())
            staging.streams.check()
        finally:
            staging.streams.restore()
            has_set_grad = staging.undo_grad_changes()
            changed = python_state.undo_changes()
        count = len(carries)
        if ever_runs:
            if has_set_grad or changed:
                raise Unstageable(f"it changes {changed or 'a .grad'}")
            if any(overrides(type(x)) for x in (*carries, *sequences, *results)):
                raise Unstageable("it takes or gives a subclass of Tensor that overrides ops")
            self._check_tape_and_rows(args[count:], results[:count])

        first = [staging.variable_of(each.target) for each in staging.write_backs]
        last = [staging.variable_of(each.value) for each in staging.write_backs]
        self._captured = {name: x for name, x in staging.captured.items() if name not in first}
        if repeats and ever_runs:
            self._check_written_apart(sequences)
        staging.require_one_device()
        first += staging.first_places.values()
        last += map(staging.variable_of, staging.places.values())
        self.effect_count = len(first)
        given = staging.placeholders
        self.body = Body(
            inputs=[*given[:count], *first, *given[count:], *self._captured],
            steps=staging.steps,
            outputs=[*outputs[:count], *last, *outputs[count:]],
        ).pruned()

    def _check_tape_and_rows(self, rows: Sequence[Tensor], new_carries: Sequence[Tensor]) -> None:
        staging = self._staging
        if any(row._storage.version for row in rows):
            raise Unstageable("it writes to its row of xs")
        if any(node.hooks or node in retaining for node in staging.nodes):
            raise Unstageable("it registers a hook or calls retain_grad")
        if staging.differentiates_by_captured and any(y._node is not None for y in new_carries):
            raise Unstageable("it takes a gradient by a captured tensor, which must also go through the earlier steps")

    def _check_written_apart(self, sequences: Sequence[Tensor]) -> None:
        """A later step must see a write, which it does only through the tensor that has become a carry."""
        targets = [each.target for each in self._staging.write_backs]
        storages = [id(x._storage) for x in (*targets, *self._captured.values(), *map(current, sequences))]
        for target in targets:
            if storages.count(id(target._storage)) > 1:
                raise Unstageable("it writes to memory from outside that it also reaches through another tensor")
            if id(_plain_storage(target)) in self._staging.taken_as_constant:
                raise Unstageable("it writes to a tensor that Python reads, or that it has made of a NumPy array")

    def new_variable(self, layout: Layout) -> TracedTensor:
        return self._staging.new_variable(layout)

    def captured(self) -> list[Tensor]:
        return list(self._captured.values())

    def shared_with(self, other: UsersBody) -> set[TracedTensor]:
        """Its names for the tensors that both have captured."""
        theirs = set(map(id, other.captured()))
        return {name for name, x in self._captured.items() if id(x) in theirs}

    def begin_effects(self) -> list[Tensor]:
        """The first values of the carries for its effects."""
        staging = self._staging
        with switched(grad_enabled=True):
            written = [clone(each.target) for each in staging.write_backs]
        return written + [place_of(stream, name.layout.device) for stream, name in staging.first_places.items()]

    def finish_effects(self, last: Sequence[Tensor]) -> None:
        write_backs = self._staging.write_backs
        for write_back, value in zip(write_backs, last):
            write_back._replace(value=value).run()
        for stream, place in zip(self._staging.places, last[len(write_backs) :]):
            move_to(stream, place)
