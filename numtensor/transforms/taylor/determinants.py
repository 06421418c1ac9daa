"""Composites for a determinant and its cofactors. They hold for singular matrices too, unlike det(a) * inv(a)."""

from __future__ import annotations

import itertools

from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply1
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import is_staging, state, switched
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import peek
from numtensor.primitives.indexing import ASSUME, StaleTraceError, positions
from numtensor.primitives.pointwise import where
from numtensor.primitives.products import Term, sum_of_products
from numtensor.primitives.solvers import DET, cofactors, constant_lu
from numtensor.primitives.views import detach, narrow, reshape

SPARE_ORDERS = 2  # for the transforms further out, such as a gradient by the weights
_DOMINANT = {4: 2.0**-11, 8: 2.0**-26}  # the root of the precision, by the bytes of a real number
_STALE = "a determinant's matrix has a lower rank than when its derivatives were traced; trace it again"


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


def by_minors(plan: Plan, args: Values) -> Tensor:
    """For small matrices. Cofactor (i, j) is the determinant with unit vector j in the place of row i."""
    if plan.primitive is DET:
        return _expanded(args[0])
    *stack, size, _ = plan.layout.shape
    each = plan.layout.resized((size,) * 4)
    i, j, row, column = (positions(each, dim) for dim in range(4))
    units = (j == column).to(plan.layout.dtype)
    return _expanded(where(i == row, units, reshape(args[0], (*stack, 1, 1, size, size))))


def _scales(a: Tensor, dim: int) -> Tensor:
    largest = a.abs().amax(dim, True)
    return where(largest == 0, 1, largest)


def _corner_size(singular_values: Tensor, order: int) -> int:
    """Derivatives up to one order above it lose no digits to small singular values."""
    is_small = singular_values <= singular_values[..., :1] * _DOMINANT[singular_values._layout.dtype.itemsize]
    deficiency = is_small.sum(-1)
    with switched(observers=()):
        size = int(peek(deficiency)[0].max(initial=order + SPARE_ORDERS))
    if any(observer.traces for observer in state.observers):
        apply1(ASSUME, deficiency, (0, size + 1, StaleTraceError, _STALE))
    return size


def by_elimination(plan: Plan, args: Values, order: int) -> Tensor | None:
    """For large matrices. It gives None if it cannot read their rank, or if that is 0.

    Constant factors on both sides bring the matrix to [[head, right], [below, tail]], with the small singular values in
    the tail. The head is then safe to invert, and leaves the determinant of a small corner:

        det(head) * det(tail - below @ inv(head) @ right)
    """
    if is_staging() or plan.layout.device == "meta":
        return None
    fixed = detach(args[0])
    fixed = where(fixed.isfinite(), fixed, 0)
    rows = _scales(fixed, -1)  # or the SVD would lose the rows and columns that are merely small
    columns = _scales(fixed / rows, -2)
    u, singular_values, v = (fixed / rows / columns).svd()
    split = fixed._layout.shape[-1] - _corner_size(singular_values, order)
    if not split:
        return None
    from_left, from_right = u.mH / rows.mT, v / columns.mT
    turned = from_left @ args[0] @ from_right
    head, right = turned[..., :split, :split], turned[..., :split, split:]
    below, tail = turned[..., split:, :split], turned[..., split:, split:]

    sign, logarithm = head.slogdet()
    logarithm = logarithm + (rows.mT.log() + columns.log()).sum((-2, -1))
    factor = sign * u.det() * v.mH.det() * logarithm.exp()
    inverse = head.inverse()
    multipliers = below @ inverse
    corner = tail - multipliers @ right
    if plan.primitive is DET:
        return factor * corner.det()

    # The inverse by blocks, times the determinant, which cancels the inverse of the corner.
    to_head, from_head = from_right[..., :split] @ inverse, from_left[..., :split, :]
    to_corner = from_right[..., split:] - to_head @ right
    from_corner = from_left[..., split:, :] - multipliers @ from_head
    through_corner = to_corner @ cofactors(corner, constant_lu(corner)).mT @ from_corner
    adjugate = corner.det()[..., None, None] * (to_head @ from_head) + through_corner
    return factor[..., None, None] * adjugate.mT
