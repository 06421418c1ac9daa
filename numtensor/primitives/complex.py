"""The table of pointwise primitives on complex numbers. `families.complex` says how to read a line."""

from __future__ import annotations

from typing import Any

from numtensor.core.dispatch import apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.primitives import pointwise as real
from numtensor.primitives.families.complex import ARITHMETIC, ComplexPointwise, FromReal, ToReal, holomorphic
from numtensor.primitives.families.pointwise import Algebra, Vectorises
from numtensor.primitives.retyping import imag_part, real_part


def conjugate(x: Tensor) -> Tensor:
    """A copy, or a real tensor itself."""
    return apply1(CONJ, x) if x._layout.dtype.is_complex else x


def times_conjugate(a: Tensor, b: Tensor) -> Tensor:
    """a * conj(b)"""
    return apply2(MUL_CONJ, a, b) if b._layout.dtype.is_complex else a * b


def from_parts(x: Tensor, y: Tensor) -> Tensor:
    """x + iy"""
    return apply2(FROM_PARTS, x, y)


def _times_i(x: Tensor) -> Tensor:
    """Of a real tensor. Unlike a product with 1j, it makes no NaN of an infinity."""
    return FROM_PARTS(0, x)


def _over_size(f: Algebra, values: Tensor, z: Tensor) -> Tensor:
    """values / |z|. Where z is 0 it stays finite, so that a product with sgn(z) is 0."""
    size = f.abs(z)
    return values / f.where(f.eq(size, 0), 1, size)


def _turning(f: Algebra, g: Tensor, x: Tensor) -> Tensor:
    """The change of the angle of x along g."""
    return _over_size(f, imag_part(f.complex_mul_conj(g, f.complex_sgn(x))), x)


def _pow_by_exponent(f: Algebra, g: Tensor, a: Any, b: Any, out: Tensor) -> Tensor:
    base, across = f.like(a, g), real_part(f.like(b, g))
    return g * (out * f.log(f.where(f.eq(base, 0) & (across >= 0), 1, base)))


def _slope_of_asin(f: Algebra, x: Tensor) -> Tensor:
    """1 / sqrt(1 - x ** 2). Only differences keep the sign of a zero imaginary part, which picks the side of a cut."""
    return f.rsqrt(-(x - 1)) * f.rsqrt(x - -1)


def _slope_of_asinh(f: Algebra, x: Tensor) -> Tensor:
    return _slope_of_asin(f, from_parts(-imag_part(x), real_part(x)))


CONJ = ComplexPointwise("conj", lambda f, g: f.complex_conj(g))
MUL_CONJ = ComplexPointwise(
    "mul_conj",
    lambda f, g, b: f.complex_mul_conj(g, b),
    lambda f, g, a: f.complex_mul_conj(a, g),
    transposes=(lambda f, g, b: g * b, lambda f, g, a: f.complex_mul_conj(a, g)),
)
FROM_PARTS = FromReal(
    "from_parts",
    lambda f, g: g,
    lambda f, g: _times_i(g),
    transposes=(lambda f, g: real_part(g), lambda f, g: imag_part(g)),
)
# These three have no derivative at 0. There it is taken as 0, like that of the real `abs`.
real.ABS.on_complex = ToReal(
    "abs",
    lambda f, g, x: real_part(f.complex_mul_conj(g, f.complex_sgn(x))),
    transposes=[lambda f, g, x: g * f.complex_sgn(x)],
    cost=2,
)
ANGLE = ToReal("angle", _turning, transposes=[lambda f, g, x: _times_i(_over_size(f, g, x)) * f.complex_sgn(x)], cost=4)
SGN = ComplexPointwise("sgn", lambda f, g, x: _times_i(_turning(f, g, x)) * f.complex_sgn(x), cost=2)

# Their scalar functions and their rules hold as they are.
for each in (real.ADD, real.SUB, real.GAP, real.NEG, real.WHERE, real.EQ, real.NE):
    each.on_complex = each
real.MUL.on_complex = ComplexPointwise(
    "mul",
    *real.MUL.partials,
    transposes=(lambda f, g, b: f.complex_mul_conj(g, b), lambda f, g, a: f.complex_mul_conj(g, a)),
)

for each in (real.SQUARE, real.CUBE):
    holomorphic(each, home=ARITHMETIC)
for each in (real.DIV, real.RECIPROCAL, real.SQRT, real.RSQRT):
    holomorphic(each, home=ARITHMETIC, cost=3)
for each in (real.EXP, real.EXP2, real.LOG, real.LOG2, real.LOG10, real.LOG1P, real.ATANH):
    holomorphic(each)
for each in (real.SIN, real.COS, real.TAN, real.SINH, real.COSH):
    holomorphic(each)
holomorphic(real.EXPM1, lambda f, g, out: g * (out + 1))
holomorphic(real.TANH, lambda f, g, out: g * ((1 - out) * (1 + out)))
holomorphic(real.SIGMOID, lambda f, g, x: g * (f.sigmoid(x) * f.sigmoid(-x)))
holomorphic(real.ASIN, lambda f, g, x: g * _slope_of_asin(f, x))
holomorphic(real.ACOS, lambda f, g, x: -g * _slope_of_asin(f, x))
holomorphic(real.ATAN, lambda f, g, x: g / (x + 1j) / (x - 1j))
holomorphic(real.ASINH, lambda f, g, x: g * _slope_of_asinh(f, x))
holomorphic(real.ACOSH, lambda f, g, x: g * (f.rsqrt(x - 1) * f.rsqrt(x - -1)))
holomorphic(real.POW, real.POW.partials[0], _pow_by_exponent, cost=16)
holomorphic(real.SINC, vectorises=Vectorises.NEVER)
holomorphic(real.LOGADDEXP)
