"""The three matrices of Winograd's method, which gives `tile` outputs of a filter with `taps` taps in few products.

With n = tile + taps - 1, the filter, n inputs and the outputs each have a matrix that takes them to n *points*. There
the convolution is an elementwise product, and the transpose of the third tensor's matrix brings that back. This is the
product of two polynomials by interpolation, transposed. In two dims each matrix is applied along both.
"""

from __future__ import annotations

import math
from fractions import Fraction

from numtensor.kernels.planning.windows import IMAGE, WEIGHT

Matrix = list[list[Fraction]]
# Where the polynomials are evaluated, besides at infinity. Pairs whose product is near 1 lose the fewest digits, and
# these have short binary expansions, so only the weight's matrix is rounded.
_PLACES = {4: "0 1 -1", 5: "0 1 -1 1/2", 6: "0 5/8 -5/8 3/2 -3/2"}


def _with_roots(roots: list[Fraction], length: int) -> list[Fraction]:
    """The coefficients of the product of all (x - root), from the constant one up."""
    coefficients = [Fraction(1)] + [Fraction(0)] * (length - 1)
    for root in roots:
        coefficients = [lower - root * own for lower, own in zip([Fraction(0), *coefficients], coefficients)]
    return coefficients


def to_points(role: int, tile: int, taps: int) -> Matrix:
    """A row for each point, and a column for each element of the tensor with this role."""
    points = tile + taps - 1
    places = [Fraction(place) for place in _PLACES[points].split()]
    others = [[other for other in places if other != place] for place in places]
    if role == IMAGE:
        return [_with_roots(roots, points) for roots in (*others, places)]
    length = taps if role == WEIGHT else tile
    rows = [[place**power for power in range(length)] for place in places]
    if role == WEIGHT:
        divisors = [math.prod(place - root for root in roots) for place, roots in zip(places, others)]
        rows = [[entry / divisor for entry in row] for row, divisor in zip(rows, divisors)]
    return [*rows, [Fraction(power == length - 1) for power in range(length)]]
