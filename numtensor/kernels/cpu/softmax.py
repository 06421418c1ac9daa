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
from numtensor.kernels.planning.sets import MEMORY_BYTES, MOST_SETS, Sets, SoftmaxWords

ROWS_BYTES = 8 << 10  # of a block
COLUMNS_BYTES = 128 << 10
LEAST_COLUMNS_BYTES = 256  # of a block's part of one row
FEW_LANES = 4  # for rows that are no longer, whose time goes into combining lanes
FEW_LANES_FROM = 4096  # such rows, from which they are worth compiling a kernel for
LEAST_FOLDS = 8  # rows that must be left after folding, for it to pay


def sets_along(array: Layout, dim: int) -> Sets:
    outer, length, inner = math.prod(array.shape[:dim]), array.shape[dim], math.prod(array.shape[dim + 1 :])
    size = array.dtype.itemsize
    if inner == 1:
        return Sets(outer, length, 1, min(ceil_div(ROWS_BYTES, length * size), MOST_SETS), 1)
    most = min(max(COLUMNS_BYTES // length, LEAST_COLUMNS_BYTES) // size, MOST_SETS)
    return Sets(outer, length, inner, evenly(inner, most, lanes_of(array.dtype)), 1)


def stage_over(sets: Sets, name: str, array: Layout, words: Sequence[int], work: int) -> Stage:
    """For a kernel that `native.sets.over_sets` builds."""
    lanes, row = lanes_of(array.dtype), sets.length if sets.inner == 1 else sets.inner * sets.fold
    if row <= FEW_LANES and sets.outer >= FEW_LANES_FROM:
        lanes = min(lanes, FEW_LANES)
    kernel = cache.address(name, array.dtype.name, lanes, int(sets.inner == 1))
    blocks = (
        ceil_div(sets.outer, sets.per_block) if sets.inner == 1 else sets.outer * ceil_div(sets.inner, sets.per_block)
    )
    return Stage(kernel, [workspace.KEY, MEMORY_BYTES, *sets, *words], blocks, work)


def _folded(sets: Sets, lanes: int) -> Sets:
    if not 1 < sets.inner < 4 * lanes or sets.per_block < sets.inner:
        return sets
    fold = lanes // math.gcd(sets.inner, lanes)
    fold *= ceil_div(4 * lanes, fold * sets.inner)  # so that no sum waits for the one of the row before
    return sets._replace(fold=fold) if sets.length >= LEAST_FOLDS * fold else sets


def _along(name: str, out: Layout, operands: Sequence[Layout], logarithmic: bool, later: int) -> Run:
    if not out.numel:
        return program([])
    sets = _folded(sets_along(out, out.ndim - 1 - later), lanes_of(out.dtype))
    stages, places, scratch = staging.contiguous(operands, 1 + len(operands))
    words = SoftmaxWords(int(logarithmic), *places[:2], *places[-2:])
    work = 3 * out.nbytes + 64 * out.numel // sets.length
    return program([*stages, stage_over(sets, f"softmax.{name}", out, words, work)], scratch=scratch)


def softmax(out: Layout, source: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, source) along the dim that has `later` dims after it, into a contiguous `out`."""
    return _along("forward", out, [source], logarithmic, later)


def backward(out: Layout, g: Layout, y: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, g, y) gives the gradient by the source of `softmax`, whose result was y."""
    return _along("backward", out, [g, y], logarithmic, later)
