"""The places in the graph at which a backward pass may start or end."""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.core import tape
from numtensor.core.aliases import VirtualStorage
from numtensor.core.dispatch import current
from numtensor.core.tensor import Tensor, handle
from numtensor.history.engine import leading_to
from numtensor.history.leaves import node_of
from numtensor.history.nodes import Node, public_edge
from numtensor.operations.arguments.tensors import not_a_tensor
from numtensor.primitives.markers import RuleCall


class GradientEdge(NamedTuple):
    """Result `output_nr` of `node`. `grad` and `backward` take it in place of a tensor. It holds no values."""

    node: Node
    output_nr: int
    ownership_token: Any = None


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """The place in the graph of the value that a tensor has now. A later write to the tensor does not move it."""
    if not isinstance(tensor, Tensor):
        raise not_a_tensor("get_gradient_edge", tensor)
    node = node_of("get_gradient_edge", tensor)
    return GradientEdge(*public_edge(node), node)


def tensor_at(op: str, edge: GradientEdge) -> Tensor:
    """The tensor whose `.grad` takes the edge's gradient, or else one with that history and no values."""
    node = _node_at(op, edge)
    owner = None if node.tensor is None else node.tensor()
    if owner is not None and owner._node is node:
        return owner
    placeholder = handle(node.layout, VirtualStorage(None), 0)
    placeholder._node = node
    return placeholder


def _node_at(op: str, edge: GradientEdge) -> tape.Node:
    node, number = edge.node, edge.output_nr
    if not isinstance(node, Node):
        raise TypeError(f"{op}: the node of a GradientEdge must be a Node, not {type(node).__name__}")
    call = node.plan and node.plan.primitive
    found: tape.Node | None = node if number == 0 else None
    if isinstance(call, RuleCall):
        result = call.outputs.get(call.places.start + number)
        found = None if result is None else result()
    if found is None:
        raise RuntimeError(f"{op}: {node.name()} has no result {number} in the graph; use get_gradient_edge(tensor)")
    return found


def nodes_below_blocks(tensor: Tensor) -> list[tape.Node]:
    """The further nodes among which the gradient by a tensor of a `dual_level` is divided.

    `unpack_dual` hands out values that were computed one level down, so their graph goes through `tensor._inner`, and
    not through the tensor's own node. An inner node that leads to the tensor's own passes its share on by itself.
    """
    own = current(tensor)
    found = [own._node]
    while own._level is not None and own._level.is_block:
        own = own._inner
        if own._node is not None and found[-1] is not None and own._node not in leading_to([own._node], {found[-1]}):
            found.append(own._node)
    return found[1:]  # type: ignore[return-value]
