"""The weight's gradient of a small linear layer that runs many times, as in a recurrence or the steps of a solver.

Each use would cost a product, a sum over the rows and two additions. But that gradient is itself a sum over rows:

    g1.T @ x1 + g2.T @ x2 == cat([g1, g2]).T @ cat([x1, x2])

So from the second use on, a plain backward pass only copies the rows, and one product serves many uses. They are
copies, so nothing that the user's code writes later in the pass can change them.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from numtensor.core.primitive import Plan, Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor, allocate
from numtensor.history.masks.sparse import added
from numtensor.primitives.affine_map import AFFINE_MAP, parameter_gradients
from numtensor.primitives.linalg import as_rows, map_vectors
from numtensor.primitives.views import narrow
from numtensor.primitives.writes import copier

MOST_USES = 32  # in one product
MOST_BYTES = 1 << 20  # of their rows
CALL_ELEMENTS = 1 << 13  # that can be copied in the time that Python needs for the ops of one use


@lru_cache(maxsize=256)
def _capacity(plan: Plan) -> int:
    """How many uses should wait for one product. Under 2 it does not pay."""
    x, weight, _ = plan.operands
    if not 0 < x.numel + plan.layout.numel <= weight.numel + CALL_ELEMENTS:
        return 0
    return min(MOST_USES, MOST_BYTES // (x.nbytes + plan.layout.nbytes))


class WaitingRows:
    """Uses of one layer with one plan, whose share of the gradients of `weight` and `bias` has yet to be added."""

    def __init__(self, plan: Plan, weight: Node, bias: Node | None) -> None:
        self.plan, self.weight, self.bias = plan, weight, bias
        self.capacity = _capacity(plan)
        self.count = 0
        self.x = plan.operands[0].resized(plan.operands[0].shape)  # the layout of one use's part of `inputs`
        self.copy_input, self.copy_output = copier(self.x, self.x), copier(plan.layout, plan.layout)
        x, g = as_rows(plan.operands[0]), as_rows(plan.layout)
        self.inputs = allocate(x.resized((self.capacity * x.shape[0], x.shape[1])))
        self.outputs = allocate(g.resized((self.capacity * g.shape[0], g.shape[1])))

    def add_to(self, gradients: dict[Node, Any]) -> None:
        if not self.count:
            return
        rows = self.count * as_rows(self.plan.layout).shape[0]
        g, x = narrow(self.outputs, 0, 0, rows), narrow(self.inputs, 0, 0, rows)
        self.count = 0
        for edge, part in zip((self.weight, self.bias), parameter_gradients(g, x, self.weight, self.bias)):
            if edge is not None:
                gradients[edge] = added(gradients[edge], part, True)


Waiting = dict[Node, WaitingRows]  # by the node of the weight, and by that of the bias


def _start(waiting: Waiting, gradients: dict[Node, Any], plan: Plan, edges: Values) -> WaitingRows | None:
    for edge, layout in zip(edges[1:], plan.operands[1:]):
        if edge is not None and (edge in waiting or edge not in gradients or edge.layout is not layout):
            return None
    if _capacity(plan) < 2:
        return None
    rows = WaitingRows(plan, edges[1], edges[2])
    waiting.update({edge: rows for edge in edges[1:] if edge is not None})
    return rows


def through_shared_layer(
    waiting: Waiting, gradients: dict[Node, Any], plan: Plan, g: Tensor, saved: Values, edges: Values
) -> Values:
    """The rule of a layer whose weight has a gradient already. It leaves the parameters out if they can wait."""
    rows, x = waiting.get(edges[1]) or _start(waiting, gradients, plan, edges), saved[0]
    if rows is None or rows.plan is not plan or rows.weight is not edges[1] or rows.bias is not edges[2]:
        return AFFINE_MAP.vjp(plan, g, saved, edges)
    if g._level is not None or x._level is not None or g._layout is not plan.layout or x._layout is not rows.x:
        return AFFINE_MAP.vjp(plan, g, saved, edges)
    rows.copy_input(rows.inputs._address + rows.count * rows.x.nbytes, x._address)
    rows.copy_output(rows.outputs._address + rows.count * plan.layout.nbytes, g._address)
    rows.count += 1
    if rows.count == rows.capacity:
        rows.add_to(gradients)
    return (edges[0] and map_vectors(g, saved[1]),)


def settle(waiting: Waiting, gradients: dict[Node, Any], node: Node) -> None:
    """Before the gradient of `node`, which is a key of `waiting`, leaves the pass."""
    rows = waiting[node]
    rows.add_to(gradients)
    del waiting[rows.weight]
    if rows.bias is not None:
        del waiting[rows.bias]
