"""The derivatives of a replayed call, for a backward pass that starts outside it.

The whole call is one node of the tape. A plain backward pass through it is traced with the call, and compiled when it
is first needed. Any other, such as one with `create_graph`, runs the call's steps eagerly and differentiates them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numtensor.autograd.conditions import ALWAYS, Condition, as_flag, holds
from numtensor.autograd.custom import STALE, Rule, Tensors
from numtensor.autograd.reaching import conditions
from numtensor.base.dtypes import complex128
from numtensor.compilation.executable import Executable, ResultPlace
from numtensor.compilation.outputs import Outputs
from numtensor.compilation.reads.changes import changes_since
from numtensor.compilation.tracing import CallTracer, Untraceable
from numtensor.core.observers import observing
from numtensor.core.sharing import Parts
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.engine import run_backward
from numtensor.history.masks.masked import cleaned, known, mask_of, masked, tensor_of
from numtensor.history.masks.tensors import is_seen_to_be_spoiled, unless_full
from numtensor.primitives.copies import clone, full
from numtensor.primitives.random import Stream, replaying
from numtensor.transforms.reverse import Tape
from numtensor.transforms.steps import Step, TracedTensor, replay

WIDEST_ELEMENT = complex128.itemsize  # the kernels may view a gradient as a wider dtype


class BackwardTrace(NamedTuple):
    steps: list[Step]
    seeds: list[TracedTensor]  # the gradient of each differentiable result
    gradients: dict[int, TracedTensor]  # by the place of the input
    masks: dict[int, TracedTensor]  # of those gradients that have one
    flags: dict[int, TracedTensor]  # of those that are None unless this holds; see `autograd/reaching.py`
    runs_users_code: bool  # such as a Function's `backward`, which may read other values when it really runs


def trace_backward(tracer: CallTracer, outputs: Outputs) -> BackwardTrace:
    """Runs a backward pass from stand-in gradients, which changes nothing that the caller can see."""
    targets: dict[Any, int] = {tracer.tensors[name]._node: place for place, name in enumerate(tracer.inputs)}
    targets.pop(None, None)
    if not (outputs.differentiable and targets):
        outputs.spend_histories()
        return BackwardTrace([], [], {}, {}, {}, runs_users_code=False)

    results = [tracer.tensors[name] for name in outputs.differentiable]
    roots: list[Any] = [(result._node, full(result._layout.dense(), 0)) for result in results]
    seeds = [tracer.define(seed, f"g{number}") for number, (_, seed) in enumerate(roots)]
    steps_before = len(tracer.steps)
    draws_before = len(tracer.draws.by_step)
    calls_before = tracer.watcher.calls_followed
    call_ran_backward = tracer.grads.ran_backward

    gradients = {}
    masks = {}
    flags = {}
    flag_for = functools.cache(lambda condition: tracer.refer(clone(as_flag(condition))))

    def run() -> tuple[dict[Node, Condition], dict[Node, Any]]:
        reached = conditions([node for node, _ in roots], targets, horizon=tracer.start)
        return reached, run_backward(roots, targets, True, False, horizon=tracer.start, keeps_masks=True)

    with observing(tracer), switched(grad_enabled=False):
        rehearsed = tracer.watcher.rehearse(run)
        if tracer.watcher.reason is not None:
            raise Untraceable(f"in the backward pass of its results {tracer.watcher.reason}")
        reached, found = rehearsed
        for node, grad in found.items():
            if not (condition := reached[node]):
                continue
            if condition is not ALWAYS:
                flags[targets[node]] = flag_for(condition)
            gradients[targets[node]] = tracer.refer(clone(cleaned(grad)))
            if (mask := tensor_of(mask_of(grad))) is not None:
                masks[targets[node]] = tracer.refer(clone(mask))

    tracer.grads.ran_backward = call_ran_backward
    if next(changes_since(tracer.snapshot), None):
        raise Untraceable("the backward pass of its results changes Python's state")
    if len(tracer.draws.by_step) > draws_before:
        raise Untraceable("the backward pass of its results draws random numbers")
    runs_users_code = tracer.watcher.calls_followed > calls_before
    return BackwardTrace(tracer.steps[steps_before:], seeds, gradients, masks, flags, runs_users_code)


@dataclass(eq=False)
class Derivatives:
    """What all replays of one variant share.

    A *place* counts through the operands of the call's node. Those are, in this order: the inputs, the differentiable
    results, the buffers that the forward kernels made, and the earlier values of the inputs that were written.
    """

    # To run the call again
    steps: list[Step]
    inputs: list[TracedTensor]
    constants: dict[TracedTensor, Tensor]
    results: list[TracedTensor]
    earlier: dict[int, int]  # for the place of a written input, that of its earlier value
    watched_parts: dict[int, Parts]  # of the large inputs that the call does not read whole

    # For the compiled pass. Its kernels take the operands at `saved`, and then the seeds.
    saved: list[int]
    saved_parts: dict[int, Parts]  # of the inputs that it does not read whole
    seeds: list[TracedTensor]
    gradients: dict[int, ResultPlace]  # by the place of the input
    masks: dict[int, ResultPlace]
    flags: dict[ResultPlace, list[int]]  # each with the places of the gradients that are None unless it holds
    build_kernels: Callable[[], Executable]

    def __post_init__(self) -> None:
        self.result_places = range(len(self.inputs), len(self.inputs) + len(self.results))
        self.saved_places = {*self.saved, *self.earlier.values()}

    @functools.cached_property
    def kernels(self) -> Executable:
        return self.build_kernels()


class CompiledCall(Rule):
    """The rule of one replay's node."""

    name = "compiled"
    takes_masks = True

    def __init__(
        self,
        derivatives: Derivatives,
        draws: Sequence[tuple[Stream, tuple[int, int]]],
        is_unchanged: Callable[[], bool] | None,
    ) -> None:
        self.derivatives = derivatives
        self.draws = draws  # where each stream stood before the replay
        self.is_unchanged = is_unchanged  # what a user's `backward` read when it was traced, if there is one
        self.inputs = len(derivatives.inputs)
        self.outputs = derivatives.result_places
        self.saves = derivatives.saved_places
        self.holds = range(self.inputs)
        self.parts = derivatives.saved_parts
        self.watched_parts = derivatives.watched_parts

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        derivatives = self.derivatives
        if state.grad_enabled or state.level is not None or state.observers or len(grads) < len(self.outputs):
            return self._from_the_trace(values, grads, wanted)
        if self.is_unchanged is not None and not self.is_unchanged():
            return self._from_the_trace(values, grads, wanted)
        operands = [values[place] for place in derivatives.saved]
        for place, seed in zip(self.outputs, derivatives.seeds):
            grad = cleaned(grads[place])
            fits = grad._layout is seed.layout and not grad._address % WIDEST_ELEMENT
            operands.append(grad if fits else full(seed.layout, 0).copy_(grad))
        made = derivatives.kernels(operands)
        gradients = {place: where.tensor_in(made) for place, where in derivatives.gradients.items()}
        for where, places in derivatives.flags.items():
            for place in () if holds((where.tensor_in(made),)) else places:
                del gradients[place]
        if any(map(mask_of, grads.values())) and any(map(is_seen_to_be_spoiled, gradients.values())):
            return self._from_the_trace(values, grads, wanted)  # the kernels do not know what the caller dropped
        masks = {place: where.tensor_in(made) for place, where in derivatives.masks.items()}
        return {place: masked(grad, known(unless_full(masks.get(place))), True) for place, grad in gradients.items()}

    def _from_the_trace(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        derivatives = self.derivatives
        earlier = derivatives.earlier
        if STALE in values and any(values[STALE] is values[place] for place in self.holds if place not in earlier):
            raise RuntimeError(
                "compile: an input has been modified by an inplace operation since the call, and this backward pass "
                "must run the call again. Change a clone() of it, or call backward first."
            )

        def again(tracked: Tensors) -> Tensors:
            given = values | tracked
            inputs = [clone(given[earlier[place]]) if place in earlier else given[place] for place in self.holds]
            found = dict(zip(derivatives.inputs, inputs))
            found |= {name: clone(constant) for name, constant in derivatives.constants.items()}
            with replaying(*self.draws):
                replay(derivatives.steps, found)
            return {place: found[name] for place, name in zip(self.outputs, derivatives.results) if place in grads}

        with switched(on_read=None):
            tape = Tape("compile", again, ({place: values[place] for place in wanted},), False)
        seeds = [grads[place] for place in tape.output]
        (found,) = tape.pull_back(seeds, False, state.grad_enabled, keeps_masks=True, fills=False)
        return {place: grad for place, grad in found.items() if grad is not None and place in derivatives.gradients}
