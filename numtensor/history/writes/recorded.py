"""Path 2 of a write: the node that it adds to the history of the base."""

from __future__ import annotations

from numtensor.core.dispatch import apply1
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.writes.in_memory import copier, flat_handle, scatter_into
from numtensor.primitives.indexing import SCATTER, gather, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import ARGSORT
from numtensor.primitives.shape import delay
from numtensor.primitives.views import PUT, Put, clone, constant, window


class EagerWrite(Put):
    """The node of a recorded write. Given a gradient that it may change, its backward costs only the region."""

    writes = True

    def vjp_in_place(self, plan: Plan, buffer: Tensor, saved: Values, wanted: Values) -> Tensor | None:
        part = window(buffer, plan.params)
        taken = wanted[1] and clone(part)
        copier(part._layout, None)(part._address, 0)
        return taken


class EagerWriteAt(EagerWrite):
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
        stays = ordered != delay(ordered, 0, -1, -1)
        return where(scatter(stays, order, stays, 0), taken, 0)


WRITE, WRITE_AT = EagerWrite("write"), EagerWriteAt("write_at")
