"""Elementary functions of one float32 or float64, within 4 ulp, with or without a fused multiply-add.

Calls to libm keep a loop from vectorising, so these are polynomials with no branch and no table.

Each polynomial is a minimax fit, found by the Remez exchange in 60-digit mpmath on 700 Chebyshev points of the
interval in its comment, and then rounded. The weight makes the error relative to the function in the comment (for
ERFC, to erf). ATAN is a Chebyshev fit, and SINH a Taylor series. Coefficients start with the constant term.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

import numtensor.kernels.scalar.instructions as instructions
from numtensor.kernels.formats import float_format
from numtensor.kernels.scalar.instructions import copysign, from_bits, ldexp_or, muladd, pick, polynomial, to_bits
from numtensor.kernels.scalar.jitable import select

floor = instructions.floor
ceil = instructions.ceil
trunc = instructions.trunc
rint = instructions.rint
fmod = instructions.fmod

Body = Callable[[Any], Any]
F32, F64 = np.float32, np.float64
Table = dict[Any, tuple[float, ...]]

# fmt: off
# expm1(r) = r + r**2 P(r) for |r| <= 0.3467, a little over ln(2) / 2.
EXP: Table = {
    F32: (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882515),
    F64: (0.5000000000000006, 0.16666666666666588, 0.04166666666657657, 0.008333333333389642, 0.0013888888931631398,
          0.0001984126971888582, 2.4801505188303166e-05, 2.755740756399107e-06, 2.7626073778719387e-07,
          2.5053800232585503e-08),
}
# log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2) for |s| <= 0.1716, which spans sqrt(1/2) to sqrt(2).
LOG: Table = {
    F32: (0.66666776, 0.3997756, 0.29871362),
    F64: (0.6666666666666734, 0.39999999999415237, 0.28571428742292193, 0.22222198580071287, 0.18183564115394965,
          0.15314052297200217, 0.14795967471574045),
}
# sin(r) = r + r**3 P(r**2) for |r| <= 0.8, a little over pi / 4.
SIN: Table = {
    F32: (-0.16666654, 0.008332071, -0.00019503069),
    F64: (-0.1666666666666662, 0.00833333333331984, -0.00019841269827729056, 2.755731296527564e-06,
          -2.5050643640281088e-08, 1.5890127555540722e-10),
}
# cos(r) = 1 - r**2 / 2 + r**4 P(r**2) for |r| <= 0.8.
COS: Table = {
    F32: (0.04166664, -0.0013887194, 2.4419198e-05),
    F64: (0.041666666666666574, -0.0013888888888869803, 2.480158728680175e-05, -2.755731358281155e-07,
          2.087561929889462e-09, -1.135429581190973e-11),
}
# erf(x) = x + x P(x**2) for |x| <= 1.
ERF: Table = {
    F32: (0.12837917, -0.37612626, 0.112835854, -0.026853813, 0.0051883277, -0.00080101955, 7.853867e-05),
    F64: (0.12837916709551256, -0.3761263890318352, 0.11283791670944184, -0.02686617064311139, 0.005223977606117989,
          -0.0008548325929296111, 0.00012055293576450545, -1.4924712294752659e-05, 1.6447131494882777e-06,
          -1.6206313254516387e-07, 1.3710978512408646e-08, -7.779465445261772e-10),
}
# erfc(x) = exp(P(x - 1)) for x from 1 to ERF_LIMIT, where erf rounds to 1.
ERFC: Table = {
    F32: (-1.8496056, -2.6389668, -0.8431176, -0.041503496, 0.009895458, -0.0018293808, 0.0001863785),
    F64: (-1.8496055099332485, -2.638967514234732, -0.8431072563618545, -0.04156109797266335, 0.010033824605403134,
          -0.0019778975180341483, 0.00023730115629275178, 2.633905069503156e-05, -2.7282765579801594e-05,
          9.78933027215905e-06, -2.2527189699894617e-06, 2.952160023542269e-07, 8.729855177524232e-09,
          -1.4099748259965833e-08, 3.250507159200429e-09, -3.685329511869857e-10, 1.770356772385613e-11),
}
# atan(r) = r + r**3 P(r**2) for |r| <= 0.42, a little over tan(pi / 8).
ATAN: Table = {
    F32: (-0.3333333, 0.1999949, -0.14262275, 0.10725818, -0.06393384),
    F64: (-0.3333333333333333, 0.19999999999994217, -0.14285714284398277, 0.11111110993987848, -0.09090903726254194,
          0.0769216368130413, -0.06664240513226126, 0.05855828347679443, -0.05073475931846312, 0.03889055030264144,
          -0.018764922473679908),
}
# fmt: on
# sinh(x) = x + x**3 P(x**2) for |x| <= 1.
SINH: Table = {F: tuple(1 / math.factorial(n) for n in range(3, end, 2)) for F, end in ((F32, 12), (F64, 20))}
ERF_LIMIT = {F32: 4.0, F64: 6.0}

# Constants as sums. All terms but the last are short, so that their products with a whole number are exact:
# 16 and 42 bits for an exponent, 8 and 30 bits for the quarter turns in an angle up to ANGLE_LIMIT.
LN2: Table = {F32: (0.69314575, 1.4286068e-06), F64: (0.6931471805598903, 5.497923018708371e-14)}
LOG10_2: Table = {F32: (0.30103302, -3.0243555e-06), F64: (0.30102999566395283, 2.8363394551044964e-14)}
HALF_PI: Table = {
    F32: (1.5703125, 0.00048446655, -6.4074993e-07, 9.895302e-10, 2.5579538e-12, 5.390303e-15),
    F64: (1.5707963276654482, -8.705515692000731e-10, -3.503434396954818e-19, -1.1351118607522202e-28),
}
ANGLE_LIMIT = {F32: 1e5, F64: 1e7}
LOG2_E, LOG10_E = 1 / math.log(2), math.log10(math.e)


def per_type(build: Callable[[Any], Callable[..., Any]]) -> Any:
    """A function whose body is `build(F)`, where F is the type of its first argument. An integer counts as a float64.

    A Python float that meets a float32 in an operator would widen it. As a later argument of a primitive it does not.
    """
    body = cache(lambda F: build(float_format(np.dtype(F).name).scalar))

    def choose(*args: Any) -> Callable[..., Any]:
        if isinstance(args[0], (types.Float, types.Complex)):
            return body(np.dtype(args[0].name).type)
        return (lambda x: plain(float(x))) if len(args) == 1 else (lambda x, y: plain(float(x), y))

    def plain(*args: Any) -> Any:
        F: Any = type(args[0]) if isinstance(args[0], np.inexact) else F64
        with np.errstate(all="ignore"):
            return body(F)(F(args[0]), *args[1:])

    return select(choose, plain)


def format_of(F: Any) -> tuple[int, int]:
    """The number of fraction bits, and the bias of the exponent."""
    return np.finfo(F).nmant, np.finfo(F).maxexp - 1


def rounder_for(F: Any, offset: int = 0) -> Any:
    """Adding this to a number rounds it to a whole n, and leaves n + offset in the low bits of the sum."""
    return F(1.5 * 2.0 ** np.finfo(F).nmant + offset)


@per_type
def times_power_of_two(F: Any) -> Callable[[Any, int], Any]:
    """x 2**n, from the bits of n plus the rounder for twice the bias."""
    shift, bias = format_of(F)
    rounder_bits = to_bits(rounder_for(F, 2 * bias))

    def body(x: Any, both: int) -> Any:
        # In two halves, so that it overflows and underflows as it should.
        by_halves = x * from_bits(both >> 1 << shift, x) * from_bits((both - (both >> 1)) << shift, x)
        return ldexp_or(x, both - rounder_bits, by_halves)

    return body


def _exponential(F: Any, natural: bool, halvings: int = 0) -> Body:
    """2**n exp(r)"""
    shift, bias = format_of(F)
    unit = math.log(2) if natural else 1.0
    lowest, highest, per_unit = F(-(bias + shift + 2) * unit), F((bias + 2 + halvings) * unit), 1 / unit
    rounder, series, ln2 = rounder_for(F, 2 * bias - halvings), (1.0, 1.0, *EXP[F]), F(math.log(2))
    (high, low), zero = (-each for each in LN2[F]), F(0)

    def body(x: Any) -> Any:
        vanishes = x < lowest  # as a masked score does; Intel takes ten times as long over a real underflow
        x = pick(vanishes, zero, pick(x > highest, highest, x))
        rounded = muladd(x, per_unit, rounder)
        n, both = rounded - rounder, to_bits(rounded)
        r = muladd(n, low, muladd(n, high, x)) if natural else (x - n) * ln2
        return pick(vanishes, zero, times_power_of_two(polynomial(r, series), both))

    return body


exp = per_type(lambda F: _exponential(F, natural=True))
exp2 = per_type(lambda F: _exponential(F, natural=False))
_half_exp = per_type(lambda F: _exponential(F, natural=True, halvings=1))


@per_type
def sinh(F: Any) -> Body:
    series, quarter, one = SINH[F], F(0.25), F(1)

    def body(x: Any) -> Any:
        size = abs(x)
        half, z = _half_exp(size), size * size
        return copysign(pick(size < one, muladd(size * z, polynomial(z, series), size), half - quarter / half), x)

    return body


@per_type
def cosh(F: Any) -> Body:
    quarter = F(0.25)

    def body(x: Any) -> Any:
        half = _half_exp(abs(x))
        return half + quarter / half

    return body


@per_type
def _half_expm1(F: Any) -> Body:
    """(2**n expm1(r) + 2**n - 1) / 2, halved because 2**n overflows before the result does. The caller bounds x."""
    shift, bias = format_of(F)
    rounder, series, half = rounder_for(F, bias - 1), EXP[F], F(0.5)
    high, low = (-each for each in LN2[F])

    def body(x: Any) -> Any:
        rounded = muladd(x, LOG2_E, rounder)
        n, power = rounded - rounder, from_bits(to_bits(rounded) << shift, x)
        r = muladd(n, low, muladd(n, high, x))
        return muladd(power, muladd(r * r, polynomial(r, series), r), power - half)

    return body


@per_type
def expm1(F: Any) -> Body:
    lowest, highest, tiny = F(-40), F((format_of(F)[1] + 1.25) * math.log(2)), np.finfo(F).eps / F(4)

    def body(x: Any) -> Any:
        bounded = pick(x < lowest, lowest, x)
        half = _half_expm1(pick(bounded > highest, highest, bounded))
        return pick(abs(x) < tiny, x, half + half)  # halving would cost a subnormal its last bit

    return body


@per_type
def tanh(F: Any) -> Body:
    highest, one = F(20), F(1)

    def body(x: Any) -> Any:
        size = abs(x)
        size = pick(size > highest, highest, size)
        half = _half_expm1(size + size)
        return copysign(half / (half + one), x)

    return body


@per_type
def sigmoid(F: Any) -> Body:
    zero, one = F(0), F(1)

    def body(x: Any) -> Any:
        small = exp(-abs(x))
        return pick(x < zero, small, one) / (one + small)

    return body


@per_type
def erf(F: Any) -> Body:
    near, far, highest, one = ERF[F], ERFC[F], F(ERF_LIMIT[F]), F(1)

    def body(x: Any) -> Any:
        size = abs(x)
        size = pick(size > highest, highest, size)
        tail = exp(polynomial(size - one, far))
        return copysign(pick(size < one, muladd(size, polynomial(size * size, near), size), one - tail), x)

    return body


@per_type
def split_float(F: Any) -> Body:
    """n and m, where |x| = 2**n m and m lies between sqrt(1/2) and sqrt(2)."""
    shift, _ = format_of(F)
    rounder, smallest, boost = rounder_for(F), np.finfo(F).smallest_normal, F(2.0**shift)
    rounder_bits, boosted_rounder, start = to_bits(rounder), rounder_for(F, shift), to_bits(F(math.sqrt(0.5)))

    def body(x: Any) -> Any:
        subnormal = x < smallest
        bits = to_bits(abs(pick(subnormal, x * boost, x)))
        exponent = to_bits(from_bits(bits - start, x)) >> shift  # the round trip keeps a float32's lanes narrow
        # Not a conversion: AVX2 has none from int64.
        n = from_bits(rounder_bits + exponent, x) - pick(subnormal, boosted_rounder, rounder)
        return n, from_bits(bits - (exponent << shift), x)

    return body


@per_type
def _split_log(F: Any) -> Body:
    """n and log(m), as in `split_float`. The value of log at zero, infinity or NaN is in log(m)."""
    series, zero, one, two, infinity, nan = LOG[F], F(0), F(1), F(2), F(math.inf), F(math.nan)

    def body(x: Any) -> Any:
        n, m = split_float(x)
        f = m - one
        s = f / (two + f)
        z = s * s
        value = muladd(s, muladd(z, polynomial(z, series), -f), f)  # 2 s = f - s f, and f is exact
        special = pick(x == zero, -infinity, pick(x < zero, nan, x))
        return n, pick((x > zero) & (x < infinity), value, special)

    return body


def _logarithm(of_two: tuple[float, ...], of_e: float) -> Body:
    high, low = of_two

    def body(x: Any) -> Any:
        n, rest = _split_log(x)
        return muladd(n, high, muladd(rest, of_e, muladd(n, low, -0.0)))

    return body


log = per_type(lambda F: _logarithm(LN2[F], 1.0))
log10 = per_type(lambda F: _logarithm(LOG10_2[F], LOG10_E))


@per_type
def log2(F: Any) -> Body:
    def body(x: Any) -> Any:
        n, rest = _split_log(x)
        return muladd(rest, LOG2_E, n)

    return body


@per_type
def log1p(F: Any) -> Body:
    high, low = LN2[F]
    zero, one = F(0), F(1)

    def body(x: Any) -> Any:
        total = one + x
        n, rest = _split_log(total)
        lost = (x - (total - one)) / total  # what rounding the sum took from the logarithm
        value = muladd(n, high, rest + muladd(n, low, pick(lost == lost, lost, zero)))
        return pick(total == one, x, value)

    return body


@per_type
def asinh(F: Any) -> Body:
    one, huge, ln2 = F(1), F(2**28), F(math.log(2))

    def body(x: Any) -> Any:
        size = abs(x)
        z = size * size
        value = log1p(pick(size > huge, size - one, size + z / (one + _root(one + z))))
        return copysign(pick(size > huge, value + ln2, value), x)

    return body


@per_type
def acosh(F: Any) -> Body:
    one, huge, ln2, nan = F(1), F(2**28), F(math.log(2)), F(math.nan)

    def body(x: Any) -> Any:
        excess = pick(x < one, nan, x - one)
        value = log1p(pick(x > huge, excess, excess + _root(excess * (x + one))))
        return pick(x > huge, value + ln2, value)

    return body


@per_type
def atanh(F: Any) -> Body:
    one, half, nan = F(1), F(0.5), F(math.nan)

    def body(x: Any) -> Any:
        size = pick(abs(x) > one, nan, abs(x))
        twice = size + size
        return copysign(half * log1p(twice + twice * size / (one - size)), x)

    return body


@per_type
def angle(F: Any) -> Callable[[Any, Any], Any]:
    """atan(y / x) for y and x that are not negative, as a multiple of pi / 4 and the arctangent of a small rest."""
    series, edge, zero, high = ATAN[F], F(math.tan(math.pi / 8)), F(0), F(math.pi / 4)
    low = math.pi / 4 - float(high) + 3.061616997868383e-17  # what the float64 lacks

    def body(y: Any, x: Any) -> Any:
        flat, steep = y <= edge * x, x <= edge * y
        eighths = pick(flat, zero, pick(steep, F(2), 1))
        r = pick(flat, y, pick(steep, -x, y - x)) / pick(flat, x, pick(steep, y, y + x))
        z = r * r
        return muladd(eighths, high, r + muladd(r * z, polynomial(z, series), muladd(eighths, low, zero)))

    return body


@per_type
def _root(F: Any) -> Body:
    """The square root, and NaN for a negative number, for which Python's raises."""
    zero, nan = F(0), F(math.nan)
    return lambda x: F(math.sqrt(pick(x < zero, nan, x)))


atan = per_type(lambda F: lambda x: copysign(angle(abs(x), F(1)), x))
asin = per_type(lambda F: lambda x: copysign(angle(abs(x), _root((F(1) - x) * (F(1) + x))), x))
acos = per_type(lambda F: lambda x: F(2) * angle(_root(F(1) - x), _root(F(1) + x)))


@per_type
def _less_quarter_turns(F: Any) -> Callable[[Any, Any], Any]:
    """x - n pi / 2, with a small relative error even where x is the nearest float to such a multiple."""
    parts = tuple(F(-each) for each in HALF_PI[F])

    def body(x: Any, n: Any) -> Any:
        for part in parts:
            x = muladd(n, part, x)
        return x

    return body


def _sinusoid(F: Any, quarter_turns: int) -> Body:
    """sin(x + quarter_turns pi / 2) up to ANGLE_LIMIT, and NaN for what is not finite."""
    rounder, odd, even, zero = rounder_for(F, quarter_turns), SIN[F], (1.0, -0.5, *COS[F]), F(0)
    per_radian, to_sign, is_sine = 2 / math.pi, np.finfo(F).bits - 2, quarter_turns == 0

    def body(x: Any) -> Any:
        rounded = muladd(x, per_radian, rounder)
        r, quadrant = _less_quarter_turns(x, rounded - rounder), to_bits(rounded)
        z = r * r
        value = pick((quadrant & 1) != 0, polynomial(z, even), muladd(r * z, polynomial(z, odd), r))
        value = from_bits(to_bits(value) ^ ((quadrant & 2) << to_sign), x)
        return pick(is_sine & (x == zero), x, value)  # for the sign of zero

    return body


@per_type
def _tan(F: Any) -> Body:
    rounder, odd, even, per_radian, zero = rounder_for(F), SIN[F], (1.0, -0.5, *COS[F]), 2 / math.pi, F(0)

    def body(x: Any) -> Any:
        rounded = muladd(x, per_radian, rounder)
        r, turned = _less_quarter_turns(x, rounded - rounder), (to_bits(rounded) & 1) != 0
        z = r * r
        sine, cosine = muladd(r * z, polynomial(z, odd), r), polynomial(z, even)
        return pick(x == zero, x, pick(turned, -cosine, sine) / pick(turned, sine, cosine))

    return body


@per_type
def _is_huge(F: Any) -> Body:
    limit, infinity = F(ANGLE_LIMIT[F]), F(math.inf)
    return lambda x: (abs(x) > limit) & (abs(x) < infinity)


_sin = per_type(lambda F: _sinusoid(F, 0))
_cos = per_type(lambda F: _sinusoid(F, 1))
# A huge angle needs hundreds of bits of pi, which libm has.
sin = per_type(lambda F: lambda x: F(math.sin(x)) if _is_huge(x) else _sin(x))
cos = per_type(lambda F: lambda x: F(math.cos(x)) if _is_huge(x) else _cos(x))
tan = per_type(lambda F: lambda x: F(math.tan(x)) if _is_huge(x) else _tan(x))

# For a function that does branch: a form that does not, and a test for the arguments on which the two differ.
USUAL_CASES: dict[Any, Any] = {sin: (_sin, _is_huge), cos: (_cos, _is_huge), tan: (_tan, _is_huge)}
