"""make_graph: a record of the primitives and effects that ran, which prints as Python and can be run again."""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import pytree
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply, current
from numtensor.core.observers import Observer, observing
from numtensor.core.overlap import overlap
from numtensor.core.primitive import Plan, Primitive
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.history.engine import leading_to
from numtensor.history.leaves import accumulate_grad, get_grad, set_leaf
from numtensor.history.mutation import copy_, restride_, set_data, write
from numtensor.interop.exchange import communicates, lent, peek, read, values_of
from numtensor.primitives.views import COPY, FULL, SLICE
from numtensor.transforms.running import named_after


class TracedTensor:
    """A tensor in a graph."""

    __slots__ = ("layout", "name")

    def __init__(self, name: str, layout: Layout) -> None:
        self.name, self.layout = name, layout

    def __repr__(self) -> str:
        return self.name


class Step(NamedTuple):
    """`out = op(*args, params)` for a primitive, or `op(*args)` for an effect."""

    op: Primitive | Callable[..., Any]
    args: tuple[Any, ...]
    params: Any
    out: Any  # a TracedTensor, a tuple of them, or None
    records: bool

    @property
    def name(self) -> str:
        return self.op.name if isinstance(self.op, Primitive) else self.op.__name__

    def __str__(self) -> str:
        if self.op is values_of:
            return (
                f"assert {self.args[0]}.tolist() == {np.array2string(self.params, separator=', ').replace(chr(10), '')}"
            )
        shown = list(map(repr, self.args[:2] if self.op in (copy_, accumulate_grad) else self.args))
        if self.op is SLICE and (index := _as_subscript(*self.params)) is not None:
            call = f"{shown[0]}[{index}]"
        else:
            params = self.params[0] if self.op is COPY else self.params.shape if self.op is FULL else self.params
            call = f"{self.name}({', '.join(shown + ([] if params is None else [_spelled(params)]))})"
        if isinstance(self.out, TracedTensor):
            return f"{self.out} = {call}  # {self.out.layout}"
        return call if self.out is None else f"{self.out} = {call}"


def _spelled(params: Any) -> str:
    return repr(params.shape if isinstance(params, Layout) else params).replace("numtensor.", "")


def _as_subscript(starts: Sequence[int], dims: Sequence[Any]) -> str | None:
    """The params of a slice as Python's index, unless it is a diagonal or a sliding window."""
    parts, done = [], 0
    for size, *moves in dims:
        if not moves:
            parts.append("None")
            continue
        dim, step = moves[0]
        if len(moves) > 1 or dim < done:
            return None
        parts += map(str, starts[done:dim])
        parts.append(f"{starts[dim]}:{starts[dim] + size * step}" + (f":{step}" if step != 1 else ""))
        done = dim + 1
    return ", ".join(parts + list(map(str, starts[done:]))) or "..."


def _aliasing(tensors: Sequence[Tensor]) -> set[tuple[int, int, int]]:
    by_storage: dict[int, list[tuple[int, Tensor]]] = {}
    for index, tensor in enumerate(tensors):
        by_storage.setdefault(id(tensor._storage), []).append((index, tensor))
    return {
        (i, j, b._address - a._address)
        for group in by_storage.values()
        for (i, a), (j, b) in itertools.combinations(group, 2)
        if overlap(a._address, a._layout, b._address, b._layout)
    }


class _Histories:
    """A graph repeats the backward passes that it saw, which suit only tensors whose histories meet as those did."""

    def __init__(self, tracer: GraphTracer, outside: Sequence[Tensor]) -> None:
        nodes = [tracer.histories[id(tensor)] for tensor in outside]
        self.kinship = self._kinship(nodes)
        self.passed = {place: node for place, node in enumerate(nodes) if node in tracer.passed}
        fills_grads = any(step.op is accumulate_grad for step in tracer.steps)
        self.leaves = [x._node is not None and not x._node.edges for x in outside] if fills_grads else []
        self.had_history = [node is not None and bool(node.edges) for node in nodes]

    @staticmethod
    def _kinship(nodes: Sequence[Node | None]) -> list[tuple[int, bool]]:
        """For each, the first with the same node, and whether it was computed from another."""
        first: dict[Node, int] = {}
        same = [place if node is None else first.setdefault(node, place) for place, node in enumerate(nodes)]
        derived = {node for node in first if node.edges and node in leading_to([node], first.keys() - {node})}
        return [(place, node in derived) for place, node in zip(same, nodes)]

    def suit(self, nodes: Sequence[Node | None]) -> bool:
        for node, was_leaf, had_history in zip(nodes, self.leaves, self.had_history) if state.level is None else ():
            if node is not None and not (had_history if node.edges else was_leaf):
                return False  # `backward` would fill other `.grad`s
        return self.kinship == self._kinship(nodes) and all(nodes[at] is node for at, node in self.passed.items())


class Graph:
    """What one call did. Calling it does the same to new tensors of the same shapes and dtypes.

    `steps` is the list of what ran; each has a `name`. Tensors that the function captured are held by reference.
    """

    def __init__(self, name: str, tracer: GraphTracer, arguments: Any, results: Any) -> None:
        self.steps, self._captured = tracer.steps, tracer.captured
        self._name, self._arguments, self._results = name, arguments, results
        outside = [*(own for _, own in tracer.inputs), *self._captured.values()]
        self._aliasing = _aliasing(outside)
        self._histories = _Histories(tracer, outside) if tracer.ran_backward else None
        self._writes = any(step.op is copy_ for step in self.steps)
        self._saw_grad_mode = state.grad_enabled
        self._lacks_hooks = tracer.left_hooks_behind(results)

    def __repr__(self) -> str:
        inputs = [leaf for leaf in pytree.leaves(self._arguments) if isinstance(leaf, TracedTensor)]
        lines = [f"def {self._name}({', '.join(f'{x}: {str(x.layout)!r}' for x in inputs)}):"]
        lines += [f"    # captured {variable}: {variable.layout}" for variable in self._captured]
        for records, steps in itertools.groupby(self.steps, lambda step: step.records or not self._saw_grad_mode):
            lines += [] if records else ["    with no_grad():"]
            lines += ["    " * (2 - records) + str(step) for step in steps]
        return "\n".join([*lines, f"    return {self._results!r}"])

    def _bind(self, arguments: Any) -> dict[TracedTensor, Tensor]:
        given = pytree.spread(arguments, self._arguments, exact=True)
        if given is None or len(given) != len(pytree.leaves(arguments)):
            raise TypeError(f"graph: traced for arguments {self._arguments!r}, got {pytree.describe(arguments)}")
        values = {}
        for traced, value in zip(pytree.leaves(self._arguments), given):
            if isinstance(traced, TracedTensor) and isinstance(value, Tensor):
                old, new = traced.layout, value._layout
                fits = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
                fits = fits and (not self._writes or new.has_strides(old.strides))
                values[traced], traced, value = value, f"{old} with strides {old.strides}", f"{new} with {new.strides}"
            else:
                fits = type(traced) is type(value) and (traced is value or np.array_equal(traced, value))
            if not fits:
                raise RuntimeError(f"graph: traced for {traced}, but got {value}; call make_graph on these arguments")
        values |= self._captured
        if self._writes and _aliasing(list(values.values())) != self._aliasing:
            raise RuntimeError("graph: the arguments share memory in another way than those traced; trace again")
        nodes = [current(value)._node for value in values.values()]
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
        return values

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._bind((args, kwargs))
        replay(self.steps, values)
        return pytree.tree_map(lambda item: values[item] if isinstance(item, TracedTensor) else item, self._results)


def replay(steps: Sequence[Step], values: dict[TracedTensor, Tensor]) -> None:
    """Run the steps eagerly, and add what they give to `values`."""
    recording = state.grad_enabled
    result: Any
    for op, operands, params, out, records in steps:
        given = [values[item] if isinstance(item, TracedTensor) else item for item in operands]
        with switched(grad_enabled=recording and records):
            if op is values_of:
                if not np.array_equal(read(given[0], "a graph's check of a value"), params, equal_nan=True):
                    raise RuntimeError(
                        f"graph: the function read the value of {operands[0]} in Python (an `if`, item() or a "
                        "mask), and it has changed. Trace again, or use numtensor.where."
                    )
                continue
            result = apply(op, *given, params=params) if isinstance(op, Primitive) else op(*given)
        if op is get_grad and (result is None) != (out is None):
            raise RuntimeError(f"graph: {operands[0]}.grad was{' not' * (out is not None)} None when it was traced")
        if out is not None:
            values.update(zip(out, result) if type(out) is tuple else [(out, result)])


class Tracer(Observer):
    traces = True

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.captured: dict[TracedTensor, Tensor] = {}
        self.known: dict[Any, tuple[TracedTensor, Tensor]] = {}  # holds the tensors, so that their ids stay theirs
        self.numbers = itertools.count()

    def define(self, tensor: Tensor, name: str = "") -> TracedTensor:
        entry = self.known[id(tensor)] = TracedTensor(name or f"v{next(self.numbers)}", tensor._layout), tensor
        if not name:  # the tape keeps a result under another handle
            self.known.setdefault((id(tensor._storage), tensor._address, tensor._layout), entry)
        return entry[0]

    def refer(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        entry = self.known.get(id(item)) or self.known.get((id(item._storage), item._address, item._layout))
        if entry is not None:
            return entry[0]
        variable = self.define(item, f"c{len(self.captured)}")
        self.captured[variable] = item
        return variable

    def add(self, op: Any, args: Sequence[Any], params: Any, out: Any) -> None:
        operands = tuple(map(self.refer, args))
        defined = None if out is None else pytree.tree_map(self.define, out)
        self.steps.append(Step(op, operands, params, defined, state.grad_enabled))

    def ran(self, plan: Plan, args: Sequence[Any], out: Tensor) -> None:
        if out._level is None:
            self.add(plan.primitive, args, plan.params, out)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is values_of:
            self.add(effect, args, out.copy(), None)
        elif effect is accumulate_grad:
            self.add(effect, (*args[:2], False), None, None)
        elif effect is copy_:
            self.add(effect, (*args[:3], False), None, None)
        elif effect not in (set_leaf, lent):  # the backward passes that needed a leaf are in the graph already
            self.add(effect, args, None, out)


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(peek(tensor)[0]).data)


class GraphTracer(Tracer):
    """Each input gets a handle of its own, which is no view, so that the graph can tell it from a captured tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.start = tick()
        self.inputs: list[tuple[Tensor, Tensor]] = []  # as given, and as the function gets them
        self.histories: dict[int, Node | None] = {}  # of inputs and captured tensors by id, when they were first seen
        self.ran_backward = False
        self.passed: set[Node] = set()  # the nodes from outside that a backward pass went through
        self.borrowings: list[tuple[Tensor, Any, int]] = []  # tensors over NumPy's arrays, with version and checksum

    def borrowed(self, tensor: Tensor) -> None:
        self.borrowings.append((shallow_copy(tensor), tensor._storage.version, _checksum(tensor)))

    def check_borrowings(self) -> None:
        """The graph refers to such an array's memory, and has no step for a write by NumPy."""
        for tensor, version, checksum in self.borrowings:
            if tensor._storage.version == version and _checksum(tensor) != checksum:
                raise RuntimeError(
                    "make_graph: the function changes a NumPy array after it has made a tensor of it, and a graph "
                    "cannot repeat that. Make the tensor of array.copy()."
                )

    def enter(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        own = shallow_copy(current(argument))
        own.__class__, own.__dict__, own._node = type(argument), vars(argument), argument._node  # `.grad` is shared
        self.define(own, f"x{len(self.inputs)}")
        self.inputs.append((argument, own))
        return own

    def define(self, tensor: Tensor, name: str = "") -> TracedTensor:
        if name:
            self.histories[id(tensor)] = tensor._node
        return super().define(tensor, name)

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        if effect is communicates:
            raise RuntimeError(f"make_graph: a graph cannot repeat {args[0]}; call that outside the traced function")
        if effect is accumulate_grad:  # the tape knows a leaf by the handle that was given
            args = next((own for given, own in self.inputs if given is args[0]), args[0]), *args[1:]
        super().caused(effect, args, out)

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        if not state.levels_in_backward:  # a transform's own pass stops at its inputs
            self.ran_backward = True
            if node.time < self.start:
                self.passed.add(node)

    def left_hooks_behind(self, results: Any) -> bool:
        """Whether a backward pass from these variables would meet a hook that the function registered."""
        nodes = {variable: tensor._node for variable, tensor in self.known.values() if tensor._node is not None}
        hooked = {node for node in nodes.values() if any(time > self.start for time in node.hooks or ())}
        roots = [nodes[each] for each in pytree.leaves(results) if isinstance(each, TracedTensor) and each in nodes]
        return bool(hooked) and not leading_to(roots, hooked).isdisjoint(roots)

    def check_new_leaves(self) -> None:
        """A leaf made of one handle would lack the gradient that reaches the other."""
        captured = set(map(id, self.captured.values()))
        for given, own in self.inputs:
            has_new_leaf = any(each._node is not None and each._node.plan is None for each in (given, own))
            if id(given) in captured and self.histories[id(own)] is None and has_new_leaf:
                raise RuntimeError(
                    "make_graph: the function calls requires_grad_() on a tensor that is both an argument and "
                    "captured. Call it before tracing, or use the tensor through the argument alone."
                )

    def leave(self) -> None:
        """Do to the given handles what the function did to its own."""
        for given, own in self.inputs:
            before, variable = self.histories[id(own)], self.refer(own)
            if own._node is not before and (own._node is None or (before is None and own._node is own._leaf)):
                set_leaf(given, own._node is not None)
            changes = [step for step in self.steps if step.op in (restride_, set_data) and step.args[0] is variable]
            if any(step.op is set_data for step in changes):
                set_data(given, own)
            elif changes:
                grad, given._grad = given._grad, None  # it has its new shape already
                for step in changes:
                    with switched(grad_enabled=step.records):
                        restride_(given, *step.args[1:])
                given._grad = grad
            if own._node is not None and own._node.edges and own._node is not before:
                write("make_graph", given, own)  # it was written to, and its history goes along
            if given._leaf is not None:
                given._leaf.tensor = weakref.ref(given)


def make_graph(func: Callable[..., Any]) -> Callable[..., Graph]:
    """A function that calls `func`, effects and all, and returns a `Graph` of what ran.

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
                results = pytree.tree_map(lambda y: tracer.refer(current(y) if isinstance(y, Tensor) else y), results)
                tracer.check_new_leaves()
            tracer.check_borrowings()
        finally:
            tracer.leave()
        name = getattr(func, "__name__", "")
        return Graph(name if name.isidentifier() else "graph", tracer, traced, results)

    return trace
