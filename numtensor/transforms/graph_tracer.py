"""The tracer of `make_graph`, which also notes what a `Graph` must check before it runs on other tensors."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import pytree
from numtensor.core.conjugates import is_conjugate
from numtensor.core.dispatch import current
from numtensor.core.extents import extent_of
from numtensor.core.state import state, switched, tick
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, shallow_copy
from numtensor.history.engine import leading_to
from numtensor.history.leaves import accumulate_grad, set_leaf
from numtensor.history.mutation import write
from numtensor.history.repointing import restride_, set_data
from numtensor.interop.exchange import communicates, peek
from numtensor.transforms.steps import TracedTensor, Tracer


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(peek(tensor)[0]).data)


class GraphInput(NamedTuple):
    given: Tensor
    own: Tensor  # the handle that the function gets


class _BorrowedArray(NamedTuple):
    """A tensor over a NumPy array, as it was when it was made."""

    tensor: Tensor
    version: int
    checksum: int


class GraphTracer(Tracer):
    """Each input gets a handle of its own, which is no view, so that the graph can tell it from a captured tensor."""

    keeps_steps_for_transforms = True

    def __init__(self) -> None:
        super().__init__()
        self.start = tick()
        self.inputs: list[GraphInput] = []
        self.histories: dict[int, Node | None] = {}  # of inputs and captured tensors by id, when they were first seen
        self.ran_backward = False
        self.passed: set[Node] = set()  # the nodes from outside that a backward pass went through
        self.borrowings: list[_BorrowedArray] = []
        self.originals: dict[TracedTensor, TracedTensor] = {}  # the `_original` of what the graph makes and returns

    def borrowed(self, tensor: Tensor) -> None:
        self.borrowings.append(_BorrowedArray(shallow_copy(tensor), tensor._storage.version, _checksum(tensor)))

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
        own.__class__ = type(argument)
        own.__dict__ = vars(argument)  # so `.grad` is shared
        own._node = argument._node
        if argument._base is not None:
            own._extent = extent_of(argument)
        self.define(own, f"x{len(self.inputs)}")
        self.inputs.append(GraphInput(argument, own))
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

    def note_conjugates(self, results: Any) -> None:
        """Finds the conjugates among and behind the results, which a replay must tie to their originals again."""
        outside = {*self.captured, *(self.refer(each.own) for each in self.inputs)}
        for each in pytree.leaves(results):
            while isinstance(each, Tensor) and is_conjugate(each):
                base = each if each._base is None else each._base
                if base._original is None or self.refer(base) in outside:
                    break
                self.originals[self.refer(base)] = self.refer(base._original)
                each = base._original

    def differentiated(self, node: Node, grads: Sequence[Any]) -> None:
        if not state.levels_in_backward:  # a transform's own pass stops at its inputs
            self.ran_backward = True
            if node.time < self.start:
                self.passed.add(node)

    def left_hooks_behind(self, results: Any) -> bool:
        """Whether a backward pass from these variables would meet a hook that the function registered."""
        nodes = {variable: tensor._node for variable, tensor in self.known.values() if tensor._node is not None}
        calls = [edge for node in nodes.values() for edge in node.edges[:1] if edge is not None]  # of Functions
        hooked = {node for node in (*nodes.values(), *calls) if any(time > self.start for time in node.hooks or ())}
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
            before = self.histories[id(own)]
            variable = self.refer(own)
            if own._node is not before and (own._node is None or (before is None and own._node is own._leaf)):
                set_leaf(given, own._node is not None)
            changes = [step for step in self.steps if step.op in (restride_, set_data) and step.args[0] is variable]
            if any(step.op is set_data for step in changes):
                set_data(given, own)
            elif changes:
                grad = given._grad  # it has its new shape already
                given._grad = None
                for step in changes:
                    with switched(grad_enabled=step.records):
                        restride_(given, *step.args[1:])
                given._grad = grad
            if own._node is not None and own._node.edges and own._node is not before:
                write("make_graph", given, own)  # it was written to, and its history goes along
            if given._leaf is not None:
                given._leaf.tensor = weakref.ref(given)
