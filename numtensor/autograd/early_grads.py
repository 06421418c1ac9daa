"""Lets a hook see the `.grad` of the tensors that a backward pass has finished with.

A pass fills `.grad` at its end, so that one which raises changes nothing. But a hook on an early layer may log the
gradients of later ones. So a `.grad` that a hook asks for is filled at once, and put back if the pass then raises.
"""

from __future__ import annotations

from typing import NamedTuple

from numtensor.core.dispatch import current
from numtensor.core.hooks import BackwardListener
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.engine import PausedPass
from numtensor.history.leaves import accumulate_grad, get_grad, set_grad
from numtensor.history.mutation import write
from numtensor.primitives.copies import clone


class _Before(NamedTuple):
    tensor: Tensor
    grad: Tensor | None
    values: Tensor | None  # a copy of `grad`, if the pass has added to that in place


class EarlyGrads:
    def __init__(self, create_graph: bool) -> None:
        self.create_graph = create_graph
        self.level = state.level
        self.before: list[_Before] = []
        self.listeners: set[BackwardListener] = set()  # of the tensors that were served

    def deliver(self, paused: PausedPass, tensor: Tensor) -> None:
        """Fill the `.grad` of `tensor` now, if all of its gradient has arrived."""
        node = current(tensor)._node
        if state.level is not self.level or node is None or node.tensor is None or node.tensor() is not tensor:
            return
        with switched(grad_enabled=self.create_graph):
            grad = paused.take_if_whole(node)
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
