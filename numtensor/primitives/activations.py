"""The table of `pointwise`, continued: activation functions, each in a single pass.

Their operands after the first are Python numbers, which need no derivative.
"""

from __future__ import annotations

import math
from typing import Any

from numtensor.core.mask_traits import LayerRole
from numtensor.primitives.families.pointwise import Algebra, Partial, Pointwise, flat

# The constants of `kernels.scalar.activations`, which cannot be imported without Numba.
FAR = 1000.0
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


def _near(f: Algebra, x: Any) -> Any:
    """Keeps `inf * 0` out of a product with a term that has long since decayed to 0."""
    return f.clamp_max(f.clamp_min(x, -FAR), FAR)


def _sigmoids(f: Algebra, x: Any) -> tuple[Any, Any]:
    return f.sigmoid(x), f.sigmoid(-x)


def _silu_third(f: Algebra, x: Any) -> Any:
    on, off = _sigmoids(f, x)
    slope = on * off
    return slope * ((off - on) * 3 + _near(f, x) * (1 - slope * 6))


def _gelu_second(f: Algebra, x: Any) -> Any:
    square = f.square(_near(f, x))
    return f.exp(square * -0.5) * ((2 - square) / math.sqrt(2 * math.pi))


def _gelu_tanh_second(f: Algebra, x: Any) -> Any:
    x = _near(f, x)
    square = f.square(x)
    on, off = _sigmoids(f, x * (square * CUBIC + LINEAR))
    rate = square * (3 * CUBIC) + LINEAR
    return on * off * (square * (12 * CUBIC) + 2 * LINEAR + x * f.square(rate) * (off - on))


def _softplus_slope(f: Algebra, g: Any, a: Any, b: float, c: float) -> Any:
    z = a if b == 1 else a * b
    return g * f.sigmoid(f.where(z > c, math.inf, z))


def _softsign_slope(f: Algebra, g: Any, x: Any) -> Any:
    larger = f.abs(x) + 1
    return g / larger / larger


def _smooth(name: str, *partials: Partial | None, **traits: Any) -> Pointwise:
    return Pointwise(name, *partials, takes="floats", cost=6, **traits)


SILU = _smooth("silu", lambda f, g, x: f.silu_backward(g, x), layer_role=LayerRole.PART)
GELU = _smooth("gelu", lambda f, g, x: f.gelu_backward(g, x), layer_role=LayerRole.PART)
GELU_TANH = _smooth("gelu_tanh", lambda f, g, x: f.gelu_tanh_backward(g, x), layer_role=LayerRole.PART)
SOFTPLUS = _smooth("softplus", _softplus_slope, None, None)  # (x, beta, threshold)
SOFTSIGN = Pointwise("softsign", _softsign_slope, takes="floats")
LOG_SIGMOID = _smooth("log_sigmoid", lambda f, g, x: g * f.sigmoid(-x))
ELU = _smooth(
    "elu", lambda f, g, a, b: g * f.where(a > 0, 1, f.exp(f.clamp_max(a, 0)) * b), None, layer_role=LayerRole.PART
)
LEAKY_RELU = Pointwise(
    "leaky_relu", lambda f, g, a, b: f.leaky_relu_backward(g, a, b), None, takes="floats", layer_role=LayerRole.PART
)

# (g, x) -> g * f'(x), and (g, h, x) -> g * h * f''(x)
SILU_BACKWARD = _smooth(
    "silu_backward", lambda f, g, b: f.silu_backward(g, b), lambda f, g, a, b: f.silu_double_backward(g, a, b)
)
SILU_DOUBLE_BACKWARD = _smooth(
    "silu_double_backward",
    lambda f, g, b, c: f.silu_double_backward(g, b, c),
    lambda f, g, a, c: f.silu_double_backward(g, a, c),
    lambda f, g, a, b, c: g * a * b * _silu_third(f, c),
)
GELU_BACKWARD = _smooth(
    "gelu_backward", lambda f, g, b: f.gelu_backward(g, b), lambda f, g, a, b: g * a * _gelu_second(f, b)
)
GELU_TANH_BACKWARD = _smooth(
    "gelu_tanh_backward", lambda f, g, b: f.gelu_tanh_backward(g, b), lambda f, g, a, b: g * a * _gelu_tanh_second(f, b)
)
LEAKY_RELU_BACKWARD = Pointwise(
    "leaky_relu_backward", lambda f, g, b, c: f.leaky_relu_backward(g, b, c), flat, None, takes="floats"
)
