"""Lets a hook see the `.grad` of the tensors that a backward pass has finished with.

A pass fills `.grad` at its end, so that one which raises changes nothing. But a hook on an early layer may log the
gradients of later ones. So a `.grad` that a hook asks for is filled at once, and put back if the pass then raises.

A leaf whose own hooks wait for its `.grad` is filled early too, and for good. Such a hook may take an optimiser's step
and drop the gradient, so that the gradients of all layers never exist at once.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.core.dispatch import current
from numtensor.core.hooks import BackwardListener
from numtensor.core.primitive import Plan
from numtensor.core.state import state, switched
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.engine import PausedPass
from numtensor.history.hook_runner import FilledLeaf
from numtensor.history.leaves import accumulate_grad, get_grad, set_grad
from numtensor.history.mutation import write
from numtensor.history.node_hooks import awaited, is_awaited
from numtensor.primitives.copies import clone, full
from numtensor.primitives.markers import GRAD_INPUT

_PASS_ON = Plan(GRAD_INPUT, None, ())


class _Before(NamedTuple):
    tensor: Tensor
    grad: Tensor | None
    values: Tensor | None  # a copy of `grad`, if the pass has added to that in place


class EarlyGrads:
    due: Node | None = None  # the leaf whose reminder is running

    def __init__(self, create_graph: bool) -> None:
        self.create_graph = create_graph
        self.level = state.level
        self.before: list[_Before] = []
        self.listeners: set[BackwardListener] = set()  # of the tensors that were served
        self.filled: list[FilledLeaf] = []  # the leaves whose hooks have yet to run

    def reminders(self, roots: list[tuple[Node, Tensor]]) -> list[tuple[Node, Tensor]]:
        """A further root for the pass, or none: a chain with a node for each awaited leaf, whose hook fills that leaf.

        Each has a time just before that of the oldest node that leads to its leaf, and so runs right after that.
        """
        leaves = {leaf for leaf in awaited.members() if is_awaited(leaf)}
        uses = _first_uses([root for root, _ in roots], leaves) if leaves and self.level is None else {}
        if not uses:
            return []
        seed = full(contiguous((), dtypes.float32, "cpu"), 0)
        chain: tuple[Node, ...] = ()
        for number, leaf in enumerate(sorted(uses, key=uses.__getitem__)):
            reminder = Node(_PASS_ON, chain, seed._layout)
            reminder.hooks = {reminder.time: partial(self._fill, leaf)}
            reminder.time = uses[leaf] - 1 + (number + 1) / (len(uses) + 1)  # type: ignore[assignment]
            chain = (reminder,)
        return [(chain[0], seed)]

    def _fill(self, leaf: Node, _: Tensor) -> None:
        tensor = None if leaf.tensor is None else leaf.tensor()
        if tensor is None or tensor._backward_listener is not None:  # its gradient is averaged at the end
            return
        assert state.on_grad_access is not None
        self.due = leaf
        state.on_grad_access(tensor)
        self.due = None
        for each in [each for each in self.filled if each.node is leaf]:
            self.filled[:] = [other for other in self.filled if other is not each]
            self.before = [earlier for earlier in self.before if earlier.tensor is not tensor]
            each.run_hooks()

    def deliver(self, paused: PausedPass, tensor: Tensor) -> None:
        """Fill the `.grad` of `tensor` now, if all of its gradient has arrived."""
        node = current(tensor)._node
        if state.level is not self.level or node is None or node.tensor is None or node.tensor() is not tensor:
            return
        with switched(grad_enabled=self.create_graph):
            grad = paused.take(node) if node is self.due else paused.take_if_whole(node)
            if grad is None:
                return
            old = get_grad(tensor)
            self.before.append(_Before(tensor, old, None if old is None or self.create_graph else clone(old)))
            accumulate_grad(tensor, grad, False)
        if tensor._backward_listener is not None:
            self.listeners.add(tensor._backward_listener)

    def undo(self) -> None:
        with switched(grad_enabled=False):
            for tensor, grad, values in self.before:
                if grad is not None and values is not None:
                    write("backward", grad, values)
                set_grad(tensor, grad)


def _first_uses(roots: list[Node], leaves: set[Node]) -> dict[Node, int]:
    """For those of the leaves that the roots lead to, the time of the oldest node with an edge to each."""
    times: dict[Node, int] = {}
    found = list(roots)
    seen = set(roots)
    for node in found:
        for edge in node.edges:
            if edge in leaves:
                times[edge] = min(node.time, times.get(edge, node.time))
            elif edge is not None and edge not in seen:
                seen.add(edge)
                found.append(edge)
    return times
