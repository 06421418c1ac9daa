"""Standardisation of sets of elements. Sums run in float64.

The operands are contiguous, in the shape (lead, outer, count, inner), and a set spans `outer` and `inner`. A plan is
the number of sets, the sets in a block, outer, count, inner, and the place and offset of each operand.
"""

from __future__ import annotations

import math
from typing import Any

import numba
from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, words, write


@inline
def operand(plan: Any, args: Any, index: int) -> int:
    return args[plan[5 + 2 * index]] + plan[6 + 2 * index]


@inline
def run_start(plan: Any, index: int, run: int) -> int:
    """The element at which one of a set's `outer` runs starts."""
    lead, own = divmod(index, plan[3]) if plan[2] > 1 else (0, index)
    return ((lead * plan[2] + run) * plan[3] + own) * plan[4]


def moments(name: str) -> Any:
    """(x): a mean and a variance for each set, in two passes."""
    element = getattr(numba, name)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, x, outer, inner = pointer(args[0], element), pointer(operand(plan, args, 0), element), plan[2], plan[4]
        for index in range(start * plan[1], min(stop * plan[1], plan[0])):
            total = squares = 0.0
            for part in range(outer):
                first = run_start(plan, index, part)
                for i in range(inner):
                    total = add_any_order(total, float64(x[first + i]))
            mean = total / (outer * inner)
            for part in range(outer):
                first = run_start(plan, index, part)
                for i in range(inner):
                    squares = add_any_order(squares, (x[first + i] - mean) * (x[first + i] - mean))
            out[2 * index], out[2 * index + 1] = mean, squares / (outer * inner)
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
                for i in range(inner):
                    total = add_any_order(total, float64(g[first + i]))
                    products = add_any_order(products, float64(g[first + i] * ((x[first + i] - mean) * scale)))
            level, slope = element(total / (outer * inner)), element(products / (outer * inner))
            for part in range(outer):
                first = run_start(plan, index, part)
                for i in range(inner):
                    along = (read(x, first + i) - mean) * scale * slope
                    write(out, first + i, (read(g, first + i) - level - along) * scale)
        return 0

    return run
