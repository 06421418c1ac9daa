"""The derivatives of a replayed call, for a backward pass that starts outside it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numtensor.autograd.custom import STALE, Rule, Tensors
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, Primitive
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import cleaned, known, mask_of, masked
from numtensor.history.masks.tensors import is_seen_to_be_spoiled, unless_full
from numtensor.history.saved import changed_by
from numtensor.primitives.random import replaying
from numtensor.primitives.views import clone, full
from numtensor.transforms.reverse import Tape
from numtensor.transforms.steps import replay

SPENT = Plan(Primitive("compiled"), None, ())


def spent_node(tensor: Tensor) -> Node:
    """For a result whose graph the call itself has used up. A backward pass through it raises, as it would eagerly."""
    return Node(SPENT, (Node(None, (), tensor._layout),), tensor._layout, None)  # type: ignore[arg-type]


def nodes_behind(root: Node, since: int) -> set[Node]:
    """With the older nodes that those since then lead to directly."""
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        for edge in node.edges if node.time > since else ():
            if edge is not None and edge not in seen:
                seen.add(edge)
                stack.append(edge)
    return seen


def is_spent(node: Node) -> bool:
    if node.saved is None:
        return True
    spare = node.plan and node.plan.primitive.refined_by
    needed = [x for place, x in enumerate(node.saved) if place != spare]
    return any(isinstance(x, Tensor) and changed_by(x, node.time, node.fingerprints()) for x in needed)


class CompiledCall(Rule):
    """Its operands are the call's inputs, its differentiable results, the buffers that it made, and the earlier
    values of the inputs that it wrote to. A plain backward pass is compiled too; any other runs the trace again.
    """

    name = "compiled"
    takes_masks = True
    most_watched_bytes = 1 << 22  # an input may be a data set, of which the call reads a few rows

    def __init__(
        self, variant: Any, draws: Sequence[tuple[Any, tuple[int, int]]], is_unchanged: Callable[[], bool] | None
    ) -> None:
        self.variant, self.draws = variant, draws
        self.is_unchanged = is_unchanged  # what a user's `backward` read when it was traced, if there is one
        self.inputs, self.outputs = len(variant.inputs), variant.output_places
        self.saves, self.holds = variant.saved_places, range(self.inputs)
        self.parts = variant.saved_parts

    def backward(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        variant = self.variant
        if state.grad_enabled or state.level is not None or observed or len(grads) < len(self.outputs):
            return self._from_the_trace(values, grads, wanted)
        if self.is_unchanged is not None and not self.is_unchanged():
            return self._from_the_trace(values, grads, wanted)
        seeds = []
        for place, seed in zip(self.outputs, variant.seeds):
            grad = cleaned(grads[place])
            seeds.append(grad if grad._layout is seed.layout else full(seed.layout, 0).copy_(grad))
        found = variant.pull_back([values[place] for place in variant.read_by_backward], seeds)
        gradients = {place: grad for place, grad in found.items() if place >= 0}
        if any(map(mask_of, grads.values())) and any(map(is_seen_to_be_spoiled, gradients.values())):
            return self._from_the_trace(values, grads, wanted)  # the kernels do not know what the caller dropped
        return {place: masked(grad, known(unless_full(found.get(~place))), True) for place, grad in gradients.items()}

    def _from_the_trace(self, values: Tensors, grads: Tensors, wanted: Collection[int]) -> Tensors:
        variant = self.variant
        if any(
            values[STALE] is values[place] for place in self.holds if STALE in values and place not in variant.earlier
        ):
            raise RuntimeError(
                "compile: an input has been modified by an inplace operation since the call, and this backward pass "
                "must run the call again. Change a clone() of it, or call backward first."
            )

        def again(tracked: Tensors) -> Tensors:
            given = values | tracked
            inputs = [clone(given[variant.earlier[at]]) if at in variant.earlier else given[at] for at in self.holds]
            found = dict(zip(variant.inputs, inputs)) | {name: clone(x) for name, x in variant.constants.items()}
            with replaying(*self.draws):
                replay(variant.steps, found)
            return {place: found[name] for place, name in zip(self.outputs, variant.differentiable) if place in grads}

        with switched(on_read=None):
            tape = Tape("compile", again, ({place: values[place] for place in wanted},), False)
        found = tape.pull_back([grads[place] for place in tape.output], False, state.grad_enabled, keeps_masks=True)[0]
        return {place: grad for place, grad in found.items() if place in variant.gradients}
