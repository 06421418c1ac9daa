"""Path 2 of a write: memory changes as on path 1, and the history of the base gains one node.

Invariant: the node always goes to the base, whichever view was written through. To the tape, `y[0] = v` is
`y = put(y, v, region)`: `v` gets the gradient in the region, and the old `y` gets the rest. The views of `y` derive
their own nodes from the new one when they are next read.
"""

from __future__ import annotations

from numtensor.core.dispatch import apply1
from numtensor.core.primitive import Plan, Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import set_history
from numtensor.history.regions import retyped_node, with_value
from numtensor.history.writes.in_memory import copy_into, flat_handle, scatter_into
from numtensor.primitives.copies import clone
from numtensor.primitives.indexing import SCATTER, gather, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import ARGSORT
from numtensor.primitives.retyping import retyped
from numtensor.primitives.shape import shift_along
from numtensor.primitives.views import Region, constant, expand, window
from numtensor.primitives.writes import PUT, Put


class EagerWrite(Put):
    """The node of a recorded write. Given a gradient that it may change, its backward costs only the region.

    The base may be complex, with a region among its real parts.
    """

    writes = True

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_base, by_value = super().vjp(plan, retyped(g, plan.params.frame.dtype), saved, wanted)
        return wanted[0] and retyped(by_base, plan.layout.dtype), by_value

    def vjp_in_place(self, plan: Plan, buffer: Tensor, saved: Values, wanted: Values) -> Tensor | None:
        part = window(retyped(buffer, plan.params.frame.dtype), plan.params)
        taken = wanted[1] and clone(part)
        copy_into(part, 0)
        return taken


class EagerWriteAt(EagerWrite):
    """The node of `write_at`. It saves the flat indices, and its plan's one operand is "set" or "sum"."""

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        flat, index = plan.params, saved[0]
        values = flat.layout.resized(index._layout.shape)
        as_scatter = SCATTER.plan(((0, *plan.operands), flat.layout, index._layout, values))
        by_base, _, by_values = SCATTER.vjp(as_scatter, window(g, flat), (None, index), (wanted[0], None, wanted[1]))
        return wanted[0] and PUT(g, by_base, params=flat), by_values

    def vjp_in_place(self, plan: Plan, buffer: Tensor, saved: Values, wanted: Values) -> Tensor | None:
        flat, index = flat_handle(buffer), saved[0]
        taken = gather(flat, index, 0)
        if plan.operands == ("sum",):
            return taken
        scatter_into(flat, index, constant(0, taken._layout))
        order = apply1(ARGSORT, index, (0, False))  # it is stable, so the last of equal indices stays last
        ordered = gather(index, order, 0)
        stays = ordered != shift_along(ordered, 0, -1, -1)
        return where(scatter(stays, order, stays, 0), taken, 0)


WRITE, WRITE_AT = EagerWrite("write"), EagerWriteAt("write_at")


def record_write(base: Tensor, target: Tensor, region: Region | None, value: Operand) -> None:
    """`target`, which is `region` of `base`, has taken `value`."""
    layout = target._layout
    if region is None:
        value = expand(value, layout.shape) if isinstance(value, Tensor) else constant(value, layout)
        set_history(base, with_value(base, target, None, value)._node)
        return
    value_node = value._node if isinstance(value, Tensor) else None
    if layout.dtype is not region.frame.dtype:
        value_node = retyped_node(value_node, layout.dense(), region.frame.dtype)
    set_history(base, Node(Plan(WRITE, region, (), base._layout.dense()), (base._node, value_node), base._layout))


def record_write_at(base: Tensor, index: Tensor, combine: str, value_node: Node | None) -> None:
    frame = base._layout.dense()
    plan = Plan(WRITE_AT, Region(frame, flat_handle(base)._layout, 0), (combine,), frame)
    set_history(base, Node(plan, (base._node, value_node), base._layout, (index, None)))
