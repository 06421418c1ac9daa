"""Plans for cross_entropy and nll_loss. The operands are contiguous, and the weight may be a number for none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cpu.rows import checked
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, program
from numtensor.kernels.cpu.softmax import sets_along, stage_over
from numtensor.kernels.planning.sets import MOST_SETS, ClassLoss, LossWords

SAMPLE_WORK = 64  # as bytes moved
BACKWARD_BLOCKS = 4  # of softmax's, in one of the backward kernel


def _words(operands: Sequence[Any], loss: ClassLoss, only_counts: bool) -> LossWords:
    _, target, weight = operands[:3]
    has_labels = target.dtype is dtypes.int64
    flags = has_labels, isinstance(weight, Layout), loss.smooths or not has_labels, loss.takes_logits
    return LossWords._make([loss.ignored, *flags, loss.reduction != "none", 1 + len(operands), only_counts])


def _sums(scores: Layout, operands: Sequence[Any], loss: ClassLoss, only_counts: bool) -> tuple[list[Stage], int]:
    """The stages that leave the divisor in the scratch memory, and its bytes."""
    words = _words(operands, loss, only_counts)
    sets = sets_along(scores, loss.dim)
    work = SAMPLE_WORK * sets.outer * sets.inner
    if words.is_dense and not only_counts:
        work += scores.nbytes
    else:
        sets = sets._replace(per_block=MOST_SETS)
    sums = stage_over(sets, "class_losses.forward", scores, words, work)
    flags = loss.reduction == "mean", words.is_reduced and not only_counts
    total = Stage(cache.address("class_losses.total", scores.dtype.name), [words.scratch_place, sums.blocks, *flags])
    return [sums, total], 8 + 16 * sums.blocks


def _program(stages: list[Stage], out: Layout, operands: Sequence[Any], scratch: int, complain: Complain) -> Run:
    numbers = {1 + place: out.dtype for place, each in enumerate(operands) if not isinstance(each, Layout)}
    return checked(program(stages, numbers, scratch), complain)


def forward(out: Layout, operands: Sequence[Any], loss: ClassLoss, complain: Complain) -> Run:
    """run(out, scores, target, weight, smoothing)"""
    stages, scratch = _sums(operands[0], operands, loss, only_counts=False)
    return _program(stages, out, operands, scratch, complain)


def backward(out: Layout, operands: Sequence[Any], loss: ClassLoss, complain: Complain) -> Run:
    """run(out, scores, target, weight, smoothing, g). Only the gradient of logits reads the scores."""
    stages, scratch = _sums(out, operands, loss, only_counts=True)
    sets = sets_along(out, loss.dim)
    if sets.inner == 1:  # a block starts with whole vectors of samples, however few it has
        sets = sets._replace(per_block=min(BACKWARD_BLOCKS * sets.per_block, MOST_SETS))
    work = (3 if loss.takes_logits else 1) * out.nbytes + SAMPLE_WORK * sets.outer * sets.inner
    stages.append(stage_over(sets, "class_losses.backward", out, _words(operands, loss, False), work))
    return _program(stages, out, operands, scratch, complain)
