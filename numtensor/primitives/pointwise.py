"""Pointwise primitives: a scalar function in `kernels.scalar`, and one line for each partial derivative."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from numtensor.base import dtypes
from numtensor.base.dtypes import BOOLEAN, FLOATING, dtype
from numtensor.base.layout import Layout, broadcast_shapes, contiguous, ordered
from numtensor.core.dispatch import apply1, apply2, apply3, apply_all
from numtensor.core.observers import observed
from numtensor.core.primitive import OUT, Plan, Primitive, Values
from numtensor.core.state import state
from numtensor.core.tensor import Operand, Tensor
from numtensor.kernels.backend import Backend, Run
from numtensor.primitives.views import aligned, clone, full

Partial = Callable[..., Tensor | None]
_POSITIONS = {"x": 0, "a": 0, "b": 1, "c": 2, "out": OUT}


def result_dtype(operands: Values) -> dtype:
    """PyTorch's promotion: 0-d tensors, and then numbers, count only where they are of a higher kind."""
    result = None
    for rank in range(3):
        group = None
        for each in operands:
            is_tensor = type(each) is Layout
            if (2 if not is_tensor else 0 if each.ndim else 1) == rank:
                own = each.dtype if is_tensor else dtypes.of_number(each)
                group = dtypes.promote_types(group or own, own)
        if group and (result is None or group.kind > result.kind):
            result = group
    assert result is not None
    return result


class Pointwise(Primitive):
    """Each partial maps `g` to `g * d out / d operand`, and so serves both modes.

    Its other parameters name what it needs, and only that is saved: `x` or `a`, `b`, `c`, and `out`.
    `takes` is "any", "numbers" (no bools), "integers" (no floats) or "floats" (others are converted).
    """

    takes_cpu_scalars = True

    def __init__(self, name: str, *partials: Partial | None, takes: str = "any", cost: int = 1) -> None:
        super().__init__(name)
        self.arity, self.takes, self.cost = len(partials), takes, cost
        self.differentiable = any(partials)
        names = [rule.__code__.co_varnames[1 : rule.__code__.co_argcount] if rule else () for rule in partials]
        needs = [tuple(_POSITIONS[name] for name in each) for each in names]
        self.rules = [(operand, rule, needs[operand]) for operand, rule in enumerate(partials) if rule]
        self.saves = needs if any(needs) else ()

    def operand_dtypes(self, operands: Values) -> list[dtype]:
        common = result_dtype(operands)
        if self.takes == "numbers" and common.kind == BOOLEAN:
            raise RuntimeError(f"{self.name}: bool tensors are not supported; use ~, ^ or convert with .long()")
        if self.takes == "integers" and common.kind == FLOATING:
            raise RuntimeError(f"{self.name}: takes bool and integer tensors, not {common.name}")
        return [dtypes.floating(common) if self.takes == "floats" else common] * len(operands)

    def out_dtype(self, operands: Values) -> dtype:
        return self.operand_dtypes(operands)[-1]

    def casts(self, operands: Values) -> Sequence[dtype | None] | None:
        pairs = zip(operands, self.operand_dtypes(operands))
        casts = [to if type(each) is Layout and each.dtype is not to else None for each, to in pairs]
        return casts if any(casts) else None

    def layout(self, operands: Values, params: None) -> Layout:
        tensors = [each for each in operands if type(each) is Layout]
        if not tensors:
            raise TypeError(f"{self.name}: expected a tensor, got only numbers; convert one with numtensor.tensor")
        shape = broadcast_shapes(self.name, [each.shape for each in tensors])
        for each in tensors:  # as in PyTorch, the first full operand sets the order in memory
            if each.shape == shape and all(stride or size == 1 for size, stride in zip(shape, each.strides)):
                return ordered(shape, each.order, self.out_dtype(operands), each.device)
        return contiguous(shape, self.out_dtype(operands), tensors[0].device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        typed = [each if type(each) is Layout else to for each, to in zip(operands, self.operand_dtypes(operands))]
        return backend.pointwise.pointwise(self.name, out, typed, self.cost)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        grads: list[Tensor | None] = [None] * len(wanted)
        for operand, rule, needs in self.rules:
            if wanted[operand] is None:
                continue
            if not needs:
                grads[operand] = rule(g)
            elif len(needs) == 1:
                grads[operand] = rule(g, saved[needs[0]])
            elif len(needs) == 2:
                grads[operand] = rule(g, saved[needs[0]], saved[needs[1]])
            else:
                grads[operand] = rule(g, *map(saved.__getitem__, needs))
        return grads

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor | None:
        values, total = (*args, out), None
        for operand, rule, needs in self.rules:
            tangent = tangents[operand]
            term = None if tangent is None else rule(tangent, *map(values.__getitem__, needs))
            if term is not None:
                total = term if total is None else total + term
        return total

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        ndim = plan.layout.ndim
        for each in plan.operands:
            if type(each) is Layout and each.ndim < ndim:
                args = [aligned(arg, ndim) if has else arg for arg, has in zip(args, batched)]
                break
        return apply_all(self, args, None)


class Addition(Pointwise):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        return wanted[0] and g, wanted[1] and g


class Product(Pointwise):
    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        a, b = saved[0], saved[1]
        by_a = wanted[0] and apply2(self, g, b)
        if a is b and wanted[0] is wanted[1]:  # x * x: the engine adds the two, so no caller sees them shared
            return by_a, by_a
        return by_a, wanted[1] and apply2(self, g, a)


class Comparison(Pointwise):
    def out_dtype(self, operands: Values) -> dtype:
        return dtypes.bool


class Selection(Pointwise):
    """Each element of the result is that of an operand, or is constant nearby. So its slopes are 1, a share, or 0."""

    drops = has_constant_parts = True


class Where(Selection):
    def operand_dtypes(self, operands: Values) -> list[dtype]:
        return [dtypes.bool, *super().operand_dtypes(operands[1:])]


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return apply3(WHERE, condition, a, b)


def _like(value: Operand, g: Tensor) -> Tensor:
    """A saved operand as a tensor, for rules that apply functions to it."""
    return value if isinstance(value, Tensor) else full(g._layout.resized(()), value)


def _pow_by_base(g: Tensor, a: Tensor, b: Operand) -> Tensor:
    # Where b is 0 the derivative is 0, even at the base 0, where a ** -1 would make it NaN.
    if not isinstance(b, Tensor):
        return g * (b * power(a, b - 1)) if b else where(a != a, g, 0)
    tiny = 1e-37 if a._layout.dtype is dtypes.float32 else 1e-307
    return g * (b * POW(a, where((b == 0) & (ABS(a) < tiny), b, b - 1)))


def _pow_by_exponent(g: Tensor, a: Operand, b: Tensor, out: Tensor) -> Tensor:
    base = _like(a, g)
    return g * (out * LOG(where((base == 0) & (b >= 0), 1, base)))


def power(x: Tensor, exponent: dtypes.Number) -> Tensor:
    """x ** exponent for floats, in a few multiplications for the common exponents."""
    if exponent == 1:
        return clone(x)
    if exponent in (2, 3, 4):
        return SQUARE(SQUARE(x)) if exponent == 4 else apply1(SQUARE if exponent == 2 else CUBE, x)
    if exponent in (-1, -2):
        return RECIPROCAL(x if exponent == -1 else SQUARE(x))
    return SQRT(x) if exponent == 0.5 else RSQRT(x) if exponent == -0.5 else apply2(POW, x, exponent)


def _shared_tie(g: Tensor, tie: Tensor, loses: Tensor) -> Tensor:
    return where(loses, 0, where(tie, g * 0.5, g))


def _logaddexp_share(g: Tensor, own: Operand, other: Operand) -> Tensor:
    return g * SIGMOID(GAP(own, other))  # equal infinities share evenly


def _xlogy_by_x(g: Tensor, a: Tensor, b: Operand) -> Tensor:
    return g * LOG(where((a == 0) & (b <= 0), 1, _like(b, g)))


def _over_hypot_squared(numerator: Operand, a: Operand, b: Operand) -> Tensor:
    length = HYPOT(a, b)
    length = where(length == 0, 1, length)
    return numerator / length / length


def _expm1_slope(g: Tensor, x: Tensor | None, out: Tensor) -> Tensor:
    return apply3(EXPM1_BACKWARD, g, out if x is None else x, out)


def _tanh_slope(g: Tensor, x: Tensor | None, out: Tensor) -> Tensor:
    x = out if x is None else x
    if observed and any(observer.traces for observer in state.observers):
        return g * TANH_BACKWARD(1.0, x, out)  # so that a compiler finds the slope once, for all orders
    return apply3(TANH_BACKWARD, g, x, out)


def _flat(g: Tensor) -> Tensor:
    """The derivative of a step function. It is a tensor, as in PyTorch, so that the operand counts as used."""
    return full(g._layout.dense(), 0)


def _transcendental(name: str, *partials: Partial | None) -> Pointwise:
    return Pointwise(name, *partials, takes="floats", cost=4)


ADD = Addition("add", lambda g: g, lambda g: g)
SUB = Pointwise("sub", lambda g: g, lambda g: -g, takes="numbers")
GAP = Pointwise("gap", lambda g: g, lambda g: -g, takes="floats")  # a - b, and 0 for equal infinities
MUL = Product("mul", lambda g, b: g * b, lambda g, a: g * a)
DIV = Pointwise("div", lambda g, b: g / b, lambda g, a, b: -g * (a / b / b), takes="floats")
NEG = Pointwise("neg", lambda g: -g, takes="numbers")
ABS = Pointwise("abs", lambda g, x: g * SIGN(x), takes="numbers")
SQUARE = Pointwise("square", lambda g, x: g * (x * 2), takes="numbers")
CUBE = Pointwise("cube", lambda g, x: g * (SQUARE(x) * 3), takes="floats")
RECIPROCAL = Pointwise("reciprocal", lambda g, out: -g * (out * out), takes="floats")
SQRT = Pointwise("sqrt", lambda g, out: g / (out * 2), takes="floats")
RSQRT = Pointwise("rsqrt", lambda g, out: g * (out * out * out * -0.5), takes="floats")
POW = Pointwise("pow", _pow_by_base, _pow_by_exponent, cost=16)

FLOOR_DIVIDE = Selection("floor_divide", _flat, _flat, takes="numbers", cost=8)
TRUNC_DIVIDE = Selection("trunc_divide", _flat, _flat, takes="numbers", cost=8)
REMAINDER = Pointwise("remainder", lambda g: g, lambda g, a, b: -g * FLOOR_DIVIDE(a, b), takes="numbers", cost=8)
FMOD = Pointwise("fmod", lambda g: g, lambda g, a, b: -g * TRUNC_DIVIDE(a, b), takes="numbers", cost=8)
SIGN = Selection("sign", _flat)
FLOOR, CEIL, TRUNC, ROUND = (Selection(name, _flat, takes="floats") for name in ("floor", "ceil", "trunc", "round"))

EXP = _transcendental("exp", lambda g, out: g * out)
EXP2 = _transcendental("exp2", lambda g, out: g * (out * math.log(2)))
EXPM1 = _transcendental("expm1", _expm1_slope)
LOG = _transcendental("log", lambda g, x: g / x)
LOG2 = _transcendental("log2", lambda g, x: g / (x * math.log(2)))
LOG10 = _transcendental("log10", lambda g, x: g / (x * math.log(10)))
LOG1P = _transcendental("log1p", lambda g, x: g / (x + 1))
SIN = _transcendental("sin", lambda g, x: g * COS(x))
COS = _transcendental("cos", lambda g, x: -g * SIN(x))
TAN = _transcendental("tan", lambda g, out: g * (out * out + 1))
ASIN = _transcendental("asin", lambda g, x: g * RSQRT((1 - x) * (1 + x)))
ACOS = _transcendental("acos", lambda g, x: -g * RSQRT((1 - x) * (1 + x)))
ATAN = _transcendental("atan", lambda g, x: g / (x * x + 1))
SINH = _transcendental("sinh", lambda g, x: g * COSH(x))
COSH = _transcendental("cosh", lambda g, x: g * SINH(x))
TANH = _transcendental("tanh", _tanh_slope)
ASINH = _transcendental("asinh", lambda g, x: g / HYPOT(x, 1))
ACOSH = _transcendental("acosh", lambda g, x: g * (RSQRT(x - 1) * RSQRT(x + 1)))
ATANH = _transcendental("atanh", lambda g, x: g / ((1 - x) * (1 + x)))
ERF = _transcendental("erf", lambda g, x: g * (EXP(-x * x) * (2 / math.sqrt(math.pi))))
ERFC = _transcendental("erfc", lambda g, x: g * (EXP(-x * x) * (-2 / math.sqrt(math.pi))))
SIGMOID = _transcendental("sigmoid", lambda g, x: apply2(SIGMOID_BACKWARD, g, x))
LOGIT = _transcendental("logit", lambda g, x: g / (x * (1 - x)))
SINC = _transcendental("sinc", lambda g, a, b: g * SINC(a, b + 1), None)  # b: the order of the derivative
ATAN2 = _transcendental(
    "atan2", lambda g, a, b: g * _over_hypot_squared(b, a, b), lambda g, a, b: -g * _over_hypot_squared(a, a, b)
)
HYPOT = _transcendental("hypot", lambda g, a, out: g * (a / out), lambda g, b, out: g * (b / out))
XLOGY = _transcendental("xlogy", _xlogy_by_x, lambda g, a, b: g * (a / where((a == 0) & (b == 0), 1, b)))
LOGADDEXP = _transcendental(
    "logaddexp", lambda g, a, b: _logaddexp_share(g, a, b), lambda g, a, b: _logaddexp_share(g, b, a)
)

MAXIMUM = Selection(
    "maximum", lambda g, a, b: _shared_tie(g, a == b, a < b), lambda g, a, b: _shared_tie(g, a == b, a > b)
)
MINIMUM = Selection(
    "minimum", lambda g, a, b: _shared_tie(g, a == b, a > b), lambda g, a, b: _shared_tie(g, a == b, a < b)
)
CLAMP_MIN = Selection("clamp_min", lambda g, a, b: where(a >= b, g, 0), lambda g, a, b: where(a < b, g, 0))
CLAMP_MAX = Selection("clamp_max", lambda g, a, b: where(a <= b, g, 0), lambda g, a, b: where(a > b, g, 0))
RELU = Selection("relu", lambda g, out: apply2(RELU_BACKWARD, g, out), takes="numbers")
WHERE = Where("where", None, lambda g, a: where(a, g, 0), lambda g, a: where(a, 0, g))

# (g, x, y) -> g * f'(x) for y = f(x), in one pass. They are functions of g and y. x only supplies the digits that y has
# lost in the tails, and is ignored if it does not fit y.
EXPM1_BACKWARD = _transcendental("expm1_backward", lambda g, b, c: _expm1_slope(g, b, c), None, lambda g, a: g * a)
TANH_BACKWARD = _transcendental(
    "tanh_backward",  # g (1 - y ** 2)
    lambda g, b, c: _tanh_slope(g, b, c),
    None,
    lambda g, a, c: apply3(TANH_DOUBLE_BACKWARD, g, a, c),
)
TANH_DOUBLE_BACKWARD = Pointwise(
    "tanh_double_backward",  # -2 a b c
    lambda g, b, c: apply3(TANH_DOUBLE_BACKWARD, g, b, c),
    lambda g, a, c: apply3(TANH_DOUBLE_BACKWARD, g, a, c),
    lambda g, a, b: apply3(TANH_DOUBLE_BACKWARD, g, a, b),
    takes="floats",
)
# A program may count on being free to overwrite x, as in y[i + 1] = tanh(y[i]).
EXPM1.refined_by = TANH.refined_by = 0
EXPM1_BACKWARD.refined_by = TANH_BACKWARD.refined_by = 1
RELU_BACKWARD = Selection("relu_backward", lambda g, b: apply2(RELU_BACKWARD, g, b), _flat)
# This one takes x, since 1 - y has no digits left for large x.
SIGMOID_BACKWARD = _transcendental(
    "sigmoid_backward",
    lambda g, b: apply2(SIGMOID_BACKWARD, g, b),
    lambda g, a, b: apply2(SIGMOID_BACKWARD, g * a, b) * TANH(b * -0.5),
)

EQ, NE, LT, LE, GT, GE = map(Comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
AND, OR, XOR = (Pointwise(f"bitwise_{name}", takes="integers") for name in ("and", "or", "xor"))
LEFT_SHIFT, RIGHT_SHIFT = (Pointwise(f"bitwise_{side}_shift", takes="integers") for side in ("left", "right"))
