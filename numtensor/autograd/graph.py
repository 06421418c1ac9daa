"""The autograd graph: its nodes and edges, and hooks on what it saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numtensor.autograd.edges import GradientEdge, get_gradient_edge
from numtensor.autograd.saved_hooks import disable_saved_tensors_hooks, save_on_cpu, saved_tensors_hooks
from numtensor.base.namespaces import publish
from numtensor.core.conjugates import is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.observers import effect
from numtensor.core.state import state
from numtensor.core.tensor import Tensor
from numtensor.core.versions import new_version
from numtensor.history.leaves import RemovableHandle
from numtensor.history.mutation import update_conjugates
from numtensor.history.node_hooks import InGroup
from numtensor.history.nodes import Node, add_hook
from numtensor.history.writes.checks import check_writable
from numtensor.operations.arguments.tensors import not_a_tensor

__all__ = [
    "GradientEdge", "Node", "disable_saved_tensors_hooks", "get_gradient_edge", "increment_version",
    "register_multi_grad_hook", "save_on_cpu", "saved_tensors_hooks",
]  # fmt: skip


def _tensors(op: str, given: Any) -> list[Tensor]:
    tensors = list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]
    for each in tensors:
        if not isinstance(each, Tensor):
            raise not_a_tensor(op, each)
    return tensors


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass that reaches any of `tensors`.

    With `mode="all"` it gets a list of their gradients, with None for those that the pass does not compute. With
    `mode="any"` it gets the first gradient to be computed. It cannot change them.
    """
    op = "register_multi_grad_hook"
    if mode not in ("all", "any"):
        raise ValueError(f"{op}: mode must be 'all' or 'any', not {mode!r}")
    nodes = [current(each)._node for each in _tensors(op, tensors)]
    if None in nodes and mode == "all":
        raise RuntimeError(f"{op}: tensor {nodes.index(None)} does not require a gradient; leave it out")
    tracked = [node for node in nodes if node is not None]
    return add_hook(op, InGroup(fn, [node.time for node in tracked], mode == "all"), *tracked)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Report a write to a tensor's memory by other code, so that a backward pass which needs the old values raises."""
    tensors = _tensors("increment_version", tensor)
    if state.level is not None:
        raise RuntimeError(
            f"increment_version: {state.level.name} cannot follow a write to raw memory; write with copy_() instead"
        )
    for each in map(current, tensors):
        if is_conjugate(each):
            check_writable("increment_version", each)
        _increment_version(each)


@effect
def _increment_version(tensor: Tensor) -> None:
    tensor._storage.version = new_version("increment_version")
    update_conjugates(tensor)


publish(__name__)
