"""Pointwise functions of one tensor. Those of analysis turn integers into the default float dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_scalar
from numtensor.operations.arguments.tensors import as_floats, require_floats
from numtensor.operations.declaring.border import unary_border
from numtensor.operations.declaring.declaration import Owner, op
from numtensor.operations.declaring.in_place import Overwrite
from numtensor.primitives import pointwise
from numtensor.primitives.composite import composite
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.families.pointwise import Algebra, Pointwise, are_fusible
from numtensor.primitives.pointwise import where
from numtensor.primitives.retyping import as_complex, as_real
from numtensor.primitives.rule_helpers import not_for_complex
from numtensor.primitives.views import detach


def unary(
    name: str,
    compute: Pointwise | Callable[[Tensor], Tensor],
    doc: str,
    *,
    aliases: Sequence[str] = (),
    also_in: Sequence[Owner] = (),
) -> Callable[[Tensor], Tensor]:
    """Declares a function and method of one tensor, with `out=` and an in-place form."""
    function = partial(apply1, compute) if isinstance(compute, Pointwise) else compute
    function.__doc__ = doc
    in_place = Overwrite(compute if isinstance(compute, Pointwise) else None)
    declare = op(
        "numtensor", "Tensor", *also_in, name=name, out=True, in_place=in_place, aliases=aliases, border=unary_border
    )
    return declare(function)


def _rounding(primitive: Pointwise) -> Callable[[Tensor], Tensor]:
    return lambda x: clone(x) if x._layout.dtype.is_exact else apply1(primitive, x)


def _rescaling(name: str, factor: float) -> Callable[[Tensor], Tensor]:
    def rescale(x: Tensor) -> Tensor:
        if x._layout.dtype.is_complex:
            raise not_for_complex(name)
        return apply2(pointwise.MUL, x, factor)

    return rescale


def _sigmoid(x: Tensor) -> Tensor:
    # The complex derivative reads x. PyTorch's does not, so scripts may overwrite x.
    is_saved = x._node is not None and x._layout.dtype.is_complex and state.grad_enabled
    return apply1(pointwise.SIGMOID, clone(x) if is_saved else x)


def _sinc(x: Tensor) -> Tensor:
    return apply2(pointwise.SINC, x, 0) if x._layout.dtype.is_complex else apply1(pointwise.CARDINAL_SINE, x)


@composite
def _fraction(f: Algebra, x: Any) -> Any:
    return x - f.trunc(x)


@composite
def _held_logit(f: Algebra, x: Any, low: Any, high: Any) -> Any:
    return f.logit(f.where(x < low, low, f.where(x > high, high, x)))


@composite
def _nan_to_num(f: Algebra, x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    finite = f.where(f.eq(x, -math.inf), neginf, f.where(f.eq(x, math.inf), posinf, x))
    return f.where(f.ne(x, x), nan, finite)


def _frac(x: Tensor) -> Tensor:
    if x._layout.dtype is dtypes.bool:
        raise RuntimeError("frac: bool tensors are not supported; convert with .float()")
    return _fraction(x) if are_fusible((x,)) else x - trunc(x)


def _square(x: Tensor) -> Tensor:
    return apply1(pointwise.SQUARE, cast(x, dtypes.int64) if x._layout.dtype is dtypes.bool else x)


neg = unary("neg", pointwise.NEG, "-x", aliases=["negative"])
abs = unary("abs", pointwise.ABS, "|x|, whose derivative at 0 is 0.", aliases=["absolute"])
sign = unary("sign", pointwise.SIGN, "-1, 0 or 1; 0 for NaN.")
square = unary("square", _square, "x * x")
sqrt = unary("sqrt", pointwise.SQRT, "The square root.")
rsqrt = unary("rsqrt", pointwise.RSQRT, "1 / sqrt(x)")
reciprocal = unary("reciprocal", pointwise.RECIPROCAL, "1 / x")
exp = unary("exp", pointwise.EXP, "e ** x")
exp2 = unary("exp2", pointwise.EXP2, "2 ** x")
expm1 = unary("expm1", pointwise.EXPM1, "exp(x) - 1, accurate near 0.")
log = unary("log", pointwise.LOG, "The natural logarithm.")
log2 = unary("log2", pointwise.LOG2, "The logarithm to base 2.")
log10 = unary("log10", pointwise.LOG10, "The logarithm to base 10.")
log1p = unary("log1p", pointwise.LOG1P, "log(1 + x), accurate near 0.")
sin = unary("sin", pointwise.SIN, "The sine.")
cos = unary("cos", pointwise.COS, "The cosine.")
tan = unary("tan", pointwise.TAN, "The tangent.")
asin = unary("asin", pointwise.ASIN, "The inverse sine.", aliases=["arcsin"])
acos = unary("acos", pointwise.ACOS, "The inverse cosine.", aliases=["arccos"])
atan = unary("atan", pointwise.ATAN, "The inverse tangent.", aliases=["arctan"])
sinh = unary("sinh", pointwise.SINH, "The hyperbolic sine.")
cosh = unary("cosh", pointwise.COSH, "The hyperbolic cosine.")
tanh = unary("tanh", pointwise.TANH, "The hyperbolic tangent.", also_in=["nn.functional"])
asinh = unary("asinh", pointwise.ASINH, "The inverse hyperbolic sine.", aliases=["arcsinh"])
acosh = unary("acosh", pointwise.ACOSH, "The inverse hyperbolic cosine.", aliases=["arccosh"])
atanh = unary("atanh", pointwise.ATANH, "The inverse hyperbolic tangent.", aliases=["arctanh"])
erf = unary("erf", pointwise.ERF, "The error function.")
erfc = unary("erfc", pointwise.ERFC, "1 - erf(x), accurate for large x.")
sigmoid = unary("sigmoid", _sigmoid, "1 / (1 + exp(-x))", also_in=["nn.functional"])
sinc = unary("sinc", _sinc, "sin(pi x) / (pi x), which is smooth at 0.")
relu = unary("relu", pointwise.RELU, "max(x, 0), whose derivative at 0 is 0.")
floor = unary("floor", _rounding(pointwise.FLOOR), "x rounded down to a whole number.")
ceil = unary("ceil", _rounding(pointwise.CEIL), "x rounded up to a whole number.")
trunc = unary("trunc", _rounding(pointwise.TRUNC), "x rounded towards 0.", aliases=["fix"])
frac = unary("frac", _frac, "x - trunc(x)")
deg2rad = unary("deg2rad", _rescaling("deg2rad", math.pi / 180), "An angle in degrees, in radians.")
rad2deg = unary("rad2deg", _rescaling("rad2deg", 180 / math.pi), "An angle in radians, in degrees.")


@op("numtensor", "Tensor")
def positive(input: Tensor) -> Tensor:
    """+x, which is x itself."""
    if input._layout.dtype is dtypes.bool:
        raise RuntimeError("bool tensors are not supported; convert with .long()")
    return input


@op("numtensor", "Tensor", out=True, in_place=True, widens=True)
def logit(input: Tensor, eps: Operand | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is first held between eps and 1 - eps."""
    x = as_floats(input)
    eps = None if eps is None else as_scalar("eps", eps, x)
    if isinstance(eps, Tensor) or (eps is not None and eps >= 0):
        return _held_logit(x, eps, 1 - eps)
    return apply1(pointwise.LOGIT, x)


@op("numtensor", "Tensor", out=True, in_place=True)
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element rounded to `decimals` decimal places. Ties go to the even digit."""
    if not as_int("decimals", decimals):
        return _rounding(pointwise.ROUND)(input)
    if input._layout.dtype.is_half:
        return cast(round(input.float(), decimals=decimals), input._layout.dtype)
    x, scale = require_floats(input), 10.0 ** min(max(decimals, -decimals), 308)
    largest = dtypes.finfo(x._layout.dtype).max
    if decimals < 0:
        return pointwise.ROUND(x / scale) * min(scale, largest)
    scaled = x * scale  # where this overflows, x has no such digit to lose
    return where(pointwise.ABS(scaled) <= largest, pointwise.ROUND(scaled) / scale, detach(x))


@op("numtensor", "Tensor", out=True, in_place=True)
def nan_to_num(
    input: Tensor, nan: Operand | None = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Tensor:
    """A copy with NaN and the infinities replaced, by default with 0 and the dtype's extreme finite values."""
    dtype = input._layout.dtype
    if dtype.is_exact:
        return clone(input)
    if dtype.is_complex:
        return as_complex(nan_to_num(as_real(input), nan, posinf, neginf))
    largest = dtypes.finfo(dtype).max
    high = largest if posinf is None else as_scalar("posinf", posinf, input)
    low = -largest if neginf is None else as_scalar("neginf", neginf, input)
    return _nan_to_num(input, 0 if nan is None else as_scalar("nan", nan, input), high, low)
