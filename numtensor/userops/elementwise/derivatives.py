"""Symbolic partial derivatives of expressions.

They are taken forwards, so a branch that is not taken is dropped before anything multiplies it. Each comes with the
condition under which the value depends on the argument at all: elsewhere the derivative is 0, even if a later factor
is infinite, as in sqrt(max(x, 0)).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from numtensor.userops.elementwise.expressions import FALSE, ONE, TRUE, ZERO, Expression, call, power, walk, where

_Derivative = tuple[Expression, Expression]  # its value, and where that holds


def _pow_by_base(y: Expression, a: Expression, b: Expression) -> Expression:
    lowered = power(a, b - 1)
    if b.op == "constant":
        return b * lowered
    return where(call("eq", b, 0) & call("eq", call("abs", lowered), math.inf), ZERO, b * lowered)


def _pow_by_exponent(y: Expression, a: Expression, b: Expression) -> Expression:
    return where(call("eq", a, 0) & call("ge", b, 0), ZERO, y * call("log", a))


def _tanh_slope(y: Expression, x: Expression) -> Expression:
    """1 - y ** 2, without cancelling. Either sign gives the same function, so it stays smooth at 0."""
    sign = where(call("lt", x, 0), -ONE, ONE)
    larger = sign * y + 1
    return call("exp", sign * x * -2) * larger * larger


def _over_hypot_squared(numerator: Expression, a: Expression, b: Expression) -> Expression:
    length = call("hypot", a, b)
    return where(call("eq", length, 0), ZERO, numerator / length / length)


# For each operand, the partial derivative from the result and the operands. An op that is missing is a step function.
_PARTIALS: dict[str, tuple[Callable[..., Expression], ...]] = {
    "float": (lambda y, x: ONE,),
    "neg": (lambda y, x: -ONE,),
    "abs": (lambda y, x: call("sign", x),),
    "add": (lambda y, a, b: ONE, lambda y, a, b: ONE),
    "sub": (lambda y, a, b: ONE, lambda y, a, b: -ONE),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "remainder": (lambda y, a, b: ONE, lambda y, a, b: -call("floor_divide", a, b)),
    "fmod": (lambda y, a, b: ONE, lambda y, a, b: -call("trunc_divide", a, b)),
    "copysign": (lambda y, a, b: call("sign", a) * call("copysign", 1, b),),
    "whole_power": (_pow_by_base,),
    "pow": (_pow_by_base, _pow_by_exponent),
    "sqrt": (lambda y, x: 0.5 / y,),
    "rsqrt": (lambda y, x: y * y * y * -0.5,),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * math.log(2),),
    "expm1": (lambda y, x: call("exp", x),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: 1 / math.log(2) / x,),
    "log10": (lambda y, x: 1 / math.log(10) / x,),
    "log1p": (lambda y, x: 1 / (x + 1),),
    "sin": (lambda y, x: call("cos", x),),
    "cos": (lambda y, x: -call("sin", x),),
    "tan": (lambda y, x: y * y + 1,),
    "asin": (lambda y, x: call("rsqrt", (1 - x) * (x + 1)),),
    "acos": (lambda y, x: -call("rsqrt", (1 - x) * (x + 1)),),
    "atan": (lambda y, x: 1 / (x * x + 1),),
    "sinh": (lambda y, x: call("cosh", x),),
    "cosh": (lambda y, x: call("sinh", x),),
    "tanh": (_tanh_slope,),
    "asinh": (lambda y, x: 1 / call("hypot", x, 1),),
    "acosh": (lambda y, x: call("rsqrt", x - 1) * call("rsqrt", x + 1),),
    "atanh": (lambda y, x: 1 / ((1 - x) * (x + 1)),),
    "erf": (lambda y, x: call("exp", -x * x) * (2 / math.sqrt(math.pi)),),
    "erfc": (lambda y, x: call("exp", -x * x) * (-2 / math.sqrt(math.pi)),),
    "atan2": (lambda y, a, b: _over_hypot_squared(b, a, b), lambda y, a, b: _over_hypot_squared(-a, a, b)),
    "hypot": (lambda y, a, b: a / y, lambda y, a, b: b / y),
}
_NONE: _Derivative = (ZERO, FALSE)


def _sum(first: _Derivative, second: _Derivative) -> _Derivative:
    if first[1] is FALSE:
        return second
    if first[1] is second[1]:
        return first[0] + second[0], first[1]
    return where(first[1], first[0], ZERO) + where(second[1], second[0], ZERO), first[1] | second[1]


def derivative(root: Expression, position: int) -> _Derivative:
    """The partial derivative by an argument, and a condition. Where that is false, the derivative is 0 instead."""
    found: dict[Expression, _Derivative] = {}
    for each in walk(root):
        total = _NONE
        if each.op == "argument" and each.value == position:
            total = ONE, TRUE
        elif each.op == "where":
            condition, (a, a_holds), (b, b_holds) = each.operands[0], *(found[side] for side in each.operands[1:])
            value = a if b_holds is FALSE else b if a_holds is FALSE else where(condition, a, b)
            total = value, where(condition, a_holds, b_holds)
        for operand, partial in zip(each.operands, _PARTIALS.get(each.op, ())):
            value, holds = found[operand]
            if holds is not FALSE:
                total = _sum(total, (partial(each, *each.operands) * value, holds))
        found[each] = total
    return found[root]
