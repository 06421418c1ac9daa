"""Sorts the use of a primitive by how its higher derivatives are found. It reads only what primitives declare anyway.

The family belongs to the use and not to the primitive, since it depends on which operands *move*, that is, have
derivatives. `x @ w` is linear if only x moves, and bilinear if both do.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum, auto

from numtensor.core.mask_traits import DependenceKind
from numtensor.core.primitive import OUT, Plan, Primitive, Values
from numtensor.primitives.complex import MUL_CONJ
from numtensor.primitives.families.bilinear import BilinearPrimitive
from numtensor.primitives.families.complex import ComplexPointwise, Holomorphic
from numtensor.primitives.families.pointwise import Pointwise, flat
from numtensor.primitives.norms import KINK
from numtensor.primitives.pointwise import DIV, MUL, SQUARE
from numtensor.primitives.products import SumOfProducts
from numtensor.primitives.reductions import RECURRENCE
from numtensor.primitives.solvers import SOLVE, SOLVE_TRIANGULAR


class Family(Enum):
    LINEAR = auto()  # at least piecewise, so the first-order rule maps a derivative of any order
    PRODUCT = auto()  # of elements, or a sum of such
    QUOTIENT = auto()
    BILINEAR = auto()  # any other product
    SOLUTION = auto()  # of a linear system, whose matrix is the first operand
    POINTWISE = auto()  # the first-order rule multiplies by a slope
    KINK = auto()  # the term by which a norm says that it has no derivative at 0
    GENERAL = auto()


_PIECEWISE_LINEAR = (DependenceKind.LINEAR, DependenceKind.SELECTION, DependenceKind.WHERE)
_BY_PRIMITIVE: dict[Primitive | None, Family] = {
    **dict.fromkeys((MUL, MUL.on_complex, SQUARE, SQUARE.on_complex), Family.PRODUCT),
    **dict.fromkeys((DIV, DIV.on_complex), Family.QUOTIENT),
    MUL_CONJ: Family.BILINEAR,
    **dict.fromkeys((SOLVE, SOLVE_TRIANGULAR, RECURRENCE), Family.SOLUTION),
    KINK: Family.KINK,
}


def is_flat_in(primitive: Primitive, position: int) -> bool:
    """Whether the derivative by an operand is 0 everywhere, as that of `floor` is."""
    if not isinstance(primitive, Pointwise) or not primitive.partials:
        return False
    return primitive.partials[position] in (None, flat)


def _has_constant_jacobian(plan: Plan, moving: Collection[int]) -> bool:
    """A gradient is computed from the saved values alone. If none of them moves, neither does the Jacobian."""
    saves = plan.saves
    return not any(
        need == OUT or need in moving for position in moving if position < len(saves) for need in saves[position]
    )


def family_of(plan: Plan, moving: Collection[int]) -> Family:
    primitive = plan.primitive
    if primitive.dependence in _PIECEWISE_LINEAR or _has_constant_jacobian(plan, moving):
        return Family.LINEAR
    if isinstance(primitive, SumOfProducts):
        return Family.PRODUCT
    if primitive in _BY_PRIMITIVE:
        return _BY_PRIMITIVE[primitive]
    if isinstance(primitive, BilinearPrimitive):
        return Family.BILINEAR
    is_linear_over_reals_only = isinstance(primitive, ComplexPointwise) and not isinstance(primitive, Holomorphic)
    return Family.POINTWISE if isinstance(primitive, Pointwise) and not is_linear_over_reals_only else Family.GENERAL


def factors_of(plan: Plan, args: Values) -> list[tuple[float, int, int]]:
    """For each term of a PRODUCT, its weight and the positions of its two factors."""
    if isinstance(plan.primitive, SumOfProducts):
        return [(args[start], start + 1, start + 2) for start in plan.primitive.starts]
    return [(1, 0, len(args) - 1)]
