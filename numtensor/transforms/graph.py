"""make_graph: a record of the primitives and effects that ran, which prints as Python and can be run again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.core.conjugates import as_conjugate, followers, follows
from numtensor.core.dispatch import current
from numtensor.core.observers import observing
from numtensor.core.overlap import overlap
from numtensor.core.state import state
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.history.engine import leading_to
from numtensor.history.leaves import accumulate_grad
from numtensor.history.mutation import copy_, update_conjugates
from numtensor.transforms.graph_tracer import GraphTracer
from numtensor.transforms.running import named_after
from numtensor.transforms.steps import TracedTensor, replay


class _Overlap(NamedTuple):
    """Two tensors of a list that share elements."""

    first: int
    second: int
    distance: int  # in bytes


def _overlaps(tensors: Sequence[Tensor]) -> set[_Overlap]:
    by_storage: dict[int, list[tuple[int, Tensor]]] = {}
    for index, tensor in enumerate(tensors):
        by_storage.setdefault(id(tensor._storage), []).append((index, tensor))
    return {
        _Overlap(i, j, b._address - a._address)
        for group in by_storage.values()
        for (i, a), (j, b) in itertools.combinations(group, 2)
        if overlap(a._address, a._layout, b._address, b._layout)
    }


class _Relation(NamedTuple):
    """How the history of one tensor of a list meets those of the others."""

    first_with_same_node: int
    is_derived: bool  # it was computed from another of them


def _relations(nodes: Sequence[Node | None]) -> list[_Relation]:
    first: dict[Node, int] = {}
    same = [place if node is None else first.setdefault(node, place) for place, node in enumerate(nodes)]
    derived = {node for node in first if node.edges and node in leading_to([node], first.keys() - {node})}
    return [_Relation(place, node in derived) for place, node in zip(same, nodes)]


class _Histories:
    """A graph repeats the backward passes that it saw, which suit only tensors whose histories meet as those did.

    If `f(a, b)` calls `autograd.grad(a * b, a)`, the steps differ for `f(x, y)`, `f(x, x)` and `f(x, x * 2)`.
    """

    def __init__(self, tracer: GraphTracer, outside: Sequence[Tensor]) -> None:
        nodes = [tracer.histories[id(tensor)] for tensor in outside]
        self.relations = _relations(nodes)
        self.passed = {place: node for place, node in enumerate(nodes) if node in tracer.passed}
        self.fills_grads = any(step.op is accumulate_grad for step in tracer.steps)
        self.were_leaves = [x._node is not None and not x._node.edges for x in outside]
        self.had_history = [node is not None and bool(node.edges) for node in nodes]

    def suit(self, nodes: Sequence[Node | None]) -> bool:
        if self.fills_grads and state.level is None:
            for node, was_leaf, had_history in zip(nodes, self.were_leaves, self.had_history):
                if node is not None and not (had_history if node.edges else was_leaf):
                    return False  # `backward` would fill other `.grad`s
        return self.relations == _relations(nodes) and all(nodes[at] is node for at, node in self.passed.items())


class Graph:
    """The ops that `make_graph` recorded. Calling the graph runs them on new tensors of the same shapes and dtypes.

    `steps` lists the ops, each with a `name`. Tensors that the function captured are held by reference.
    """

    def __init__(self, name: str, tracer: GraphTracer, arguments: Any, results: Any) -> None:
        self.steps = tracer.steps
        self._captured = tracer.captured
        self._originals = tracer.originals
        self._name = name
        self._arguments = arguments
        self._results = results
        outside = [*(each.own for each in tracer.inputs), *self._captured.values()]
        self._overlaps = _overlaps(outside)
        self._histories = _Histories(tracer, outside) if tracer.ran_backward else None
        self._writes = any(step.op is copy_ for step in self.steps)
        self._saw_grad_mode = state.grad_enabled
        self._lacks_hooks = tracer.left_hooks_behind(results)

    def __repr__(self) -> str:
        inputs = [leaf for leaf in pytree.leaves(self._arguments) if isinstance(leaf, TracedTensor)]
        lines = [f"def {self._name}({', '.join(f'{x}: {str(x.layout)!r}' for x in inputs)}):"]
        lines += [f"    # captured {variable}: {variable.layout}" for variable in self._captured]
        for records, steps in itertools.groupby(self.steps, lambda step: step.records or not self._saw_grad_mode):
            if records:
                lines += [f"    {step}" for step in steps]
            else:
                lines += ["    with no_grad():", *(f"        {step}" for step in steps)]
        return "\n".join([*lines, f"    return {self._results!r}"])

    def _bind(self, arguments: Any) -> dict[TracedTensor, Tensor]:
        given = pytree.spread(arguments, self._arguments, exact=True)
        if given is None or len(given) != len(pytree.leaves(arguments)):
            raise TypeError(f"graph: traced for arguments {self._arguments!r}, got {pytree.describe(arguments)}")
        values = {}
        for traced, value in zip(pytree.leaves(self._arguments), given):
            if isinstance(traced, TracedTensor) and isinstance(value, Tensor):
                self._check_layout(traced.layout, value._layout)
                values[traced] = value
            elif type(traced) is not type(value) or not (traced is value or np.array_equal(traced, value)):
                raise _other_argument(traced, value)
        values |= self._captured
        if self._writes and _overlaps(list(values.values())) != self._overlaps:
            raise RuntimeError("graph: the arguments share memory in another way than those traced; trace again")
        self._check_histories([current(value)._node for value in values.values()])
        return values

    def _check_layout(self, old: Layout, new: Layout) -> None:
        """Strides decide whether `reshape` gives a view, which matters only to a graph that writes."""
        is_same_kind = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
        if not is_same_kind or (self._writes and not new.has_strides(old.strides)):
            raise _other_argument(f"{old} with strides {old.strides}", f"{new} with {new.strides}")

    def _check_histories(self, nodes: list[Node | None]) -> None:
        if self._histories is not None and not self._histories.suit(nodes):
            raise RuntimeError(
                "graph: it repeats a backward pass, which would take another way through these arguments: they differ "
                "from those traced in being leaves, or in sharing history with each other or with captured tensors. "
                "Trace again, or use func.grad."
            )
        if any(nodes) and state.grad_enabled and not self._saw_grad_mode:
            raise RuntimeError("graph: it was traced under no_grad, so it cannot be differentiated; trace it outside")
        if any(nodes) and state.grad_enabled and self._lacks_hooks:
            raise RuntimeError(
                "graph: the function registered a hook in the history of its results, which a graph cannot repeat. "
                "Call the graph under no_grad, or use an autograd.Function in place of the hook."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._bind((args, kwargs))
        outside = list(values.values())
        storages = [id(each._storage) for each in outside]
        # A conjugate among the arguments must have followed each write by the time that the next step reads it.
        has_follower = followers and any(follows(each, storages) for each in outside)
        for steps in [[step] for step in self.steps] if has_follower else [self.steps]:
            versions = [each._storage.version for each in outside]
            replay(steps, values)
            for each, version in zip(outside, versions):
                if each._storage.version != version:
                    update_conjugates(each)
        for made, original in self._originals.items():
            if values[made]._storage is values[original]._storage:  # a detached alias of a conjugate
                values[made]._original = values[original]
            else:
                as_conjugate(values[made], values[original])
        return pytree.tree_map(lambda item: values[item] if isinstance(item, TracedTensor) else item, self._results)


def _other_argument(traced: Any, given: Any) -> RuntimeError:
    return RuntimeError(f"graph: traced for {traced}, but got {given}; call make_graph on these arguments")


def make_graph(func: Callable[..., Any]) -> Callable[..., Graph]:
    """Return a function that calls `func`, with all its side effects, and returns a `Graph` of the ops that ran.

    >>> import numtensor as torch
    >>> torch.func.make_graph(lambda x: x[1:].sin() * 2)(torch.ones(3))
    def graph(x0: 'float32[3]'):
        v0 = x0[1:3]  # float32[2]
        v1 = sin(v0)  # float32[2]
        v2 = mul(v1, 2)  # float32[2]
        return v2
    """

    @named_after(func, "make_graph")
    def trace(*args: Any, **kwargs: Any) -> Graph:
        if state.level is not None:
            raise RuntimeError(
                f"make_graph: it cannot run inside {state.level.name}. Put it outermost, or call a finished graph here."
            )
        tracer = GraphTracer()
        arguments = pytree.tree_map(tracer.enter, (args, kwargs))
        traced = pytree.tree_map(tracer.refer, arguments)
        try:
            with observing(tracer):
                results = func(*arguments[0], **arguments[1])
                tracer.note_conjugates(results)
                results = pytree.tree_map(lambda y: tracer.refer(current(y) if isinstance(y, Tensor) else y), results)
                tracer.check_new_leaves()
            tracer.check_borrowings()
        finally:
            tracer.leave()
        name = getattr(func, "__name__", "")
        return Graph(name if name.isidentifier() else "graph", tracer, traced, results)

    return trace
