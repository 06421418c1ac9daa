"""The autograd graph as users see it, through `grad_fn`.

These are the tape's own nodes, so each keeps its identity for as long as it lives. One that is handed out becomes an
instance of a class with the public methods and the node's name, since graph walkers go by `type(node).__name__`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numtensor.core import tape
from numtensor.core.dispatch import current
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import RemovableHandle, is_leaf, node_of
from numtensor.history.node_hooks import Accumulated, After, Before, NodeHook, awaited, is_awaited
from numtensor.primitives.markers import RuleOutput


class Node(tape.Node):
    """A step of the backward pass: the `grad_fn` of a result, or the `AccumulateGrad` of a leaf."""

    __slots__ = ()

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each operand, the node that made it and which of its results it is, or (None, 0) without a gradient."""
        return tuple((None, 0) if edge is None else public_edge(edge) for edge in self.edges)

    @property
    def variable(self) -> Tensor:
        """The leaf of an `AccumulateGrad`. The graph does not keep it alive."""
        leaf = self.tensor() if self.plan is None and self.tensor is not None else None
        if leaf is None:
            reason = "its leaf has been freed" if self.plan is None else "it is not the node of a leaf"
            raise AttributeError(f"{self.name()} has no attribute 'variable': {reason}")
        return leaf

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dict for your own notes, which lives as long as the node."""
        if not hasattr(self, "notes"):
            self.notes = {}
        return self.notes

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before the node runs. A tuple that it returns replaces those gradients."""
        return add_hook("register_prehook", Before(hook), self)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after the node. A tuple that it returns replaces `grad_inputs`."""
        return add_hook("register_hook", After(hook), self)


@functools.lru_cache(maxsize=1024)
def _class_named(name: str) -> type[Node]:
    return type(name, (Node,), {"__slots__": ()})


def public_edge(node: Any) -> tuple[Node, int]:
    """The node to show for one of the tape's, and the number of the result. A Function's results show one node."""
    number = 0
    if node.plan is not None and type(node.plan.primitive) is RuleOutput:
        call = node.edges[0]
        number = call.plan.primitive.places.index(node.plan.params)
        node = call
    if type(node) is tape.Node:
        node.__class__ = _class_named(node.name())
    return node, number


def grad_fn(tensor: Tensor) -> Node | None:
    """The node of the op that made this tensor."""
    return None if is_leaf(tensor) else public_edge(current(tensor)._node)[0]


def output_nr(tensor: Tensor) -> int:
    """Which of the results of its `grad_fn` this tensor is."""
    return 0 if is_leaf(tensor) else public_edge(current(tensor)._node)[1]


def add_hook(op: str, hook: NodeHook, *nodes: tape.Node) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"{op}: a hook must be callable, not {type(hook.function).__name__}")
    level = state.level
    if level is not None and not level.runs_own_backward and any(node.plan is not None for node in nodes):
        raise RuntimeError(
            f"{op}: the nodes inside {level.name} are not those of a backward pass outside it, which would miss this "
            f"hook. Use Tensor.register_hook, or register it after {level.name} has ended."
        )
    handle = RemovableHandle()
    for node in nodes:
        node.hooks = node.hooks if node.hooks is not None else {}
        node.hooks[handle.id] = hook
        handle.registries += (node.hooks,)
        if node.plan is None and is_awaited(node):
            awaited.add(node)
    return handle


def register_post_accumulate_grad_hook(tensor: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook(leaf)` once `backward` has added to this leaf's `.grad`. It may change the leaf and its `.grad`."""
    op = "register_post_accumulate_grad_hook"
    node = node_of(op, tensor)
    if node.plan is not None:
        raise RuntimeError(
            f"{op}: this tensor is a result or a transform's input, and only a leaf accumulates. Use register_hook."
        )
    return add_hook(op, Accumulated(hook), node)
