"""Watches one eager call, and notes what a replay must do besides running its kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numtensor.autograd.anomaly import users_line
from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.compilation.borrowing import Borrowings
from numtensor.compilation.naming import Names
from numtensor.compilation.reads import arrays
from numtensor.compilation.reads.guards import Setting
from numtensor.compilation.reads.watching import Watcher
from numtensor.core.primitive import Plan
from numtensor.core.state import switched, tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import accumulate_grad, get_grad, set_grad, set_leaf
from numtensor.history.mutation import copy_
from numtensor.history.repointing import restride_, set_data
from numtensor.interop.exchange import communicates, peek, values_of
from numtensor.operations.random import Generator, default_generator
from numtensor.primitives.random import RANDOM, Stream
from numtensor.primitives.views import full
from numtensor.transforms.steps import TracedTensor, Tracer

# Large NumPy arrays are compared on each call, which must not take much longer than its kernels do.
ALWAYS_COMPARED_BYTES = 1 << 20
COMPARED_PER_TOUCHED = 4


class CallTracer(Tracer):
    """`refuse(reason)` is called, perhaps in the middle of the call, for what a replay could not repeat."""

    opens = (accumulate_grad,)

    def __init__(self, watcher: Watcher, refuse: Callable[[str], None], scheduled: Collection[str]) -> None:
        super().__init__()
        self.scheduled = scheduled  # the optimisers' settings that are inputs, not constants
        self.watcher, self.snapshot, self.refuse, self.start = watcher, watcher.snapshot, refuse, tick()
        defaults = (default_generator, default_generator._gpu)
        self._default_generators = {each: (each._seedings, *each._stream.place()) for each in defaults}
        self.names = Names()
        self.constant = self.names.constant
        self.tensors: dict[TracedTensor, Tensor] = {}  # those from outside, and those that were `kept`
        self.bases: dict[TracedTensor, TracedTensor | None] = {}  # of the views that the call took
        self.nodes: dict[TracedTensor, Node | None] = {}  # of the tensors from outside, on entry
        self.borrowings = Borrowings()
        self.bytes_touched = 0
        self.written: set[int] = set()  # the ids of the inputs' storages
        self.may_catch = False  # an error that depends on values
        self.constants_read: list[tuple[Tensor, bytes]] = []
        self.numbers_by_id: dict[int, Setting] = {}
        self.grads_read: dict[Tensor, None] = {}
        self.grads_set: dict[Tensor, None] = {}
        self.data_set: dict[Tensor, None] = {}
        self.leaves_set: dict[Tensor, None] = {}
        self.draws: dict[int, tuple[Stream, int]] = {}  # by step: how far after the stream's place on entry
        self.ran_backward = False
        self.failure: str | None = None

    def is_outside(self, tensor: Tensor) -> bool:
        return id(tensor) in self.snapshot.seen

    @property
    def generators(self) -> dict[Generator, tuple[int, int, int]]:
        """For each, how often it had been seeded on entry, and its place then."""
        return self.snapshot.generators | self._default_generators

    def define(self, tensor: Tensor, name: str = "") -> TracedTensor:
        variable = TracedTensor(name or f"v{next(self.numbers)}", tensor._layout)
        self.names.add(tensor, variable, by_place=not name)
        if tensor._base is not None:
            self.bases[variable] = self.names.of_handle(tensor._base)
        return variable

    def capture(self, tensor: Tensor, name: str) -> TracedTensor:
        variable = self.define(tensor, name)
        self.captured[variable] = self.tensors[variable] = tensor
        return variable

    def refer(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if self.is_outside(item) and self.names.of_handle(item) is None:
            variable = self.capture(item, f"x{len(self.nodes)}")
            variable.layout = self.snapshot.seen[id(item)].links["$._layout"].value
            self.nodes[variable] = self.snapshot.nodes[id(item)]
        if item in self.borrowings and not self.is_outside(item):
            return self._constant_for(item)
        return self.names.of(item) or self.capture(item, f"c{len(self.captured)}")

    def kept(self, item: Any) -> Any:
        """`refer`, for a tensor that outlives the call."""
        variable = self.refer(item)
        if isinstance(item, Tensor):
            self.tensors.setdefault(variable, item)
        return variable

    def borrowed(self, tensor: Tensor) -> None:
        if id(tensor._storage) in self.snapshot.storages:
            self.refer(tensor)
        else:
            self.constant.add(id(tensor._storage))
            self.borrowings.add(tensor)

    def _constant_for(self, borrowed: Tensor) -> TracedTensor:
        """It has the values of this moment, and the guard compares those that came from outside."""
        was_paused, self.watcher.is_paused = self.watcher.is_paused, True
        self.snapshot.link_memory(arrays.addresses_of_tensor(borrowed))
        copy = self.borrowings.copy_of(borrowed)
        self.watcher.is_paused = was_paused
        variable = self.names.of(copy)
        if variable is None:
            variable = self.capture(copy, f"c{len(self.captured)}")
            self.names.add(copy, variable, by_place=True)
            self.constant.add(id(copy._storage))
        return variable

    def starts(self) -> None:
        self.watcher.is_paused = True
        self.names.sweep()

    def hyperparameter(self, group: dict[str, Any], name: str, index: int | None, device: str) -> Tensor | None:
        if name not in self.scheduled or id(group) not in self.snapshot.seen or self.snapshot.has_read(group, name):
            return None
        if index is not None and any(isinstance(each, Tensor) for each in group[name]):
            return None
        with switched(level=None, observers=()):
            value = full(contiguous((), dtypes.float64, device), group[name] if index is None else group[name][index])
        self.capture(value, f"{name}{len(self.numbers_by_id)}")
        self.numbers_by_id[id(value)] = group, name, index
        return value

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        self.watcher.is_paused = False
        if out._level is not None:
            return
        if plan.primitive.is_view and out in self.borrowings:
            return  # the view will be the constant, so that the rest of a large array is neither copied nor compared
        if not plan.primitive.is_view:
            self.bytes_touched += sum(each._layout.nbytes for each in (out, *args) if isinstance(each, Tensor))
        if plan.primitive.may_raise and self.watcher.may_catch():
            self.may_catch = True
            if self.written:
                self.refuse(f"it may catch an error that depends on values, after a write, at{users_line()}")
        if plan.primitive is RANDOM:
            stream = plan.params.stream
            starts = [position for each, (_, _, position) in self.generators.items() if each._stream is stream]
            if not starts:
                self.refuse(f"it draws from a Generator that it makes itself, or that it hides, at{users_line()}")
            self.draws[len(self.steps)] = stream, stream.position - out._layout.numel - sum(starts)
        elif all(id(arg._storage) in self.constant for arg in args if isinstance(arg, Tensor)):
            self.constant.add(id(out._storage))
        super().ran(plan, args, out)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        self.watcher.is_paused, target = False, args[0]
        if effect is communicates:
            self.refuse(f"it calls {target}, at{users_line()}")
        elif effect is values_of and id(target._storage) in self.constant:
            if target in self.borrowings:
                self._constant_for(target)
            self.constants_read.append((target, out.tobytes()))
        elif effect is values_of:
            self.refuse(f"Python reads the value of a tensor (an `if`, item(), numpy() or a mask) at{users_line()}")
        elif effect in (get_grad, set_grad, set_leaf):
            if self.is_outside(target) and not (effect is get_grad and target in self.grads_set):
                self.refer(target)
                {get_grad: self.grads_read, set_grad: self.grads_set, set_leaf: self.leaves_set}[effect][target] = None
        elif effect is restride_ and self.is_outside(target):
            self.refuse(f"it changes the shape of a tensor from outside in place, at{users_line()}")
        elif effect is restride_:
            if target not in self.borrowings:
                self.add(effect, args, target._layout, None)
        else:
            if effect is copy_ and isinstance(args[1], Tensor) and id(args[1]._storage) not in self.constant:
                self.constant.discard(id(target._storage))
            if effect is copy_ and id(target._storage) in self.snapshot.storages:
                self.written.add(id(target._storage))
            if effect is set_data and self.is_outside(target):
                self.data_set[target] = None
            super().caused(effect, args, out)

    def failed(self) -> None:
        self.watcher.is_paused = False
        self.failure = self.failure or users_line()

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        self.ran_backward = True
        if node.time < self.start:
            self.refuse(f"a backward pass goes on into a graph from outside, at{users_line()}")

    def inputs_written(self) -> list[Tensor]:
        inputs = (self.tensors[variable] for variable in self.nodes)
        return [tensor for tensor in inputs if id(tensor._storage) in self.written]

    def check_state(self) -> None:
        """Once the call has returned."""
        if self.failure is not None:
            self.refuse(f"it catches an error that depends on a tensor's values, from{self.failure}")
        compared = sum(self.snapshot.large_arrays.values())
        if compared > max(ALWAYS_COMPARED_BYTES, COMPARED_PER_TOUCHED * self.bytes_touched):
            path = max(self.snapshot.large_arrays, key=self.snapshot.large_arrays.__getitem__)
            self.refuse(f"checking all of the array {path} would cost more than the call; pass the part that it needs")
        written = self.inputs_written()
        for array in self.snapshot.arrays_read.values():
            if arrays.overlap([array.value], written):
                self.refuse(f"it reads the array {array.path}, and writes to a tensor that shares its memory")
        if any(each._seedings != seedings for each, (seedings, _, _) in self.generators.items()):
            self.refuse("it seeds a generator")
        if any(peek(tensor)[0].tobytes() != then for tensor, then in self.constants_read):
            self.refuse("it changes a tensor whose values Python has read")
        for variable, tensor in self.captured.items():
            if self.is_outside(tensor):
                if tensor._node is not self.nodes[variable] and tensor._node and tensor._node.plan:
                    self.refuse(f"it gives {self.snapshot.seen[id(tensor)].path} a history by writing to it")
            elif id(tensor) not in self.numbers_by_id and id(tensor._storage) not in self.constant:
                self.refuse(f"it reads a tensor like {tensor._layout} from a place that cannot be checked")
