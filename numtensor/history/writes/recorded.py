"""Path 2 of a write: memory changes as on path 1, and the history of the base gains one node.

Invariant: the node always goes to the base, whichever view was written through. To the tape, `y[0] = v` is
`y = put(y, v, region)`: `v` gets the gradient in the region, and the old `y` gets the rest. The views of `y` derive
their own nodes from the new one when they are next read.
"""

from __future__ import annotations

from typing import Any

from numtensor.core.conjugates import followers
from numtensor.core.dispatch import current
from numtensor.core.primitive import OUT, Plan, Values
from numtensor.core.state import state
from numtensor.core.tape import Node, record
from numtensor.core.tensor import Operand, Tensor, shallow_copy
from numtensor.core.versions import new_version
from numtensor.history.aliasing import set_history
from numtensor.history.regions import retyped_node, with_value
from numtensor.history.writes.borrowed import lend
from numtensor.history.writes.checks import checked_target
from numtensor.history.writes.in_memory import flat_handle, updater
from numtensor.primitives.copies import clone
from numtensor.primitives.families.pointwise import Pointwise
from numtensor.primitives.pointwise import RELU
from numtensor.primitives.retyping import retyped
from numtensor.primitives.rule_helpers import is_unseen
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


def _is_ordinary(base: Tensor) -> bool:
    """Whether nothing but its version and its node need hear of a write, and NumPy cannot change it later."""
    return not (base._is_data or base._tapped is not None or base._taps or base._storage.sharing or followers)


def overwrite_recorded(op: str, primitive: Pointwise, target: Tensor, operands: Values) -> bool:
    """Try `target[...] = primitive(*operands)` with one kernel, and a copy only if a derivative needs the old values.

    The node of `relu` saves its result, and borrows the target for that.
    """
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if not state.grad_enabled or not is_unseen(*tensors) or not primitive.differentiable:
        return False
    if any(each is not target and each._storage is target._storage for each in tensors):
        return False
    edges = [current(each)._node if isinstance(each, Tensor) else None for each in operands]
    if not any(edges) or not _is_ordinary(target if target._base is None else target._base):
        return False
    keys: list[Any] = [each._layout if isinstance(each, Tensor) else type(each) for each in operands]
    if (run := updater(primitive, target._layout, *keys)) is None:
        return False
    plan = primitive.plan((None, *keys))
    needed = {place for edge, places in zip(edges, plan.saves) if edge is not None for place in places}
    if OUT in needed and primitive is not RELU:
        return False
    _, base, region = checked_target(op, target, True)
    if region is None:
        return False

    args = list(operands)
    if any(operands[place] is target for place in needed - {OUT}):
        old = clone(target)
        args = [old if each is target else each for each in operands]
        edges = [old._node if each is target else edge for each, edge in zip(operands, edges)]
    run(target._address, *[each._address if isinstance(each, Tensor) else each for each in operands])
    target._storage.version = new_version(op)
    result = shallow_copy(target)
    record(plan, args, edges, result)
    if OUT in needed:
        node: Any = result._node
        lend(node.saved[OUT])
    if target is base:
        set_history(base, result._node)
    else:
        record_write(base, target, region, result)
    return True


def record_write_at(base: Tensor, index: Tensor, combine: str, value_node: Node | None) -> None:
    frame = base._layout.dense()
    plan = Plan(WRITE_AT, Region(frame, flat_handle(base)._layout, 0), (combine,), frame)
    set_history(base, Node(plan, (base._node, value_node), base._layout, (index, None)))
