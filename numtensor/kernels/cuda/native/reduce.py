"""Reductions. Sums and products accumulate in float64 or int64, and a block's lanes join in a fixed tree."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import (
    INT64,
    accumulator_type,
    element_type,
    from_word,
    registers,
    shared,
    store,
)
from numtensor.kernels.cuda.native.packs import reader
from numtensor.kernels.cuda.native.sets import sqrt
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import divider, finder, locator
from numtensor.kernels.cuda.runtime.abi import THREADS, UNROLL, pack_length
from numtensor.kernels.formats import ELEMENTWISE, kernel_dtype
from numtensor.kernels.scalar.halves import decoder, encoder
from numtensor.kernels.scalar.ranges import rescaling

SHRINK = 2.0**-64  # exact, and no sum of fewer than 2^63 terms that are shrunk by it overflows
LARGEST = float(np.finfo(np.float64).max)


@inline
def _mean(total: Any, shrunk_total: Any, count: Any) -> Any:
    return total / count if abs(total) <= LARGEST else shrunk_total / (count * SHRINK)


@inline
def _hypotenuse(a: Any, b: Any) -> Any:
    factor = rescaling(max(abs(a), abs(b)))
    a, b = a * factor, b * factor
    length = sqrt(a * a + b * b)
    return length if factor == 1 else length / factor


COMBINE = {
    "length": _hypotenuse,
    "sum": inline(lambda a, b: a + b),
    "prod": inline(lambda a, b: a * b),
    "amax": inline(lambda a, b: a if (a > b) | (a != a) else b),
    "amin": inline(lambda a, b: a if (a < b) | (a != a) else b),
}


def _joiner(combine: Any, length: int) -> Any:
    @inline
    def join(tree: Any, totals: Any, used: int, lane: int, lanes: int, lane_shift: int) -> None:
        """Leaves in lane 0 the first `used` totals of all lanes. Every thread of the block must call it."""
        own = thread()
        half = lanes >> 1
        while half:
            for k in range(length):
                if (half <= lane) & (lane < 2 * half) & (k < used):
                    tree[k * THREADS + own] = totals[k]
            barrier()
            for k in range(length):
                if (lane < half) & (k < used):
                    totals[k] = combine(totals[k], tree[k * THREADS + own + (half << lane_shift)])
            half >>= 1
        barrier()  # the next tile writes where this one still reads

    return join


def tree(op: str, name: str, narrower: str = "float32") -> Any:
    """See `kernels.cuda.reduce`. An item is an output, or a pack of outputs; its units are the packs that it takes.

    Totals of floats are stored as they are, or as the dtype `narrower`.

    The op "mean" is for float64, whose sum may overflow, and whose tiny terms lose digits if they are shrunk first. So
    it keeps a total of each kind. A share is that pair, which the launch that `joins_shares` reads as one pack.
    """
    stored = kernel_dtype(name, ELEMENTWISE)
    element = element_type(name, ELEMENTWISE)
    decode = decoder(name)
    floating = stored.is_real_float
    has_headroom = stored.has_wider_accumulator
    wide = element_type(stored.compute.name) if op in ("amax", "amin") else accumulator_type(name)
    size, wide_size = np.dtype(element).itemsize, np.dtype(wide).itemsize
    # No square of a float32 leaves the range of float64. Those of float64s may, so their totals are lengths.
    sums_squares = op == "length" and has_headroom
    is_mean = op == "mean"
    length = pack_length(size)
    combine = COMBINE["sum" if sums_squares or is_mean else op]
    divide = divider("int64")
    find = finder(2)
    locate = locator("int64", 1, UNROLL)
    read = reader(element, length)
    join = _joiner(combine, length)
    value_count, shared_count = UNROLL * length, THREADS * length
    divides = op == "sum" and floating
    widen = inline(lambda value: wide(value))
    finish = inline((lambda total, by: total if by == 1 else total / by) if divides else (lambda total, by: total))
    if sums_squares:
        widen = inline(lambda value: wide(value) * wide(value))
        finish = inline(lambda total, by: sqrt(total))
    narrow = element_type(narrower, ELEMENTWISE) if floating else wide
    narrow_size, encode = np.dtype(narrow).itemsize, encoder(narrower)

    @inline
    def store_total(
        out: int, at: int, totals: Any, shrunk: Any, k: int, count: Any, narrows: int, is_share: int, joins_shares: int
    ) -> None:
        result = finish(totals[k], count)
        if narrows:
            store(narrow, out + at * narrow_size, encode(result))
        else:
            store(wide, out + at * wide_size, result)

    @inline
    def store_mean(
        out: int, at: int, totals: Any, shrunk: Any, k: int, count: Any, narrows: int, is_share: int, joins_shares: int
    ) -> None:
        if is_share:
            store(wide, out + 2 * at * wide_size, totals[k])
            store(wide, out + (2 * at + 1) * wide_size, shrunk[k])
        elif not joins_shares:
            store(wide, out + at * wide_size, _mean(totals[k], shrunk[k], count))
        elif k == 0:
            store(wide, out + (at >> 1) * wide_size, _mean(totals[0], totals[1], count))

    store_result = store_mean if is_mean else store_total

    def tree(
        tiles: int, groups: int, groups_multiplier: int, groups_shift: int,
        items: int, kept_walk: int, kept_packs: int, kept_multiplier: int, kept_shift: int,
        units: int, share: int, evenly_spaced: int, unit_step: int, walk: int, packs: int, multiplier: int, shift: int,
        along: int, width: int, step: int, out_step: int, spread: int, outputs: int,
        lanes: int, slots: int, lane_shift: int, slot_shift: int,
        identity_bits: int, count_bits: int, narrows: int, is_share: int, joins_shares: int, out: int, source: int,
    ) -> None:  # fmt: skip
        values, totals, place = registers(element, value_count), registers(wide, length), registers(INT64, 2)
        rows, columns, offsets = registers(INT64, UNROLL), registers(INT64, UNROLL), registers(INT64, UNROLL)
        shrunk = registers(wide, length)
        identity, count = from_word(element, identity_bits), from_word(np.float64, count_bits)
        lane, slot = (thread() >> lane_shift) & (lanes - 1), (thread() >> slot_shift) & (slots - 1)
        tile = block()
        while tile < tiles:
            split, group = divide(tile, groups, groups_multiplier, groups_shift)
            item = group * slots + slot
            row, pack = divide(item, kept_packs, kept_multiplier, kept_shift)
            find(place, row, kept_walk)
            # A pack's elements are 2**spread apart, and the packs of neighbouring threads interleave.
            first = (pack >> spread << spread) * length + (pack & ((1 << spread) - 1))
            room = (width - first + (1 << spread) - 1) >> spread if item < items else 0
            start, target = source + (place[0] + first * step) * size, split * outputs + place[1] + first * out_step

            for k in range(length):
                totals[k] = shrunk[k] = wide(decode(identity))
            unit = split * share + lane
            end = min(split * share + share, units)
            while unit < end:
                if unit + (UNROLL - 1) * lanes < evenly_spaced:  # the common case needs no walk, and no test of bounds
                    address = start + unit * unit_step * size
                    for u in range(UNROLL):
                        read(values, u * length, address + u * lanes * unit_step * size, step << spread, room, identity)
                else:
                    for u in range(UNROLL):
                        rows[u], pack = divide(unit + u * lanes, packs, multiplier, shift)
                        columns[u] = pack * length
                    locate(offsets, rows, walk)
                    for u in range(UNROLL):
                        left = room - columns[u] if unit + u * lanes < end else 0
                        address = start + (offsets[u] + columns[u] * step) * size
                        read(values, u * length, address, step << spread, left, identity)
                for u in range(UNROLL):
                    for k in range(length):
                        totals[k] = combine(totals[k], widen(decode(values[u * length + k])))
                        if is_mean:
                            shrunk[k] += widen(decode(values[u * length + k])) * SHRINK
                unit += UNROLL * lanes

            if along:
                for k in range(1, length):
                    totals[0] = combine(totals[0], totals[k])
                    if is_mean:
                        shrunk[0] += shrunk[k]
                room = 1 if item < items else 0
            if lanes > 1:
                meeting = shared(wide, shared_count)
                join(meeting, totals, 1 if along else length, lane, lanes, lane_shift)
                if is_mean:
                    join(meeting, shrunk, 1 if along else length, lane, lanes, lane_shift)
            for k in range(length):
                if (lane == 0) & (k < room):
                    at = target + (k * out_step << spread)
                    store_result(out, at, totals, shrunk, k, count, narrows, is_share, joins_shares)
            tile += blocks()

    return tree
