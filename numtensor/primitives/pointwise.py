"""The table of pointwise primitives: the name of a scalar function in `kernels.scalar`, and its partial derivatives.

`families.pointwise` says how to read a line. Eager ops, the transforms and `numtensor.elementwise` all take their
derivatives from here. The activation functions continue the table in `activations`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.core.dispatch import apply2, apply3
from numtensor.core.mask_traits import DependenceKind, LayerRole
from numtensor.core.observers import observed
from numtensor.core.primitive import Plan, Values
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.scalar.deferred import HOMES
from numtensor.primitives.copies import clone
from numtensor.primitives.families.pointwise import (
    ON_TENSORS,
    Algebra,
    Comparison,
    Partial,
    Pointwise,
    Selection,
    Vectorises,
    flat,
)


class Addition(Pointwise):
    """Its `vjp` is written out, since backward passes spend their time in sums and products."""

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return wanted[0] and g, wanted[1] and g


class Multiplication(Pointwise):
    """Its `vjp` is written out, like that of `Addition`."""

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        a, b = saved[0], saved[1]
        by_a = wanted[0] and apply2(self, g, b)
        if a is b and wanted[0] is wanted[1]:  # x * x: the engine adds the two, so no caller sees them shared
            return by_a, by_a
        return by_a, wanted[1] and apply2(self, g, a)


class Where(Selection):
    dependence = DependenceKind.WHERE

    def operand_dtypes(self, operands: Values) -> list[dtype]:
        return [dtypes.bool, *super().operand_dtypes(operands[1:])]


class RefinedBackward(Pointwise):
    """(g, x, y) -> g * f'(x) for y = f(x), in one pass. It counts as a function of g and y.

    x only supplies the digits that y has lost in the tails, and is ignored if it does not fit y. So a program is free
    to overwrite x, as in `y[i + 1] = tanh(y[i])`. The partials then get None for it, and y stands in.
    """

    def __init__(self, name: str, by_g: Partial, by_y: Partial, is_shared_in_traces: bool = False) -> None:
        super().__init__(name, by_g, None, by_y, takes="floats", cost=4, refined_by=1)
        self._is_shared_in_traces = is_shared_in_traces

    def on_tensors(self) -> Callable[..., Tensor]:
        def backward(g: Tensor, x: Tensor | None, y: Tensor) -> Tensor:
            x = y if x is None else x
            is_shared = observed and self._is_shared_in_traces and any(observer.traces for observer in state.observers)
            if is_shared and not y._layout.dtype.is_half:  # a 16-bit slope would be rounded, unlike in eager code
                return g * self(1.0, x, y)  # so that a compiler finds the slope once, for all orders
            return apply3(self, g, x, y)

        return backward


class Sigmoid(Pointwise):
    """Its slope comes from x, for the digits in the tails. Once x is overwritten, it comes from the result."""

    needs_result = False

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        if state.grad_enabled and saved[0] is not None:  # x may yet be overwritten before the next backward pass
            saved = clone(saved[0]), *saved[1:]
        return super().vjp(plan, g, saved, wanted)


def _sigmoid_slope(f: Algebra, g: Any, x: Any, out: Any) -> Any:
    return g * (out * (1 - out)) if x is None else f.sigmoid_backward(g, x)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return apply3(WHERE, condition, a, b)


power = ON_TENSORS.power


def _pow_by_base(f: Algebra, g: Any, a: Any, b: Any) -> Any:
    """Where b is 0 the derivative is 0, even at the base 0, where a ** -1 would make it NaN."""
    if isinstance(b, (int, float, complex)):
        return g * (b * f.power(a, b - 1)) if b else f.where(f.ne(a, a), g, 0)  # type: ignore[arg-type]
    return g * (b * f.pow(a, f.where(f.eq(b, 0) & f.is_tiny(a), b, b - 1)))


def _pow_by_exponent(f: Algebra, g: Any, a: Any, b: Any, out: Any) -> Any:
    base = f.like(a, g)
    return g * (out * f.log(f.where(f.eq(base, 0) & (b >= 0), 1, base)))


def _shared_tie(f: Algebra, g: Any, a: Any, b: Any, loses: Any) -> Any:
    return f.where(loses, 0, f.where(f.eq(a, b), g * 0.5, g))


def _xlogy_by_x(f: Algebra, g: Any, a: Any, b: Any) -> Any:
    return g * f.log(f.where(f.eq(a, 0) & (b <= 0), 1, f.like(b, g)))


def _xlogy_by_y(f: Algebra, g: Any, a: Any, b: Any) -> Any:
    return g * (a / f.where(f.eq(a, 0) & f.eq(b, 0), 1, b))


def _over_hypot_squared(f: Algebra, numerator: Any, a: Any, b: Any) -> Any:
    length = f.hypot(a, b)
    length = f.where(f.eq(length, 0), 1, length)
    return numerator / length / length


def _transcendental(name: str, *partials: Partial | None, **traits: Any) -> Pointwise:
    return Pointwise(name, *partials, takes="floats", cost=4, **traits)


ADD = Addition("add", lambda f, g: g, lambda f, g: g, layer_role=LayerRole.PART)
SUB = Pointwise("sub", lambda f, g: g, lambda f, g: -g, takes="numbers")
GAP = Pointwise("gap", lambda f, g: g, lambda f, g: -g, takes="floats")  # a - b, and 0 for equal infinities
MUL = Multiplication("mul", lambda f, g, b: g * b, lambda f, g, a: g * a)
DIV = Pointwise("div", lambda f, g, b: g / b, lambda f, g, a, b: -g * (a / b / b), takes="floats")
NEG = Pointwise("neg", lambda f, g: -g, takes="numbers")
ABS = Pointwise("abs", lambda f, g, x: g * f.sign(x), takes="numbers")
SQUARE = Pointwise("square", lambda f, g, x: g * (x * 2), takes="numbers")
CUBE = Pointwise("cube", lambda f, g, x: g * (f.square(x) * 3), takes="floats")
RECIPROCAL = Pointwise("reciprocal", lambda f, g, out: -g * (out * out), takes="floats")
SQRT = Pointwise("sqrt", lambda f, g, out: g / (out * 2), takes="floats")
RSQRT = Pointwise("rsqrt", lambda f, g, out: g * (out * out * out * -0.5), takes="floats")
POW = Pointwise("pow", _pow_by_base, _pow_by_exponent, cost=16, vectorises=Vectorises.ON_FLOATS)
POW.branches_on_numbers = True

FLOOR_DIVIDE = Selection("floor_divide", flat, flat, takes="numbers", cost=3)
TRUNC_DIVIDE = Selection("trunc_divide", flat, flat, takes="numbers", cost=3)
REMAINDER = Pointwise(
    "remainder", lambda f, g: g, lambda f, g, a, b: -g * f.floor_divide(a, b), takes="numbers", cost=3
)
FMOD = Pointwise("fmod", lambda f, g: g, lambda f, g, a, b: -g * f.trunc_divide(a, b), takes="numbers", cost=3)
for each in (FLOOR_DIVIDE, TRUNC_DIVIDE, REMAINDER, FMOD):
    HOMES[each.name] = "numtensor.kernels.scalar.division"
SIGN = Selection("sign", flat)
COPYSIGN = Pointwise("copysign", lambda f, g, a, out: g * (f.sign(a) * f.sign(out)), flat, takes="floats")
FLOOR = Selection("floor", flat, takes="floats")
CEIL = Selection("ceil", flat, takes="floats")
TRUNC = Selection("trunc", flat, takes="floats")
ROUND = Selection("round", flat, takes="floats")

EXP = _transcendental("exp", lambda f, g, out: g * out)
EXP2 = _transcendental("exp2", lambda f, g, out: g * (out * math.log(2)))
EXPM1 = _transcendental("expm1", lambda f, g, x, out: f.expm1_backward(g, x, out), refined_by=0)
LOG = _transcendental("log", lambda f, g, x: g / x)
LOG2 = _transcendental("log2", lambda f, g, x: g / (x * math.log(2)))
LOG10 = _transcendental("log10", lambda f, g, x: g / (x * math.log(10)))
LOG1P = _transcendental("log1p", lambda f, g, x: g / (x + 1))
SIN = _transcendental("sin", lambda f, g, x: g * f.cos(x))
COS = _transcendental("cos", lambda f, g, x: -g * f.sin(x))
TAN = _transcendental("tan", lambda f, g, out: g * (out * out + 1))
ASIN = _transcendental("asin", lambda f, g, x: g * f.rsqrt((1 - x) * (1 + x)))
ACOS = _transcendental("acos", lambda f, g, x: -g * f.rsqrt((1 - x) * (1 + x)))
ATAN = _transcendental("atan", lambda f, g, x: g / (x * x + 1))
SINH = _transcendental("sinh", lambda f, g, x: g * f.cosh(x))
COSH = _transcendental("cosh", lambda f, g, x: g * f.sinh(x))
TANH = _transcendental("tanh", lambda f, g, x, out: f.tanh_backward(g, x, out), refined_by=0, layer_role=LayerRole.PART)
ASINH = _transcendental("asinh", lambda f, g, x: g / f.hypot(x, 1))
ACOSH = _transcendental("acosh", lambda f, g, x: g * (f.rsqrt(x - 1) * f.rsqrt(x + 1)))
ATANH = _transcendental("atanh", lambda f, g, x: g / ((1 - x) * (1 + x)))
ERF = _transcendental("erf", lambda f, g, x: g * (f.exp(-x * x) * (2 / math.sqrt(math.pi))))
ERFC = _transcendental("erfc", lambda f, g, x: g * (f.exp(-x * x) * (-2 / math.sqrt(math.pi))))
HOMES[ERFC.name] = "numtensor.kernels.scalar.special.normal"
SIGMOID = Sigmoid("sigmoid", _sigmoid_slope, takes="floats", cost=4, layer_role=LayerRole.PART, refined_by=0)
LOGIT = _transcendental("logit", lambda f, g, x: g / (x * (1 - x)))
CARDINAL_SINE = _transcendental("cardinal_sine", lambda f, g, x: g * f.cardinal_sine_slope(x))
CARDINAL_SINE_SLOPE = _transcendental("cardinal_sine_slope", lambda f, g, x: g * f.sinc(x, 2))
HOMES[CARDINAL_SINE.name] = HOMES[CARDINAL_SINE_SLOPE.name] = "numtensor.kernels.scalar.special.cardinal"
# The same for complex numbers too. Its second operand is the order of the derivative.
SINC = _transcendental("sinc", lambda f, g, a, b: g * f.sinc(a, b + 1), None, vectorises=Vectorises.NEVER)
ATAN2 = _transcendental(
    "atan2",
    lambda f, g, a, b: g * _over_hypot_squared(f, b, a, b),
    lambda f, g, a, b: -g * _over_hypot_squared(f, a, a, b),
)
HYPOT = _transcendental("hypot", lambda f, g, a, out: g * (a / out), lambda f, g, b, out: g * (b / out))
XLOGY = _transcendental("xlogy", _xlogy_by_x, _xlogy_by_y)
# With `gap`, equal infinities share the gradient evenly.
LOGADDEXP = _transcendental(
    "logaddexp", lambda f, g, a, b: g * f.sigmoid(f.gap(a, b)), lambda f, g, a, b: g * f.sigmoid(f.gap(b, a))
)
LOGADDEXP2 = _transcendental(
    "logaddexp2",
    lambda f, g, a, b: g * f.sigmoid(f.gap(a, b) * math.log(2)),
    lambda f, g, a, b: g * f.sigmoid(f.gap(b, a) * math.log(2)),
)

MAXIMUM = Selection(
    "maximum",
    lambda f, g, a, b: _shared_tie(f, g, a, b, loses=a < b),
    lambda f, g, a, b: _shared_tie(f, g, a, b, loses=a > b),
)
MINIMUM = Selection(
    "minimum",
    lambda f, g, a, b: _shared_tie(f, g, a, b, loses=a > b),
    lambda f, g, a, b: _shared_tie(f, g, a, b, loses=a < b),
)
FMAX = Selection(
    "fmax",
    lambda f, g, a, b: f.where((a >= b) | f.ne(b, b), g, 0),
    lambda f, g, a, b: f.where((a >= b) | f.ne(b, b), 0, g),
)
FMIN = Selection(
    "fmin",
    lambda f, g, a, b: f.where((a <= b) | f.ne(b, b), g, 0),
    lambda f, g, a, b: f.where((a <= b) | f.ne(b, b), 0, g),
)
HEAVISIDE = Selection("heaviside", flat, lambda f, g, a: f.where(f.eq(a, 0), g, 0))
ZERO_IF_NAN = Selection("zero_if_nan", lambda f, g, x: f.where(f.eq(x, x), g, 0), takes="floats")
CLAMP_MIN = Selection("clamp_min", lambda f, g, a, b: f.where(a >= b, g, 0), lambda f, g, a, b: f.where(a < b, g, 0))
CLAMP_MAX = Selection("clamp_max", lambda f, g, a, b: f.where(a <= b, g, 0), lambda f, g, a, b: f.where(a > b, g, 0))
RELU = Selection(
    "relu", lambda f, g, out: f.relu_backward(g, out), takes="numbers", layer_role=LayerRole.ROUTINELY_DROPS
)
WHERE = Where("where", None, lambda f, g, a: f.where(a, g, 0), lambda f, g, a: f.where(a, 0, g))

# Whole steps of the backward pass as single kernels. Their first operand is the gradient.
EXPM1_BACKWARD = RefinedBackward(
    "expm1_backward",  # g (1 + y)
    by_g=lambda f, g, b, c: f.expm1_backward(g, b, c),
    by_y=lambda f, g, a: g * a,
)
TANH_BACKWARD = RefinedBackward(
    "tanh_backward",  # g (1 - y ** 2)
    by_g=lambda f, g, b, c: f.tanh_backward(g, b, c),
    by_y=lambda f, g, a, c: f.tanh_double_backward(g, a, c),
    is_shared_in_traces=True,
)
TANH_DOUBLE_BACKWARD = Pointwise(
    "tanh_double_backward",  # -2 a b c
    lambda f, g, b, c: f.tanh_double_backward(g, b, c),
    lambda f, g, a, c: f.tanh_double_backward(g, a, c),
    lambda f, g, a, b: f.tanh_double_backward(g, a, b),
    takes="floats",
)
RELU_BACKWARD = Selection(
    "relu_backward", lambda f, g, b: f.relu_backward(g, b), flat, layer_role=LayerRole.ROUTINELY_DROPS
)
SIGMOID_BACKWARD = _transcendental(
    "sigmoid_backward",  # it takes x, since 1 - y has no digits left for large x
    lambda f, g, b: f.sigmoid_backward(g, b),
    lambda f, g, a, b: f.sigmoid_backward(g * a, b) * f.tanh(b * -0.5),
)

EQ, NE, LT, LE, GT, GE = map(Comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
AND, OR, XOR = (Pointwise(f"bitwise_{name}", takes="integers") for name in ("and", "or", "xor"))
LEFT_SHIFT, RIGHT_SHIFT = (Pointwise(f"bitwise_{side}_shift", takes="integers") for side in ("left", "right"))
GCD, LCM = (Pointwise(name, takes="integers", cost=64, vectorises=Vectorises.NEVER) for name in ("gcd", "lcm"))
