"""Composites for the functions of a matrix whose first-order rules multiply the size of their operand at each order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.tensors import can_read
from numtensor.interop.exchange import peek
from numtensor.primitives.decompositions.functions import MATRIX_EXP
from numtensor.primitives.decompositions.packed import identity
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.solvers import COFACTORS, DET
from numtensor.primitives.views import detach
from numtensor.transforms.taylor.determinants import SPARE_ORDERS, by_elimination, by_minors

LOW_ORDER = 3  # up to which those rules are still the cheaper way
LARGEST_EXPANDED = 10  # rows of a determinant, whose expansion has 2 ** rows minors
_DEGREE, _SPARE_SQUARINGS, _MOST_SQUARINGS = 12, 3, 48  # the polynomial sees a norm of at most 1/8


def _matrix_exp(plan: Plan, args: Values) -> Tensor:
    """Scaling and squaring."""
    norms = detach(args[0]).abs().sum(-1, True).amax(-2, True)
    squarings = (norms.log2().ceil().nan_to_num(0).clamp_min(0) + _SPARE_SQUARINGS).clamp_max(_MOST_SQUARINGS)
    small, ones = args[0] / squarings.exp2(), identity(plan.layout)
    power = ones + small / _DEGREE
    for degree in range(_DEGREE - 1, 0, -1):
        power = ones + matmul(small, power) / degree
    for done in range(int(peek(squarings)[0].max(initial=0)) if can_read(plan.layout) else _MOST_SQUARINGS):
        power = where(squarings > done, matmul(power, power), power)
    return power


def matrix_composite_for(plan: Plan, order: int) -> Callable[[Plan, Values], Tensor | None] | None:
    if plan.primitive not in (MATRIX_EXP, DET, COFACTORS) or not plan.operands[0].numel:
        return None
    if plan.primitive is not MATRIX_EXP and plan.operands[0].shape[-1] > max(LARGEST_EXPANDED, order + SPARE_ORDERS):
        return partial(by_elimination, order=order)
    if order <= LOW_ORDER:
        return None
    return _matrix_exp if plan.primitive is MATRIX_EXP else by_minors
