"""softmax and log_softmax: one kernel along the last dim, and composites along the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.core.dispatch import apply1
from numtensor.core.primitive import OUT, Plan, Primitive, Run, Values, has_kernel
from numtensor.core.tensor import Tensor
from numtensor.layout import Ints, Layout
from numtensor.primitives.pointwise import EXP, LOG
from numtensor.primitives.reductions import AMAX, SUM
from numtensor.primitives.views import clone, detach


def _total(x: Tensor) -> Tensor:
    return apply1(SUM, x, ((x._layout.ndim - 1,), True))


class Softmax(Primitive):
    saves = ((OUT,),)

    def layout(self, operands: Values, params: None) -> Layout:
        return operands[0].resized(operands[0].shape)

    def kernel(self, backend: Any, out: Layout, operands: Values, params: None) -> Run:
        return backend.softmax.softmax(out, operands[0], self is LOG_SOFTMAX)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (self.jvp(plan, (g,), (), saved[OUT]),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return (tangents[0] - _total(tangents[0] * out)) * out

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0])


class LogSoftmax(Softmax):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (g - apply1(EXP, saved[OUT]) * _total(g),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0] - _total(tangents[0] * apply1(EXP, out))


SOFTMAX, LOG_SOFTMAX = Softmax("softmax"), LogSoftmax("log_softmax")


def composite_softmax(x: Tensor, dims: Ints, logarithmic: bool) -> Tensor:
    # The result does not depend on the peak, which only keeps exp from overflowing.
    x = x - apply1(AMAX, detach(x), (dims, True)) if x._layout.numel else clone(x)
    weights = apply1(EXP, x)
    total = apply1(SUM, weights, (dims, True))
    return x - apply1(LOG, total) if logarithmic else weights / total


def softmax_along(x: Tensor, dim: int, logarithmic: bool) -> Tensor:
    if dim == x._layout.ndim - 1 and has_kernel("softmax", x):
        return apply1(LOG_SOFTMAX if logarithmic else SOFTMAX, x)
    return composite_softmax(x, (dim,) if x._layout.ndim else (), logarithmic)
