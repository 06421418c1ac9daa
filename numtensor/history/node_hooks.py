"""The kinds of hook that a backward pass may find at a node.

All kinds lie in the one table `node.hooks`, so a node without any costs the engine one test, and `compile` sees every
kind. A bare function there is a tensor's hook; the others are wrapped in the classes below. At a node they run in this
order: the tensor's hooks, `InGroup`, `Before`, the node itself, `Accumulated`, `After`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base.interrupts import QuietWeakSet
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor

# The leaves that have had a hook which waits for their `.grad`. While there is none, a pass need not look for them.
awaited = QuietWeakSet()


class NodeHook:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class Before(NodeHook):
    """`function(grad_outputs)` may replace the gradients that the node is about to get."""


class After(NodeHook):
    """`function(grad_inputs, grad_outputs)` may replace the gradients that the node has computed."""


class Accumulated(NodeHook):
    """`function(leaf)`, once the leaf's `.grad` is filled."""


class InGroup(NodeHook):
    """One object for several nodes. `function` runs once in a pass, with all their gradients or with the first.

    It knows the nodes by their times, since they refer to it.
    """

    def __init__(self, function: Callable[..., Any], times: Sequence[int], waits_for_all: bool) -> None:
        super().__init__(function)
        self.times = times
        self.waits_for_all = waits_for_all


class BelowBlock:
    """A tensor's hook, on the node of its inner value in a `dual_level`. A pass may come by both nodes."""

    def __init__(self, hook: Callable[[Tensor], Tensor | None]) -> None:
        self.hook = hook

    def __call__(self, gradient: Tensor) -> Tensor | None:
        return self.hook(gradient)


def is_awaited(leaf: Node) -> bool:
    return bool(hooks_of(leaf, Accumulated) or hooks_of(leaf, After))


def hooks_of(node: Node, kind: type[NodeHook]) -> list[Any]:
    return [each for each in (node.hooks or {}).values() if type(each) is kind]
