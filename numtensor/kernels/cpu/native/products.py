"""Products of floats on vectors, and the gradients of `prod` and `cumprod`. Their running values are float64s.

The gradients take contiguous tensors, seen as (outer, count, inner), along `count`. A block is some adjacent
columns, which it takes side by side, or else a few rows.
"""

from __future__ import annotations

from typing import Any

from numba import float64
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, stack, words, write
from numtensor.kernels.scalar.instructions import muladd

CHUNK = 256  # factors, few enough that any product of some of them usually stays in range
LEAST, MOST = 1e-290, 1e290
STATE_BYTES = 4096  # a float64 for each column of a block


@intrinsic
def _times_any_order(typing: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(*args, flags=["reassoc"])

    return a(a, a), generate


@inline
def _product(values: Any, first: int, stop: int) -> float:
    """On vectors, or 0 if the order of the factors might matter.

    No product of some of the factors exceeds `bound`, and so none is less than that of all of them over `bound`.
    """
    total = bound = 1.0
    for i in range(first, stop):
        value = float64(values[i])
        total, bound = _times_any_order(total, value), _times_any_order(bound, abs(value) + 1)
    return total if (bound < MOST) & (abs(total) > LEAST * bound) else 0.0


def fold(name: str) -> Any:
    """A fold of `native.reduce` for rows whose elements are adjacent."""
    element = float_type(name)

    def run(totals_address: int, src: int, kept: int, kept_step: int, count: int, step: int) -> int:
        totals = pointer(totals_address, float64)
        for k in range(kept):
            row, total = pointer(src + k * kept_step, element), totals[k]
            for first in range(0, count, CHUNK):
                stop = min(first + CHUNK, count)
                part = _product(row, first, stop)
                if part:
                    total *= part
                for i in range(stop if part else first, stop):
                    total *= row[i]
            totals[k] = total
        return 0

    return run


@inline
def _lines(plan: Any, block: int) -> tuple[int, int, int, int]:
    """The number of a block's first line, the place of its first element, its count of lines, and the step between."""
    outer, count, inner, tile, tiles = plan[0], plan[1], plan[2], plan[3], plan[4]
    if inner == 1:
        return block * tile, block * tile * count, min(tile, outer - block * tile), count
    row, first = divide(block, tiles)
    return row * inner + first * tile, row * count * inner + first * tile, min(tile, inner - first * tile), 1


def prod_backward(name: str) -> Any:
    """(out, g, x): g times the product of the others. A row whose product is in range divides that by each factor."""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        count, inner = plan[1], plan[2]
        states = pointer(stack(STATE_BYTES), float64)
        for block in range(start, stop):
            line, place, width, step = _lines(plan, block)
            g = pointer(args[plan[5]] + plan[6] + line * size, element)
            source, target = args[plan[7]] + plan[8] + place * size, args[0] + place * size
            for row in range(width if inner == 1 else 1):
                x, out = pointer(source + row * step * size, element), pointer(target + row * step * size, element)
                total = 1.0 if inner == 1 else 0.0
                for first in range(0, count if inner == 1 else 0, CHUNK):
                    total *= _product(x, first, min(first + CHUNK, count))
                    if not LEAST < abs(total) < MOST:
                        total = 0.0
                        break
                if total:
                    factor = g[row]
                    for i in range(count):
                        write(out, i, total / read(x, i) * factor)
                    continue
                columns = 1 if inner == 1 else width
                for k in range(columns):
                    states[k] = 1.0
                for i in range(count):
                    for k in range(columns):
                        write(out, i * inner + k, read(states, k))
                        write(states, k, read(states, k) * read(x, i * inner + k))
                for k in range(columns):
                    states[k] = 1.0
                for i in range(count - 1, -1, -1):
                    for k in range(columns):
                        write(out, i * inner + k, out[i * inner + k] * states[k] * read(g, row + k))
                        states[k] *= read(x, i * inner + k)
        return 0

    return run


def cumprod_backward(name: str) -> Any:
    """(out, g, x, y): the result before each element, times the sum of the later gradients and their other factors."""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        count, inner = plan[1], plan[2]
        states = pointer(stack(STATE_BYTES), float64)
        for block in range(start, stop):
            _, place, width, step = _lines(plan, block)
            out, g = pointer(args[0] + place * size, element), pointer(args[plan[5]] + plan[6] + place * size, element)
            x = pointer(args[plan[7]] + plan[8] + place * size, element)
            y = pointer(args[plan[9]] + plan[10] + place * size, element)
            for row in range(width if inner == 1 else 0):
                first = row * step
                later = float64(g[first + count - 1])
                for i in range(first + count - 1, first, -1):
                    out[i] = later * y[i - 1]
                    later = muladd(later, x[i], g[i - 1])
                out[first] = later
            if inner == 1:
                continue
            for k in range(width):
                states[k] = g[(count - 1) * inner + k]
            for i in range(count - 1, 0, -1):
                at = i * inner
                for k in range(width):
                    later = read(states, k)
                    write(out, at + k, later * read(y, at - inner + k))
                    write(states, k, muladd(later, read(x, at + k), read(g, at - inner + k)))
            for k in range(width):
                out[k] = states[k]
        return 0

    return run
