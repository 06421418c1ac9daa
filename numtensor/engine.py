"""The backward pass: nodes run from the newest to the oldest, each once all its gradient has arrived."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from numtensor.core.primitive import OUT, Values
from numtensor.core.state import observed, state, switched
from numtensor.core.tape import NOTHING, Node
from numtensor.core.tensor import Tensor, twin
from numtensor.pieces import Pieces, dense, joined, through_view
from numtensor.primitives.reductions import sum_to
from numtensor.primitives.views import cast, clone

_TIME = attrgetter("time")


def leading_to(roots: Sequence[Node], targets: Collection[Node], cut: Collection[Node] = ()) -> set[Node]:
    """The nodes on a path from a root to a target. Older nodes than the oldest target cannot be on one."""
    oldest = min(map(_TIME, targets)) if targets else 0
    seen, stack = set(roots), list(roots)
    while stack:
        for edge in stack.pop().edges:
            if edge is not None and edge not in seen and edge.time >= oldest and edge not in cut:
                seen.add(edge)
                stack.append(edge)
    needed = set(targets)
    for node in sorted(seen, key=_TIME):
        if not needed.isdisjoint(node.edges):
            needed.add(node)
    return needed


def _saved_values(node: Node, create_graph: bool) -> Values:
    saved, time = (node.saved, node.time) if type(node.saved) is tuple else node.unpacked()
    has_levels = False
    for value in saved:
        if value is not None and isinstance(value, Tensor):
            if value._storage.version > time or value._stamp > time:
                raise RuntimeError(
                    f"backward: a tensor like {value._layout} that {node.name()} needs has been modified by an "
                    "inplace operation. Change a clone() of it, or use the op without the underscore."
                )
            has_levels = has_levels or value._level is not None
    if has_levels and (lowered := state.lowered):
        values = [each._inner if isinstance(each, Tensor) and each._level in lowered else each for each in saved]
    elif create_graph:
        values = list(saved)
    else:
        return saved
    if create_graph:
        _restore_histories(node, saved, values)
    return values


def _restore_histories(node: Node, saved: Values, values: list[Any]) -> None:
    """The saved result has no node, and neither has an operand that was detached in place after it was saved."""
    if saved[OUT] is not None and values[OUT] is saved[OUT]:
        values[OUT] = twin(saved[OUT])
        values[OUT]._node = node
    for position, (value, edge) in enumerate(zip(saved, node.edges)):
        is_detached = edge is not None and isinstance(value, Tensor) and value._node is None and value._level is None
        if is_detached and value._layout.dtype.is_floating_point:
            values[position] = twin(value)
            values[position]._node = edge


def run_backward(
    roots: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    cut: Collection[Node] = (),
    exposed: list[Any] | None = None,
    horizon: int = 0,
) -> dict[Node, Tensor]:
    """The gradients of `targets`, or with None of every node that has a tensor for its `.grad`.

    No gradient flows into the nodes in `cut`. Nodes older than `horizon` pass none on. `exposed` collects
    the storages that hooks have seen.
    """
    needed = None if targets is None else leading_to([node for node, _ in roots], targets, cut)
    in_place = not create_graph and state.level is None and not observed
    gradients: dict[Node, Any] = {}
    queue: list[tuple[int, Node]] = []
    results: dict[Node, Tensor] = {}
    with switched(grad_enabled=create_graph):
        edges: Sequence[Node | None] = [node if needed is None or node in needed else None for node, _ in roots]
        grads: Values = [seed for _, seed in roots]
        while True:
            for edge, grad in zip(edges, grads):
                if edge is None or grad is None:
                    continue
                if isinstance(grad, Tensor) and grad._layout is not edge.layout:
                    if grad._layout.device != edge.layout.device:
                        raise RuntimeError(
                            f"backward: a tensor on {edge.layout.device} got a gradient on {grad._layout.device}; "
                            "move the gradient with .to()"
                        )
                    if grad._layout.shape != edge.layout.shape:
                        grad = sum_to(grad, edge.layout.shape)
                    if grad._layout.dtype is not edge.layout.dtype:
                        grad = cast(grad, edge.layout.dtype)
                if edge in gradients:
                    gradients[edge] = joined(gradients[edge], grad, in_place)
                else:
                    gradients[edge] = grad
                    heappush(queue, (-edge.time, edge))
            if not queue:
                return results
            node = heappop(queue)[1]
            g, plan, edges, grads = gradients.pop(node), node.plan, node.edges, ()
            if node.hooks:
                g = _run_hooks(node, dense(g), exposed)
            if node.tensor is not None if targets is None else node in targets:
                g = results[node] = dense(g)
            if needed is not None:
                edges = [edge if edge in needed else None for edge in edges]
            if plan is None or node.time < horizon or not any(edges):
                continue
            saved = () if node.saved is NOTHING else _saved_values(node, create_graph)
            if type(g) is Tensor and not plan.primitive.writes:
                grads = plan.primitive.vjp(plan, g, saved, edges)
            elif plan.primitive.writes and in_place:
                if type(g) is not Pieces or not g.frame.has_strides(plan.layout.strides):
                    g = Pieces(plan.layout, True).add(g)
                grads = g, plan.primitive.vjp_in_place(plan, g.total(), saved, edges)
            elif in_place and (viewed := through_view(plan, g, edges[0])):
                grads = (viewed,)
            else:
                grads = plan.primitive.vjp(plan, dense(g), saved, edges)
            if saved and not retain_graph:
                node.saved = None
            g = saved = grad = viewed = None  # type: ignore[assignment]
            if observed:
                for observer in state.observers:
                    observer.differentiated(node, grads)


def _run_hooks(node: Node, g: Tensor, exposed: list[Any] | None) -> Tensor:
    g = clone(g)  # a hook may write to it, and other nodes share it
    for hook in list((node.hooks or {}).values()):
        result = hook(g)
        if result is not None:
            if not isinstance(result, Tensor):
                raise TypeError(f"register_hook: a hook returns a tensor or None, not {type(result).__name__}")
            if (result._layout.shape, result._layout.dtype) != (g._layout.shape, g._layout.dtype):
                raise RuntimeError(f"register_hook: a hook turned a gradient like {g._layout} into {result._layout}")
            if result._layout.device != g._layout.device:
                raise RuntimeError(f"register_hook: a hook must leave the gradient on {g._layout.device}")
        if exposed is not None:
            exposed += [each._storage for each in (g, result) if each is not None]
        g = g if result is None else result
    return g
