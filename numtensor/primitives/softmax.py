"""softmax and log_softmax.

params: how many dims come after the one that they work along, or None for the last.
"""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.primitive import OUT, Plan, Primitive, Values, backend_of
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.pointwise import EXP, LOG
from numtensor.primitives.reductions import AMAX, SUM
from numtensor.primitives.rule_helpers import all_batched, sum_of_terms
from numtensor.primitives.views import detach


def _row_sums(x: Tensor, later_dims: int | None) -> Tensor:
    return apply1(SUM, x, ((x._layout.ndim - 1 - (later_dims or 0),), True))


class SoftmaxForward(Primitive):
    dependence = DependenceKind.SOFTMAX
    saves = ((OUT,),)

    def layout(self, operands: Values, params: int | None) -> Layout:
        return operands[0].resized(operands[0].shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int | None) -> Run:
        return backend.softmax.planners(out.dtype).softmax(out, operands[0], self is LOG_SOFTMAX, params or 0)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (self.jvp(plan, (g,), (), saved[OUT]),)  # the Jacobian is symmetric

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return apply2(SOFTMAX_BACKWARD, tangents[0], out, plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return apply1(self, args[0], plan.params)


class LogSoftmaxForward(SoftmaxForward):
    layer_role = LayerRole.PART

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (apply2(LOG_SOFTMAX_BACKWARD, g, saved[OUT], plan.params),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return tangents[0] - _row_sums(tangents[0] * apply1(EXP, out), plan.params)


class SoftmaxBackward(Primitive):
    """(g, y): (g - sum(g * y)) * y"""

    dependence = DependenceKind.SOFTMAX
    saves = ((1,), (0, 1))

    def layout(self, operands: Values, params: int | None) -> Layout:
        g, y = operands
        if (g.shape, g.dtype) != (y.shape, y.dtype):
            raise RuntimeError(f"{self.name}: a gradient like {g} does not fit a result like {y}")
        return g.resized(g.shape)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: int | None) -> Run:
        planners = backend.softmax.planners(out.dtype)
        return planners.backward(out, operands[0], operands[1], self is LOG_SOFTMAX_BACKWARD, params or 0)

    def vjp(self, plan: Plan, h: Tensor, saved: Values, wanted: Values) -> Values:
        g, y = saved[:2]
        later_dims = plan.params
        by_y = wanted[1] and h * (g - _row_sums(g * y, later_dims)) - g * _row_sums(h * y, later_dims)
        return wanted[0] and apply2(self, h, y, later_dims), by_y

    def _along_y(self, tangent: Tensor, g: Tensor, y: Tensor, later_dims: int | None) -> Tensor:
        return tangent * (g - _row_sums(g * y, later_dims)) - y * _row_sums(g * tangent, later_dims)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        g, y = args
        dg, dy = tangents
        return sum_of_terms(
            None if dg is None else apply2(self, dg, y, plan.params),
            None if dy is None else self._along_y(dy, g, y, plan.params),
        )

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        g, y = all_batched(args, batched, size)
        return apply2(self, g, y, plan.params)


class LogSoftmaxBackward(SoftmaxBackward):
    """(g, y): g - exp(y) * sum(g)"""

    def vjp(self, plan: Plan, h: Tensor, saved: Values, wanted: Values) -> Values:
        weighted = h * apply1(EXP, saved[1])
        by_g = wanted[0] and h - _row_sums(weighted, plan.params)
        return by_g, wanted[1] and weighted * -_row_sums(saved[0], plan.params)

    def _along_y(self, tangent: Tensor, g: Tensor, y: Tensor, later_dims: int | None) -> Tensor:
        return tangent * apply1(EXP, y) * -_row_sums(g, later_dims)


SOFTMAX = SoftmaxForward("softmax")
LOG_SOFTMAX = LogSoftmaxForward("log_softmax")
SOFTMAX_BACKWARD = SoftmaxBackward("softmax_backward")
LOG_SOFTMAX_BACKWARD = LogSoftmaxBackward("log_softmax_backward")


def composite_softmax(x: Tensor, dims: Ints, logarithmic: bool) -> Tensor:
    # The result does not depend on the peak, which only keeps exp from overflowing.
    x = x - apply1(AMAX, detach(x), (dims, True)) if x._layout.numel else clone(x)
    weights = apply1(EXP, x)
    total = apply1(SUM, weights, (dims, True))
    return x - apply1(LOG, total) if logarithmic else weights / total


def softmax_along(x: Tensor, dim: int, logarithmic: bool) -> Tensor:
    element = x._layout.dtype
    if element.is_half:
        return cast(softmax_along(cast(x, element.compute), dim, logarithmic), element)
    later_dims = x._layout.ndim - 1 - dim
    if later_dims >= 0 and element in backend_of(x).softmax.dtypes:
        return apply1(LOG_SOFTMAX if logarithmic else SOFTMAX, x, later_dims or None)
    return composite_softmax(x, (dim,) if x._layout.ndim else (), logarithmic)
