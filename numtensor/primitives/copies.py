"""New memory: a copy of a tensor, perhaps in another dtype or order, or a tensor filled with one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import MAX_RANK, Ints, Layout, ordered
from numtensor.core.dispatch import apply0, apply1
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import LinearPrimitive, Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run

_IN_ORDER = [tuple(range(ndim)) for ndim in range(MAX_RANK + 1)]


class Copy(LinearPrimitive):
    """params: the dtype, and the order of dims in memory or None to keep it.

    Its rules hand a derivative on as it is: the engine and forward mode convert it to the dtype that it must have.
    """

    dependence = DependenceKind.ELEMENTWISE
    layer_role = LayerRole.PART

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: tuple[dtype, Ints | None]) -> Layout:
        (x,) = operands
        to, order = params
        return ordered(x.shape, x.order if order is None else order, to, x.device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        if out.dtype is operands[0].dtype:
            return backend.copy.copy(out, operands[0])
        return backend.pointwise.pointwise("cast", out, operands)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        order = (0, *[dim + 1 for dim in plan.layout.order])
        return apply1(self, args[0], (plan.layout.dtype, order))


class Full(Primitive):
    """Its operand is a number. params: the layout."""

    differentiable = False

    def layout(self, operands: Values, params: Layout) -> Layout:
        return params

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.copy.copy(out, None)


COPY = Copy("copy")
FULL = Full("full")


def clone(x: Tensor) -> Tensor:
    return apply1(COPY, x, (x._layout.dtype, None))


def contiguous_copy(x: Tensor) -> Tensor:
    """A contiguous copy."""
    return apply1(COPY, x, (x._layout.dtype, _IN_ORDER[x._layout.ndim]))


def cast(x: Tensor, to: dtype) -> Tensor:
    return x if x._layout.dtype is to else apply1(COPY, x, (to, None))


def full(layout: Layout, value: Number) -> Tensor:
    return apply0(FULL, value, layout)
