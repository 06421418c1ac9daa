"""Where a block of a convolution finds its work and its elements. `kernels.cuda.conv_product` explains the terms.

A table holds two axes for each phase: the columns, then the depth. An axis is the words below, then a walk.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from numtensor.kernels.cuda.native.intrinsics import index_type, word
from numtensor.kernels.cuda.native.target import inline
from numtensor.kernels.cuda.native.walk import divider, finder

LENGTH, SHARE, ORIGIN, WALK = 0, 1, 2, 5
WINDOWED, PLACE, OTHER, TERMS = range(4)  # what an element of an axis adds to


class Job(NamedTuple):
    """One tile's part of the product."""

    group: int
    share: int
    top: int  # its first row
    column_axis: int  # an address in the table
    left: int  # its first column
    columns: int  # zero for a tile that only a larger phase has
    depth_axis: int
    first: int  # its first depth
    depth: int


@cache
def job_finder(index: str, tile_rows: int) -> Any:
    Index = index_type(index)
    divide = divider(index)

    @inline
    def share_of(axis: int, number: int) -> tuple[int, int]:
        """Where a share of an axis starts, and its length."""
        start = min(number * word(axis, SHARE), word(axis, LENGTH))
        return Index(start), Index(min(word(axis, SHARE), word(axis, LENGTH) - start))

    @inline
    def find_job(tile: int, divisors: Any, axes: int, axis_words: int) -> Job:
        """Tiles are numbered along the rows first, then the columns, the groups, the shares and the phases."""
        high, wide, groups, shares = divisors
        rest, row = divide(tile, high[0], high[1], high[2])
        rest, column = divide(rest, wide[0], wide[1], wide[2])
        rest, group = divide(rest, groups[0], groups[1], groups[2])
        phase, share = divide(rest, shares[0], shares[1], shares[2])
        column_axis = axes + 16 * axis_words * phase
        depth_axis = column_axis + 8 * axis_words
        left, columns = share_of(column_axis, column)
        first, depth = share_of(depth_axis, share)
        depth = depth if columns else Index(0)
        return Job(group, share, Index(row * tile_rows), column_axis, left, columns, depth_axis, first, depth)

    return find_job


@cache
def term_finder(index: str) -> Any:
    Index = index_type(index)
    find = finder(TERMS, index)

    @inline
    def find_terms(terms: Any, number: int, axis: int) -> None:
        find(terms, number, axis + 8 * WALK)
        for k in range(TERMS):
            terms[k] = Index(terms[k] + word(axis, ORIGIN + k))

    return find_terms


@cache
def bounds_test(index: str) -> Any:
    Index = index_type(index)

    @inline
    def is_inside(place: int, last: int, signs: int) -> bool:
        return Index((place | last - place) & signs) == Index(0)

    return is_inside
