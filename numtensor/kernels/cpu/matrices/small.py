"""Plans for our own kernels: those with a small matrix in each lane of a vector, and `native.qr_algorithm`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import registers
from numtensor.kernels.planning.factors import Factor, packing

# A kernel with one busy lane still beats a call of LAPACK, up to this many elements.
FEW_ELEMENTS = 100
# Beyond these many real numbers in a matrix, for each lane of a vector, LAPACK is faster.
MOST_NUMBERS_BY_LANE = {"jacobi": 320, "elimination": 320}
# Where the QR algorithm applies, it overtakes Jacobi's beyond this many elements for each lane. LAPACK overtakes it in
# turn when a matrix outgrows the cache.
MOST_ELEMENTS_BY_LANE = 72
MOST_CACHED_ELEMENTS = 280**2


class _Stack(NamedTuple):
    """Where a kernel finds the matrices of a stack: an argument's position, and then counts of elements."""

    argument: int
    offset: int
    step: int
    row_step: int
    column_step: int

    def transposed(self) -> _Stack:
        return self._replace(row_step=self.column_step, column_step=self.row_step)


def _matrices(argument: int, layout: Layout) -> _Stack | None:
    """None if no one stride leads from matrix to matrix."""
    leading = collapse(zip(layout.shape[:-2], layout.strides)) or [(1, 0)]
    return _Stack(argument, 0, leading[0][1], *layout.strides[-2:]) if len(leading) == 1 else None


def _packed(argument: int, layout: Layout, factors: Sequence[Factor]) -> list[_Stack | None]:
    whole = _matrices(argument, layout.restrided((*layout.shape, 1), (*layout.strides, 0)))
    if whole is None or (whole.row_step != 1 and layout.shape[-1] > 1):
        return [None]
    return [_Stack(argument, factor.start, whole.step, 1, factor.shape[0]) for factor in factors]


def plan(name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run | None:
    """A program that gives a status for what it leaves to LAPACK, such as a NaN. None if LAPACK is quicker."""
    *leading, rows, columns = operands[0].shape
    source = _matrices(1, operands[0])
    option = 0
    if name in ("eigh", "svd"):
        kernel = f"jacobi.{name}"
        option = int(options[0])
        stacks = [source, *_packed(0, out, packing(name, rows, columns, True))]
    elif name == "lu" and rows == columns and options == (True, False):
        kernel = "elimination.lu"
        stacks = [source, *_packed(0, out, packing(name, rows, rows, 0))]
    elif name == "cholesky":
        kernel = "elimination.cholesky"
        stacks = [source, _matrices(0, out)]
    elif name in ("solve", "inverse"):
        kernel = "elimination.solve"
        option = 2 if name == "inverse" else int(options[0])
        columns = out.shape[-1]
        factors, *pivots = _packed(len(operands), operands[-1], packing("lu", rows, rows, 0))
        if factors and option == 1:
            factors = factors.transposed()
        stacks = [factors, *pivots, _matrices(2, operands[1]) if name == "solve" else factors, _matrices(0, out)]
    else:
        return None

    vector_bytes = registers()[0]
    lanes = vector_bytes // out.dtype.to_real().itemsize
    parts = 2 if out.dtype.is_complex else 1
    count = math.prod(leading)
    width = operands[0].shape[-1]
    is_small = rows * width * parts <= lanes * MOST_NUMBERS_BY_LANE[kernel.partition(".")[0]]
    fills_lanes = 2 * count >= lanes or rows * max(width, columns) * parts <= FEW_ELEMENTS
    if None in stacks:
        return None
    words = [count, rows, columns, option]
    for argument, *counts in filter(None, stacks):
        words += [argument, *(each * out.dtype.itemsize for each in counts)]
    has_real_vectors = name in ("eigh", "svd") and option and parts == 1
    suits_lanes = fills_lanes and (rows * width <= lanes * MOST_ELEMENTS_BY_LANE if has_real_vectors else is_small)
    if suits_lanes:
        memory = (rows + 1) * (2 * width + 4) * parts * vector_bytes  # two matrices and four vectors are enough
        blocks = ceil_div(count, lanes)
    elif has_real_vectors and rows * width <= MOST_CACHED_ELEMENTS:
        kernel = f"qr_algorithm.{name}"
        long_row, short_row = ((ceil_div(length, lanes) + 1) * vector_bytes for length in (rows, width))
        memory = (2 * width + 1) * long_row + 16 * width + (2 * width * short_row if name == "svd" else 0)
        blocks = count
    else:
        return None
    work = blocks * memory * max(width, columns) * (8 if name in ("eigh", "svd") else 1) // 2
    return program([Stage(cache.address(kernel, out.dtype.name, lanes), [memory, *words], blocks, work)])
