"""Elementary functions of one complex64 or complex128, within a few ulp of the result's modulus.

Branch cuts, signed zeros and infinities are those of C: on a cut, the sign of the zero says from which side it is
reached. The inverse functions use the formulas in Kahan's "Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numtensor.kernels.scalar.elementary as real
from numtensor.kernels.scalar.bivariate import atan2, hypot
from numtensor.kernels.scalar.complex import (
    Body,
    by_size,
    choice,
    complex_angle,
    complex_div,
    complex_mul,
    complex_sqrt,
    larger_part,
    per_part_type,
    rescalings,
    scaled,
)
from numtensor.kernels.scalar.instructions import copysign, muladd, pick
from numtensor.kernels.scalar.jitable import jitable

_sin, _is_huge = real.USUAL_CASES[real.sin]
_cos, _ = real.USUAL_CASES[real.cos]
_turn = jitable(lambda y: complex(real.cos(y), real.sin(y)))
_usual_turn = jitable(lambda y: complex(_cos(y), _sin(y)))
_times_i = jitable(lambda z: complex(-z.imag, z.real))
_over_i = jitable(lambda z: complex(z.imag, -z.real))
_swapped = jitable(lambda z: complex(z.imag, z.real))


def _periodic(written_with: Callable[[Any], Body], is_rare: Body) -> Any:
    """A function of `turn(y)`, which is exp(iy). That branches for a huge y, so loops also get a form that does not."""
    function = jitable(written_with(_turn))
    real.USUAL_CASES[function] = jitable(written_with(_usual_turn)), jitable(is_rare)
    return function


def _periodic_upwards(finish: Any) -> Any:
    """`finish(z, exp(iy))`"""
    return _periodic(lambda turn: lambda z: finish(z, turn(z.imag)), lambda z: _is_huge(z.imag))


def _periodic_sideways(finish: Any, back: Any) -> Any:
    """The same function of iz, turned `back`."""
    return _periodic(lambda turn: lambda z: back(finish(_times_i(z), turn(z.real))), lambda z: _is_huge(z.real))


def _overflow_margin(F: Any) -> Any:
    """From here on, exp(x) may overflow where its product with a sine does not. It is then applied in two halves."""
    return F(math.log(np.finfo(F).max) - 1)


@per_part_type
def _from_polar(F: Any) -> Body:
    """`first * second * turn`, where `first` and `second` are the factors of exp(x) and `turn` is exp(iy)."""
    zero, infinity = F(0), F(math.inf)

    def body(z: Any, turn: Any, first: Any, second: Any) -> Any:
        x, y = first * turn.real * second, first * turn.imag * second
        has_no_angle = turn.real != turn.real
        x = pick(has_no_angle & (abs(z.real) == infinity), first, x)
        y = pick(has_no_angle & (z.real == -infinity), zero, y)
        return complex(x, pick(z.imag == zero, z.imag, y))

    return body


@per_part_type
def _exp(F: Any) -> Body:
    margin, half, one = _overflow_margin(F), F(0.5), F(1)

    def body(z: Any, turn: Any) -> Any:
        is_large = z.real > margin
        factor = real.exp(pick(is_large, z.real * half, z.real))
        return _from_polar(z, turn, factor, pick(is_large, factor, one))

    return body


@per_part_type
def _exp2(F: Any) -> Body:
    margin, half, one = F(np.finfo(F).maxexp - 1), F(0.5), F(1)

    def body(z: Any, turn: Any) -> Any:
        is_large = z.real > margin
        factor = real.exp2(pick(is_large, z.real * half, z.real))
        return _from_polar(z, turn, factor, pick(is_large, factor, one))

    return body


@per_part_type
def _expm1(F: Any) -> Body:
    """Near 0 the real part is expm1(x) cos(y) - (1 - cos(y)), and the last term is sin(y) ** 2 / (1 + cos(y))."""
    zero, one = F(0), F(1)

    def body(z: Any, turn: Any) -> Any:
        whole = _exp(z, turn)
        near = muladd(real.expm1(z.real), turn.real, -(turn.imag * turn.imag / (one + turn.real)))
        return complex(pick((abs(z.real) < one) & (turn.real > zero), near, whole.real - one), whole.imag)

    return body


def _hyperbolic(F: Any, is_odd: bool) -> Body:
    """sinh(x) cos(y) + i cosh(x) sin(y) if it `is_odd`, and else the same with sinh and cosh exchanged."""
    margin, zero, half, one, infinity = _overflow_margin(F), F(0), F(0.5), F(1), F(math.inf)

    def body(z: Any, turn: Any) -> Any:
        is_large = abs(z.real) > margin
        x = pick(is_large, z.real * half, z.real)
        odd, even = real.sinh(x), real.cosh(x)
        rest = pick(is_large, even + even, one)
        along, across = pick(is_odd, odd, even), pick(is_odd, even, odd)
        u, v = along * turn.real * rest, across * turn.imag * rest
        has_no_angle = turn.real != turn.real
        u = pick(has_no_angle & ((along == zero) | (abs(z.real) == infinity)), along, u)
        v = pick(has_no_angle & (across == zero), across, v)
        return complex(u, pick(z.imag == zero, z.imag * copysign(one, across), v))

    return body


_sinh = per_part_type(lambda F: _hyperbolic(F, is_odd=True))
_cosh = per_part_type(lambda F: _hyperbolic(F, is_odd=False))


@per_part_type
def _tanh(F: Any) -> Body:
    """(sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x) ** 2 + cos(y) ** 2), in which nothing cancels."""
    flat_from, zero, one, infinity = F(20), F(0), F(1), F(math.inf)

    def body(z: Any, turn: Any) -> Any:
        odd, even = real.sinh(z.real), real.cosh(z.real)
        is_flat = abs(z.real) > flat_from
        divisor = pick(is_flat, even, muladd(odd, odd, turn.real * turn.real))
        last = pick(is_flat, one, odd * even) / divisor
        u = pick(is_flat, copysign(one, z.real), last)
        v = turn.real * turn.imag / divisor * pick(is_flat, last, one)
        if_no_angle = pick(abs(z.real) == infinity, zero, v)
        u = pick((v != v) & (abs(z.real) < infinity), v, u)
        return complex(pick(z.real == zero, z.real, u), pick(z.imag == zero, z.imag, pick(v == v, v, if_no_angle)))

    return body


@per_part_type
def _sigmoid(F: Any) -> Body:
    """1 / (1 + exp(-z)) on the right and exp(z) / (1 + exp(z)) on the left, so that exp cannot overflow."""
    zero, one = F(0), F(1)

    def body(z: Any, turn: Any) -> Any:
        is_left, size = z.real < zero, real.exp(-abs(z.real))
        small = complex(size * turn.real, size * pick(is_left, turn.imag, -turn.imag))
        return complex_div(choice(is_left, small, complex(one, zero)), complex(one + small.real, small.imag))

    return body


complex_exp = _periodic_upwards(_exp)
complex_expm1 = _periodic_upwards(_expm1)
complex_sinh = _periodic_upwards(_sinh)
complex_cosh = _periodic_upwards(_cosh)
complex_tanh = _periodic_upwards(_tanh)
complex_sigmoid = _periodic_upwards(_sigmoid)
complex_sin = _periodic_sideways(_sinh, _over_i)
complex_cos = _periodic_sideways(_cosh, jitable(lambda z: z))
complex_tan = _periodic_sideways(_tanh, _over_i)
_LOG_2 = math.log(2)  # inside the function, a GPU would work it out each time
_angle_of_exp2 = jitable(lambda z: z.imag * type(z.imag)(_LOG_2))
complex_exp2 = _periodic(lambda turn: lambda z: _exp2(z, turn(_angle_of_exp2(z))), lambda z: _is_huge(z.imag))


@per_part_type
def _log_length(F: Any) -> Body:
    """log|z|. Near 1 that takes `excess`, which is |z| ** 2 - 1, formed without rounding |z| ** 2 first."""
    factors, zero, half, one, infinity = rescalings(F), F(0), F(0.5), F(1), F(math.inf)
    undoing = tuple(F(-math.log(each)) for each in factors)

    def body(z: Any, excess: Any) -> Any:
        size, is_near = larger_part(z), abs(excess) < half
        w = scaled(z, by_size(size, factors))
        total = pick(is_near, one + excess, muladd(w.real, w.real, w.imag * w.imag))
        lost = pick(is_near, (excess - (total - one)) / total, zero)
        return pick(size == infinity, infinity, muladd(real.log(total) + lost, half, by_size(size, undoing)))

    return body


@jitable
def complex_log(z: Any) -> Any:
    x, y, one = abs(z.real), abs(z.imag), type(z.real)(1)
    large, small = pick(x > y, x, y), pick(x > y, y, x)
    return complex(_log_length(z, muladd(large - one, large + one, small * small)), complex_angle(z))


@jitable
def complex_log1p(z: Any) -> Any:
    x, y, one = z.real, z.imag, type(z.real)(1)
    w = complex(one + x, y)
    return complex(_log_length(w, muladd(x, x, muladd(y, y, x + x))), complex_angle(w))


complex_log2 = jitable(lambda z: scaled(complex_log(z), type(z.real)(real.LOG2_E)))
complex_log10 = jitable(lambda z: scaled(complex_log(z), type(z.real)(real.LOG10_E)))


@per_part_type
def _arc(F: Any) -> Body:
    """sqrt(1 - z), sqrt(1 + z), the imaginary part of asin(z), and whether z is so far out that 1 does not count."""
    far, quarter, one, ln4 = F(4 / np.finfo(F).eps), F(0.25), F(1), F(math.log(4))

    def body(z: Any) -> Any:
        below, above = complex_sqrt(complex(one - z.real, -z.imag)), complex_sqrt(complex(one + z.real, z.imag))
        is_far = larger_part(z) > far
        near = below.real * above.imag - below.imag * above.real
        height = real.asinh(pick(is_far, hypot(z.real * quarter, z.imag * quarter), near))
        return below, above, copysign(pick(is_far, height + ln4, height), z.imag), is_far

    return body


@jitable
def complex_asin(z: Any) -> Any:
    below, above, height, is_far = _arc(z)
    u = atan2(z.real, pick(is_far, abs(z.imag), below.real * above.real - below.imag * above.imag))
    return complex(pick(z.real == 0, z.real, u), height)


@jitable
def complex_acos(z: Any) -> Any:
    below, above, height, is_far = _arc(z)
    u = atan2(pick(is_far, abs(z.imag), below.real), pick(is_far, z.real, above.real))
    return complex(pick(z.real == 0, type(u)(math.pi / 2), pick(is_far, u, u + u)), -height)


@jitable
def complex_acosh(z: Any) -> Any:
    w = complex_acos(z)
    return complex(abs(w.imag), copysign(w.real, z.imag))


@per_part_type
def complex_atanh(F: Any) -> Body:
    """log((1 + z) / (1 - z)) / 2. Far out it is 1 / z plus a quarter turn."""
    far, close = F(4 / np.finfo(F).eps), F(np.finfo(F).eps) ** 2
    zero, quarter, half, one, four, root2, infinity = map(F, (0, 0.25, 0.5, 1, 4, math.sqrt(2), math.inf))

    def body(z: Any) -> Any:
        x, y, size = abs(z.real), abs(z.imag), larger_part(z)
        is_at_pole = (x == one) & (y < close)  # where y ** 2 may vanish
        above = pick(is_at_pole, root2, four * x)
        below = pick(is_at_pole, F(math.sqrt(y)), muladd(one - x, one - x, y * y))
        u = real.log1p(above / below) * pick(is_at_pole, one, quarter)
        v = atan2(y + y, muladd(one - x, one + x, -(y * y))) * half
        radius = hypot(x * half, y * half)
        u = pick((size == infinity) | (x == zero), zero, pick(size > far, x * quarter / radius / radius, u))
        v = pick((size > far) & (y == y) & ((x == x) | (y == infinity)), F(math.pi / 2), v)
        return complex(copysign(u, z.real), copysign(v, z.imag))

    return body


complex_asinh = jitable(lambda z: _swapped(complex_asin(_swapped(z))))
complex_atan = jitable(lambda z: _swapped(complex_atanh(_swapped(z))))


def _pow_with(turn: Any) -> Body:
    def complex_pow(a: Any, b: Any) -> Any:
        zero, one = type(a.real)(0), type(a.real)(1)
        exponent = complex_mul(b, complex_log(a))
        value = choice((a == 0) & (b.real > zero), complex(zero, zero), _exp(exponent, turn(exponent.imag)))
        return choice(b == 0, complex(one, zero), value)

    return complex_pow


# No logarithm of a float is above 1000, so only a large exponent can give a huge angle.
_LARGE_EXPONENT = min(real.ANGLE_LIMIT.values()) / 1000
complex_pow = _periodic(_pow_with, lambda a, b: larger_part(b) > _LARGE_EXPONENT)


@jitable
def complex_logaddexp(a: Any, b: Any) -> Any:
    large, small = choice(a.real > b.real, a, b), choice(a.real > b.real, b, a)
    gap = type(a.real)(0) if small.real == large.real else small.real - large.real  # equal infinities have none
    return large + complex_log1p(complex_exp(complex(gap, small.imag - large.imag)))


@jitable
def complex_sinc(z: Any, order: Any) -> Any:
    """The derivative of a given order of sin(pi z) / (pi z), by the method of the real `sinc`."""
    n, t = int(order.real), scaled(z, math.pi)
    total = 0j
    if larger_part(t) < 1.0 + 0.5 * n:
        power = 1 + 0j
        for k in range(40 + 2 * n):
            if (n + k) % 2 == 0:
                total += scaled(power, (1 - (n + k) % 4) / (n + k + 1))
            power *= scaled(t, 1 / (k + 1))
    else:
        sine, cosine = complex_sin(t), complex_cos(t)
        total = complex_div(sine, t)
        for k in range(1, n + 1):
            sine, cosine = cosine, -sine
            total = complex_div(sine - k * total, t)
    return scaled(total, math.pow(math.pi, float(n)))
