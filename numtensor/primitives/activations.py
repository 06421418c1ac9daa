"""Activations as single pointwise passes. Operands after the first are Python numbers, which need no derivative."""

from __future__ import annotations

import math

from numtensor.core.dispatch import apply, apply1, apply2
from numtensor.core.tensor import Tensor
from numtensor.primitives.pointwise import ABS, CLAMP_MAX, CLAMP_MIN, EXP, SIGMOID, Partial, Pointwise, _flat, where

# The constants of `kernels.activations`, which cannot be imported without Numba.
FAR = 1000.0
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


def _near(x: Tensor) -> Tensor:
    """Keeps `inf * 0` out of a product with a term that has long since decayed to 0."""
    return apply2(CLAMP_MAX, apply2(CLAMP_MIN, x, -FAR), FAR)


def _sigmoids(x: Tensor) -> tuple[Tensor, Tensor]:
    return apply1(SIGMOID, x), apply1(SIGMOID, -x)


def _silu_third(x: Tensor) -> Tensor:
    on, off = _sigmoids(x)
    slope = on * off
    return slope * ((off - on) * 3 + _near(x) * (1 - slope * 6))


def _gelu_second(x: Tensor) -> Tensor:
    square = _near(x).square()
    return apply1(EXP, square * -0.5) * ((2 - square) / math.sqrt(2 * math.pi))


def _gelu_tanh_second(x: Tensor) -> Tensor:
    x = _near(x)
    square = x.square()
    on, off = _sigmoids(x * (square * CUBIC + LINEAR))
    rate = square * (3 * CUBIC) + LINEAR
    return on * off * (square * (12 * CUBIC) + 2 * LINEAR + x * rate.square() * (off - on))


def _softplus_slope(g: Tensor, a: Tensor, b: float, c: float) -> Tensor:
    z = a if b == 1 else a * b
    return g * apply1(SIGMOID, where(z > c, math.inf, z))


def _softsign_slope(g: Tensor, x: Tensor) -> Tensor:
    larger = apply1(ABS, x) + 1
    return g / larger / larger


def _smooth(name: str, *partials: Partial | None) -> Pointwise:
    return Pointwise(name, *partials, takes="floats", cost=6)


SILU = _smooth("silu", lambda g, x: apply2(SILU_BACKWARD, g, x))
GELU = _smooth("gelu", lambda g, x: apply2(GELU_BACKWARD, g, x))
GELU_TANH = _smooth("gelu_tanh", lambda g, x: apply2(GELU_TANH_BACKWARD, g, x))
SOFTPLUS = _smooth("softplus", _softplus_slope, None, None)  # (x, beta, threshold)
SOFTSIGN = Pointwise("softsign", _softsign_slope, takes="floats")
LOG_SIGMOID = _smooth("log_sigmoid", lambda g, x: g * apply1(SIGMOID, -x))
ELU = _smooth("elu", lambda g, a, b: g * where(a > 0, 1, apply1(EXP, apply2(CLAMP_MAX, a, 0)) * b), None)
LEAKY_RELU = Pointwise("leaky_relu", lambda g, a, b: apply(LEAKY_RELU_BACKWARD, g, a, b), None, takes="floats")

# (g, x) -> g * f'(x), and (g, h, x) -> g * h * f''(x)
SILU_BACKWARD = _smooth(
    "silu_backward", lambda g, b: apply2(SILU_BACKWARD, g, b), lambda g, a, b: apply(SILU_DOUBLE_BACKWARD, g, a, b)
)
SILU_DOUBLE_BACKWARD = _smooth(
    "silu_double_backward",
    lambda g, b, c: apply(SILU_DOUBLE_BACKWARD, g, b, c),
    lambda g, a, c: apply(SILU_DOUBLE_BACKWARD, g, a, c),
    lambda g, a, b, c: g * a * b * _silu_third(c),
)
GELU_BACKWARD = _smooth(
    "gelu_backward", lambda g, b: apply2(GELU_BACKWARD, g, b), lambda g, a, b: g * a * _gelu_second(b)
)
GELU_TANH_BACKWARD = _smooth(
    "gelu_tanh_backward", lambda g, b: apply2(GELU_TANH_BACKWARD, g, b), lambda g, a, b: g * a * _gelu_tanh_second(b)
)
LEAKY_RELU_BACKWARD = Pointwise(
    "leaky_relu_backward", lambda g, b, c: apply(LEAKY_RELU_BACKWARD, g, b, c), _flat, None, takes="floats"
)
