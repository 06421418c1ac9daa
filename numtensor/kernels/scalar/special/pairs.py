"""Arithmetic with about 106 bits, on pairs (high, low) of float64s that stand for their sum.

It serves where a result is a small difference of large terms, or the exponential of a large one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numtensor.kernels.scalar.elementary import Table, exp, split_float
from numtensor.kernels.scalar.instructions import fma, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import subroutine

Pair = tuple[Any, Any]
HIGH, LOW = "high", "low"

# fmt: off
# atanh(s) = s + s**3 P(s**2) for |s| <= 0.172, which spans the logarithms from sqrt(1/2) to sqrt(2).
ATANH: Table = {
    HIGH: (0.3333333333333333, 0.2, 0.14285714285714285, 0.1111111111111111, 0.09090909090909091, 0.07692307692307691,
           0.0666666666666677, 0.058823529411618496, 0.05263157896181143, 0.04761904659635295, 0.043478312955375666,
           0.03999811009154034, 0.037084608152282345, 0.0336967447259364, 0.039831717649690755),
    LOW: (1.8503717077085944e-17, -1.1102230246264081e-17, 7.930164493146605e-18, 6.1678743360973485e-18,
          -2.5069144224800143e-18, 4.49532185389318e-18, 4.6528169757227446e-18, -2.0459637180532198e-19,
          -8.267226452920066e-19, 2.057164057189536e-18),
}
# fmt: on
LN2 = math.log(2), 2.3190468138462996e-17
PI = math.pi, 1.2246467991473532e-16


@jitable
def exact_sum(a: float, b: float) -> Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


@jitable
def exact_product(a: float, b: float) -> Pair:
    product = fma(a, b, 0.0)  # CUDA's compiler would fuse a plain product into the sum that follows
    return product, fma(a, b, -product)


@jitable
def add(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@jitable
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))


@jitable
def divide(a: Pair, b: Pair) -> Pair:
    high = a[0] / b[0]
    return high, (fma(-high, b[0], a[0]) + fma(-high, b[1], a[1])) / b[0]


def polynomial_of(table: Table, pairs: int | None = None) -> Callable[[Pair], Pair]:
    """A table's polynomial. Only its first terms are summed as pairs: `pairs` of them, or all that have a low part."""
    head = tuple(zip(table[HIGH], table[LOW][:pairs]))[::-1]
    tail = table[HIGH][len(head) :]

    @subroutine
    def evaluate(x: Pair) -> Pair:
        total = polynomial(x[0], tail), 0.0
        for coefficient in head:
            product = multiply(total, x)
            high, low = exact_sum(product[0], coefficient[0])
            total = high, low + (product[1] + coefficient[1])
        return total

    return evaluate


def _atanh_excess(pairs: int | None) -> Callable[[Pair], Pair]:
    series = polynomial_of(ATANH, pairs)

    @subroutine
    def excess(s: Pair) -> Pair:
        square = multiply(s, s)
        return multiply(multiply(square, s), series(square))

    return excess


def _logarithm(atanh_excess: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    @subroutine
    def logarithm(x: Pair) -> Pair:
        n, m = split_float(x[0])
        low = x[1] / x[0] * m
        s = divide(exact_sum(m - 1.0, low), add(exact_sum(m, 1.0), (low, 0.0)))
        half = add(s, atanh_excess(s))
        return add(multiply((n, 0.0), LN2), (2.0 * half[0], 2.0 * half[1]))

    return logarithm


atanh_excess = _atanh_excess(2)  # atanh(s) - s, with 62 bits
# Of a positive, finite number. 70 bits are enough for an exponent, and take half the time of all 106.
log = _logarithm(atanh_excess)
full_log = _logarithm(_atanh_excess(None))


@subroutine
def times_exp(factor: float, exponent: Pair) -> float:
    """factor * exp(exponent), which may be in range where the exponential is not."""
    high, low = exponent
    if abs(high) < 1500.0:
        factor = fma(factor, low, factor)
    if abs(high) < 700.0:
        return factor * exp(high)
    root = exp(0.5 * high)
    return factor * root * root
