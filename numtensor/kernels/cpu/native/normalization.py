"""Standardisation of sets of elements. Long sums add up short pieces, and their totals in float64.

The operands are contiguous, in the shape (lead, outer, count, inner), and a set spans `outer` and `inner`. A plan is
the number of sets, the sets in a block, outer, count, inner, whether it centres, and the place and offset of each
operand. Without centring, the mean counts as 0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, stack, words, write
from numtensor.kernels.cpu.runtime.abi import NORM_COLUMNS
from numtensor.kernels.formats import kernel_dtype
from numtensor.kernels.scalar.ranges import (
    inverse_spread_for,
    mean_and_deviation,
    rescaling,
    scaled_gap,
    standardized,
    usable_guess,
)

PIECE = 512  # elements
STRIP_BYTES = 8 * NORM_COLUMNS
CENTRES, OPERANDS = 5, 6  # words of the plan
inverse_spread = inverse_spread_for(np.float64)


@inline
def operand(plan: Any, args: Any, index: int) -> int:
    return args[plan[OPERANDS + 2 * index]] + plan[OPERANDS + 2 * index + 1]


@inline
def run_start(plan: Any, index: int, run: int) -> int:
    """The element at which one of a set's `outer` runs starts."""
    lead, own = divmod(index, plan[3]) if plan[2] > 1 else (0, index)
    return ((lead * plan[2] + run) * plan[3] + own) * plan[4]


@inline
def next_scale(scales: Any, known: Any, eps: float, begin: int, index: int, end: int) -> Any:
    """The scale of set `index`, in a walk from `begin` to `end`. The strip `scales` holds those of the next sets.

    They are found together, in vectors. One by one, the root and the quotient cost more than a small set does.
    """
    place = (index - begin) % NORM_COLUMNS
    if not place:
        for k in range(min(NORM_COLUMNS, end - index)):
            write(scales, k, inverse_spread(read(known, 2 * (index + k) + 1), eps))
    return scales[place]


def _passes_and_gap(name: str) -> tuple[int, Any]:
    if kernel_dtype(name).has_wider_accumulator:
        return 1, inline(lambda x, guess, factor: x - guess)
    return 2, scaled_gap


def moments(name: str) -> Any:
    """(x): a mean and a standard deviation for each set, from the sums of the gaps to a guess and of their squares.

    Any element will do as the guess for float32, since float64 has the digits that cancel and the range for the
    squares. For float64, a first pass finds the guess, and the factor that keeps the squares in range.
    """
    element = float_type(name)
    passes, gap_of = _passes_and_gap(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out = pointer(args[0], element)
        x = pointer(operand(plan, args, 0), element)
        outer = plan[2]
        inner = plan[4]
        for index in range(start * plan[1], min(stop * plan[1], plan[0])):
            leader = float64(x[run_start(plan, index, 0)]) if outer * inner else 0.0
            mean = leader
            deviation = 1.0
            for _ in range(passes):
                guess = usable_guess(mean, leader, plan[CENTRES])
                factor = rescaling(deviation)
                total = squares = 0.0
                for part in range(outer):
                    first = run_start(plan, index, part)
                    for piece in range(0, inner, PIECE):
                        own_total = own_squares = 0.0
                        for i in range(min(PIECE, inner - piece)):
                            gap = gap_of(x[first + piece + i], guess, factor)
                            own_total = add_any_order(own_total, gap)
                            own_squares = add_any_order(own_squares, gap * gap)
                        total, squares = total + own_total, squares + own_squares
                mean, deviation = mean_and_deviation(guess, factor, total, squares, outer * inner, plan[CENTRES])
            out[2 * index], out[2 * index + 1] = mean, deviation
        return 0

    return run


def standardize(name: str) -> Any:
    """(x, moments, eps)"""
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        known = pointer(operand(plan, args, 1), element)
        eps = pointer(args[3], float64)[0]
        scales = pointer(stack(STRIP_BYTES), element)
        end = min(stop * plan[1], plan[0])
        inner = plan[4]
        for index in range(start * plan[1], end):
            mean = known[2 * index]
            scale = next_scale(scales, known, eps, start * plan[1], index, end)
            for part in range(plan[2]):
                first = run_start(plan, index, part)
                for i in range(inner):
                    write(out, first + i, standardized(read(x, first + i), mean, scale))
        return 0

    return run


def standardize_backward(name: str) -> Any:
    """(g, x, moments, eps): g without its parts along the ones and along the standardised x, and scaled."""
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, g = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        x, known = pointer(operand(plan, args, 1), element), pointer(operand(plan, args, 2), element)
        eps = pointer(args[4], float64)[0]
        outer = plan[2]
        inner = plan[4]
        scales = pointer(stack(STRIP_BYTES), element)
        end = min(stop * plan[1], plan[0])
        for index in range(start * plan[1], end):
            mean = known[2 * index]
            scale = next_scale(scales, known, eps, start * plan[1], index, end)
            total = products = 0.0
            for part in range(outer):
                first = run_start(plan, index, part)
                for piece in range(first, first + inner, PIECE):
                    own_total = own_products = element(0)
                    for i in range(min(PIECE, first + inner - piece)):
                        own_total = add_any_order(own_total, g[piece + i])
                        y = standardized(x[piece + i], mean, scale)
                        own_products = add_any_order(own_products, g[piece + i] * y)
                    total, products = total + own_total, products + own_products
            level = element(total / (outer * inner) if plan[CENTRES] else 0.0)
            slope = element(products / (outer * inner))
            for part in range(outer):
                first = run_start(plan, index, part)
                for i in range(inner):
                    along = standardized(read(x, first + i), mean, scale) * slope
                    write(out, first + i, (read(g, first + i) - level - along) * scale)
        return 0

    return run


@inline
def strip(plan: Any, block: int) -> tuple[int, int, int]:
    """For sets that are columns, a block is NORM_COLUMNS of them: the first set, its first element, and how many."""
    lead, own = divide(block, (plan[3] + NORM_COLUMNS - 1) // NORM_COLUMNS)
    own *= NORM_COLUMNS
    return lead * plan[3] + own, lead * plan[2] * plan[3] + own, min(NORM_COLUMNS, plan[3] - own)


def moments_of_columns(name: str) -> Any:
    element = float_type(name)
    passes, gap_of = _passes_and_gap(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out = pointer(args[0], element)
        x = pointer(operand(plan, args, 0), element)
        outer = plan[2]
        count = plan[3]
        means, factors = pointer(stack(STRIP_BYTES), float64), pointer(stack(STRIP_BYTES), float64)
        totals, squares = pointer(stack(STRIP_BYTES), float64), pointer(stack(STRIP_BYTES), float64)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(width):
                means[k], factors[k] = math.nan, 1.0
            for _ in range(passes):
                for k in range(width):
                    means[k] = usable_guess(means[k], float64(x[first + k]) if outer else 0.0, plan[CENTRES])
                    totals[k] = squares[k] = 0.0
                for row in range(outer):
                    for k in range(width):
                        gap = gap_of(read(x, first + row * count + k), means[k], factors[k])
                        write(totals, k, totals[k] + gap)
                        write(squares, k, squares[k] + gap * gap)
                for k in range(width):
                    found = mean_and_deviation(means[k], factors[k], totals[k], squares[k], outer, plan[CENTRES])
                    out[2 * (index + k)], out[2 * (index + k) + 1] = found
                    means[k], factors[k] = found[0], rescaling(found[1])
        return 0

    return run


def standardize_of_columns(name: str) -> Any:
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        known = pointer(operand(plan, args, 1), element)
        eps = pointer(args[3], float64)[0]
        means, scales = pointer(stack(STRIP_BYTES), element), pointer(stack(STRIP_BYTES), element)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(width):
                means[k], scales[k] = known[2 * (index + k)], inverse_spread(known[2 * (index + k) + 1], eps)
            for row in range(plan[2]):
                at = first + row * plan[3]
                for k in range(width):
                    write(out, at + k, standardized(read(x, at + k), read(means, k), read(scales, k)))
        return 0

    return run


def standardize_backward_of_columns(name: str) -> Any:
    element = float_type(name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, g = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        x, known = pointer(operand(plan, args, 1), element), pointer(operand(plan, args, 2), element)
        eps = pointer(args[4], float64)[0]
        outer = plan[2]
        means, scales = pointer(stack(STRIP_BYTES), element), pointer(stack(STRIP_BYTES), element)
        levels, slopes = pointer(stack(STRIP_BYTES), float64), pointer(stack(STRIP_BYTES), float64)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(width):
                means[k], scales[k] = known[2 * (index + k)], inverse_spread(known[2 * (index + k) + 1], eps)
                levels[k] = slopes[k] = 0.0
            for row in range(outer):
                at = first + row * plan[3]
                for k in range(width):
                    write(levels, k, levels[k] + read(g, at + k))
                    write(slopes, k, slopes[k] + read(g, at + k) * standardized(read(x, at + k), means[k], scales[k]))
            for k in range(width):
                levels[k], slopes[k] = levels[k] / outer if plan[CENTRES] else 0.0, slopes[k] / outer
            for row in range(outer):
                at = first + row * plan[3]
                for k in range(width):
                    along = standardized(read(x, at + k), means[k], scales[k]) * element(slopes[k])
                    write(out, at + k, (read(g, at + k) - element(levels[k]) - along) * scales[k])
        return 0

    return run
