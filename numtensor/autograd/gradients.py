"""`backward` and `grad`: the checked ways into the engine."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, overload

from numtensor.autograd.custom import check_no_hidden_path
from numtensor.autograd.early_grads import EarlyGrads
from numtensor.autograd.edges import GradientEdge, nodes_below_blocks, tensor_at
from numtensor.autograd.reaching import assume_unreached
from numtensor.core.dispatch import current
from numtensor.core.lending import drop_copies
from numtensor.core.observers import observed
from numtensor.core.state import state, switched
from numtensor.core.tape import Node, retaining
from numtensor.core.tensor import Tensor
from numtensor.history.engine import leading_to, run_backward
from numtensor.history.leaves import accumulate_grad, can_hold, check_can_hold, get_grad
from numtensor.history.node_hooks import awaited
from numtensor.primitives.copies import full
from numtensor.transforms.running import require_real_loss
from numtensor.transforms.vmap import vmap

Key = TypeVar("Key")
Tensors = Tensor | GradientEdge | Iterable[Tensor | GradientEdge]
Inputs = Tensors | Mapping[Any, Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def _listed(op: str, name: str, value: Any, optional: bool = False) -> list[Any]:
    if isinstance(value, Tensor):
        return [value]
    if type(value) not in (list, tuple):  # the abstract classes are slow to test for
        if isinstance(value, Mapping):
            value = value.values()
        elif isinstance(value, GradientEdge) or not isinstance(value, Iterable):
            value = [value]
    items = list(value)
    for item in items:
        if not isinstance(item, Tensor) and not (optional and item is None):
            if not isinstance(item, GradientEdge) or name not in ("outputs", "inputs"):
                raise TypeError(f"{op}: {name} must be tensors, not {type(item).__name__}")
            return _listed(op, name, [tensor_at(op, x) if isinstance(x, GradientEdge) else x for x in items])
    return items


def _roots(op: str, outputs: Tensors, seeds: Seeds) -> list[tuple[Node, Tensor]]:
    tensors = _listed(op, "outputs", outputs)
    given = [None] * len(tensors) if seeds is None else _listed(op, "gradients", seeds, optional=True)
    if len(given) != len(tensors):
        raise RuntimeError(f"{op}: got {len(tensors)} outputs and {len(given)} gradients; give one for each")
    roots = []
    for index, output in enumerate(tensors):
        seed = given[index]
        node, layout = current(output)._node, output._layout
        if node is None:
            raise RuntimeError(
                f"{op}: output {index} does not require grad and has no grad_fn. Call requires_grad_() on its "
                "sources, and compute it outside no_grad."
            )
        if seed is None:
            if layout.numel != 1:
                raise RuntimeError(
                    f"{op}: a gradient is implied only for scalar outputs, and output {index} has shape "
                    f"{list(layout.shape)}. Sum it, or pass a gradient of that shape."
                )
            require_real_loss(op, output)
            seed = full(layout.dense(), 1)
        elif seed._layout.shape != layout.shape:
            raise RuntimeError(
                f"{op}: output {index} has shape {list(layout.shape)} and its gradient {list(seed._layout.shape)}"
            )
        elif seed._layout.dtype.is_complex and not layout.dtype.is_complex:
            raise RuntimeError(f"{op}: output {index} is real and its gradient complex; pass the gradient's .real")
        roots.append((node, current(seed)))
    return roots


def _targets(op: str, inputs: Sequence[Tensor]) -> list[Node]:
    nodes = [current(tensor)._node for tensor in inputs]
    if not nodes:
        raise RuntimeError(f"{op}: inputs cannot be empty")
    if None in nodes:
        raise RuntimeError(
            f"{op}: input {nodes.index(None)} does not require grad; call requires_grad_() on it before using it"
        )
    return nodes  # type: ignore[return-value]


def _retained_on_the_way(roots: Sequence[tuple[Node, Tensor]], targets: Collection[Node]) -> dict[Node, Tensor]:
    """The tensors that called `retain_grad`, among those that a backward pass to `targets` goes through."""
    passed = leading_to([node for node, _ in roots], targets)
    owners = {node: node.tensor() for node in passed if node.tensor is not None and node in retaining}
    return {node: tensor for node, tensor in owners.items() if tensor is not None}


def _takers(results: dict[Node, Tensor], chosen: dict[Node, Tensor] | None) -> list[tuple[Tensor, Tensor]]:
    """The tensors whose `.grad` takes a result, each with that result."""
    takers = []
    for node, grad in results.items():
        owner = None if node.tensor is None else node.tensor()
        tensor = chosen[node] if chosen else owner
        if tensor is not None and node.plan is None and tensor._leaf not in (node, None):
            raise RuntimeError(
                f"backward: a leaf was like {node.layout} when it was used, and has been changed in place to "
                f"{tensor._layout}. Call backward first, or compute the forward pass again."
            )
        if tensor is not None and (node.plan is not None or tensor._node is node):
            if grad._level is not None:
                check_can_hold(tensor, grad)
            takers.append((tensor, grad))
    return takers


def _unreached_takers(roots: Sequence[tuple[Node, Tensor]], chosen: dict[Node, Tensor] | None) -> set[Node]:
    """In a trace, the nodes of the tensors whose `.grad` eager code would leave at None."""

    def has_no_grad(node: Node) -> bool:
        owner = None if node.tensor is None else node.tensor()
        tensor = chosen.get(node) if chosen else owner
        return tensor is not None and get_grad(tensor) is None

    return assume_unreached([node for node, _ in roots], chosen, (), has_no_grad)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Inputs | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of the leaves, or of `inputs`. If it raises, none has changed."""
    roots = _roots("backward", tensors, grad_tensors)
    chosen = None
    if inputs is not None:
        listed = _listed("backward", "inputs", inputs)
        chosen = dict(zip(_targets("backward", listed), listed))
        if state.level is not None:
            chosen |= {node: tensor for tensor in listed for node in nodes_below_blocks(tensor)}
        check_no_hidden_path("backward", roots, chosen)
        if retaining:
            chosen = _retained_on_the_way(roots, chosen) | chosen
    exposed = [] if grad_tensors is None else [seed._storage for _, seed in roots]
    retain = create_graph if retain_graph is None else retain_graph
    cut = _unreached_takers(roots, chosen) if observed else ()
    early = EarlyGrads(create_graph)
    if awaited and chosen is None:
        roots += early.reminders(roots)
    try:
        results = run_backward(
            roots, chosen, retain, create_graph, cut, exposed, on_grad_access=early.deliver, filled=early.filled
        )
        takers = _takers(results, chosen)
    except BaseException:
        early.undo()
        raise
    drop_copies()
    taken = set(map(id, exposed))
    was_enabled = state.grad_enabled
    try:
        state.grad_enabled = create_graph
        for tensor, grad in takers:
            accumulate_grad(tensor, grad, not create_graph and id(grad._storage) not in taken)
            taken.add(id(grad._storage))
    finally:
        state.grad_enabled = was_enabled  # `switched`, written out for speed
    listeners = {tensor._backward_listener for tensor, _ in takers if tensor._backward_listener is not None}
    if listeners := listeners | early.listeners:
        for listener in sorted(listeners, key=lambda each: each.order):
            listener()
    for leaf in early.filled:  # last, so that under DistributedDataParallel they see the average
        with switched(grad_enabled=create_graph):
            leaf.run_hooks()


def tensor_backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Inputs | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of the leaves that it was computed from."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@overload
def grad(  # type: ignore[overload-overlap]
    outputs: Tensors, inputs: Mapping[Key, Tensor], *args: Any, **kwargs: Any
) -> dict[Key, Tensor]: ...
@overload
def grad(
    outputs: Tensors, inputs: Tensors, grad_outputs: Seeds = None, retain_graph: bool | None = None,
    create_graph: bool = False, only_inputs: bool = True, allow_unused: bool | None = None,
    is_grads_batched: bool = False, materialize_grads: bool = False, *, no_grad_vars: Tensors | None = None,
) -> tuple[Tensor, ...]: ...  # fmt: skip
def grad(
    outputs: Tensors,
    inputs: Inputs,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
    *,
    no_grad_vars: Tensors | None = None,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`, as a tuple, or as a dict if `inputs` is one.

    With `create_graph` they can be differentiated again. With `is_grads_batched`, each of `grad_outputs` and each
    result has a leading batch dim. The tensors in `no_grad_vars` count as constants for this call.

    No `.grad` changes, except those of intermediate tensors on which `retain_grad` was called.

    >>> import numtensor as torch
    >>> x = torch.tensor(2.0, requires_grad=True)
    >>> (slope,) = torch.autograd.grad(x**3, x, create_graph=True)
    >>> slope.item(), torch.autograd.grad(slope, x)[0].item()
    (12.0, 12.0)
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True gives zeros for unused inputs, so allow_unused cannot be False")
    wrt = _listed("grad", "inputs", inputs)
    targets = _targets("grad", wrt)
    cut = set() if no_grad_vars is None else _nodes_to_cut(no_grad_vars)
    if not cut.isdisjoint(targets):
        raise ValueError("grad: a tensor is among both inputs and no_grad_vars; take it out of one")
    retain = create_graph if retain_graph is None else retain_graph
    wanted = set(targets)
    twins = None if state.level is None else dict(zip(targets, map(nodes_below_blocks, wrt)))
    if twins:
        wanted.update(*twins.values())
    ends = _listed("grad", "outputs", outputs)
    if observed and allow_unused and not materialize_grads:
        roots = [node for y in ends if (node := current(y)._node) is not None and node not in cut]
        cut |= assume_unreached(roots, wanted, cut, wanted.__contains__)
    settings = ends, wanted, cut, retain, create_graph
    if is_grads_batched:
        seeds = _listed("grad", "grad_outputs under is_grads_batched", grad_outputs)
        results = vmap(partial(_pull_back, *settings))(seeds)
    else:
        results = _pull_back(*settings, grad_outputs)
    grads = []
    for index, node in enumerate(targets):
        result = results.get(node)
        if twins and twins[node]:
            result = _total([results[each] for each in (node, *twins[node]) if each in results], create_graph)
        if result is None and materialize_grads:
            layout = wrt[index]._layout
            rows = seeds[0]._layout.shape[:1] if is_grads_batched else ()
            result = full(layout.resized(rows + layout.shape), 0).requires_grad_(create_graph)
        elif result is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} appears to not have been used in the graph of the outputs. "
                "Set allow_unused=True to get None for it, or materialize_grads=True to get zeros."
            )
        grads.append(result)
    is_named = not isinstance(inputs, (Tensor, list, tuple)) and isinstance(inputs, Mapping)
    return dict(zip(inputs, grads)) if is_named else tuple(grads)


def _nodes_to_cut(no_grad_vars: Tensors) -> set[Any]:
    tensors = _listed("grad", "no_grad_vars", no_grad_vars)
    return {node for tensor in tensors for node in (current(tensor)._node, *nodes_below_blocks(tensor))}


def _total(parts: list[Tensor], create_graph: bool) -> Tensor | None:
    with switched(grad_enabled=create_graph):
        return sum(parts[1:], parts[0]) if parts else None


def _pull_back(
    outputs: list[Tensor], targets: set[Node], cut: set[Any], retain_graph: bool, create_graph: bool, seeds: Seeds
) -> dict[Node, Tensor]:
    roots = _roots("grad", outputs, seeds)
    if cut:
        roots = [root for root in roots if root[0] not in cut]
    check_no_hidden_path("grad", roots, (*targets, *cut))
    if not retaining:
        return run_backward(roots, targets, retain_graph, create_graph, cut)
    retained = _retained_on_the_way(roots, targets)
    results = run_backward(roots, targets.union(retained), retain_graph, create_graph, cut)
    with switched(grad_enabled=create_graph):
        for node in retained.keys() & results:
            if can_hold(retained[node], results[node]):  # those of the samples of a vmap have no place outside it
                accumulate_grad(retained[node], results[node], False)
    return results
