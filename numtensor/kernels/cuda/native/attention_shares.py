"""Joins what attention's jobs made from their shares of a sweep, in the order of the shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.attention_words import FACTOR, PEAK, SEES, SHARE_STATISTICS, TOTAL
from numtensor.kernels.cuda.native.intrinsics import load, opaque, store, type_and_size
from numtensor.kernels.cuda.native.sets import exp
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import divider


def join_results(name: str) -> Any:
    """A result is the mean of the shares' results, weighted by their totals. Rows of `out` have `extra` columns."""
    element, size = type_and_size(name)
    divide = divider("int64")

    @inline
    def weight_of(statistics: int, peak: Any) -> Any:
        return load(element, statistics + TOTAL * size) * exp(load(element, statistics + PEAK * size) - peak)

    def join_results(
        count: int, columns: int, multiplier: int, shift: int, extra: int, share_bytes: int, all_bytes: int,
        out: int, shares: int,
    ) -> None:  # fmt: skip
        number = grid_thread()
        while number < count:
            query, column = divide(number, columns, multiplier, shift)
            first = shares + (query * (columns + SHARE_STATISTICS) + columns) * size
            peak, sees, at = element(-np.inf), False, first
            while at < first + all_bytes:
                peak = max(peak, load(element, at + PEAK * size))
                sees |= load(element, at + SEES * size) != 0
                at = opaque(at + share_bytes)
            peak = element(0) if peak == element(-np.inf) else peak
            total, at = element(0), first
            while at < first + all_bytes:
                total += weight_of(at, peak)
                at = opaque(at + share_bytes)
            factor, result, at = element(1) / total, element(0), first
            while at < first + all_bytes:
                result += load(element, at + (column - columns) * size) * (weight_of(at, peak) * factor)
                at = opaque(at + share_bytes)
            row = out + query * (columns + extra) * size
            store(element, row + column * size, result if sees else element(0))
            if (extra != 0) & (column == 0):
                store(element, row + (columns + PEAK) * size, peak)
                store(element, row + (columns + FACTOR) * size, factor if sees else element(0))
            number = opaque(number + grid_threads())

    return join_results


def join_gradients(name: str) -> Any:
    """Each share has `count` elements, `length` for each head. In `out`, heads are `pitch` elements apart."""
    element, size = type_and_size(name)
    divide = divider("int64")

    def join_gradients(
        count: int, length: int, multiplier: int, shift: int, pitch: int, all_bytes: int, out: int, shares: int
    ) -> None:
        number = grid_thread()
        while number < count:
            total, offset = element(0), number * size
            while offset < all_bytes:
                total += load(element, shares + offset)
                offset = opaque(offset + count * size)
            head, rest = divide(number, length, multiplier, shift)
            store(element, out + (head * pitch + rest) * size, total)
            number = opaque(number + grid_threads())

    return join_gradients
