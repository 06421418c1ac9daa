"""The plan of the resampling kernel: the workspace's key, the number of steps, the steps, and their tables."""

from __future__ import annotations

from typing import Any, NamedTuple

IN_WORKSPACE = -1  # in place of an argument's place
HEADER_WORDS = 2
RING_BYTES = 128 << 10  # at the start of the workspace
RESULT_WORDS = 2  # in the table of results: where its taps end, in bytes from the first of all, and its divisor
TAP_WORDS = 2  # in the table of taps: the offset of its pixel, and its weight


class Step(NamedTuple):
    """One axis, from a contiguous (outer, size, inner) to (outer, count, inner). Offsets are in bytes.

    Its units are the rows of the result: `inner` elements, or if that is 1, `count` elements. A tensor in the workspace
    holds the part of one block, so its offset goes back by a `shift` for each block before.
    """

    source_place: Any
    source_offset: Any
    source_shift: Any
    target_place: Any
    target_offset: Any
    target_shift: Any
    units: Any
    units_per_block: Any
    size: Any
    count: Any
    inner: Any
    results: Any  # this table and the next two, from the start of the plan
    taps: Any
    needs: Any  # if `inner` is 1: for each vector of results, how many pixels must have been read
    ring_pixels: Any  # a power of two
