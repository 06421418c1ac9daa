"""Integrals by rules of 32 points, whose loop runs on vectors.

An integrand that keeps its sign gives a small relative error, where a series or a recurrence would cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.kernels.scalar.elementary import Table
from numtensor.kernels.scalar.instructions import pick
from numtensor.kernels.scalar.jitable import jitable, primitive
from numtensor.kernels.scalar.special.mapping import subroutine

NODES, WEIGHTS = "nodes", "weights"
POINTS = 32

# fmt: off
# The rules are for the interval from 0 to 1. This one is exact for exp(-75 t) and exp(-60 t**2), to the last digit.
GAUSS_LEGENDRE: Table = {
    NODES: (0.0013680690752592183, 0.007194244227365833, 0.017618872206246784, 0.03254696203113015, 0.05183942211697394,
            0.07531619313371501, 0.1027581020160288, 0.13390894062985517, 0.1684778665348924, 0.20614212137961885,
            0.2465500455338853, 0.2893243619346823, 0.33406569885893617, 0.38035631887393145, 0.42776401920860174,
            0.4758461671561308, 0.5241538328438692, 0.5722359807913983, 0.6196436811260685, 0.6659343011410638,
            0.7106756380653176, 0.7534499544661147, 0.7938578786203812, 0.8315221334651076, 0.8660910593701449,
            0.8972418979839712, 0.9246838068662849, 0.9481605778830261, 0.9674530379688698, 0.9823811277937532,
            0.9928057557726342, 0.9986319309247408),
    WEIGHTS: (0.003509305004735048, 0.008137197365452835, 0.01269603265463103, 0.017136931456510716,
              0.02141794901111334, 0.025499029631188087, 0.029342046739267772, 0.032911111388180925,
              0.03617289705442425, 0.039096947893535156, 0.041655962113473374, 0.043826046502201906,
              0.045586939347881945, 0.04692219954040228, 0.04781936003963743, 0.0482700442573639, 0.0482700442573639,
              0.04781936003963743, 0.04692219954040228, 0.045586939347881945, 0.043826046502201906,
              0.041655962113473374, 0.039096947893535156, 0.03617289705442425, 0.032911111388180925,
              0.029342046739267772, 0.025499029631188087, 0.02141794901111334, 0.017136931456510716,
              0.01269603265463103, 0.008137197365452835, 0.003509305004735048),
}
# fmt: on
# This one converges faster still if the integrand is even about both ends, or about one and negligible at the other.
MIDPOINTS = {NODES: tuple((k + 0.5) / POINTS for k in range(POINTS)), WEIGHTS: (1 / POINTS,) * POINTS}

# A sum that LLVM may split over the lanes of a vector.
_accumulate = primitive(
    lambda a, b: a(a, a), lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"]), lambda a, b: a + b
)


def integral_of(integrand: Callable[[float, Any], float], rule: Table) -> Callable[[float, float, Any], float]:
    """The integral of `integrand(t, parameters)` from `start` to `start + width`. The integrand must not branch."""
    nodes, weights = np.array(rule[NODES]), np.array(rule[WEIGHTS])

    @subroutine
    def integral(start: float, width: float, parameters: Any) -> float:
        total = 0.0
        for k in range(POINTS):
            total = _accumulate(total, weights[k] * integrand(start + width * nodes[k], parameters))
        return total * width

    return integral


@jitable
def small_power(x: float, n: int) -> float:
    """x ** n with no loop, for n below 32. It is NaN for others, which only a 32nd derivative would ask for."""
    square = x * x
    fourth = square * square
    eighth = fourth * fourth
    low = pick(n & 1 != 0, x, 1.0) * pick(n & 2 != 0, square, 1.0) * pick(n & 4 != 0, fourth, 1.0)
    return low * pick(n & 8 != 0, eighth, 1.0) * pick(n & 16 != 0, eighth * eighth, 1.0) * pick(n < 32, 1.0, np.nan)
