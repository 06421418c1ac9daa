"""The gamma function, and the logarithm of its size."""

from __future__ import annotations

import math
from typing import Any

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.elementary import F32, F64, Body, Table, log, per_type, rint
from numtensor.kernels.scalar.instructions import copysign, floor, muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import from_nearest_integer, sine_over_pi, subroutine, with_rare_case
from numtensor.kernels.scalar.special.pairs import HIGH, LOW, Pair

FAR = 8.0  # from here on, the asymptotic forms serve

# fmt: off
# lgamma(y) = (y - 1) (y - 2) P((y - 2) / (y + 2)) for y from 1 / 2 to FAR.
LGAMMA: Table = {
    F32: (0.42278433, -0.4012692, 0.12617122, -0.13897893, 0.08291454, -0.08710192, 0.06282561, -0.06501972, 0.04474053,
          -0.04284926, 0.07006856, -0.0807753, -0.046347044, 0.06502506, 0.1397262, -0.15423374),
    F64: (0.42278433509846713, -0.4012692066974157, 0.1261708032410751, -0.13897748719617464, 0.08293806015392202,
          -0.0871563905214315, 0.062323224489011946, -0.06410725831669796, 0.04993339738664288, -0.05083384844481732,
          0.041640424947946106, -0.042155492562451886, 0.03570627388248979, -0.03603098315513051, 0.031206530820644843,
          -0.03138962607904875, 0.028200180408059092, -0.02863041368520255, 0.02165580670528895, -0.01994650468173863,
          0.04222225235248567, -0.05106449545341586, -0.06320637996404824, 0.09431984335339226, 0.2846484222450906,
          -0.36557261354089426, -0.5820695341769245, 0.7306281377765281, 0.943277918019828, -1.1265010603415275,
          -0.8744110496107537, 1.0102904979394185, 0.43313432925272316, -0.47904395539102573),
}
# lgamma(x) = (x - 1 / 2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x from FAR on.
STIRLING: Table = {
    F32: (0.083333336, -0.0027776987, 0.0007800465),
    F64: (0.08333333333333333, -0.0027777777777740443, 0.0007936507897939822, -0.0005952365958109722,
          0.0008414714760941705, -0.0018904619118929264, 0.005067585376254391),
}
# 1 / gamma(1 + r) = P(r) for |r| <= 1 / 2.
RECIPROCAL_GAMMA: Table = {
    HIGH: (1.0, 0.5772156649015329, -0.6558780715202539, -0.04200263503409524, 0.16653861138229148,
           -0.04219773455554433, -0.009621971527876973, 0.0072189432466631, -0.0011651675918590652,
           -0.00021524167411495098, 0.0001280502823881162, -2.013485478078824e-05, -1.2504934821426704e-06,
           1.1330272319816964e-06, -2.056338416977632e-07, 6.116095104475429e-09, 5.0020076444893755e-09,
           -1.1812745704426693e-09, 1.0434267105663188e-10, 7.782263211833732e-12, -3.696805191681031e-12,
           5.100378272004493e-13, -2.0584321433813517e-14, -5.3499370181985715e-15, 1.2283677265507719e-15,
           -1.1571557491108605e-16),
    LOW: (3.548366161912728e-34, -4.9429151524306364e-18, 2.137185197068488e-17, 1.4920306285608553e-18,
          1.0189144546950155e-17, -3.3579992676440025e-18, -5.300031464358438e-19, -3.6006541112473876e-19,
          5.659991729138862e-20, 2.3773979659603183e-21, -9.371126800100484e-21, -5.53945328939222e-24,
          -2.7396225788554885e-23, 9.176101216230961e-23, -4.1105031100299606e-24, -1.2136978729546218e-25,
          2.285527653397531e-25, 8.610364266613254e-26, 4.883182058985211e-27, 1.0137690158350766e-28),
}
# fmt: on
_reciprocal_gamma = pairs.polynomial_of(RECIPROCAL_GAMMA)
_RECIPROCAL_GAMMA_HIGH = RECIPROCAL_GAMMA[HIGH]


@per_type
def stirling_rest(F: Any) -> Body:
    """What Stirling's formula lacks of lgamma(x), or of log(x!)."""
    series, one = STIRLING[F], F(1)

    def body(x: Any) -> Any:
        inverse = one / x
        return inverse * polynomial(inverse * inverse, series)

    return body


@per_type
def _positive_lgamma(F: Any) -> Body:
    """Below 1 / 2 it is lgamma(1 + x) - log(x)."""
    series, far, half, one, two = LGAMMA[F], F(FAR), F(0.5), F(1), F(2)
    constant = F(math.log(2 * math.pi) / 2 - 0.5)

    def body(x: Any) -> Any:
        logarithm, is_small = log(x), x < half
        ratio = polynomial(pick(is_small, x - one, x - two) / (x + pick(is_small, one + two, two)), series)
        near = muladd((x - one) * pick(is_small, x, x - two), ratio, pick(is_small, -logarithm, 0.0))
        return pick(x < far, near, muladd(x - half, logarithm - one, constant + stirling_rest(pick(x < far, far, x))))

    return body


@subroutine
def _steps_to(x: float, start: float) -> Pair:
    """`start` times the factors between gamma(x) and gamma(1 + r), where r is x less the nearest integer."""
    whole = rint(x)
    product = start, 0.0
    for k in range(int(min(whole, 1.0)), int(max(whole, 1.0))):
        product = pairs.multiply(product, (x - whole + k, 0.0))
    return product


@subroutine
def _lgamma_near_a_zero(x: float) -> float:
    reciprocal = pairs.multiply(_reciprocal_gamma((from_nearest_integer(x), 0.0)), _steps_to(x, 1.0))
    high, low = pairs.exact_sum(reciprocal[0], reciprocal[1])
    return -(log(abs(high)) + low / high)


@jitable
def _reflected_lgamma(x: float) -> tuple[float, float]:
    """lgamma(x) for a negative x, and the size of the terms whose difference it is."""
    r = from_nearest_integer(x)
    mirrored = _positive_lgamma(1.0 - x)
    return pick(abs(r) > 0.0, -log(abs(sine_over_pi(r))) - mirrored, math.inf), mirrored


@jitable
def _negative_lgamma(x: float) -> float:
    value, size = _reflected_lgamma(x)
    return _lgamma_near_a_zero(x) if abs(value) < 0.75 * size else value  # only for x above -50


@jitable
def is_negative(x: Any) -> Any:
    return x < type(x)(0)


# The extra digits of a float64 are enough for the zeros in float32, so that form vectorises for any argument.
lgamma = with_rare_case(
    _positive_lgamma, is_negative, {F32: jitable(lambda x: _reflected_lgamma(x)[0]), F64: _negative_lgamma}
)


@subroutine
def moderate_gamma(x: float) -> float:
    """gamma(x) for x from -190 to 172."""
    reciprocal = polynomial(from_nearest_integer(x), _RECIPROCAL_GAMMA_HIGH)
    scale = 2.0**-200 if x < -100.0 else 1.0  # the product would overflow while its reciprocal is still a subnormal
    high, low = _steps_to(x, scale)
    return (high + low) / reciprocal if rint(x) >= 1.0 else 1.0 / ((high + low) * reciprocal) * scale


@jitable
def gamma(x: Any) -> Any:
    wide = F64(x)
    if wide == 0.0 or wide > 171.7:
        value = copysign(math.inf, wide)
    elif wide != wide or (wide < 0.0 and wide == floor(wide)):
        value = math.nan
    elif wide < -190.0:
        value = 0.0 if floor(wide) == 2.0 * floor(0.5 * wide) else -0.0
    else:
        value = moderate_gamma(wide)
    return type(x)(value)
