"""Activation functions on scalars, with the steps of their derivatives that models spend time in.

Each is right in relative terms far into its tails, and takes its limit at the infinities.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numtensor.kernels.scalar.elementary as elementary
from numtensor.kernels.scalar.elementary import F32, F64, Body, Table, exp, expm1, log1p
from numtensor.kernels.scalar.instructions import muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable

# The normal distribution's tail beyond x is exp(-x**2 / 2) P((x - c) / (x + c)) / (x + c), up to where it underflows.
# P interpolates at Chebyshev points, in 60-digit mpmath.
TAIL_CENTRE = {F32: 3.0, F64: 5.0}
# fmt: off
TAIL: Table = {
    F32: (0.72908366, -0.5093322, 0.23001827, -0.047257792, -0.010467693, 0.00693426, 0.0010330111, -0.00093587174,
          -0.0002191399, 3.9731298e-05),
    F64: (0.769193049750063, -0.6653825028900567, 0.49530561596997413, -0.3135331566712971, 0.1650203661705007,
          -0.06911863870647982, 0.020795066797569855, -0.002993376769094473, -0.0007978693748911934,
          0.000544899062695852, -5.937586616736071e-05, -4.9762853165030135e-05, 1.668170360977268e-05,
          3.981182741532577e-06, -2.7703209441469523e-06, -3.374965203524632e-07, 4.3443907263764586e-07,
          4.375841598285575e-08, -6.667529339227571e-08, -1.0618274174239376e-08, 7.630410417873182e-09,
          2.224938767716443e-09),
}
# fmt: on
FAR = 1000.0  # beyond this, every term that decays here is 0 in float64
DENSITY = 1 / math.sqrt(2 * math.pi)
# gelu's tanh form is x sigmoid(LINEAR x + CUBIC x**3).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


@jitable
def _near(x: Any) -> Any:
    """Keeps `inf * 0` out of a product with a decaying term."""
    far = type(x)(FAR)
    return pick(x < -far, -far, pick(x > far, far, x))


@jitable
def _sigmoids(x: Any) -> Any:
    """sigmoid(x) and sigmoid(-x)"""
    small, one = exp(-abs(x)), type(x)(1)
    large = one / (one + small)
    return pick(x < type(x)(0), small * large, large), pick(x < type(x)(0), large, small * large)


@elementary.per_type
def _normal(F: Any) -> Body:
    """|x| held below FAR, exp(-x**2 / 2), and the ratio to that of the normal distribution's tail beyond |x|."""
    series, centre, one, far, half = TAIL[F], F(TAIL_CENTRE[F]), F(1), F(FAR), F(0.5)

    def body(x: Any) -> Any:
        size = pick(abs(x) > far, far, abs(x))
        scale = one / (size + centre)
        return size, exp(-half * size * size), polynomial((size - centre) * scale, series) * scale

    return body


@jitable
def _gated(x: Any, gate: Any) -> Any:
    return pick(x < type(x)(0), _near(x), x) * gate


@jitable
def sigmoid_backward(g: Any, x: Any) -> Any:
    on, off = _sigmoids(x)
    return g * (on * off)


@elementary.per_type
def _refined(F: Any) -> Callable[[Any, Any], Any]:
    """A slope found from x, unless the one found from y shows that x has been overwritten, as NumPy can do unseen."""
    rounding = F(8 * np.finfo(F).eps)

    def body(from_y: Any, from_x: Any) -> Any:
        return pick(abs(from_x - from_y) < rounding, from_x, from_y)

    return body


@jitable
def expm1_backward(g: Any, x: Any, y: Any) -> Any:
    """g (1 + y) for y = expm1(x). The sum would cancel, and equals exp(x)."""
    return g * _refined(type(x)(1) + y, exp(x))


@jitable
def tanh_backward(g: Any, x: Any, y: Any) -> Any:
    """g (1 - y ** 2) for y = tanh(x). The factor 1 - |y| would cancel, and equals exp(-2 |x|) (1 + |y|)."""
    larger = type(x)(1) + abs(y)
    return g * _refined(type(x)(1) - y * y, exp(type(x)(-2) * abs(x)) * (larger * larger))


@jitable
def softsign(x: Any) -> Any:
    return x / (type(x)(1) + abs(x))


@jitable
def silu(x: Any) -> Any:
    return _gated(x, _sigmoids(x)[0])


@jitable
def silu_backward(g: Any, x: Any) -> Any:
    on, off = _sigmoids(x)
    return g * (on * muladd(_near(x), off, 1.0))


@jitable
def silu_double_backward(g: Any, h: Any, x: Any) -> Any:
    on, off = _sigmoids(x)
    return g * h * (on * off * muladd(_near(x), off - on, 2.0))


@jitable
def gelu(x: Any) -> Any:
    size, bell, ratio = _normal(x)
    return muladd(-size, bell * ratio, pick(x < type(x)(0), type(x)(-0.0), x))


@jitable
def gelu_backward(g: Any, x: Any) -> Any:
    size, bell, ratio = _normal(x)
    on_the_left = bell * muladd(size, -DENSITY, ratio)
    return g * pick(x < type(x)(0), on_the_left, type(x)(1) - on_the_left)


@jitable
def gelu_tanh(x: Any) -> Any:
    near = _near(x)
    return _gated(x, _sigmoids(near * muladd(near * near, CUBIC, LINEAR))[0])


@jitable
def gelu_tanh_backward(g: Any, x: Any) -> Any:
    near = _near(x)
    on, off = _sigmoids(near * muladd(near * near, CUBIC, LINEAR))
    return g * (on * muladd(near * off, muladd(near * near, 3 * CUBIC, LINEAR), 1.0))


@jitable
def softplus(x: Any, beta: Any, threshold: Any) -> Any:
    z = x * beta
    return pick(z > threshold, x, pick(z > type(x)(0), x, 0.0) + log1p(exp(-abs(z))) / beta)


@jitable
def log_sigmoid(x: Any) -> Any:
    return pick(x < type(x)(0), x, 0.0) - log1p(exp(-abs(x)))


@jitable
def elu(x: Any, alpha: Any) -> Any:
    return pick(x > type(x)(0), x, alpha * expm1(x))


@jitable
def leaky_relu(x: Any, slope: Any) -> Any:
    return pick(x > type(x)(0), x, x * slope)


@jitable
def leaky_relu_backward(g: Any, x: Any, slope: Any) -> Any:
    return pick(x > type(x)(0), g, g * slope)
