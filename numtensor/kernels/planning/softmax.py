"""What the CPU's planner of softmax tells its kernels."""

from __future__ import annotations

from typing import Any, NamedTuple

MOST_SETS = 1024  # in a block
SUMS_BYTES = 8 * MOST_SETS  # a thread's memory has the sets' sums in float64, and then two lists of their statistics
MEMORY_BYTES = 3 * SUMS_BYTES


class Words(NamedTuple):
    """The arrays are contiguous, of shape (outer, length, inner). A *set* is the elements along the middle dim."""

    outer: Any
    length: Any
    inner: Any
    sets: Any  # in a block: rows if `inner` is 1, or else adjacent columns
    is_logarithmic: Any
    first_place: Any  # of an operand among the addresses, with its offset
    first_offset: Any
    second_place: Any
    second_offset: Any
