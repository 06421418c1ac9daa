"""New memory: a copy of a tensor, perhaps in another dtype or order, or a tensor filled with one number."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import Kind, Number, dtype
from numtensor.base.layout import MAX_RANK, Ints, Layout, ordered
from numtensor.core.dispatch import apply0, apply1
from numtensor.core.frames import users_frame
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import LinearPrimitive, Plan, Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run

_IN_ORDER = [tuple(range(ndim)) for ndim in range(MAX_RANK + 1)]


class Copy(LinearPrimitive):
    """params: the dtype, and the order of dims in memory or None to keep it.

    Its rules hand a derivative on as it is: the engine and forward mode convert it to the dtype that it must have.
    A complex number becomes a real one by losing its imaginary part, which is the transpose of the opposite cast.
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
        (x,) = operands
        if drops_imaginary_part(x.dtype, out.dtype):
            pairs = x.in_parts(x.dtype.to_real())
            x = pairs.restrided(x.shape, pairs.strides[:-1])
        if out.dtype is x.dtype:
            return backend.copy.copy(out, x)
        return backend.pointwise.pointwise("cast", out, [x])

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g,)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0]

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        order = (0, *[dim + 1 for dim in plan.layout.order])
        return apply1(self, args[0], (plan.layout.dtype, order))


class Snapshot(Copy):
    """A copy that shares no memory with its operand at any level, so its tangent is a copy too."""

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return snapshot(tangents[0])


class Full(Primitive):
    """Its operand is a number. params: the layout."""

    differentiable = False

    def layout(self, operands: Values, params: Layout) -> Layout:
        return params

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: Any) -> Run:
        return backend.copy.copy(out, None)


COPY = Copy("copy")
SNAPSHOT = Snapshot("snapshot")
FULL = Full("full")


def drops_imaginary_part(source: dtype, target: dtype) -> bool:
    return source.is_complex and target.kind in (Kind.INTEGER, Kind.FLOAT)


def clone(x: Tensor) -> Tensor:
    return apply1(COPY, x, (x._layout.dtype, None))


def snapshot(x: Tensor) -> Tensor:
    return apply1(SNAPSHOT, x, (x._layout.dtype, None))


def contiguous_copy(x: Tensor) -> Tensor:
    """A contiguous copy."""
    return apply1(COPY, x, (x._layout.dtype, _IN_ORDER[x._layout.ndim]))


def cast(x: Tensor, to: dtype) -> Tensor:
    return x if x._layout.dtype is to else apply1(COPY, x, (to, None))


def cast_or_warn(x: Tensor, to: dtype) -> Tensor:
    """A cast that the user has asked for. One in a rule takes the real part on purpose."""
    own = x._layout.dtype
    if own is to:
        return x
    if own.is_complex and drops_imaginary_part(own, to):
        caller = users_frame()
        message = f"converting {own.name} to {to.name} discards the imaginary part; use .real if that is meant"
        warnings.warn_explicit(
            message, UserWarning, caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__"),
            caller.f_globals.setdefault("__warningregistry__", {}),
        )  # fmt: skip
    return apply1(COPY, x, (to, None))


def full(layout: Layout, value: Number) -> Tensor:
    return apply0(FULL, value, layout)
