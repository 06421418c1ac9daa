"""Colours for the columns of a pattern, such that no row has two entries of one colour.

The sum of the columns of one colour then shows each of their entries, and it takes one pass. The fewest colours are
hard to find, so several ways are tried. A column without entries has the colour -1.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from numtensor.base.layout import Ints
from numtensor.interop.exchange import Array

Pattern = Any  # a csr_array of bools
NEARLY_ALL = 0.8  # with a row that has this share of the columns, a search would cost more than it could save

# The bounds of the search for a lattice.
LONGEST_STENCIL = 128
SAMPLED_ENTRIES = 2048
MOST_TRIALS = 1 << 22  # weights times offsets


def count_of(colours: Array) -> int:
    return int(colours.max(initial=-1)) + 1


def longest_row(pattern: Pattern) -> int:
    """No colouring has fewer colours."""
    return int(np.diff(pattern.indptr).max(initial=0))


def row_of_entries(pattern: Pattern) -> Array:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def _renumbered(colours: Array, is_used: Array) -> Array:
    """Without gaps, and with -1 for the columns that are not used."""
    numbers = np.cumsum(np.bincount(colours[is_used], minlength=count_of(colours)) > 0) - 1
    return np.where(is_used, numbers[colours], -1)


def colour_columns(pattern: Pattern, shape: Ints) -> Array:
    """The columns are the elements of a tensor of this shape."""
    degrees = np.bincount(pattern.indices, minlength=pattern.shape[1])
    is_used = degrees > 0
    least = longest_row(pattern)
    best = _renumbered(np.arange(len(degrees)), is_used)
    if least >= NEARLY_ALL * count_of(best):
        return best
    is_full = degrees == np.count_nonzero(np.diff(pattern.indptr))
    if is_full.any():  # these meet all others, and would hide a stencil among them
        rest = pattern.copy()
        rest.data = ~is_full[rest.indices]
        rest.eliminate_zeros()
        colours = colour_columns(rest, shape)
        colours[is_full] = count_of(colours) + np.arange(np.count_nonzero(is_full))
        return colours
    if (on_lattice := _on_lattice(pattern, shape)) is not None:
        best = min(best, _renumbered(on_lattice, is_used), key=count_of)
    for order in (np.flatnonzero(is_used), _by_degree(degrees)):
        if count_of(best) > least:
            best = min(best, _greedy(pattern, order), key=count_of)
    return best


def _by_degree(degrees: Array) -> Array:
    """The columns that are used, from the longest to the shortest."""
    return np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]


def _lowest_free(taken: int) -> int:
    """The lowest bit that is not set, as a mask."""
    return ~taken & (taken + 1)


def _greedy(pattern: Pattern, order: Array) -> Array:
    """Each column in turn takes the lowest colour that none of its rows has. A set of colours is the bits of an int."""
    by_column = pattern.tocsc()
    starts, rows = by_column.indptr.data, by_column.indices.data
    in_row = [0] * pattern.shape[0]
    colours = [-1] * pattern.shape[1]
    for column in order.tolist():
        own_rows = rows[starts[column] : starts[column + 1]]
        taken = 0
        for row in own_rows:
            taken |= in_row[row]
        bit = _lowest_free(taken)
        for row in own_rows:
            in_row[row] |= bit
        colours[column] = bit.bit_length() - 1
    return np.array(colours, np.int64)


def _on_lattice(pattern: Pattern, shape: Ints) -> Array | None:
    """For stencils: the colour of the element (i, j, ...) is (a * i + b * j + ...) % count, if any such will do.

    (i + 2 * j) % 5 serves the five-point stencil, for which the greedy way takes 7 colours. The weights must give no
    offset between two entries of a row the colour 0. The offsets come from a sample of the rows, which any row that
    still has a clash then joins.
    """
    shape = tuple(size for size in shape if size > 1)
    least = longest_row(pattern)
    if least > LONGEST_STENCIL:
        return None
    sample = np.linspace(0, pattern.shape[0] - 1, min(pattern.shape[0], SAMPLED_ENTRIES // least)).astype(int)
    offsets = _offsets(pattern, sample, shape)
    rows = row_of_entries(pattern)
    count = least
    while count <= 2 * least and count ** len(shape) * len(offsets) <= MOST_TRIALS:
        weights = np.array(list(itertools.product(range(count), repeat=len(shape))))
        fitting = weights[(weights @ offsets.T % count).all(1)]
        if not len(fitting):
            count += 1
            continue
        colours = sum(weight * index for weight, index in zip(fitting[0], np.indices(shape, sparse=True))) % count
        colours = np.ravel(colours)
        places = np.sort(rows * count + colours[pattern.indices], kind="stable")  # which is quick on short runs
        clashes = places[1:][places[1:] == places[:-1]] // count
        if not len(clashes):
            return colours
        clashes = clashes[:: 1 + len(clashes) * least // SAMPLED_ENTRIES]
        offsets = np.concatenate([offsets, _offsets(pattern, clashes, shape)])
    return None


def _offsets(pattern: Pattern, rows: Array, shape: Ints) -> Array:
    """The distinct differences between the indices of two columns that share one of these rows."""
    part = pattern[rows].tocoo()
    indices = np.stack(np.unravel_index(part.col, shape), 1)
    found = [np.zeros((0, len(shape)), np.int64)]
    for gap in range(1, longest_row(pattern)):
        found.append((indices[gap:] - indices[:-gap])[part.row[gap:] == part.row[:-gap]])
    return np.unique(np.concatenate(found), axis=0)


def colour_symmetric(pattern: Pattern, shape: Ints) -> Array:
    """For a symmetric matrix, where an entry may be read from its mirror image.

    Invariant: in the row of a column with colour c, no two entries have the same colour unless that is above c. So
    a dense row and its column cost one colour.
    """
    degrees = np.diff(pattern.indptr)
    used = np.count_nonzero(degrees)
    if pattern.nnz >= NEARLY_ALL * used**2:
        return _renumbered(np.arange(len(degrees)), degrees > 0)
    best = _star(pattern, _by_degree(degrees))
    if longest_row(pattern) < count_of(best):
        best = min(best, colour_columns(pattern, shape), key=count_of)
    return best


def _star(pattern: Pattern, order: Array) -> Array:
    """The greedy way under that invariant, which is known as restricted star colouring."""
    starts, columns = pattern.indptr.data, pattern.indices.data
    in_row = [0] * pattern.shape[0]
    bits = [0] * pattern.shape[0]
    for column in order.tolist():
        neighbours = columns[starts[column] : starts[column + 1]]
        taken = 0
        for row in neighbours:
            # Of the colours in a row, those below its own are taken. While it has none, 0 - 1 selects them all.
            taken |= bits[row] | (in_row[row] & (bits[row] - 1))
        bit = bits[column] = _lowest_free(taken)
        for row in neighbours:
            in_row[row] |= bit
    return np.array([bit.bit_length() - 1 for bit in bits], np.int64)
