"""Kernels that work row by row: gather, scatter, scans, arg-extremes and sorting.

A row function gets its words (the length, each operand's step, then extras) and the operands' addresses.
One that meets a bad index returns that index's address.
"""

from __future__ import annotations

from typing import Any

import numba
from numba import float64, int64, uint64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.folds import extreme_finder
from numtensor.kernels.cpu.native.intrinsics import call, pointer, read, stack, words, write
from numtensor.kernels.primitives import pick, to_bits

TILE = 1024  # elements that stay in the first-level cache
TILE_BYTES = 8 * TILE
COMBINE = {
    "set": lambda old, new: new,
    "sum": lambda old, new: old + new,
    "prod": lambda old, new: old * new,
    "amax": lambda old, new: old if (old > new) | (old != old) else new,
    "amin": lambda old, new: old if (old < new) | (old != old) else new,
}


def _element(name: str) -> Any:
    return getattr(numba, name.replace("bool", "uint8"))


@inline
def above(a: Any, b: Any) -> Any:
    """The order of sorting, in which NaN is the largest."""
    return (a > b) | ((a != a) & (b == b))


def driver() -> Any:
    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        body, count, ndim, rows, per_block = plan[0], plan[1], plan[2], plan[3], plan[4]
        dims, width = 5 + count, 1 + count
        addresses = stack(64)
        for row in range(start * per_block, min(stop * per_block, rows)):
            for k in range(count):
                words(addresses)[k] = args[plan[5 + k]]
            rest = row
            for dim in range(ndim - 1, -1, -1):
                rest, index = divide(rest, plan[dims + dim * width]) if dim else (0, rest)
                for k in range(count):
                    words(addresses)[k] += index * plan[dims + dim * width + 1 + k]
            status = call(body, (plan_address + 8 * (dims + ndim * width), addresses))
            if status:
                return status
        return 0

    return run


def gather(size: int) -> Any:
    element = getattr(numba, f"uint{8 * size}")

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, index_step, limit, stride = w[0], w[1], w[2], w[3], w[4], w[5]
        out, source, indices = at[0], at[1], at[2]
        if index_step == 0 and out_step == size and step == size and 0 <= words(indices)[0] < limit:
            chosen = pointer(source + words(indices)[0] * stride, element)
            for i in range(length):
                write(pointer(out, element), i, read(chosen, i))
            return 0
        for i in range(length):
            index = words(indices + i * index_step)[0]
            if uint64(index) >= uint64(limit):
                return indices + i * index_step
            pointer(out + i * out_step, element)[0] = pointer(source + i * step + index * stride, element)[0]
        return 0

    return run


def scatter(op: str, name: str) -> Any:
    element, combine = _element(name), inline(COMBINE["amax" if (op, name) == ("sum", "bool") else op])
    size = element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, index_step, step, limit, stride = w[0], w[1], w[2], w[3], w[4], w[5]
        out, indices, source = at[0], at[1], at[2]
        if index_step == 0 and out_step == size and step == size and 0 <= words(indices)[0] < limit:
            chosen = pointer(out + words(indices)[0] * stride, element)
            for i in range(length):
                write(chosen, i, combine(chosen[i], read(pointer(source, element), i)))
            return 0
        for i in range(length):
            index = words(indices + i * index_step)[0]
            if uint64(index) >= uint64(limit):
                return indices + i * index_step
            target = pointer(out + i * out_step + index * stride, element)
            target[0] = combine(target[0], pointer(source + i * step, element)[0])
        return 0

    return run


def check_range() -> Any:
    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, low, high = w[0], w[1], w[2], w[3], w[4]
        for i in range(length):
            index = words(at[1] + i * step)[0]
            if not low <= index < high:
                return at[1] + i * step
            words(at[0] + i * out_step)[0] = index + high if index < 0 else index
        return 0

    return run


def _better(op: str) -> Any:
    return above if op == "argmax" else inline(lambda a, b: (a < b) | ((a != a) & (b == b)))


def arg_extreme_of_floats(op: str, name: str) -> Any:
    """For dense rows: finds the first tile that holds the extreme, and then its place there."""
    better, (extreme, place) = _better(op), extreme_finder(op.replace("arg", "a"), name)

    def run(row: int, addresses: int) -> int:
        length, step, source = words(row)[0], words(row)[2], words(addresses)[1]
        best, start = 0.0, 0
        for first in range(0, length, TILE):
            value = extreme(source + first * step, min(TILE, length - first))
            if first == 0 or better(value, best):
                best, start = value, first
        words(words(addresses)[0])[0] = start + place(source + start * step, min(TILE, length - start), best)
        return 0

    return run


def arg_extreme_abreast(op: str, name: str) -> Any:
    """Does `width` rows at once, which start at adjacent elements. That number is its extra word."""
    element, better = _element(name), _better(op)
    size = element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        length, step, width, at = words(row)[0], words(row)[2], words(row)[3], words(addresses)
        bests = pointer(stack(TILE_BYTES), element)
        for first in range(0, width, TILE):
            count, source, places = min(TILE, width - first), at[1] + first * size, words(at[0] + first * 8)
            for k in range(count):
                bests[k], places[k] = pointer(source, element)[k], 0
            for i in range(1, length):
                values = pointer(source + i * step, element)
                for k in range(count):
                    value, best = read(values, k), bests[k]
                    wins = better(value, best)
                    bests[k] = pick(wins, value, best)
                    write(places, k, pick(wins, i, read(places, k)))
        return 0

    return run


def arg_extreme(op: str, name: str) -> Any:
    element, better = _element(name), _better(op)

    def run(row: int, addresses: int) -> int:
        length, step, source = words(row)[0], words(row)[2], words(addresses)[1]
        best, place = pointer(source, element)[0], 0
        for i in range(1, length):
            value = pointer(source + i * step, element)[0]
            if better(value, best):
                best, place = value, i
        words(words(addresses)[0])[0] = place
        return 0

    return run


def scan(op: str, name: str) -> Any:
    element, combine = _element(name), inline(COMBINE[op])
    wide, identity = float64 if name.startswith("float") else int64, int(op == "prod")

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, out, source = w[0], w[1], w[2], at[0], at[1]
        total = wide(identity)
        for i in range(length):
            total = combine(total, wide(pointer(source + i * step, element)[0]))
            pointer(out + i * out_step, element)[0] = total
        return 0

    return run


def scan_abreast(op: str, name: str) -> Any:
    """Does `width` rows at once, which start at adjacent elements. That number is its extra word."""
    element, combine = _element(name), inline(COMBINE[op])
    wide, identity, size = float64 if name.startswith("float") else int64, int(op == "prod"), element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        w, at, totals = words(row), words(addresses), pointer(stack(TILE_BYTES), wide)
        length, out_step, step, width = w[0], w[1], w[2], w[3]
        for first in range(0, width, TILE):
            count, out, source = min(TILE, width - first), at[0] + first * size, at[1] + first * size
            for k in range(count):
                totals[k] = identity
            for i in range(length):
                for k in range(count):
                    totals[k] = total = combine(totals[k], wide(read(pointer(source + i * step, element), k)))
                    write(pointer(out + i * out_step, element), k, total)
        return 0

    return run


def recurrence(name: str) -> Any:
    element = _element(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        state = 0.0
        for i in range(w[0]):
            carried = state * pointer(at[1] + i * w[2], element)[0] if i else 0.0
            state = carried + pointer(at[2] + i * w[3], element)[0]
            pointer(at[0] + i * w[1], element)[0] = state
        return 0

    return run


def argsort(name: str) -> Any:
    """A stable merge sort of positions, which go back and forth between the output and scratch memory."""
    element = _element(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, index_step, step, descending, source = w[0], w[1], w[2], w[4], at[1]
        passes = 0
        while 1 << passes < length:
            passes += 1
        old, new = (at[2], at[0]) if passes % 2 else (at[0], at[2])
        for i in range(length):
            words(old + i * index_step)[0] = i
        for power in range(passes):
            width = 1 << power
            for first in range(0, length, 2 * width):
                middle, end = min(first + width, length), min(first + 2 * width, length)
                left, right = first, middle
                for i in range(first, end):
                    from_right = left == middle
                    if left < middle and right < end:
                        a = pointer(source + words(old + left * index_step)[0] * step, element)[0]
                        b = pointer(source + words(old + right * index_step)[0] * step, element)[0]
                        from_right = above(b, a) if descending else above(a, b)
                    words(new + i * index_step)[0] = words(old + (right if from_right else left) * index_step)[0]
                    left, right = left + 1 - from_right, right + from_right
            old, new = new, old
        return 0

    return run


def radix_argsort(name: str) -> Any:
    """Like `argsort`, for long rows: a counting sort by each byte of a key, from the lowest."""
    element = _element(name)
    size, floating = element.bitwidth // 8, name.startswith("float")
    sign, nan_key = -(1 << 8 * size - 1) if name not in ("uint8", "bool") else 0, -1

    @inline
    def float_key(value: Any) -> Any:
        bits = to_bits(value + element(0))  # -0 equals 0
        return pick(value == value, bits ^ (bits >> 63 | sign), nan_key)

    key_of = float_key if floating else inline(lambda value: int64(value) ^ sign)

    def run(row: int, addresses: int) -> int:
        w, at, counts = words(row), words(addresses), words(stack(16384))
        length, index_step, step, flip, source = w[0], w[1], w[2], -w[4], at[1]
        old, new = (at[2], at[0]) if size % 2 else (at[0], at[2])
        for i in range(256 * size):
            counts[i] = 0
        for i in range(length):
            words(old + i * index_step)[0] = i
            key = key_of(pointer(source + i * step, element)[0]) ^ flip
            for byte in range(size):
                counts[256 * byte + (key >> 8 * byte & 255)] += 1
        for byte in range(size):
            total = 0
            for digit in range(256 * byte, 256 * byte + 256):
                counts[digit], total = total, total + counts[digit]
            for i in range(length):
                place = words(old + i * index_step)[0]
                digit = 256 * byte + ((key_of(pointer(source + place * step, element)[0]) ^ flip) >> 8 * byte & 255)
                words(new + counts[digit] * index_step)[0] = place
                counts[digit] += 1
            old, new = new, old
        return 0

    return run
