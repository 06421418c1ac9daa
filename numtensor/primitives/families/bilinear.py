"""Products: primitives of two operands that are linear in each."""

from __future__ import annotations

from numtensor.core.dispatch import apply2
from numtensor.core.primitive import Plan, Primitive, Values
from numtensor.core.tensor import Tensor


class BilinearPrimitive(Primitive):
    """With one operand held fixed it is a linear map of the other. A subclass gives the transposes of those two maps.

    Both modes follow. For the matrix product `a @ b` the transposes are `g @ b.mT` and `a.mT @ g`, which are the
    gradients, and the tangent is `da @ b + a @ db`.
    """

    saves = ((1,), (0,))

    def transpose_first(self, plan: Plan, g: Tensor, b: Tensor) -> Tensor:
        """The transpose of `a -> op(a, b)`, applied to `g`."""
        raise NotImplementedError

    def transpose_second(self, plan: Plan, g: Tensor, a: Tensor) -> Tensor:
        """The transpose of `b -> op(a, b)`, applied to `g`."""
        raise NotImplementedError

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return (
            wanted[0] and self.transpose_first(plan, g, saved[1]),
            wanted[1] and self.transpose_second(plan, g, saved[0]),
        )

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        a, b = args
        da, db = tangents
        if db is None:
            return apply2(self, da, b, plan.params)
        if da is None:
            return apply2(self, a, db, plan.params)
        return apply2(self, da, b, plan.params) + apply2(self, a, db, plan.params)
