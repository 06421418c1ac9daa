"""From a pattern to the passes that compute its entries, and to the place of each entry among their results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numtensor.base.layout import Ints, Layout
from numtensor.interop.exchange import Array
from numtensor.transforms.sparse.colouring import (
    Pattern,
    colour_columns,
    colour_symmetric,
    count_of,
    longest_row,
    row_of_entries,
)
from numtensor.transforms.sparse.constants import Constant
from numtensor.transforms.sparse.matrix import Entries
from numtensor.transforms.sparse.passes import Batch, Schedule
from numtensor.transforms.sparse.recording import Recording, Structure

BATCH_ELEMENTS = 1 << 22  # by default, so many colours go together that no derivative has more elements than this
MOST_ATTEMPTS = 3  # colourings of one pattern


class _Mode(NamedTuple):
    """The passes in one mode. Their seeds are the colours of the inputs in forward mode, or else of the results."""

    is_forward: bool
    colours: Array
    entries: Array  # which entries it gives, by their numbers
    seeds: Array  # for each of those, the element whose colour's pass has it
    places: Array  # and where it lies in the result of that pass


class _Split(NamedTuple):
    """Rows up to `limit` entries take forward mode, and longer ones reverse mode. Or the same of the transpose."""

    least: int  # passes
    is_transposed: bool
    limit: int


def _shape_of(layouts: Sequence[Layout]) -> Ints:
    """Of the tensors laid end to end. Fields on one grid keep its dims, which help to colour them."""
    if all(layout.shape == layouts[0].shape for layout in layouts):
        return len(layouts), *layouts[0].shape
    return (sum(layout.numel for layout in layouts),)


def _only_rows(pattern: Pattern, is_kept: Array) -> Pattern:
    return pattern if is_kept.all() else pattern[np.flatnonzero(is_kept)]


def _splits(pattern: Pattern, is_transposed: bool) -> Iterator[_Split]:
    longest = longest_row(pattern)
    yield _Split(longest, is_transposed, longest)
    lengths = np.unique(np.diff(pattern.indptr))
    for limit, following in itertools.pairwise(lengths[lengths > 0].tolist()):
        if limit.bit_length() < following.bit_length():
            long_rows = _only_rows(pattern, np.diff(pattern.indptr) > limit)
            # A second mode has the cost of its own ops, for which it counts as one more pass.
            yield _Split(limit + int(np.bincount(long_rows.indices).max()) + 1, is_transposed, limit)


def _modes_for(split: _Split, pattern: Pattern, rows: Array, columns: Array, shapes: Sequence[Ints]) -> list[_Mode]:
    """`pattern`, its entries and the shapes of its two sides are transposed if the split is."""
    is_short = np.diff(pattern.indptr) <= split.limit
    entries = np.flatnonzero(is_short[rows])
    colours = colour_columns(_only_rows(pattern, is_short), shapes[1])
    modes = [_Mode(not split.is_transposed, colours, entries, columns[entries], rows[entries])]
    if not is_short.all():
        entries = np.flatnonzero(~is_short[rows])
        colours = np.full(len(is_short), -1)
        long_rows = _only_rows(pattern, ~is_short)
        colours[~is_short] = colour_columns(long_rows.T.tocsr(), long_rows.shape[:1])
        modes.append(_Mode(split.is_transposed, colours, entries, rows[entries], columns[entries]))
    return modes


def _passes(modes: Sequence[_Mode]) -> int:
    return sum(count_of(mode.colours) for mode in modes)


def _general_modes(pattern: Pattern, rows: Array, columns: Array, structure: Structure) -> list[_Mode]:
    """A dense row rules out forward mode, and a dense column reverse mode. With both, each mode takes a part."""
    shapes = _shape_of(structure.outputs), _shape_of(structure.inputs)
    transposed = pattern.T.tocsr()
    best: list[_Mode] = []
    for split in sorted([*_splits(pattern, False), *_splits(transposed, True)])[:MOST_ATTEMPTS]:
        if best and split.least >= _passes(best):
            break
        if split.is_transposed:
            modes = _modes_for(split, transposed, columns, rows, shapes[::-1])
        else:
            modes = _modes_for(split, pattern, rows, columns, shapes)
        best = min(best or modes, modes, key=_passes)
    return best


def _symmetric_mode(pattern: Pattern, rows: Array, columns: Array, structure: Structure) -> _Mode:
    """An entry and its mirror image are both read in the row of the higher colour, so they are exactly equal."""
    colours = colour_symmetric(pattern, _shape_of(structure.inputs))
    ranks = colours * len(colours) + np.arange(len(colours))
    is_mirrored = ranks[rows] < ranks[columns]
    seeds, places = np.where(is_mirrored, rows, columns), np.where(is_mirrored, columns, rows)
    return _Mode(True, colours, np.arange(len(rows)), seeds, places)


def _starts(layouts: Sequence[Layout]) -> Array:
    return np.cumsum([0, *(layout.numel for layout in layouts)])


def _in_blocks(pattern: Pattern, structure: Structure) -> tuple[Array, Array, list[Entries]]:
    """The rows and the columns of all entries, block after block, and those of each block counted from its corner."""
    rows, columns, blocks = [], [], []
    for top, bottom in itertools.pairwise(_starts(structure.outputs)):
        band = pattern[top:bottom]
        for left, right in itertools.pairwise(_starts(structure.inputs)):
            block = band[:, left:right]
            blocks.append(Entries(row_of_entries(block), block.indices.astype(np.int64), block.shape))
            rows.append(blocks[-1].rows + top)
            columns.append(blocks[-1].columns + left)
    return np.concatenate(rows), np.concatenate(columns), blocks


def _batches(mode: _Mode, size: int, structure: Structure) -> Iterator[tuple[Batch, Array]]:
    """Each with the numbers of its entries."""
    seeded, read = (structure.inputs, structure.outputs)[:: 1 if mode.is_forward else -1]
    parts = np.split(mode.colours, _starts(seeded)[1:-1])
    colours = [Constant(part.reshape(layout.shape)) for part, layout in zip(parts, seeded)]
    count = count_of(mode.colours)
    batch_numbers, within = np.divmod(mode.colours[mode.seeds], size)
    places = within * _starts(read)[-1] + mode.places
    order = np.argsort(batch_numbers, kind="stable")
    for first, chosen in zip(range(0, count, size), np.split(order, np.bincount(batch_numbers).cumsum())):
        batch = Batch(mode.is_forward, colours, range(first, min(first + size, count)), Constant(places[chosen]))
        yield batch, mode.entries[chosen]


def compress(pattern: Pattern, recording: Recording, is_symmetric: bool, chunk_size: int | None) -> Schedule:
    structure = recording.structure
    if is_symmetric:  # the pattern errs on the safe side, so an entry whose mirror image is missing is zero
        pattern = pattern.multiply(pattern.T).tocsr()
        pattern.sort_indices()
    rows, columns, blocks = _in_blocks(pattern, structure)
    if not len(rows):
        return Schedule(recording, blocks, [], None)
    if is_symmetric:
        modes = [_symmetric_mode(pattern, rows, columns, structure)]
    else:
        modes = _general_modes(pattern, rows, columns, structure)

    largest = max(*pattern.shape, *(step.layout.numel for step in structure.steps))
    size = chunk_size or max(1, BATCH_ELEMENTS // largest)
    batches, entries = zip(*(each for mode in modes for each in _batches(mode, size, structure)))
    if len(batches) == 1:
        return Schedule(recording, blocks, batches, None)
    order = np.empty(len(rows), np.int64)
    order[np.concatenate(entries)] = np.arange(len(rows))
    return Schedule(recording, blocks, batches, Constant(order))
