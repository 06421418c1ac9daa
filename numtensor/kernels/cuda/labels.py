"""Plans for taking each sample's score at its label, and for the transpose. Results are contiguous."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime.faults import checked
from numtensor.kernels.cuda.runtime.program import for_each, walk

LOSSES = "cross_entropy", "nll_loss"


def _mover(scores: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, picks: bool) -> Run:
    """run(site, out, source, labels)"""
    rows = scores.strides[:dim] + scores.strides[dim + 1 :]
    places = walk(zip(labels.shape, rows, values.strides, labels.strides), 3)
    kernel = ("labels.move", scores.dtype.name)
    return for_each(kernel, labels.numel, places, scores.shape[dim], scores.strides[dim], ignored, negates, picks)


def pick(out: Layout, scores: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain) -> Run:
    """run(out, scores, labels)"""
    return checked(_mover(scores, out, labels, dim, ignored, negates, picks=True), complain, usual_ops=LOSSES)


def place(
    out: Layout, values: Layout, labels: Layout, dim: int, ignored: int, negates: bool, complain: Complain
) -> Run:
    """run(out, values, labels)"""
    fill = copy(out, None)
    move = checked(_mover(out, values, labels, dim, ignored, negates, picks=False), complain, usual_ops=LOSSES)

    def run(target: int, source: int, indices: int) -> None:
        fill(target, 0)
        move(target, source, indices)

    return run
