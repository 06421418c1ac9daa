"""The tensors that a call hands out, and the state in which it leaves them.

A replay's kernels give only memory. The caller must not be able to tell its handles from those of eager code, so each
also gets its base, its `.grad`, and a history of the right kind.
"""

from __future__ import annotations

import enum
from collections import Counter
from typing import Any, NamedTuple, NoReturn

from numtensor.autograd.custom import note_sources
from numtensor.base import pytree
from numtensor.base.layout import Size
from numtensor.compilation.reads.purity import is_atom
from numtensor.compilation.tracing import CallTracer, Untraceable
from numtensor.core.conjugates import is_conjugate, original_storages
from numtensor.core.dispatch import current
from numtensor.core.overriding.classes import has_own_slots, set_class, users_attributes
from numtensor.core.overriding.protocol import overrides
from numtensor.core.primitive import Plan
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import set_leaf
from numtensor.history.saved import has_lost_values
from numtensor.primitives.markers import SPENT_GRAPH
from numtensor.transforms.steps import TracedTensor

Handles = dict[TracedTensor, Tensor]  # of one replay
_SPENT = Plan(SPENT_GRAPH, None, ())


class FinalGrad(NamedTuple):
    owner: TracedTensor
    grad: TracedTensor | None


class FinalLeaf(NamedTuple):
    tensor: TracedTensor
    requires_grad: bool


class FinalClass(NamedTuple):
    """Of a result that overrides ops."""

    tensor: TracedTensor
    kind: type[Tensor]
    attributes: dict[str, Any]


class SpentHistory(NamedTuple):
    """Of a result through which a backward pass raises, as after the call's own `loss.backward()`."""

    tensor: TracedTensor
    inputs: list[TracedTensor]  # that it leads to, so that a pass for only those cannot skip it
    is_freed: bool  # or else the call overwrote a saved value

    def restore(self, handles: Handles) -> None:
        tensor = handles[self.tensor]
        edges = Node(None, (), tensor._layout), *(current(handles[name])._node for name in self.inputs)
        tensor._base = None
        tensor._node = Node(_SPENT, edges, tensor._layout)
        tensor._node.saved = None if self.is_freed else _refuse_overwritten  # type: ignore[assignment]


def _refuse_overwritten(node: Node) -> NoReturn:
    raise RuntimeError(
        "backward: a tensor that it needs has been modified by an inplace operation inside a compiled function. "
        "Call that function without compile to see which, and write to a clone() there."
    )


class Outputs:
    """Of a trace. It keeps none of the traced call's tensors."""

    results: Any  # what the function returned, with a TracedTensor for each tensor
    conjugated: list[int]  # the places of the leaves of `results` that stand for their conjugates
    grads: list[FinalGrad]
    leaves: list[FinalLeaf]
    classes: list[FinalClass]
    new_data: list[TracedTensor]  # the inputs whose `.data` was set
    leaving: list[TracedTensor]  # the results and `.grad`s that the call made, and bases that several of them share
    # Those with a history are one of these three.
    differentiable: list[TracedTensor]
    views: dict[TracedTensor, TracedTensor]  # each with the differentiable base that it takes its history from
    spent: list[SpentHistory]
    sources: dict[TracedTensor, list[TracedTensor]]  # of a differentiable one: the others that it was computed from
    leaf_views: list[TracedTensor]  # views that were made leaves
    bases: dict[TracedTensor, TracedTensor]  # of the views without a history, or that are leaves

    def __init__(self, tracer: CallTracer, results: Any) -> None:
        self._collect(tracer, results)
        self._sort_by_history(tracer)
        self._join_views(tracer)
        self._note_bases(tracer)
        self._note_sources(tracer)

    def _collect(self, tracer: CallTracer, results: Any) -> None:
        results = self._without_conjugates(tracer, results)
        returned = pytree.leaves(results)
        for leaf in returned:
            if not (isinstance(leaf, (Tensor, Size, enum.Enum)) or is_atom(leaf)):
                raise Untraceable(f"it returns a {type(leaf).__name__}; return tensors in tuples, lists or dicts")
        self.results = pytree.tree_map(lambda y: tracer.kept(current(y)) if isinstance(y, Tensor) else y, results)
        made = [y for y in returned if isinstance(y, Tensor) and not tracer.is_outside(y)]
        self.classes = [_final_class(tracer, y) for y in made if overrides(type(y))]
        owners = [*tracer.grads.grads_set, *(y for y in made if y._grad is not None)]
        self.grads = [FinalGrad(tracer.kept(owner), tracer.kept(owner._grad)) for owner in owners]
        if any(owner._grad is not None and owner._grad._node is not None for owner in owners):
            raise Untraceable("it leaves a .grad that has a history; use autograd.grad with create_graph")
        handed = [*pytree.leaves(self.results), *(each.grad for each in self.grads)]
        self.leaving = list(dict.fromkeys(x for x in handed if isinstance(x, TracedTensor) and x not in tracer.inputs))
        self.new_data = list(map(tracer.refer, tracer.writes.repointed))
        self.leaves = [FinalLeaf(tracer.refer(x), x._node is not None) for x in tracer.grads.leaves_set]

    def _without_conjugates(self, tracer: CallTracer, results: Any) -> Any:
        """A conjugate must follow an original that the caller has. So a replay gives that, and then conjugates it."""
        leaves = pytree.leaves(results)
        storages = {id(y._storage) for y in leaves if isinstance(y, Tensor)} | tracer.snapshot.storages
        self.conjugated = []
        for place, y in enumerate(leaves):
            if not isinstance(y, Tensor) or not is_conjugate(y) or id(y._storage) in tracer.snapshot.storages:
                continue
            originals = original_storages(y)
            if any(id(each) in storages for each in originals if each is not y._storage):
                if y._original is None or len(originals) > 1 or y._repointed:
                    raise Untraceable("it returns a view of a conjugate; return its resolve_conj()")
                leaves[place] = y._original
                self.conjugated.append(place)
        return pytree.rebuild(results, leaves) if self.conjugated else results

    def _sort_by_history(self, tracer: CallTracer) -> None:
        self.spent = []
        self.differentiable = []
        new_leaves: set[Node] = set()
        reached: set[Node] = set()  # by a backward pass from the differentiable results
        for name in self.leaving:
            node = tracer.tensors[name]._node
            if node is None:
                continue
            if not node.plan:
                self.leaves.append(FinalLeaf(name, requires_grad=True))
                new_leaves.add(node)
                continue
            behind = _nodes_behind(node, tracer.start)
            own = [each for each in behind if each.time > tracer.start]
            is_freed = any(each.saved is None for each in own)
            if is_freed or any(map(has_lost_values, own)):
                inputs = [each for each in tracer.inputs if tracer.tensors[each]._node in behind]
                self.spent.append(SpentHistory(name, inputs, is_freed))
            else:
                self.differentiable.append(name)
                reached |= behind
        if any(node.hooks or (node.plan and node.tensor) for node in reached):
            raise Untraceable("a result's history has a hook or retain_grad")
        if new_leaves & reached:
            raise Untraceable("it returns a leaf that it made, with results that depend on that leaf")
        if reached and (self.grads or tracer.grads.grads_read or self.new_data):
            raise Untraceable("it uses .grad or sets .data, and returns a result with a history; detach() that")

    def _join_views(self, tracer: CallTracer) -> None:
        """Results with one base take their history from it, so that a write to one reaches the others'."""
        bases = {}
        for name in self.differentiable:
            base = tracer.kept(tracer.tensors[name]._base)
            bases[name] = name if base is None or base in tracer.captured else base
        counts = Counter(bases.values())
        self.views = {name: base for name, base in bases.items() if base is not name and counts[base] > 1}
        self.differentiable = list(dict.fromkeys(self.views.get(name, name) for name in self.differentiable))
        self.leaving = list(dict.fromkeys([*self.leaving, *self.differentiable]))

    def _note_bases(self, tracer: CallTracer) -> None:
        """A view without a history, or one that was made a leaf, must hear of a later write to its base."""
        self.bases = {}
        self.leaf_views = [name for name, _ in self.leaves if name in self.leaving and name in tracer.bases]
        for name in self.leaving:
            base = tracer.bases.get(name)
            if base in self.leaving and (tracer.tensors[name]._node is None or name in self.leaf_views):
                if tracer.tensors[base]._node is None:
                    self.bases[name] = base
                elif name in self.leaf_views:
                    raise Untraceable("it returns a view that it made a leaf, with a base that has a history")

    def _note_sources(self, tracer: CallTracer) -> None:
        self.sources = {}
        if len(self.differentiable) < 2:
            return
        nodes: dict[TracedTensor, Any] = {name: tracer.tensors[name]._node for name in self.differentiable}
        for name, node in nodes.items():
            behind = _nodes_behind(node, tracer.start)
            if sources := [other for other in nodes if other is not name and nodes[other] in behind]:
                self.sources[name] = sources

    def spend_histories(self) -> None:
        """For when no input needs a gradient, so that there is nothing to compile a backward pass for."""
        self.spent += [SpentHistory(name, [], is_freed=True) for name in (*self.differentiable, *self.views)]
        self.differentiable = []

    # In a replay

    def returned(self, handles: Handles) -> Any:
        for name, kind, attributes in self.classes:
            set_class(handles[name], kind)
            vars(handles[name]).update(attributes)
        results = pytree.tree_map(lambda leaf: handles[leaf] if type(leaf) is TracedTensor else leaf, self.results)
        if not self.conjugated:
            return results
        leaves = pytree.leaves(results)
        for place in self.conjugated:
            leaves[place] = leaves[place].conj()
        return pytree.rebuild(results, leaves)

    def restore_state(self, handles: Handles) -> None:
        for name, base in self.bases.items():
            handles[name]._base = handles[base]
        for name, requires_grad in self.leaves:
            set_leaf(handles[name], requires_grad)
        for owner, grad in self.grads:
            handles[owner]._grad = None if grad is None else handles[grad]
        for history in self.spent:
            history.restore(handles)

    def relate_histories(self, handles: Handles) -> None:
        """Once the differentiable results have their nodes."""
        for name, sources in self.sources.items():
            if handles[name]._node is not None:
                note_sources(handles[name], [handles[source] for source in sources])
        for name, base in self.views.items():
            view = handles[name]
            view._base = handles[base]
            view._base_node = None
            view._synced_at = -1  # so it is stale, and `current` derives its history
            current(view)


def _is_immutable(value: Any) -> bool:
    return (
        all(map(_is_immutable, value)) if isinstance(value, tuple) else is_atom(value) or isinstance(value, enum.Enum)
    )


def _final_class(tracer: CallTracer, result: Tensor) -> FinalClass:
    kind = type(result)
    attributes = users_attributes(result)
    if has_own_slots(kind) or not all(map(_is_immutable, attributes.values())):
        raise Untraceable(f"it returns a {kind.__name__} with slots, or with attributes that are no constants")
    return FinalClass(tracer.kept(current(result)), kind, attributes)


def _nodes_behind(root: Node, since: int) -> set[Node]:
    """With the older nodes that those since then lead to directly."""
    seen = {root}
    stack = [root]
    while stack:
        node = stack.pop()
        for edge in node.edges if node.time > since else ():
            if edge is not None and edge not in seen:
                seen.add(edge)
                stack.append(edge)
    return seen
