"""Remainders and rounded quotients, all exact.

libm's `fmod` and the division of integers work on one number at a time. While a quotient is small enough for a float to
hold every whole number near it, a division of floats gives the same bits, on vectors. So each function has such a
usual case.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.kernels.scalar.elementary import USUAL_CASES, per_type
from numtensor.kernels.scalar.instructions import copysign, floor, fma, pick, rint, trunc
from numtensor.kernels.scalar.instructions import fmod as libm_fmod
from numtensor.kernels.scalar.jitable import by_kind, jitable

Binary = Callable[[Any, Any], Any]
EXACT_INTEGERS = 1 << 53  # below this, a float64 holds a dividend, and the quotient cannot round to a whole number


@per_type
def _is_rare_in_floats(F: Any) -> Binary:
    limit, infinity = F(2.0 ** np.finfo(F).nmant), F(math.inf)
    return lambda a, b: not ((abs(a / b) < limit) & (abs(b) < infinity))


@jitable
def _is_rare_in_integers(a: Any, b: Any) -> Any:
    return (np.int64(a) >= EXACT_INTEGERS) | (np.int64(a) <= -EXACT_INTEGERS) | (b == 0)


@jitable
def _usual_fmod(a: Any, b: Any) -> Any:
    """The quotient may have rounded up to a whole number. The rest is then negative, and still exact."""
    size, unit = abs(a), abs(b)
    rest = fma(-trunc(abs(a / b)), unit, size)
    return copysign(pick(rest < type(a)(0), rest + unit, rest), a)


@jitable
def _lies_across(rest: Any, b: Any) -> Any:
    zero = type(rest)(0)
    return (rest != zero) & ((rest < zero) != (b < zero))


def _remainder_by(fmod: Binary) -> Binary:
    def remainder(a: Any, b: Any) -> Any:
        rest = fmod(a, b)
        return pick(_lies_across(rest, b), rest + b, rest)

    return remainder


def _floor_divide_by(fmod: Binary) -> Binary:
    def floor_divide(a: Any, b: Any) -> Any:
        """Divides what is left without the remainder, since a / b may round up to the next whole number."""
        zero, rest = type(a)(0), fmod(a, b)
        quotient = rint((a - rest) / b) - type(a)(_lies_across(rest, b))
        return pick(b == zero, a / b, pick(quotient != zero, quotient, zero * (a / b)))

    return floor_divide


@jitable
def _integer_fmod(a: Any, b: Any) -> Any:
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


@jitable
def _integer_floor_divide(a: Any, b: Any) -> Any:
    return type(a)(-a) if b == -1 else type(a)(a // b)  # the lowest integer over -1 wraps


@jitable
def _floored(a: Any, b: Any) -> Any:
    return np.int64(floor(np.float64(a) / np.float64(b)))


@jitable
def _truncated(a: Any, b: Any) -> Any:
    return np.int64(np.float64(a) / np.float64(b))


_is_rare = by_kind(lambda a, b: _is_rare_in_floats(a, b), lambda a, b: _is_rare_in_integers(a, b))


def _division(
    floats: Binary, usual_floats: Binary, integers: Binary, usual_integers: Binary, is_rare: Binary = _is_rare
) -> Any:
    function = by_kind(floats, integers)
    USUAL_CASES[function] = by_kind(usual_floats, usual_integers), is_rare
    return function


def _float_trunc_divide(a: Any, b: Any) -> Any:
    return trunc(a / b)


fmod = _division(
    lambda a, b: libm_fmod(a, b),
    lambda a, b: _usual_fmod(a, b),
    lambda a, b: _integer_fmod(a, b),
    lambda a, b: type(a)(np.int64(a) - _truncated(a, b) * np.int64(b)),
)
remainder = _division(
    _remainder_by(libm_fmod),
    _remainder_by(_usual_fmod),
    lambda a, b: a % b,
    lambda a, b: type(a)(np.int64(a) - _floored(a, b) * np.int64(b)),
)
floor_divide = _division(
    _floor_divide_by(libm_fmod),
    _floor_divide_by(_usual_fmod),
    lambda a, b: _integer_floor_divide(a, b),
    lambda a, b: type(a)(_floored(a, b)),
)
trunc_divide = _division(
    _float_trunc_divide,
    _float_trunc_divide,
    lambda a, b: _integer_floor_divide(type(a)(a - _integer_fmod(a, b)), b),
    lambda a, b: type(a)(_truncated(a, b)),
    by_kind(lambda a, b: False, lambda a, b: _is_rare_in_integers(a, b)),
)
