"""Observes one eager call, and records its steps, its inputs and its effects.

Each tensor that a step reads is one of three things:

- an *input*: it was there before the call. The snapshot has reached it, so a guard can find its like in a later call.
- the result of an earlier step.
- a *constant*: no input went into it, as for `tensor([1.0, 2.0])` or a copy of part of a NumPy array.

Any other tensor has come by a way that no guard can check, and the call is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from numtensor.autograd.anomaly import users_line
from numtensor.autograd.custom import attach
from numtensor.autograd.outcomes import Assumption
from numtensor.compilation import effects
from numtensor.compilation.borrowing import Borrowings
from numtensor.compilation.constructs import control_flow
from numtensor.compilation.naming import TensorNames
from numtensor.compilation.reads.guards import ReplayNeeds
from numtensor.compilation.reads.snapshot import TensorOnEntry
from numtensor.compilation.reads.watching import Watcher
from numtensor.compilation.settings import Setting, SettingsObserver
from numtensor.core.extents import addresses_of, offset_of
from numtensor.core.primitive import Plan
from numtensor.core.state import tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import accumulate_grad, get_grad, set_grad, set_leaf
from numtensor.history.mutation import copy_
from numtensor.history.repointing import restride_, set_data
from numtensor.interop.exchange import communicates, lent, values_of
from numtensor.operations.strided import expect_place
from numtensor.primitives.indexing import ASSUME
from numtensor.primitives.random import PLACE, RANDOM, SEEK
from numtensor.transforms.steps import TracedTensor, Tracer

# Large NumPy arrays are compared on each call, which must not take much longer than its kernels do.
ALWAYS_COMPARED_BYTES = 1 << 20
COMPARED_PER_TOUCHED = 4
# A trace keeps the NumPy arrays that it reads as tensors, and copies of them. A first call that reads this much is
# probably loading weights, and will never be replayed. So its trace stops there, and the next call is traced in full.
FIRST_BORROWED_BYTES = 16 << 20


class Untraceable(Exception):
    """A finished trace cannot be made into a replay, for this reason."""


class CallTracer(Tracer, SettingsObserver):
    """`refuse(reason)` is called, perhaps in the middle of the call, for what a replay could not repeat."""

    opens = (accumulate_grad,)  # which is made of `get_grad`, arithmetic and `set_grad`

    def __init__(
        self, watcher: Watcher, refuse: effects.Refuse, changed_settings: Collection[str], is_first: bool
    ) -> None:
        super().__init__()
        self.watcher = watcher
        self.snapshot = watcher.snapshot
        self.refuse = refuse
        self.start = tick()

        self.inputs: dict[TracedTensor, TensorOnEntry] = {}
        self.tensors: dict[TracedTensor, Tensor] = {}  # those that were captured or `kept`
        self.bases: dict[TracedTensor, TracedTensor | None] = {}  # of the views that the call took
        self.storage_starts: dict[int, int] = {}  # by id, of the storages from outside in which an offset was used
        self._names = TensorNames()
        self._constant_storages = self._names.constant
        self._borrowings = Borrowings()
        self._bytes_touched = 0
        self._borrowable_bytes = FIRST_BORROWED_BYTES if is_first else math.inf

        self.writes = effects.InputWrites(self.snapshot, refuse)
        self.grads = effects.GradEffects(self.start, refuse)
        self.draws = effects.RandomDraws(self.snapshot, refuse)
        self.errors = effects.KernelErrors(self.writes, refuse)
        self.settings = effects.SettingReads(self.snapshot, changed_settings)
        self._value_reads = effects.ValueReads(refuse)

    @property
    def has_stopped(self) -> bool:
        """It then has only the first of the call's steps."""
        return self._borrowable_bytes < 0

    # Naming tensors

    def is_outside(self, tensor: Tensor) -> bool:
        return id(tensor) in self.snapshot.tensors

    def _is_constant(self, tensor: Tensor) -> bool:
        return id(tensor._storage) in self._constant_storages

    def define(self, tensor: Tensor, name: str = "") -> TracedTensor:
        variable = TracedTensor(name or f"v{next(self.numbers)}", tensor._layout)
        self._names.add(tensor, variable, by_place=not name)
        if tensor._base is not None:
            self.bases[variable] = self._names.of_handle(tensor._base)
        return variable

    def _capture(self, tensor: Tensor, name: str) -> TracedTensor:
        variable = self.define(tensor, name)
        self.captured[variable] = self.tensors[variable] = tensor
        return variable

    def refer(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if self.is_outside(item) and self._names.of_handle(item) is None:
            variable = self._capture(item, f"x{len(self.inputs)}")
            self.inputs[variable] = self.snapshot.tensors[id(item)]
            variable.layout = self.inputs[variable].layout
        if item in self._borrowings and not self.is_outside(item):
            return self._constant_for(item)
        return self._names.of(item) or self._capture(item, f"c{len(self.captured)}")

    def kept(self, item: Any) -> Any:
        """`refer`, for a tensor that outlives the call."""
        variable = self.refer(item)
        if isinstance(item, Tensor):
            self.tensors.setdefault(variable, item)
        return variable

    def _constant_for(self, borrowed: Tensor) -> TracedTensor:
        """It has the values of this moment, and the guard compares those that came from outside."""
        was_paused = self.watcher.is_paused
        self.watcher.is_paused = True
        self.snapshot.arrays.link_memory(addresses_of(borrowed))
        copy = self._borrowings.copy_of(borrowed)
        self.watcher.is_paused = was_paused
        variable = self._names.of(copy)
        if variable is None:
            variable = self._capture(copy, f"c{len(self.captured)}")
            self._names.add(copy, variable, by_place=True)
            self._constant_storages.add(id(copy._storage))
            self._borrowable_bytes -= copy._layout.nbytes
        return variable

    # What an observer hears. The watcher pauses while a kernel or an effect runs, since that is no code of the call's.

    def starts(self) -> None:
        self.watcher.is_paused = True
        self._names.sweep()

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        self.watcher.is_paused = False
        if plan.primitive.may_raise and plan.primitive is not SEEK:
            self.errors.may_raise(is_inside_level=out._level is not None)
        if out._level is not None or self.has_stopped:
            return
        if plan.primitive.is_view and out in self._borrowings:
            return  # the view will be the constant, so that the rest of a large array is neither copied nor compared
        if not plan.primitive.is_view:
            self._bytes_touched += sum(each._layout.nbytes for each in (out, *args) if isinstance(each, Tensor))
        if plan.primitive is ASSUME and type(assumption := plan.params[2]) is Assumption:
            self.errors.assumed_gradients(assumption.outcome)
        elif plan.primitive.may_raise and self.watcher.may_catch():
            self.errors.ran_under_handler()
        elif plan.primitive is ASSUME and not self._is_constant(args[0]):
            self.errors.assumed()
        is_constant = all(self._is_constant(arg) for arg in args if isinstance(arg, Tensor))
        if plan.primitive.writes:
            self._names.forget_values(out._storage)
        if plan.primitive is RANDOM:
            count = 0 if plan.params.distribution == PLACE else out._layout.numel
            self.draws.drew(len(self.steps), plan.params.stream, count)
        elif plan.primitive is SEEK:
            self.draws.sought(plan.params)
        elif is_constant:
            self._constant_storages.add(id(out._storage))
        super().ran(plan, args, out)

    def references_to(self, storage: Any) -> int:
        return int(self._names.holds(storage))

    def failed(self) -> None:
        self.watcher.is_paused = False
        self.errors.failed()

    def writes_back(self, target: Tensor) -> None:
        if id(target._storage) in self.snapshot.storages:
            self.errors.wrote_back()

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        self.grads.differentiated(node)

    def borrowed(self, tensor: Tensor) -> None:
        if id(tensor._storage) in self.snapshot.storages:
            self.refer(tensor)
        elif not self.has_stopped:
            self._constant_storages.add(id(tensor._storage))
            self._borrowings.add(tensor)

    def derived(self, view: Tensor) -> None:
        if self._take_as_input(view):  # so that the tensor of a later call must be the same part of the same input
            self.storage_starts[id(view._storage)] = view._address - offset_of(view)

    def input_for(self, setting: Setting, device: str) -> Tensor | None:
        tensor = self.settings.as_input(setting, device)
        if tensor is not None:
            variable = self._capture(tensor, f"{setting.key}{len(self.settings.inputs)}")
            self.settings.inputs[variable] = setting
        return tensor

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        self.watcher.is_paused = False
        if self.has_stopped:
            return
        if effect in _EFFECT_HANDLERS:
            _EFFECT_HANDLERS[effect](self, args, out)
        else:
            self.refuse(f"a replay cannot repeat its {effect.__name__}, at{users_line()}")

    # The effects

    def _on_copy(self, args: Sequence[Any], out: None) -> None:
        target, value = args[:2]
        if isinstance(value, Tensor) and not self._is_constant(value):
            self._constant_storages.discard(id(target._storage))
        self.writes.wrote(target)
        super().caused(copy_, args, out)

    def _on_set_data(self, args: Sequence[Any], out: None) -> None:
        if self.is_outside(args[0]):
            self.writes.repointed[args[0]] = None
        super().caused(set_data, args, out)

    def _on_restride(self, args: Sequence[Any], out: None) -> None:
        target = args[0]
        if self.is_outside(target):
            self.refuse(f"it changes the shape of a tensor from outside in place, at{users_line()}")
        elif target not in self._borrowings:
            self.add(restride_, args, target._layout, None)

    def _on_get_grad(self, args: Sequence[Any], out: Tensor | None) -> None:
        if self._take_as_input(args[0]):
            self.grads.read_grad(args[0])

    def _on_set_grad(self, args: Sequence[Any], out: None) -> None:
        if self._take_as_input(args[0]):
            self.grads.grads_set[args[0]] = None

    def _on_set_leaf(self, args: Sequence[Any], out: None) -> None:
        if self._take_as_input(args[0]):
            self.grads.leaves_set[args[0]] = None

    def _take_as_input(self, tensor: Tensor) -> bool:
        """If it is from outside. Of a tensor that the call made, only the state in which it is handed out matters."""
        if self.is_outside(tensor):
            self.refer(tensor)
        return self.is_outside(tensor)

    def _on_values_of(self, args: Sequence[Any], out: Any) -> None:
        (tensor,) = args
        is_constant = self._is_constant(tensor)
        if is_constant and tensor in self._borrowings:
            self._constant_for(tensor)
        self._value_reads.read(tensor, out, is_constant)

    def _on_attach(self, args: Sequence[Any], out: tuple[Tensor, ...]) -> None:
        super().caused(attach, args, out)

    def _on_control_flow(self, args: Sequence[Any], out: tuple[Tensor, ...]) -> None:
        construct, *operands = args
        self._bytes_touched += sum(each._layout.nbytes for each in (*out, *operands))
        if construct.may_raise:
            self.errors.may_raise(is_inside_level=True)
        if construct.may_raise and self.watcher.may_catch():
            self.errors.ran_under_handler()
        super().caused(control_flow, args, out)
        if all(map(self._is_constant, operands)):
            self._constant_storages.update(id(each._storage) for each in out)

    def _on_lent(self, args: Sequence[Any], out: None) -> None:
        """Nothing is to be repeated. The values or the address that go out are judged by themselves."""

    def _on_expect_place(self, args: Sequence[Any], out: None) -> None:
        """The guard checks the strides of every input, and `InputAliasing` the offsets that are noted here."""
        tensor, _, offset = args
        if offset is not None and id(tensor._storage) in self.snapshot.storages:
            self.refer(tensor)
            self.storage_starts[id(tensor._storage)] = tensor._address - offset

    def _on_communicates(self, args: Sequence[Any], out: None) -> None:
        self.refuse(f"it calls {args[0]}, at{users_line()}")

    # Once the call has returned

    def _input_tensors(self) -> list[Tensor]:
        return [self.tensors[variable] for variable in self.inputs]

    def constants(self) -> dict[TracedTensor, Tensor]:
        given = self.inputs.keys() | self.settings.inputs.keys()
        return {variable: tensor for variable, tensor in self.captured.items() if variable not in given}

    def check(self) -> None:
        """Refuses what could not be judged while the call ran."""
        self.errors.check()
        self._check_cost_of_arrays()
        self.writes.check(self._input_tensors())
        self.draws.check()
        self._value_reads.check()
        for tensor in self.constants().values():
            # Also if the snapshot has reached it since, as that was too late to make it an input.
            if not self._is_constant(tensor):
                self.refuse(f"it reads a tensor like {tensor._layout} from a place that cannot be checked")

    def _check_cost_of_arrays(self) -> None:
        parts = self.snapshot.arrays.large_parts
        if sum(parts.values()) > max(ALWAYS_COMPARED_BYTES, COMPARED_PER_TOUCHED * self._bytes_touched):
            name = max(parts, key=parts.__getitem__)
            self.refuse(f"checking all of the array {name} would cost more than the call; pass the part that it needs")

    def replay_needs(self) -> ReplayNeeds:
        tensors = self._input_tensors()
        return ReplayNeeds(
            tensors=tensors,
            settings=list(self.settings.inputs.values()),
            constant_settings=self.settings.constants,
            grads_read=self.grads.grads_read,
            written=self.writes.among(tensors),
        )


_EFFECT_HANDLERS: dict[Callable[..., Any], Callable[[CallTracer, Sequence[Any], Any], None]] = {
    copy_: CallTracer._on_copy,
    set_data: CallTracer._on_set_data,
    restride_: CallTracer._on_restride,
    get_grad: CallTracer._on_get_grad,
    set_grad: CallTracer._on_set_grad,
    set_leaf: CallTracer._on_set_leaf,
    values_of: CallTracer._on_values_of,
    attach: CallTracer._on_attach,
    control_flow: CallTracer._on_control_flow,
    lent: CallTracer._on_lent,
    expect_place: CallTracer._on_expect_place,
    communicates: CallTracer._on_communicates,
}
