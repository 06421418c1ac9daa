"""Primitives that never run. They have no kernel, and only mark a boundary on the tape with a node."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor


class GradInput(Primitive):
    """The node of an input of `func.grad`. Unlike a leaf, it may be written to."""

    dependence = DependenceKind.ELEMENTWISE

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)


class VmapInput(Primitive):
    """The node of a batched input whose source requires a gradient."""

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        raise RuntimeError(
            "a backward pass inside vmap would have to cross into the graph that made the batched input. "
            "Differentiate with respect to the sample itself, detach() it, or call backward outside vmap."
        )


class RuleCall(Primitive):
    """The node of a whole call that has a rule of its own. Its gradient is a dict by the places of the results.

    It refers to the nodes of those weakly, since they refer to it.
    """

    places: range
    outputs: dict[int, weakref.ref[Node]]


class RuleOutput(Primitive):
    """The node of one result of a call that has a rule of its own, such as an `autograd.Function`.

    params: the place of that result. The nodes of all results lead to one `RuleCall`.
    """

    dependence = DependenceKind.FORWARDING
    sources: Sequence[Node] = ()  # other results that it was computed from, whose gradients lack its share
    is_source = False

    def __init__(self, name: str) -> None:
        self.name = name  # there is one for each node, so it stays out of PRIMITIVES

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if self.sources and any(node.hooks or node.tensor for node in self.sources):
            raise hidden_path_error("backward", "has a hook or retain_grad")
        return ({plan.params: g},)


def hidden_path_error(op: str, cause: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: a result of a compiled function {cause}, but the gradient of another result passes through it inside "
        "the call. Take that derivative inside the function, or compile the parts before and after it separately."
    )


GRAD_INPUT = GradInput("input")
VMAP_INPUT = VmapInput("vmap_entry")
SPENT_GRAPH = Primitive("compiled")  # of a result of a compiled call that has freed or overwritten what it saved
