"""Each pointwise function, once, on scalars. A bool arrives as 0 or 1.

Constants go through `type(x)(...)`: a bare literal would turn float32 arithmetic into float64.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import numtensor.kernels.scalar.activations as activations
import numtensor.kernels.scalar.bivariate as bivariate
import numtensor.kernels.scalar.elementary as elementary
import numtensor.kernels.scalar.instructions as instructions
from numtensor.kernels.scalar.instructions import from_bits, pick, to_bits
from numtensor.kernels.scalar.jitable import by_kind, jitable

exp, exp2, expm1 = elementary.exp, elementary.exp2, elementary.expm1
log, log2, log10, log1p = elementary.log, elementary.log2, elementary.log10, elementary.log1p
sin, cos, tanh, sigmoid = elementary.sin, elementary.cos, elementary.tanh, elementary.sigmoid
tan, sinh, cosh, erf = elementary.tan, elementary.sinh, elementary.cosh, elementary.erf
asin, acos, atan = elementary.asin, elementary.acos, elementary.atan
asinh, acosh, atanh = elementary.asinh, elementary.acosh, elementary.atanh
elu, softplus, log_sigmoid = activations.elu, activations.softplus, activations.log_sigmoid
leaky_relu, leaky_relu_backward = activations.leaky_relu, activations.leaky_relu_backward
sigmoid_backward, tanh_backward = activations.sigmoid_backward, activations.tanh_backward
expm1_backward, softsign = activations.expm1_backward, activations.softsign
silu, silu_backward = activations.silu, activations.silu_backward
silu_double_backward = activations.silu_double_backward
gelu, gelu_backward = activations.gelu, activations.gelu_backward
gelu_tanh, gelu_tanh_backward = activations.gelu_tanh, activations.gelu_tanh_backward

sqrt = jitable(lambda x: math.sqrt(x))
atan2, hypot = bivariate.atan2, bivariate.hypot
floor, ceil, trunc, round = elementary.floor, elementary.ceil, elementary.trunc, elementary.rint
copysign = instructions.copysign

cast = jitable(lambda x: x)
add = jitable(lambda a, b: a + b)
sub = jitable(lambda a, b: a - b)
gap = jitable(lambda a, b: type(a)(0) if a == b else a - b)  # equal infinities have no difference
mul = jitable(lambda a, b: a * b)
div = jitable(lambda a, b: a / b)
affine = jitable(lambda a, b, c: a * b + c)
square = jitable(lambda x: x * x)
cube = jitable(lambda x: x * x * x)
neg = jitable(lambda x: -x)
reciprocal = jitable(lambda x: type(x)(1) / x)
rsqrt = jitable(lambda x: type(x)(1) / math.sqrt(x))
logit = jitable(lambda x: log(x / (type(x)(1) - x)))
abs = by_kind(floats=lambda x: math.fabs(x), integers=lambda x: type(x)(-x) if x < 0 else x)
sign = jitable(lambda x: type(x)(x > 0) - type(x)(x < 0))
relu = jitable(lambda x: type(x)(0) if x <= type(x)(0) else x)
maximum = jitable(lambda a, b: a if (a > b) | (a != a) else b)
minimum = jitable(lambda a, b: a if (a < b) | (a != a) else b)
fmax = jitable(lambda a, b: a if (a >= b) | (b != b) else b)
fmin = jitable(lambda a, b: a if (a <= b) | (b != b) else b)
heaviside = jitable(lambda a, b: b if a == 0 else type(b)(a > 0))
zero_if_nan = jitable(lambda x: x if x == x else type(x)(0))
clamp_min = maximum
clamp_max = minimum
where = jitable(lambda condition, a, b: a if condition else b)

eq = jitable(lambda a, b: a == b)
ne = jitable(lambda a, b: a != b)
lt = jitable(lambda a, b: a < b)
le = jitable(lambda a, b: a <= b)
gt = jitable(lambda a, b: a > b)
ge = jitable(lambda a, b: a >= b)
bitwise_and = jitable(lambda a, b: a & b)
bitwise_or = jitable(lambda a, b: a | b)
bitwise_xor = jitable(lambda a, b: a ^ b)
# A count that is negative or too large shifts every bit out; the hardware would wrap it.
bitwise_left_shift = jitable(lambda a, b: type(a)(a << b) if 0 <= b < 64 else type(a)(0))
bitwise_right_shift = jitable(lambda a, b: type(a)(a >> b) if 0 <= b < 64 else type(a)(a >> 63))

# Steps of derivatives, fused because models spend their time in them.
tanh_double_backward = jitable(lambda g, h, y: g * h * (y * type(y)(-2)))
relu_backward = jitable(lambda g, y: type(g)(0) if y <= type(y)(0) else g)
# A norm's second derivative at its kink, where it has none along any direction but 0.
kink = jitable(lambda direction, x, norm: type(x)(math.nan) if (norm == 0) & (direction != 0) else type(x)(0))


@elementary.per_type
def binade(F: Any) -> Any:
    """|x| rounded down to a power of two, which is held among the normal numbers. It is 1 for 0 and NaN."""
    fraction_bits, bias = elementary.format_of(F)
    exponent_mask = (2 * bias + 1) << fraction_bits
    zero, one, lowest, highest = F(0), F(1), np.finfo(F).tiny, np.finfo(F).max

    def body(x: Any) -> Any:
        size = math.fabs(x)
        held = pick(size > highest, highest, pick(size < lowest, lowest, F(size)))
        return pick(size > zero, from_bits(to_bits(held) & exponent_mask, x), one)

    return body


@jitable
def _integer_pow(base: Any, exponent: Any) -> Any:
    kind = type(base)
    if exponent < 0:
        return kind(0) if base != 1 and base != -1 else base if exponent & 1 else kind(1)
    result = kind(1)
    while exponent:
        if exponent & 1:
            result = kind(result * base)
        base, exponent = kind(base * base), kind(exponent >> 1)
    return result


pow = by_kind(floats=lambda a, b: bivariate.pow(a, b), integers=lambda a, b: _integer_pow(a, b))


@jitable
def gcd(a: Any, b: Any) -> Any:
    kind = type(a)
    a, b = kind(abs(a)), kind(abs(b))  # signs would only slow the division down
    while b:
        a, b = b, kind(a % b)
    return abs(a)  # the lowest integer has stayed negative, and passes that on


@jitable
def lcm(a: Any, b: Any) -> Any:
    divisor = type(a)(gcd(a, b))
    return abs(type(a)(a // divisor * b)) if divisor else divisor


@jitable
def xlogy(x: Any, y: Any) -> Any:
    return type(x)(0) if (x == 0) & (y == y) else x * log(y)


@jitable
def logaddexp(a: Any, b: Any) -> Any:
    return maximum(a, b) + log1p(exp(-math.fabs(gap(a, b))))


@jitable
def logaddexp2(a: Any, b: Any) -> Any:
    return maximum(a, b) + log1p(exp2(-math.fabs(gap(a, b)))) * type(a)(elementary.LOG2_E)


@jitable
def sine_ratio_derivative(t: float, n: int) -> float:
    """The n-th derivative of sin(t) / t."""
    total = 0.0
    if math.fabs(t) < 1.0 + 0.5 * n:
        # The integral of u**n cos(u t + n pi / 2) over [0, 1], term by term; the closed form cancels here.
        power = 1.0
        for k in range(40 + 2 * n):
            if (n + k) % 2 == 0:
                total += power / (n + k + 1) * (1 - (n + k) % 4)
            power *= t / (k + 1)
    else:
        sine, cosine = math.sin(t), math.cos(t)
        total = sine / t
        for k in range(1, n + 1):
            sine, cosine = cosine, -sine
            total = (sine - k * total) / t
    return total


@jitable
def sinc(x: Any, order: Any) -> Any:
    """The derivative of a given order of sin(pi x) / (pi x), in float64."""
    n = int(order)
    return sine_ratio_derivative(math.pi * x, n) * math.pow(math.pi, float(n))
