"""What the CPU's planners of softmax and of the losses over classes tell their kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

MOST_SETS = 1024  # in a block
# A thread's memory has four lists with up to 8 bytes for each set, and then room for a copy of the block.
LIST_BYTES = 8 * MOST_SETS
SPARE_BYTES = 256 << 10
MEMORY_BYTES = 4 * LIST_BYTES + SPARE_BYTES


class Sets(NamedTuple):
    """The arrays are contiguous, of shape (outer, length, inner). A *set* is the elements along the middle dim."""

    outer: Any
    length: Any
    inner: Any
    per_block: Any  # rows if `inner` is 1, or else adjacent columns
    fold: Any  # rows of few columns that count as one, so that they fill vectors


class SoftmaxWords(NamedTuple):
    is_logarithmic: Any
    first_place: Any  # of an operand among the addresses, with its offset
    first_offset: Any
    second_place: Any
    second_offset: Any


class ClassLoss(NamedTuple):
    """Minus the log-probabilities along `dim`, weighted by their targets."""

    dim: int
    ignored: int  # a sample with this label gives 0
    reduction: str
    takes_logits: bool  # the log-probabilities stand for logits, so the gradient also goes through log_softmax
    smooths: bool


class LossWords(NamedTuple):
    ignored: Any
    has_labels: Any  # or else probabilities
    has_weight: Any
    is_dense: Any  # every class has a share of the target
    takes_logits: Any
    is_reduced: Any
    scratch_place: Any
    only_counts: Any  # the forward kernel checks the labels and adds up the mean's divisor, for the backward kernel
