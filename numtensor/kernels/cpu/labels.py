"""Plans for taking each sample's score at its label, and for the transpose. Results are contiguous."""

from __future__ import annotations

from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cpu.rows import BLOCK, checked, walk
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

CLEARED_BYTES = 32 << 10  # in a block
COST = 32  # of a sample, whose score is in a cache line of its own


def _moves(
    scores: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, places: Ints
) -> list[Stage]:
    """`places` has those of the three operands among the addresses. The one at 0 is written."""
    first_class = scores.restrided(labels.shape, scores.strides[:dim] + scores.strides[dim + 1 :])
    rows = walk((first_class, values, labels), None)
    stride = scores.strides[dim] * scores.dtype.itemsize
    extras = scores.shape[dim], stride, ignored, -1 if negates else 1, int(places[0] != 0)
    body = cache.address("labels.move", scores.dtype.name)
    parts = rows.in_strips(BLOCK // 4) if rows.row[0] > BLOCK else [rows]
    return [stage for part in parts for stage in part.stages(body, extras, places, cost=COST)]


def pick(out: Layout, scores: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain) -> Run:
    """run(out, scores, labels)"""
    return checked(program(_moves(scores, out, labels, dim, ignored, negates, (1, 0, 2))), complain)


def place(
    out: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
) -> Run:
    """run(out, values, labels)"""
    blocks = ceil_div(out.nbytes, CLEARED_BYTES)
    clear = Stage(cache.address("labels.clear"), (out.nbytes, CLEARED_BYTES), blocks, out.nbytes)
    return checked(program([clear, *_moves(out, values, labels, dim, ignored, negates, (0, 1, 2))]), complain)
