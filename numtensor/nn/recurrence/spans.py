"""Cuts the steps of packed sequences into spans, each of which runs as one batch.

Packed data has the rows of one step after another, and the longest sequences first. So with the batch sizes
[3, 3, 2, 1], the rows of three sequences are:

    0 1 2
    3 4 5
    6 7
    8
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FREE_PADDING = 256  # rows that take about as long as starting another span


def transposed_counts(counts: Sequence[int]) -> np.ndarray:
    """Lengths from batch sizes, and the other way round: for each k from 0, how many counts exceed it."""
    return np.bincount(counts)[:0:-1].cumsum()[::-1]


def steps_and_ranks(batch_sizes: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its step, and the rank of its sequence by length."""
    steps = np.repeat(np.arange(len(batch_sizes)), batch_sizes)
    first_rows = np.cumsum(batch_sizes) - batch_sizes
    return steps, np.arange(len(steps)) - first_rows[steps]


class Padding(NamedTuple):
    """How a span's rows fill a full batch for each step. Its places count row by row too."""

    rows: np.ndarray  # for each place; after its end, a sequence repeats its last row
    places: np.ndarray  # of each row
    last_places: np.ndarray  # of each sequence


class Span(NamedTuple):
    """Consecutive steps."""

    first_row: int
    batch_sizes: Sequence[int]

    def padding(self, reverse: bool) -> Padding:
        """With `reverse` each sequence is turned round, so that its padding still comes last."""
        sizes = self.batch_sizes
        batch, lengths = sizes[0], transposed_counts(sizes)
        ranks = np.arange(batch)
        taken = np.minimum(np.arange(len(sizes))[:, None], lengths - 1)
        first_rows = np.cumsum(sizes) - sizes
        rows = first_rows[lengths - 1 - taken if reverse else taken] + ranks
        row_steps, row_ranks = steps_and_ranks(sizes)
        turns = lengths[row_ranks] - 1 - row_steps if reverse else row_steps
        return Padding(rows.ravel(), turns * batch + row_ranks, (lengths - 1) * batch + ranks)


def cut_into_spans(batch_sizes: Sequence[int], may_pad: bool) -> list[Span]:
    """Without `may_pad`, all steps of a span have one batch size. With it, padding at most doubles a large span."""
    if batch_sizes[0] == batch_sizes[-1]:
        return [Span(0, batch_sizes)]
    spans = []
    first_step = first_row = rows = 0
    for step, batch in enumerate(batch_sizes):
        full = batch_sizes[first_step]
        padded = (step + 1 - first_step) * full
        if batch < full and not (may_pad and padded <= 2 * (rows + batch) + _FREE_PADDING):
            spans.append(Span(first_row, batch_sizes[first_step:step]))
            first_step, first_row, rows = step, first_row + rows, 0
        rows += batch
    return [*spans, Span(first_row, batch_sizes[first_step:])]
