"""The table of `special`, continued: the functions that only `numtensor.special` has."""

from __future__ import annotations

import math
from typing import Any

from numtensor.primitives.families.pointwise import Algebra, flat
from numtensor.primitives.families.special import InFloat64, Special

FAR = 1e30  # a stand-in for infinity in a product with a term that has long since decayed to 0


def _held(f: Algebra, x: Any) -> Any:
    return f.where(f.eq(f.abs(x), math.inf), f.sign(x) * FAR, x)


def _by_order(path: str) -> InFloat64:
    """(x, order) -> a function's derivative of that order."""
    name = path.partition(".")[2]
    return InFloat64(path, lambda f, g, a, b: g * getattr(f, name)(a, b + 1), None, loops=True)


# ---- Entropy and zeta


def _xlog1py_by_x(f: Algebra, g: Any, a: Any, b: Any) -> Any:
    return g * f.log1p(f.where(f.eq(a, 0) & (b <= -1), 0, f.like(b, g)))


def _xlog1py_by_y(f: Algebra, g: Any, a: Any, b: Any) -> Any:
    return g * (a / f.where(f.eq(a, 0) & f.eq(b, -1), 1, b + 1))


def _zeta_derivative_by_shift(f: Algebra, g: Any, a: Any, b: Any, c: int) -> Any:
    lower = f.zeta_derivative(a + 1, b, c - 1) if c > 1 else f.zeta(a + 1, b)
    return -g * (a * f.zeta_derivative(a + 1, b, c) + c * lower)


ENTR = Special("entropy.entr", lambda f, g, x: -g * (f.log(x) + 1))
XLOG1PY = Special("entropy.xlog1py", _xlog1py_by_x, _xlog1py_by_y)
ZETA = InFloat64(
    "zeta.zeta",
    lambda f, g, a, b: g * f.zeta_derivative(a, b, 1),
    lambda f, g, a, b: -g * (a * f.zeta(a + 1, b)),
    loops=True,
)
ZETA_DERIVATIVE = InFloat64(
    "zeta_derivative.zeta_derivative",
    lambda f, g, a, b, c: g * f.zeta_derivative(a, b, c + 1),
    _zeta_derivative_by_shift,
    None,
    loops=True,
)

# ---- The normal distribution. Its lower tail and erfcx share the ratios of successive derivatives of erfcx.


def _log_ndtr_curvature(f: Algebra, g: Any, x: Any, out: Any) -> Any:
    """-out (x + out). In the lower tail that sum would cancel, and is a multiple of the logarithmic slope of erfcx."""
    is_low = x < -1
    z = f.where(is_low, x, -1) * -math.sqrt(0.5)
    first = f.erfcx_log_slope(z)
    slope = f.where(is_low, 0, out)
    return g * f.where(is_low, first * (f.erfcx_ratio(z, 2) - first) * 0.5 - 1, -slope * (_held(f, x) + slope))


ERFCX = Special("normal.erfcx", lambda f, g, x, out: g * (out * f.erfcx_log_slope(x)))
ERFCX_LOG_SLOPE = Special("normal.erfcx_log_slope", lambda f, g, x, out: g * (out * (f.erfcx_ratio(x, 2) - out)))
ERFCX_RATIO = InFloat64(
    "normal.erfcx_ratio", lambda f, g, a, b, out: g * (out * (f.erfcx_ratio(a, b + 1) - out)), None, loops=True
)
NDTR = Special("normal.ndtr", lambda f, g, x: g * f.normal_density(x))
NORMAL_DENSITY = Special("normal.normal_density", lambda f, g, x, out: -g * (_held(f, x) * out))
LOG_NDTR = Special("normal.log_ndtr", lambda f, g, x: g * f.log_ndtr_slope(x))
LOG_NDTR_SLOPE = Special("normal.log_ndtr_slope", _log_ndtr_curvature)
NDTRI = Special("normal.ndtri", lambda f, g, x: g * f.ndtri_slope(x))
NDTRI_SLOPE = Special("normal.ndtri_slope", lambda f, g, x, out: g * (f.ndtri(x) * out * out))

# ---- Bessel and Airy functions. Up to its sign, one of order 1 is the derivative of that of order 0.

I0E = Special("modified_bessel.i0e", lambda f, g, x: g * f.i0e_slope(x))
I0E_SLOPE = Special("modified_bessel.i0e_slope", lambda f, g, x: g * f.i0e_derivative(x, 2))
I1E = Special("modified_bessel.i1e", lambda f, g, x: g * f.i1e_slope(x))
I1E_SLOPE = Special("modified_bessel.i1e_slope", lambda f, g, x: g * f.i1e_derivative(x, 2))
K0 = InFloat64("modified_bessel.k0", lambda f, g, x: -g * f.k1(x))
K1 = InFloat64("modified_bessel.k1", lambda f, g, x: -g * f.k0_derivative(x, 2))
K0E = InFloat64("modified_bessel.k0e", lambda f, g, x: g * f.k0e_derivative(x, 1))
K1E = InFloat64("modified_bessel.k1e", lambda f, g, x: g * (f.k0e_derivative(x, 1) - f.k0e_derivative(x, 2)))
BESSEL_J0 = InFloat64("bessel.bessel_j0", lambda f, g, x: -g * f.bessel_j1(x))
BESSEL_J1 = InFloat64("bessel.bessel_j1", lambda f, g, x: -g * f.bessel_j0_derivative(x, 2))
BESSEL_Y0 = InFloat64("bessel.bessel_y0", lambda f, g, x: -g * f.bessel_y1(x))
BESSEL_Y1 = InFloat64("bessel.bessel_y1", lambda f, g, x: -g * f.bessel_y0_derivative(x, 2))
SPHERICAL_BESSEL_J0 = InFloat64(
    "bessel.spherical_bessel_j0", lambda f, g, x: g * f.spherical_bessel_j0_derivative(x, 1)
)
AIRY_AI = InFloat64("airy.airy_ai", lambda f, g, x: g * f.airy_ai_slope(x), loops=True)
AIRY_AI_SLOPE = InFloat64("airy.airy_ai_slope", lambda f, g, x: g * (f.clamp_max(x, FAR) * f.airy_ai(x)), loops=True)

I0E_DERIVATIVE = _by_order("modified_bessel.i0e_derivative")
I1E_DERIVATIVE = _by_order("modified_bessel.i1e_derivative")
K0_DERIVATIVE = _by_order("modified_bessel.k0_derivative")
K0E_DERIVATIVE = _by_order("modified_bessel.k0e_derivative")
BESSEL_J0_DERIVATIVE = _by_order("bessel.bessel_j0_derivative")
BESSEL_Y0_DERIVATIVE = _by_order("bessel.bessel_y0_derivative")
SPHERICAL_BESSEL_J0_DERIVATIVE = _by_order("bessel.spherical_bessel_j0_derivative")

# (x, degree, family, order of the derivative). The degree is rounded towards 0.
ORTHOGONAL_POLYNOMIAL = InFloat64(
    "polynomials.orthogonal_polynomial",
    lambda f, g, a, b, c, d: g * f.orthogonal_polynomial(a, b, c, d + 1),
    flat,
    None,
    None,
    loops=True,
)
