"""Composites for the functions of a matrix whose first-order rules multiply the size of their operand at each order."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from numtensor.base.layout import Ints
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.tensors import can_read
from numtensor.interop.exchange import peek
from numtensor.primitives.decompositions.functions import MATRIX_EXP
from numtensor.primitives.decompositions.packed import identity
from numtensor.primitives.indexing import positions
from numtensor.primitives.linalg import matmul
from numtensor.primitives.pointwise import where
from numtensor.primitives.products import Term, sum_of_products
from numtensor.primitives.solvers import COFACTORS, DET
from numtensor.primitives.views import detach, narrow, reshape

LOW_ORDER = 3  # up to which those rules are still the cheaper way
LARGEST_EXPANDED = 10  # rows of a determinant, whose expansion has 2 ** rows minors
_DEGREE, _SPARE_SQUARINGS, _MOST_SQUARINGS = 12, 3, 48  # the polynomial sees a norm of at most 1/8


def _expanded(a: Tensor) -> Tensor:
    """Laplace's expansion of the determinant, with each minor once. It divides by nothing, so `a` may be singular."""
    dim, size = a._layout.ndim - 2, a._layout.shape[-1]
    minors: dict[Ints, Tensor] = {}  # of the first rows, by their columns
    for last in range(size):
        row = narrow(a, dim, last, None)
        entries = [narrow(row, dim, column, None) for column in range(size)]
        for columns in itertools.combinations(range(size), last + 1):
            terms = [
                Term((-1) ** (last - k), entries[column], minors.get(columns[:k] + columns[k + 1 :], 1.0))
                for k, column in enumerate(columns)
            ]
            minors[columns] = sum_of_products(terms)
    return minors[tuple(range(size))]


def _det(plan: Plan, args: Values) -> Tensor:
    return _expanded(args[0])


def _cofactors(plan: Plan, args: Values) -> Tensor:
    """Cofactor (i, j) is the determinant with unit vector j in the place of row i."""
    *stack, size, _ = plan.layout.shape
    each = plan.layout.resized((size,) * 4)
    i, j, row, column = (positions(each, dim) for dim in range(4))
    units = (j == column).to(plan.layout.dtype)
    return _expanded(where(i == row, units, reshape(args[0], (*stack, 1, 1, size, size))))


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


def matrix_composite_for(plan: Plan, order: int) -> Callable[[Plan, Values], Tensor] | None:
    if order <= LOW_ORDER or plan.primitive not in (MATRIX_EXP, DET, COFACTORS) or not plan.operands[0].numel:
        return None
    if plan.primitive is MATRIX_EXP:
        return _matrix_exp
    if plan.operands[0].shape[-1] > LARGEST_EXPANDED:
        return None
    return _det if plan.primitive is DET else _cofactors
