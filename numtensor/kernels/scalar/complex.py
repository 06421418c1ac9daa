"""Arithmetic on one complex64 or complex128, with no branch, so that loops of it vectorise.

Numba's own division raises for 0, and its functions call libm. Here z is x + iy, and F is the type of the parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.formats import float_format
from numtensor.kernels.scalar.bivariate import atan2, hypot
from numtensor.kernels.scalar.elementary import per_type
from numtensor.kernels.scalar.instructions import copysign, muladd, pick
from numtensor.kernels.scalar.jitable import jitable, select

Body = Callable[..., Any]


def per_part_type(build: Callable[[Any], Body]) -> Any:
    """A function whose body is `build(F)`, where F is the type of the parts of its first argument."""
    body = cache(lambda name: build(np.finfo(name).dtype.type))
    return select(lambda *args: body(args[0].name), lambda *args: body(args[0].dtype.name)(*args))


complex_from_parts = jitable(lambda x, y: complex(x, y))
complex_conj = jitable(lambda z: complex(z.real, -z.imag))
# Not fused, so that z times its conjugate is real.
complex_mul = jitable(lambda a, b: complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real))
complex_mul_conj = jitable(lambda a, b: complex(a.real * b.real + a.imag * b.imag, a.imag * b.real - a.real * b.imag))
complex_square = jitable(lambda z: complex_mul(z, z))
complex_cube = jitable(lambda z: complex_mul(complex_mul(z, z), z))
complex_abs = jitable(lambda z: hypot(z.real, z.imag))
complex_angle = jitable(lambda z: atan2(z.imag, z.real))
scaled = jitable(lambda z, factor: complex(z.real * factor, z.imag * factor))
choice = jitable(lambda condition, a, b: complex(pick(condition, a.real, b.real), pick(condition, a.imag, b.imag)))


@jitable
def larger_part(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    return pick((x > y) | (y != y), x, y)


@per_type
def by_size(F: Any) -> Body:
    """One of three values: for a size whose square would vanish, for an ordinary one, or for a huge one."""
    large = F(float_format(F.__name__).large)
    small = F(1) / large
    return lambda size, values: pick(size > large, values[2], pick(size < small, values[0], values[1]))


def rescalings(F: Any, power: float = 1) -> tuple[Any, ...]:
    """For `by_size`: the powers of two that bring a number to where its square is normal, raised to a `power`."""
    up = float_format(F.__name__).rescale ** power
    return F(up), F(1), F(1 / up)


@per_part_type
def complex_div(F: Any) -> Body:
    """Smith's method, which squares nothing. Operands near either end of the range are first moved away from it."""
    zero, half, one, boost = F(0), F(0.5), F(1), F(2.0 ** (np.finfo(F).nmant + 2))
    huge, tiny = np.finfo(F).max * half, np.finfo(F).smallest_normal * boost
    two, drop = F(2), one / boost

    def body(a: Any, b: Any) -> Any:
        above, below = larger_part(a), larger_part(b)
        a = scaled(a, pick(above > huge, half, pick(above < tiny, boost, one)))
        b_factor = pick(below > huge, half, pick(below < tiny, boost, one))
        b = scaled(b, b_factor)
        back = pick(above > huge, two, pick(above < tiny, drop, one)) * b_factor
        turns = abs(b.imag) > abs(b.real)  # then both are multiplied by -i
        x, y = pick(turns, a.imag, a.real), pick(turns, -a.real, a.imag)
        large, small = pick(turns, b.imag, b.real), pick(turns, -b.real, b.imag)
        ratio = pick(abs(small) == abs(large), copysign(one, small) * copysign(one, large), small / large)
        ratio = pick(large == zero, small, ratio)
        divisor = pick(large == zero, zero, muladd(small, ratio, large))
        return complex(muladd(y, ratio, x) / divisor * back, muladd(-x, ratio, y) / divisor * back)

    return body


complex_reciprocal = per_part_type(lambda F: lambda z: complex_div(complex(F(1), F(0)), z))


@per_part_type
def complex_sgn(F: Any) -> Body:
    factors, zero, one = rescalings(F), F(0), F(1)

    def body(z: Any) -> Any:
        z = scaled(z, by_size(larger_part(z), factors))
        size = F(math.sqrt(muladd(z.real, z.real, z.imag * z.imag)))
        size = pick(size == zero, one, size)
        return complex(z.real / size, z.imag / size)

    return body


@per_part_type
def complex_sqrt(F: Any) -> Body:
    """The part that takes no difference comes first, and the other follows from 2 u v = y."""
    factors, undoing = rescalings(F), rescalings(F, -0.5)
    zero, half, infinity = F(0), F(0.5), F(math.inf)

    def body(z: Any) -> Any:
        size = larger_part(z)
        w = scaled(z, by_size(size, factors))
        radius = F(math.sqrt(muladd(w.real, w.real, w.imag * w.imag)))
        first = F(math.sqrt((abs(w.real) + radius) * half)) * by_size(size, undoing)
        first = pick(size == infinity, infinity, first)
        second = pick(first == zero, zero, abs(z.imag) / (first + first))
        second = pick(abs(z.imag) == infinity, infinity, second)
        is_left = z.real < zero
        return complex(pick(is_left, second, first), copysign(pick(is_left, first, second), z.imag))

    return body


complex_rsqrt = jitable(lambda z: complex_reciprocal(complex_sqrt(z)))
