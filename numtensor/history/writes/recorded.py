"""Path 2 of a write: memory changes as on path 1, and the history of the base gains one node.

Invariant: the node always goes to the base, whichever view was written through. To the tape, `y[0] = v` is
`y = put(y, v, region)`: `v` gets the gradient in the region, and the old `y` gets the rest. The views of `y` derive
their own nodes from the new one when they are next read.
"""

from __future__ import annotations

from numtensor.core.primitive import Plan, Values
from numtensor.core.tape import Node
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import set_history
from numtensor.history.regions import retyped_node, with_value
from numtensor.history.writes.in_memory import flat_handle
from numtensor.primitives.retyping import retyped
from numtensor.primitives.scatter_into import SCATTER_INTO, ScatterPlace
from numtensor.primitives.views import Region, constant, expand
from numtensor.primitives.writes import Footprint, Put


class EagerWrite(Put):
    """The node of a recorded write.

    The base may be complex, with a region among its real parts.
    """

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        by_base, by_value = super().vjp(plan, retyped(g, plan.params.frame.dtype), saved, wanted)
        return wanted[0] and retyped(by_base, plan.layout.dtype), by_value


class EagerWriteAt(EagerWrite):
    """The node of `write_at`. It saves the flat indices, and its plan's one operand is "set" or "sum"."""

    def footprints(self, plan: Plan, operands: Values) -> list[Footprint]:
        return [Footprint(1, plan.params, plan.operands == ("set",), operands[0])]

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        flat, index = plan.params, saved[0]
        values = flat.layout.resized(index._layout.shape)
        as_scatter = SCATTER_INTO.plan((ScatterPlace(flat, 0, *plan.operands), flat.frame, index._layout, values))
        return SCATTER_INTO.vjp(as_scatter, g, (None, index), (wanted[0], None, wanted[1]))[::2]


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
