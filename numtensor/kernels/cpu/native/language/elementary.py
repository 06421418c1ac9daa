"""exp and log of a kernel's vectors, with the polynomials of `scalar.elementary`. Narrow domains make them shorter."""

from __future__ import annotations

import math

import numpy as np

from numtensor.kernels.cpu.native.language.values import Value
from numtensor.kernels.cpu.native.vectors import I32
from numtensor.kernels.scalar.elementary import EXP, LN2, LOG


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    total = x.code.real(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def exp(x: Value, has_subnormals: bool) -> Value:
    """Of a number that is not positive. Without subnormals it gives 0 in their place."""
    scalar_type = np.dtype(x.code.name).type
    limits = np.finfo(scalar_type)
    headroom = 2 * limits.nmant if has_subnormals else 0  # keeps the power of two a normal number
    vanishes = x < (limits.minexp - (limits.nmant + 2 if has_subnormals else -1)) * math.log(2)
    x = vanishes.select(0, x)  # Intel takes ten times as long over a real underflow
    rounder = 1.5 * 2.0**limits.nmant + limits.maxexp - 1 + headroom  # leaves the exponent in the sum's low bits
    rounded = x * (1 / math.log(2)) + rounder
    high, low = LN2[scalar_type]
    rest = x - (rounded - rounder) * high - (rounded - rounder) * low
    power = (rounded.bits() << limits.nmant).viewed_as(x.element)
    result = _polynomial(rest, (1.0, 1.0, *EXP[scalar_type])) * power
    return vanishes.select(0, result * 2.0**-headroom if has_subnormals else result)


def log(x: Value) -> Value:
    """Of a finite number from 1 on, or of NaN."""
    scalar_type = np.dtype(x.code.name).type
    bits, shift = x.bits(), np.finfo(scalar_type).nmant
    exponent = (bits - x.code.real(math.sqrt(0.5)).bits()) >> shift
    mantissa = (bits - (exponent << shift)).viewed_as(x.element)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    near_zero = ratio * 2 + ratio * square * _polynomial(square, LOG[scalar_type])
    doublings = exponent.to(I32).to(x.element)
    high, low = LN2[scalar_type]
    return x.equals(x).select(doublings * high + (doublings * low + near_zero), x)
