"""Plans for softmax, log_softmax and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.cpu.tiling import evenly, lanes_of
from numtensor.kernels.planning.softmax import MEMORY_BYTES, MOST_SETS, Words

ROWS_BYTES = 8 << 10  # of a block
COLUMNS_BYTES = 128 << 10
LEAST_COLUMNS_BYTES = 512  # of a block's part of one row


def _along(name: str, out: Layout, operands: Sequence[Layout], logarithmic: bool, later: int) -> Run:
    if not out.numel:
        return program([])
    dim = out.ndim - 1 - later
    outer, length, inner = math.prod(out.shape[:dim]), out.shape[dim], math.prod(out.shape[dim + 1 :])
    size, lanes = out.dtype.itemsize, lanes_of(out.dtype)
    if inner == 1:
        sets = min(ceil_div(ROWS_BYTES, length * size), MOST_SETS)
        blocks = ceil_div(outer, sets)
    else:
        sets = evenly(inner, min(max(COLUMNS_BYTES // length, LEAST_COLUMNS_BYTES) // size, MOST_SETS), lanes)
        blocks = outer * ceil_div(inner, sets)
    stages, places, scratch = staging.contiguous(operands, 1 + len(operands))
    words = Words(outer, length, inner, sets, int(logarithmic), *places[:2], *places[-2:])
    kernel = cache.address(f"softmax.{name}", out.dtype.name, lanes, int(inner == 1))
    stage = Stage(kernel, [workspace.KEY, MEMORY_BYTES, *words], blocks, 3 * out.nbytes)
    return program([*stages, stage], scratch=scratch)


def softmax(out: Layout, source: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, source) along the dim that has `later` dims after it, into a contiguous `out`."""
    return _along("forward", out, [source], logarithmic, later)


def backward(out: Layout, g: Layout, y: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, g, y) gives the gradient by the source of `softmax`, whose result was y."""
    return _along("backward", out, [g, y], logarithmic, later)
