"""Each view as a copy, which `functionalize` takes in its place."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.primitive import LinearPrimitive, Plan, Values, View
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import clone


class ViewCopy(LinearPrimitive):
    """What a view shows, in new memory."""

    def __init__(self, view: View) -> None:
        super().__init__(f"{view.name}_copy")
        self.view = view
        self.differentiable = view.differentiable
        self.drops = view.drops

    def _viewed(self, operands: Values, params: Any) -> Plan:
        return self.view.plan((params, *operands))

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: Any) -> Layout:
        viewed = self._viewed(operands, params).layout
        return viewed and viewed.resized(viewed.shape)

    def reframed(self, x: Tensor, params: Any) -> Tensor:
        return self.view.reframed(x, params)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        viewed = self._viewed(operands, params)
        run = backend.copy.copy(out, viewed.layout)
        return lambda target, source: run(target, source + viewed.offset)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return self.view.vjp(self._viewed(plan.operands, plan.params), g, saved, wanted)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return clone(self.view.batch(plan, args, batched, size))


@cache
def copying(view: View) -> ViewCopy:
    """The one primitive that copies what `view` shows."""
    return ViewCopy(view)
