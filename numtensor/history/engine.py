"""The backward pass: nodes run from the newest to the oldest, each once all its gradient has arrived."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from heapq import heapify, heappop, heappush
from operator import attrgetter
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.lent_conjugates import catch_up, watched
from numtensor.core.observers import Observer, observed, observing
from numtensor.core.primitive import DeferredSum, Values
from numtensor.core.state import state, switched
from numtensor.core.tape import NOTHING, Node, recomputing
from numtensor.core.tensor import Tensor
from numtensor.history.hook_runner import FilledLeaf, HookRunner
from numtensor.history.masks.masked import Masked, as_tensor, cleaned, mask_of, masked, summed_to
from numtensor.history.masks.rules import pull_back
from numtensor.history.masks.sparse import added
from numtensor.history.saved import saved_values
from numtensor.history.shared_layers import Waiting, settle, through_shared_layer
from numtensor.history.sparse_gradients import dense
from numtensor.history.sums import added_in_place
from numtensor.primitives.affine_map import AFFINE_MAP
from numtensor.primitives.copies import cast
from numtensor.primitives.reductions import sum_to

_TIME = attrgetter("time")


def leading_to(roots: Sequence[Node], targets: Collection[Node]) -> set[Node]:
    """The nodes on a path from a root to a target."""
    return _on_paths(_reached(roots, targets, ())[0], targets)


def nodes_behind(roots: Sequence[Node], cut: Collection[Node]) -> list[Node]:
    """The roots, and all that they lead to without passing a node in `cut`."""
    return _reached(roots, (), cut)[0]


def _reached(roots: Sequence[Node], targets: Collection[Node], cut: Collection[Node]) -> tuple[list[Node], bool]:
    """The nodes that are young enough to lead to a target, and whether any path misses the targets."""
    oldest = min(map(_TIME, targets)) if targets else 0
    seen = {None, *roots, *cut}
    found = list(roots)
    has_other_paths = bool(cut)
    for node in found:
        edges: Any = node.edges
        if not any(edges) and node not in targets:
            has_other_paths = True
        for edge in edges:
            if edge in seen:
                continue
            if edge.time < oldest:
                has_other_paths = True
            else:
                seen.add(edge)
                found.append(edge)
    return found, has_other_paths


def _on_paths(nodes: list[Node], targets: Collection[Node]) -> set[Node]:
    needed = set(targets)
    for node in sorted(nodes, key=_TIME):
        if not needed.isdisjoint(node.edges):
            needed.add(node)
    return needed


def _pass_observer(roots: Sequence[Node], targets: Collection[Node] | None, cut: Collection[Node]) -> Observer | None:
    """The one that some `Recomputation` on the way asks for."""
    for node in _reached(roots, targets or (), cut)[0]:
        ask = getattr(node.saved, "pass_observer", None)
        if ask is not None and (observer := ask()) is not None:
            return observer
    return None


class PausedPass(NamedTuple):
    """A backward pass while the user's code runs at `node`."""

    node: Node
    gradients: dict[Node, Any]  # of the nodes that have yet to run
    waiting: Waiting
    queue: list[tuple[int, Node]]
    results: dict[Node, Any]
    runner: HookRunner

    def take_if_whole(self, wanted: Node) -> Tensor | None:
        """Takes a node's gradient out of the pass, if no more of it can arrive."""
        if wanted in self.results:
            return self.results.pop(wanted)
        # Leaves are old, so they wait in the queue until the end. Among themselves they keep their order.
        is_waiting_leaf = wanted.plan is None and self.node.plan is not None and wanted in self.gradients
        if not is_waiting_leaf or self._leads_to(wanted):
            return None
        return self.take(wanted)

    def take(self, wanted: Node) -> Tensor | None:
        """Takes out the gradient of a leaf, which the caller knows to be whole."""
        if wanted not in self.gradients:
            return None
        self.queue.remove((-wanted.time, wanted))
        heapify(self.queue)
        if wanted in self.waiting:
            settle(self.waiting, self.gradients, wanted)
        g = self.gradients.pop(wanted)
        if wanted.hooks and (g := self.runner.on_arrival(wanted, g)) is None:
            return None
        return cleaned(g if type(g) is Tensor else masked(as_tensor(g), mask_of(g), True))

    def _leads_to(self, leaf: Node) -> bool:
        found = [self.node, *self.gradients]
        seen: set[Node | None] = {None, *found}
        for node in found:
            if leaf in node.edges:
                return True
            found += [edge for edge in set(node.edges) if edge is not None and edge not in seen]
            seen.update(node.edges)
        return False


def run_backward(
    roots: Sequence[tuple[Node, Tensor | Masked]],
    targets: Collection[Node] | None,
    retain_graph: bool,
    create_graph: bool,
    cut: Collection[Node] = (),
    exposed: list[Any] | None = None,
    horizon: int = 0,
    keeps_masks: bool = False,
    on_grad_access: Callable[[PausedPass, Tensor], None] | None = None,
    filled: list[FilledLeaf] | None = None,
    is_observed: bool = False,
) -> dict[Node, Any]:
    """The gradients of `targets`, or with None of every node that has a tensor for its `.grad`.

    No gradient flows into the nodes in `cut`. Nodes older than `horizon` pass none on. `exposed` collects
    the storages that hooks have seen. With `keeps_masks` a result may be `Masked`, for a pass that is part of another.
    `on_grad_access`, given the paused pass, is the `GradAccessListener` while a hook runs. A caller that will fill
    `.grad` passes `filled`, which collects the leaves whose hooks it must then run.
    """
    edges: Values
    grads: Values
    saved: Values | None
    edges, grads = zip(*roots) if roots else ((), ())
    if create_graph and recomputing and not is_observed and (observer := _pass_observer(edges, targets, cut)):
        options = cut, exposed, horizon, keeps_masks, on_grad_access, filled
        with observing(observer):
            found = run_backward(roots, targets, retain_graph, create_graph, *options, is_observed=True)
        observer.pass_ended()
        return found
    needed: Any = None
    if targets is not None:
        reached, has_other_paths = _reached(edges, targets, cut)
        if has_other_paths:
            needed = _on_paths(reached, targets)
            needed.difference_update(cut)
            needed.add(None)
            edges = _among(edges, needed)
        del reached
    elif cut:
        needed = {None, *nodes_behind(edges, cut)}
    in_place = not create_graph and state.level is None and not state.observers
    if watched:
        catch_up(grads)
    gradients: dict[Node, Any] = {}
    waiting: Waiting = {}
    queue: list[tuple[int, Node]] = []
    results: dict[Node, Any] = {}
    runner: Any = None  # made at the first hook
    was_enabled = state.grad_enabled
    try:
        state.grad_enabled = create_graph
        while True:
            position = -1
            for grad in grads:  # making a zip would take longer than the loop
                position += 1
                if grad is None or (edge := edges[position]) is None:
                    continue
                if isinstance(grad, Tensor):
                    if grad._layout is not edge.layout:
                        grad = _fitted(grad, edge.layout)
                elif type(grad) is Masked:
                    grad = _masked_and_fitted(grad, edge)
                if edge not in gradients:
                    gradients[edge] = grad
                    heappush(queue, (-edge.time, edge))
                elif not (in_place and added_in_place(gradients, edge, grad)):
                    gradients[edge] = added(gradients[edge], grad, in_place)
            if not queue:
                if runner is not None:
                    runner.finish()
                return results
            node = heappop(queue)[1]
            if waiting and node in waiting:
                settle(waiting, gradients, node)
            g, plan = gradients.pop(node), node.plan
            if type(g) is DeferredSum:
                g = g.total(g.terms)
            edges, grads = node.edges, ()
            if hooks := node.hooks:
                runner = runner or HookRunner(exposed, filled)
                paused = PausedPass(node, gradients, waiting, queue, results, runner)
                listener = on_grad_access and partial(on_grad_access, paused)
                with switched(on_grad_access=listener):
                    g = runner.on_arrival(node, g)
                if g is None:
                    continue
            if node.tensor is not None if targets is None else node in targets:
                if type(g) is not Tensor:
                    g = masked(as_tensor(g), mask_of(g), True)
                results[node] = g if keeps_masks else cleaned(g)
            if plan is None or (horizon and node.time < horizon):
                continue
            if needed is not None and not needed.issuperset(edges):
                edges = _among(edges, needed)
            if not any(edges):
                continue
            if hooks:
                saved = node.saved
                with switched(on_grad_access=listener):
                    grads = _between_hooks(runner, node, g, edges, create_graph)
            else:
                saved = () if node.saved is NOTHING else saved_values(node, create_graph, edges)
                if type(g) is Tensor and not plan.drops:
                    grads = plan.primitive.vjp(plan, g, saved, edges)
                elif plan.primitive is AFFINE_MAP and type(g) is not Masked:
                    g = g if type(g) is Tensor else dense(g)
                    if in_place and edges[1] in gradients:
                        grads = through_shared_layer(waiting, gradients, plan, g, saved, edges)
                    else:
                        grads = AFFINE_MAP.vjp(plan, g, saved, edges)
                elif type(g) is Tensor and plan.primitive.defers and not observed:
                    grads = plan.primitive.deferred_vjp(plan, g, saved, edges)
                elif type(g) is dict and on_grad_access:  # the results of a Function, such as a module's backward hook
                    runner = runner or HookRunner(exposed, filled)
                    paused = PausedPass(node, gradients, waiting, queue, results, runner)
                    with switched(on_grad_access=partial(on_grad_access, paused)):
                        grads = pull_back(plan, g, saved, edges, in_place)
                else:
                    grads = pull_back(plan, g, saved, edges, in_place)
            if saved and not retain_graph:
                node.saved = node.token = None
            g = saved = grad = None
            if observed:
                for observer in state.observers:
                    observer.differentiated(node, grads if observer.traces else list(map(cleaned, grads)))
    finally:
        state.grad_enabled = was_enabled  # `switched`, written out for speed


def _fitted(grad: Tensor, layout: Layout) -> Tensor:
    """Undoes broadcasting and casts."""
    has = grad._layout
    if has.device != layout.device:
        raise RuntimeError(
            f"backward: a tensor on {layout.device} got a gradient on {has.device}; move the gradient with .to()"
        )
    if has.shape != layout.shape:
        grad = sum_to(grad, layout.shape)
    return grad if has.dtype is layout.dtype else cast(grad, layout.dtype)


def _masked_and_fitted(grad: Masked, edge: Node) -> Any:
    """The mask of a gradient that goes no further is applied, and never computed if nothing is to be cleaned."""
    value, layout = grad.value, edge.layout
    if not edge.edges:
        return _fitted(cleaned(grad), layout) if isinstance(value, Tensor) else value
    if not isinstance(value, Tensor) or value._layout is layout:
        return grad
    if value._layout.shape != layout.shape:
        grad = summed_to(grad, layout.shape)
    fitted = _fitted(grad.value, layout)
    return grad if fitted is grad.value else Masked(fitted, grad.mask, grad.is_clean)


def _among(edges: Sequence[Node | None], needed: set[Node | None]) -> Values:
    return [edge if edge in needed else None for edge in edges]


def _between_hooks(runner: HookRunner, node: Node, g: Any, edges: Values, create_graph: bool) -> Values:
    """The gradients of the operands of a node that has hooks."""
    plan, g = node.plan, runner.before(node, g)
    assert plan is not None
    grads: Values = ()
    if g is not None:
        saved = () if node.saved is NOTHING else saved_values(node, create_graph, edges)
        is_plain = type(g) is Tensor and not plan.drops
        grads = plan.primitive.vjp(plan, g, saved, edges) if is_plain else pull_back(plan, g, saved, edges, False)
    fitted: list[Any] = [None] * len(edges)
    for place, (grad, edge) in enumerate(zip(grads, edges)):
        if edge is not None and isinstance(grad, Tensor):
            fitted[place] = _fitted(grad, edge.layout)
        elif edge is not None:
            fitted[place] = _masked_and_fitted(grad, edge) if type(grad) is Masked else grad
    return runner.after(node, g, fitted)
