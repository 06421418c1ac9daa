"""softmax, log_softmax and their derivatives. The first given word says whether they are logarithmic."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import element_type
from numtensor.kernels.cuda.native.sets import Steps, add_both, exp, log, over_sets
from numtensor.kernels.cuda.native.target import inline
from numtensor.kernels.cuda.runtime.abi import packs_in_flight


def forward(name: str, length: int, index: str) -> Any:
    """(x). The totals are the peak so far and the sum of exp(x - peak), which shrinks when the peak rises."""
    element = element_type(name)
    unroll = packs_in_flight(length)
    lowest = float(np.finfo(element).min)  # not -inf, since -inf - -inf is NaN

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        totals[0], totals[1] = lowest, 0.0

    @inline
    def combine(totals: Any, peak: Any, total: Any) -> None:
        if peak > totals[0]:
            totals[0], peak = peak, totals[0]
            totals[1], total = total, totals[1]
        totals[1] += total * exp(element(peak - totals[0]))

    @inline
    def add(totals: Any, known: Any, x: Any, _: Any, sides: Any, count: int, side_step: int, given: Any) -> None:
        peak, total = element(totals[0]), element(0)
        for u in range(unroll):
            if u < count:
                for k in range(u * length, u * length + length):
                    peak = x[k] if x[k] > peak else peak
        for u in range(unroll):
            if u < count:
                for k in range(u * length, u * length + length):
                    total += exp(x[k] - peak)
        combine(totals, np.float64(peak), np.float64(total))

    @inline
    def finish(totals: Any, known: Any, number: int, size: int, is_leader: bool, out: int, given: Any) -> None:
        known[0] = totals[0]
        known[1] = log(element(totals[1])) if given[0] else element(1) / element(totals[1])

    @inline
    def map_pack(results: Any, known: Any, x: Any, _: Any, first: int, side: int, side_step: int, given: Any) -> None:
        for k in range(length):
            gap = x[first + k] - known[0]
            results[k] = gap - known[1] if given[0] else exp(gap) * known[1]

    return over_sets(Steps(1, begin, add, combine, finish, map_pack), name, length, index)


def backward(name: str, length: int, index: str) -> Any:
    """(g, y) gives g - exp(y) * sum(g) if it is logarithmic, else (g - sum(g * y)) * y."""
    element = element_type(name)
    unroll = packs_in_flight(length)

    @inline
    def begin(totals: Any, known: Any, number: int, address: int, side: int, given: Any) -> None:
        totals[0] = totals[1] = 0.0

    @inline
    def add(totals: Any, known: Any, g: Any, y: Any, sides: Any, count: int, side_step: int, given: Any) -> None:
        total = element(0)
        for u in range(unroll):
            if u < count:
                for k in range(u * length, u * length + length):
                    total += g[k] if given[0] else g[k] * y[k]
        totals[0] += total

    @inline
    def finish(totals: Any, known: Any, number: int, size: int, is_leader: bool, out: int, given: Any) -> None:
        known[0] = totals[0]

    @inline
    def map_pack(results: Any, known: Any, g: Any, y: Any, first: int, side: int, side_step: int, given: Any) -> None:
        for k in range(length):
            slope = g[first + k]
            value = y[first + k]
            results[k] = slope - exp(value) * known[0] if given[0] else (slope - known[0]) * value

    return over_sets(Steps(2, begin, add, add_both, finish, map_pack), name, length, index)
