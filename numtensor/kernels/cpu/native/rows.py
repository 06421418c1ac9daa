"""Kernels that work row by row: the driver of all row functions, range checks, scans and arg-extremes.

A row function gets its words (the length, each operand's step, then extras) and the operands' addresses.
One that meets a bad index returns that index's address.
"""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import accumulator_type, element_type
from numtensor.kernels.cpu.native.folds import extreme_finder
from numtensor.kernels.cpu.native.intrinsics import call, pointer, read, stack, words, write
from numtensor.kernels.scalar.instructions import pick

MOST_OPERANDS = 3
TILE = 1024  # elements that stay in the first-level cache
TILE_BYTES = 8 * TILE
COMBINE = {
    "set": lambda old, new: new,
    "sum": lambda old, new: old + new,
    "prod": lambda old, new: old * new,
    "amax": lambda old, new: old if (old > new) | (old != old) else new,
    "amin": lambda old, new: old if (old < new) | (old != old) else new,
}


@inline
def above(a: Any, b: Any) -> Any:
    """The order of sorting, in which NaN is the largest."""
    return (a > b) | ((a != a) & (b == b))


def driver() -> Any:
    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        body, count, ndim, rows, per_block = plan[0], plan[1], plan[2], plan[3], plan[4]
        dims, width = 5 + 2 * count, 1 + count
        addresses = stack(64)
        inner = dims + (ndim - 1) * width
        at = words(addresses)
        row = start * per_block
        end = min(stop * per_block, rows)
        while row < end:
            for k in range(count):
                at[k] = args[plan[5 + 2 * k]] + plan[6 + 2 * k]
            rest = row
            for dim in range(ndim - 1, -1, -1):
                rest, index = divide(rest, plan[dims + dim * width])
                for k in range(count):
                    at[k] += index * plan[dims + dim * width + 1 + k]
            turn = min(end, row + plan[inner] - divide(row, plan[inner])[1])
            while row < turn:
                status = call(body, (plan_address + 8 * (inner + width), addresses))
                if status:
                    return status
                for k in range(MOST_OPERANDS):  # a constant count unrolls; the spare words are not used
                    at[k] += plan[inner + 1 + k]
                row += 1
        return 0

    return run


def check_range() -> Any:
    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length, out_step, step, low, high = w[0], w[1], w[2], w[3], w[4]
        if out_step == step == 8:
            out = words(at[0])
            source = words(at[1])
            fits = True
            for i in range(length):
                index = read(source, i)
                fits &= (low <= index) & (index < high)
                write(out, i, index + pick(index < 0, high, 0))
            if fits:
                return 0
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
        length = words(row)[0]
        step = words(row)[2]
        source = words(addresses)[1]
        best = 0.0
        start = 0
        for first in range(0, length, TILE):
            value = extreme(source + first * step, min(TILE, length - first))
            if first == 0 or better(value, best):
                best, start = value, first
        words(words(addresses)[0])[0] = start + place(source + start * step, min(TILE, length - start), best)
        return 0

    return run


def arg_extreme_of_adjacent_rows(op: str, name: str) -> Any:
    """Does `width` rows at once, which start at adjacent elements. That number is its extra word."""
    element = element_type(name)
    better = _better(op)
    size = element.bitwidth // 8

    def run(row: int, addresses: int) -> int:
        length = words(row)[0]
        step = words(row)[2]
        width = words(row)[3]
        at = words(addresses)
        bests = pointer(stack(TILE_BYTES), element)
        for first in range(0, width, TILE):
            count = min(TILE, width - first)
            source = at[1] + first * size
            places = words(at[0] + first * 8)
            for k in range(count):
                bests[k], places[k] = pointer(source, element)[k], 0
            for i in range(1, length):
                values = pointer(source + i * step, element)
                for k in range(count):
                    value = read(values, k)
                    best = bests[k]
                    wins = better(value, best)
                    bests[k] = pick(wins, value, best)
                    write(places, k, pick(wins, i, read(places, k)))
        return 0

    return run


def arg_extreme(op: str, name: str) -> Any:
    element = element_type(name)
    better = _better(op)

    def run(row: int, addresses: int) -> int:
        length = words(row)[0]
        step = words(row)[2]
        source = words(addresses)[1]
        best = pointer(source, element)[0]
        place = 0
        for i in range(1, length):
            value = pointer(source + i * step, element)[0]
            if better(value, best):
                best, place = value, i
        words(words(addresses)[0])[0] = place
        return 0

    return run


def scan(op: str, name: str) -> Any:
    element = element_type(name)
    combine = inline(COMBINE[op])
    wide = accumulator_type(name)
    identity = int(op == "prod")

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        length = w[0]
        out_step = w[1]
        step = w[2]
        out = at[0]
        source = at[1]
        total = wide(identity)
        for i in range(length):
            total = combine(total, wide(pointer(source + i * step, element)[0]))
            pointer(out + i * out_step, element)[0] = total
        return 0

    return run


def scan_of_adjacent_rows(op: str, name: str) -> Any:
    """Does `width` rows at once, which start at adjacent elements. That number is its extra word."""
    element = element_type(name)
    combine = inline(COMBINE[op])
    wide = accumulator_type(name)
    identity = int(op == "prod")
    size, tile = element.bitwidth // 8, TILE_BYTES * 8 // wide.bitwidth

    def run(row: int, addresses: int) -> int:
        w = words(row)
        at = words(addresses)
        totals = pointer(stack(TILE_BYTES), wide)
        length, out_step, step, width = w[0], w[1], w[2], w[3]
        for first in range(0, width, tile):
            count = min(tile, width - first)
            out = at[0] + first * size
            source = at[1] + first * size
            for k in range(count):
                totals[k] = identity
            for i in range(length):
                for k in range(count):
                    totals[k] = total = combine(totals[k], wide(read(pointer(source + i * step, element), k)))
                    write(pointer(out + i * out_step, element), k, total)
        return 0

    return run


def recurrence(name: str) -> Any:
    element = element_type(name)

    def run(row: int, addresses: int) -> int:
        w, at = words(row), words(addresses)
        state = 0.0
        for i in range(w[0]):
            carried = state * pointer(at[1] + i * w[2], element)[0] if i else 0.0
            state = carried + pointer(at[2] + i * w[3], element)[0]
            pointer(at[0] + i * w[1], element)[0] = state
        return 0

    return run
