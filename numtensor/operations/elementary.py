"""Pointwise functions of one tensor. Those of analysis turn integers into the default float dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments import (
    as_floats,
    as_int,
    as_scalar,
    makes_functions_like,
    not_a_tensor,
    op_with_out,
    require_floats,
    store,
)
from numtensor.primitives import pointwise
from numtensor.primitives.pointwise import Pointwise, where
from numtensor.primitives.views import cast, clone, detach


def _of_one(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    raise NotImplementedError


@makes_functions_like(_of_one)
def _unary(name: str, doc: str, compute: Callable[[Tensor], Tensor] | None = None) -> Callable[..., Tensor]:
    """It does the work of `op_with_out` itself, since models call these in their inner loops."""
    run = compute or partial(apply1, getattr(pointwise, name.upper()))

    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        if not isinstance(input, Tensor):
            raise not_a_tensor(name, input)
        return run(input) if out is None else store(name, out, run(input))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _rounding(primitive: Pointwise) -> Callable[[Tensor], Tensor]:
    return lambda x: apply1(primitive, x) if x._layout.dtype.is_floating_point else clone(x)


def _sigmoid(x: Tensor) -> Tensor:
    # The derivative reads x, for accuracy in the tails. PyTorch's does not, so scripts may overwrite x.
    return apply1(pointwise.SIGMOID, clone(x) if x._node is not None and state.grad_enabled else x)


def _frac(x: Tensor) -> Tensor:
    if x._layout.dtype is dtypes.bool:
        raise RuntimeError("frac: bool tensors are not supported; convert with .float()")
    return x - trunc(x)


def _square(x: Tensor) -> Tensor:
    return apply1(pointwise.SQUARE, cast(x, dtypes.int64) if x._layout.dtype is dtypes.bool else x)


neg = _unary("neg", "-x")
abs = _unary("abs", "|x|, whose derivative at 0 is 0.")
sign = _unary("sign", "-1, 0 or 1; 0 for NaN.")
square = _unary("square", "x * x", _square)
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "1 / sqrt(x)")
reciprocal = _unary("reciprocal", "1 / x")
exp = _unary("exp", "e ** x")
exp2 = _unary("exp2", "2 ** x")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "1 - erf(x), accurate for large x.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))", _sigmoid)
sinc = _unary("sinc", "sin(pi x) / (pi x), which is smooth at 0.", lambda x: apply2(pointwise.SINC, as_floats(x), 0))
relu = _unary("relu", "max(x, 0), whose derivative at 0 is 0.")
floor = _unary("floor", "The whole number at or below x.", _rounding(pointwise.FLOOR))
ceil = _unary("ceil", "The whole number at or above x.", _rounding(pointwise.CEIL))
trunc = _unary("trunc", "x rounded towards 0.", _rounding(pointwise.TRUNC))
frac = _unary("frac", "x - trunc(x)", _frac)


@op_with_out
def logit(input: Tensor, eps: Operand | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is first held between eps and 1 - eps."""
    x = as_floats(input)
    eps = None if eps is None else as_scalar("eps", eps, x)
    if isinstance(eps, Tensor) or (eps is not None and eps >= 0):
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return apply1(pointwise.LOGIT, x)


@op_with_out
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """To the nearest multiple of 10 ** -decimals; halves go to the even one."""
    if not as_int("decimals", decimals):
        return _rounding(pointwise.ROUND)(input)
    x, scale = require_floats(input), 10.0 ** min(max(decimals, -decimals), 308)
    largest = dtypes.finfo(x._layout.dtype).max
    if decimals < 0:
        return pointwise.ROUND(x / scale) * min(scale, largest)
    scaled = x * scale  # where this overflows, x has no such digit to lose
    return where(pointwise.ABS(scaled) <= largest, pointwise.ROUND(scaled) / scale, detach(x))


@op_with_out
def nan_to_num(
    input: Tensor, nan: Operand | None = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Tensor:
    """With numbers in place of NaN and the infinities; by default 0 and the largest finite ones."""
    dtype = input._layout.dtype
    if not dtype.is_floating_point:
        return clone(input)
    largest, infinity = dtypes.finfo(dtype).max, dtypes.limits(dtype)[1]
    result = where(input == infinity, largest if posinf is None else as_scalar("posinf", posinf, input), input)
    result = where(input == -infinity, -largest if neginf is None else as_scalar("neginf", neginf, input), result)
    return where(input != input, 0 if nan is None else as_scalar("nan", nan, input), result)
