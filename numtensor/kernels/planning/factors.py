"""How the factors of a decomposition share one result, and which of the possible eigenvectors is returned."""

from __future__ import annotations

import math
from typing import NamedTuple

from numtensor.base.layout import Ints

# An eigenvector or a right singular vector of length n has a *leading entry*, which is made real and positive. It is
# the one at the index i with the largest |v[i]| ** 2 * (PREFERENCE * n - i). The weights decide between entries of one
# size, as in (1, -1) / sqrt(2), where rounding would otherwise choose the sign.
PREFERENCE = 16


class Factor(NamedTuple):
    """A vector, or a matrix that is stored by columns as LAPACK has it."""

    shape: Ints
    start: int

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


def packing(name: str, rows: int, columns: int, option: bool | int) -> list[Factor]:
    """The factors of one matrix, which follow each other along the last dim. All have one dtype, even the pivots."""
    least = min(rows, columns)
    shapes: list[Ints]
    if name in ("eigh", "eig"):  # the option: whether there are vectors
        shapes = [(rows,), (rows, rows)] if option else [(rows,)]
    elif name == "svd":  # S, U and Vh of a tall matrix, with the same option
        shapes = [(columns,), (rows, columns), (columns, columns)] if option else [(columns,)]
    elif name == "qr":  # R and Q. The option: how many columns Q has.
        shapes = [(least, columns), (rows, option)]
    else:  # LU, LDL or reflectors in the matrix's place, and their pivots or scales
        shapes = [(rows, columns), (least,)]
    factors: list[Factor] = []
    for shape in shapes:
        factors.append(Factor(shape, factors[-1].stop if factors else 0))
    return factors
