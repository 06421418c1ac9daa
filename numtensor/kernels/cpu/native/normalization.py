"""Standardisation of sets of elements. Long sums add up short pieces, and their totals in float64.

The operands are contiguous, in the shape (lead, outer, count, inner), and a set spans `outer` and `inner`. A plan is
the number of sets, the sets in a block, outer, count, inner, and the place and offset of each operand.
"""

from __future__ import annotations

import math
from typing import Any

import numba
from numba import float64

from numtensor.kernels.cpu.abi import ABREAST
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, stack, words, write

PIECE = 512  # elements
STRIP_BYTES = 8 * ABREAST


@inline
def operand(plan: Any, args: Any, index: int) -> int:
    return args[plan[5 + 2 * index]] + plan[6 + 2 * index]


@inline
def run_start(plan: Any, index: int, run: int) -> int:
    """The element at which one of a set's `outer` runs starts."""
    lead, own = divmod(index, plan[3]) if plan[2] > 1 else (0, index)
    return ((lead * plan[2] + run) * plan[3] + own) * plan[4]


def moments(name: str) -> Any:
    """(x): a mean and a variance for each set, from the sums of deviations from a guess and of their squares.

    Any element will do as the guess for float32, since float64 has the digits that cancel. float64 takes two passes.
    """
    element, passes = getattr(numba, name), 1 if name == "float32" else 2

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x, outer, inner = pointer(args[0], element), pointer(operand(plan, args, 0), element), plan[2], plan[4]
        for index in range(start * plan[1], min(stop * plan[1], plan[0])):
            mean, variance = float64(x[run_start(plan, index, 0)]) if outer * inner else 0.0, 0.0
            for _ in range(passes):
                guess, total, squares = mean if mean - mean == 0 else 0.0, 0.0, 0.0
                for part in range(outer):
                    first = run_start(plan, index, part)
                    for piece in range(0, inner, PIECE):
                        own_total = own_squares = 0.0
                        for i in range(min(PIECE, inner - piece)):
                            gap = x[first + piece + i] - guess
                            own_total = add_any_order(own_total, gap)
                            own_squares = add_any_order(own_squares, gap * gap)
                        total, squares = total + own_total, squares + own_squares
                shift = total / (outer * inner)
                mean, variance = guess + shift, squares / (outer * inner) - shift * shift
            out[2 * index], out[2 * index + 1] = mean, 0.0 if variance < 0 else variance
        return 0

    return run


def standardize(name: str) -> Any:
    """(x, moments, eps)"""
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        known, eps = pointer(operand(plan, args, 1), element), pointer(args[3], float64)[0]
        for index in range(start * plan[1], min(stop * plan[1], plan[0])):
            mean, scale, inner = known[2 * index], element(1 / math.sqrt(known[2 * index + 1] + eps)), plan[4]
            for part in range(plan[2]):
                first = run_start(plan, index, part)
                for i in range(inner):
                    write(out, first + i, (read(x, first + i) - mean) * scale)
        return 0

    return run


def standardize_backward(name: str) -> Any:
    """(g, x, moments, eps): g without its parts along the ones and along the standardised x, and scaled."""
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, g = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        x, known = pointer(operand(plan, args, 1), element), pointer(operand(plan, args, 2), element)
        eps, outer, inner = pointer(args[4], float64)[0], plan[2], plan[4]
        for index in range(start * plan[1], min(stop * plan[1], plan[0])):
            mean, scale = known[2 * index], element(1 / math.sqrt(known[2 * index + 1] + eps))
            total = products = 0.0
            for part in range(outer):
                first = run_start(plan, index, part)
                for piece in range(first, first + inner, PIECE):
                    own_total = own_products = element(0)
                    for i in range(min(PIECE, first + inner - piece)):
                        own_total = add_any_order(own_total, g[piece + i])
                        own_products = add_any_order(own_products, g[piece + i] * ((x[piece + i] - mean) * scale))
                    total, products = total + own_total, products + own_products
            level, slope = element(total / (outer * inner)), element(products / (outer * inner))
            for part in range(outer):
                first = run_start(plan, index, part)
                for i in range(inner):
                    along = (read(x, first + i) - mean) * scale * slope
                    write(out, first + i, (read(g, first + i) - level - along) * scale)
        return 0

    return run


@inline
def strip(plan: Any, block: int) -> tuple[int, int, int]:
    """For sets that are columns, a block is ABREAST of them: the first set, its first element, and how many."""
    lead, own = divide(block, (plan[3] + ABREAST - 1) // ABREAST)
    own *= ABREAST
    return lead * plan[3] + own, lead * plan[2] * plan[3] + own, min(ABREAST, plan[3] - own)


def moments_of_columns(name: str) -> Any:
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x, outer, count = pointer(args[0], element), pointer(operand(plan, args, 0), element), plan[2], plan[3]
        means, squares = pointer(stack(STRIP_BYTES), float64), pointer(stack(STRIP_BYTES), float64)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(ABREAST):
                means[k] = squares[k] = 0.0
            for row in range(outer):
                for k in range(width):
                    write(means, k, means[k] + read(x, first + row * count + k))
            for k in range(ABREAST):
                means[k] /= outer
            for row in range(outer):
                for k in range(width):
                    gap = read(x, first + row * count + k) - means[k]
                    write(squares, k, squares[k] + gap * gap)
            for k in range(width):
                out[2 * (index + k)], out[2 * (index + k) + 1] = means[k], squares[k] / outer
        return 0

    return run


def standardize_of_columns(name: str) -> Any:
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        known, eps = pointer(operand(plan, args, 1), element), pointer(args[3], float64)[0]
        means, scales = pointer(stack(STRIP_BYTES), element), pointer(stack(STRIP_BYTES), element)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(width):
                means[k], scales[k] = known[2 * (index + k)], 1 / math.sqrt(known[2 * (index + k) + 1] + eps)
            for row in range(plan[2]):
                at = first + row * plan[3]
                for k in range(width):
                    write(out, at + k, (read(x, at + k) - read(means, k)) * read(scales, k))
        return 0

    return run


def standardize_backward_of_columns(name: str) -> Any:
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, g = pointer(args[0], element), pointer(operand(plan, args, 0), element)
        x, known = pointer(operand(plan, args, 1), element), pointer(operand(plan, args, 2), element)
        eps, outer = pointer(args[4], float64)[0], plan[2]
        means, scales = pointer(stack(STRIP_BYTES), element), pointer(stack(STRIP_BYTES), element)
        levels, slopes = pointer(stack(STRIP_BYTES), float64), pointer(stack(STRIP_BYTES), float64)
        for block in range(start, stop):
            index, first, width = strip(plan, block)
            for k in range(width):
                means[k], scales[k] = known[2 * (index + k)], 1 / math.sqrt(known[2 * (index + k) + 1] + eps)
                levels[k] = slopes[k] = 0.0
            for row in range(outer):
                at = first + row * plan[3]
                for k in range(width):
                    write(levels, k, levels[k] + read(g, at + k))
                    write(slopes, k, slopes[k] + read(g, at + k) * ((read(x, at + k) - means[k]) * scales[k]))
            for k in range(width):
                levels[k], slopes[k] = levels[k] / outer, slopes[k] / outer
            for row in range(outer):
                at = first + row * plan[3]
                for k in range(width):
                    along = (read(x, at + k) - means[k]) * scales[k] * element(slopes[k])
                    write(out, at + k, (read(g, at + k) - element(levels[k]) - along) * scales[k])
        return 0

    return run
