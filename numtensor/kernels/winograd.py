"""Winograd's method: a tile of 4 x 4 responses to 3 x 3 taps from 36 products in place of 144.

Along one dim, a response and the taps are polynomials whose product has 6 coefficients, one for each pixel under the
tile. That product follows from its values at 6 points. So each of the three tensors has a matrix that takes a patch
to its 6 x 6 *spectrum*, as `matrix @ patch @ matrix.T`. The spectrum of any one of them is the elementwise product of
the other two, and `matrix.T @ spectrum @ matrix` takes it back.
"""

from __future__ import annotations

import math

from numpy.polynomial.polynomial import polyfromroots

from numtensor.kernels.windows import IMAGE, RESPONSE, WEIGHT

TILE, TAPS = 4, 3
SIDE = TILE + TAPS - 1  # of a spectrum, and of the pixels under a tile
PATCH_SIDES = {IMAGE: SIDE, WEIGHT: TAPS, RESPONSE: TILE}
# The sixth is infinity. These lose fewer digits than the usual 0, ±1 and ±2, and their products are exact in float32.
POINTS = 0.0, 0.625, -0.625, 1.5, -1.5


def matrix(role: int) -> list[list[float]]:
    """A row for each point, and a column for each element of a patch."""
    side, rows = PATCH_SIDES[role], []
    for point in POINTS:
        others = [each for each in POINTS if each != point]
        if role == IMAGE:  # Lagrange's polynomial for the point, whose denominator goes to the weight
            rows.append([*polyfromroots(others).tolist(), 0.0])
        else:
            denominator = math.prod(point - each for each in others) if role == WEIGHT else 1
            rows.append([point**power / denominator for power in range(side)])
    at_infinity = polyfromroots(POINTS).tolist() if role == IMAGE else [0.0] * (side - 1) + [1.0]
    return [*rows, at_infinity]
