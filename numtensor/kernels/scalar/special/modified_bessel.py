"""The modified Bessel functions I and K of orders 0 and 1, plain and scaled, and their derivatives."""

from __future__ import annotations

import math
from typing import Any

import numtensor.kernels.scalar.special.cylinder as cylinder
from numtensor.kernels.scalar.elementary import F32, F64, Body, Table, asin, asinh, exp, log, per_type, sinh
from numtensor.kernels.scalar.instructions import copysign, fma, muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import sine_over_pi, squeezed, subroutine
from numtensor.kernels.scalar.special.quadrature import MIDPOINTS, integral_of, small_power

I_FAR = 8.0

# fmt: off
# I(x) = x**order (1 / 2**order + x**2 P(x**2)) up to I_FAR.
I0_NEAR: Table = {
    F32: (0.25, 0.015625002, 0.00043402685, 6.7818696e-06, 6.7798204e-08, 4.7202203e-10, 2.365493e-12, 1.0182174e-14,
          1.8902793e-17, 1.3939565e-19),
    F64: (0.25, 0.015624999999999986, 0.00043402777777779315, 6.781684027770722e-06, 6.781684027947392e-08,
          4.709502794614332e-10, 2.4028075726663956e-12, 9.385965495626018e-15, 2.896910201317803e-17,
          7.242036302441305e-20, 1.4968551865180505e-22, 2.5891224971643426e-25, 3.9429301536129663e-28,
          4.150188947684187e-31, 8.680818586291181e-34),
}
I1_NEAR: Table = {
    F32: (0.0625, 0.0026041646, 5.4254306e-05, 6.780361e-07, 5.661888e-09, 3.3175317e-11, 1.6212013e-13, 3.4572314e-16,
          2.7736127e-18),
    F64: (0.0625, 0.002604166666666666, 5.4253472222222666e-05, 6.781684027775749e-07, 5.651403356530238e-09,
          3.363930568628801e-11, 1.5017547251076013e-13, 5.214425675803992e-16, 1.4484536552622874e-18,
          3.291871719605813e-21, 6.236226539015865e-24, 9.966530976556316e-27, 1.4013273846308204e-29,
          1.416650410090887e-32, 2.6405898051861373e-35),
}
# I(x) = exp(x) P(squeezed(x, I_FAR, 0)) / sqrt(x) from there on.
I0_FAR: Table = {
    F32: (0.4021765, -0.0033605557, 0.00013615603, -1.1112148e-05, 1.6391349e-06, -3.6266704e-07),
    F64: (0.4021765094450081, -0.0033605519836678614, 0.00013621607438984735, -1.1143033790932038e-05,
          1.4838476651250266e-06, -2.9735985885673923e-07, 8.872034383314144e-08, -3.932584334552952e-08,
          2.1566251453104354e-08, -7.554691881248808e-09, -6.8493381882867694e-09, 1.340891754008974e-08,
          -5.0381064879032845e-09, -7.552583062123384e-09, 6.560138746917057e-09, 3.5059665308793316e-09,
          -4.575553424534973e-09, -1.5200816953924227e-09, 2.1968921378829006e-09, 5.715843864202707e-10,
          -6.633287112547084e-10, -1.5279202694981558e-10, 9.36508689281819e-11, 2.026060428741361e-11),
}
I1_FAR: Table = {
    F32: (0.38939846, 0.009749581, -0.00021916808, 1.5003965e-05, -2.009789e-06, 4.2103503e-07),
    F64: (0.38939845902587233, 0.009749577193235737, -0.0002192357638317243, 1.5038547200567216e-05,
          -1.8349102358955385e-06, 3.483855761044295e-07, -1.000109565963654e-07, 4.312917729178349e-08,
          -2.339250374801858e-08, 8.427766093735185e-09, 6.8401389977069586e-09, -1.4034238782067183e-08,
          5.59337010179061e-09, 7.64239413436356e-09, -6.983839624895866e-09, -3.4262341490077958e-09,
          4.810597405089944e-09, 1.4387250533041011e-09, -2.297004161885201e-09, -5.295625441161259e-10,
          6.917089294193807e-10, 1.4011625179770617e-10, -9.752397204138194e-11, -1.851511882885294e-11),
}
# K(x) = order / x - (-1)**order log(x) I(x) + x**order P(x**2) up to 1.
K0_NEAR: Table = {
    F64: (0.11593151565841245, 0.2789828789146032, 0.025248929932160484, 0.0008460350907259022, 1.4914719229841492e-05,
          1.6271070902863364e-07, 1.2082515018588557e-09, 6.615908952913051e-12),
}
K1_NEAR: Table = {
    F64: (-0.3079657578292062, -0.08537071972865079, -0.004642182766471435, -0.00011253607036730578,
          -1.5592887662765348e-06, -1.4030172072842624e-08, -8.870907879576015e-11, -4.2224775426542893e-13),
}
# K(x) = exp(-x) P(squeezed(x, 1, 1)) / sqrt(x) from there on.
K0_FAR: Table = {
    F64: (1.2085585393824039, 0.051904142000699996, -0.009047854303702592, 0.002344354038358351, -0.0005746200406120817,
          0.00016278282391422294, -4.3525610305734146e-05, 1.3010580777517887e-05, -3.5911460765567455e-06,
          1.1249592907716705e-06, -3.100965839806837e-07, 1.0307888100235242e-07, -2.70942820428314e-08,
          1.0106487362350611e-08, -2.4561787781994197e-09, 9.410401647338068e-10, -4.393277348366468e-12,
          2.52923623700049e-10, -1.0387596375943465e-10, -5.341859910939586e-11, 3.480480677025221e-11,
          2.534820467036602e-11),
}
K1_FAR: Table = {
    F64: (1.3970089271126294, -0.17753773382085045, 0.04365061563750178, -0.01263540807917401, 0.00369284692879148,
          -0.0011269348877037742, 0.0003441268508157926, -0.00010771773965999391, 3.355631079959308e-05,
          -1.0673202221576338e-05, 3.3583874400312454e-06, -1.0820017355717784e-06, 3.415011215266923e-07,
          -1.1170712650407407e-07, 3.509484865154411e-08, -1.1523045628170145e-08, 3.5451421637647005e-09,
          -1.4323916402083036e-09, 3.871398566902981e-10, -2.8827650543846152e-11, 3.314891343861267e-11,
          -5.114219968446545e-11),
}
# fmt: on


def _first_kind(order: int, is_scaled: bool) -> Any:
    @per_type
    def function(F: Any) -> Body:
        near_series, far_series = (0.5**order, *(I0_NEAR, I1_NEAR)[order][F]), (I0_FAR, I1_FAR)[order][F]
        # The terms after the third are only a correction to the slope by x**2.
        slope_series = tuple(k * each for k, each in enumerate(near_series))[1:7]
        edge, overflows, one = F(I_FAR), F(750), F(1)
        exp_of_excess = F(math.exp(16))

        def body(x: Any) -> Any:
            size = abs(x)
            is_near = size < edge
            small = pick(is_near, size, edge)
            square = small * small
            near = muladd(fma(small, small, -square), polynomial(square, slope_series), polynomial(square, near_series))
            near = near * small if order else near
            large = pick(is_near, edge, size if is_scaled else pick(size > overflows, overflows, size))
            far = polynomial(squeezed(large, I_FAR, 0.0), far_series) / F(math.sqrt(large))
            if is_scaled:
                value = pick(is_near, near * exp(-small), far)
            else:  # exp(x) overflows before the result does
                excess = pick(large > F(64), F(16), 0.0)
                value = pick(is_near, near, far * exp(large - excess) * pick(large > F(64), exp_of_excess, one))
            return copysign(value, x) if order else value

        return body

    return function


i0, i1 = _first_kind(0, is_scaled=False), _first_kind(1, is_scaled=False)
i0e, i1e = _first_kind(0, is_scaled=True), _first_kind(1, is_scaled=True)


def _second_kind(order: int, is_scaled: bool) -> Any:
    regular_series = (0.5**order, *(I0_NEAR, I1_NEAR)[order][F64])
    near_series, far_series = (K0_NEAR, K1_NEAR)[order][F64], (K0_FAR, K1_FAR)[order][F64]

    @jitable
    def function(x: float) -> float:
        is_near = x < 1.0
        logarithmic, rest = log(x) * polynomial(x * x, regular_series), polynomial(x * x, near_series)
        near = muladd(x, logarithmic + rest, 1.0 / x) if order else rest - logarithmic
        far = polynomial(squeezed(x, 1.0, 1.0), far_series) / math.sqrt(abs(x))
        scale = exp(pick(is_near, x, 0.0) if is_scaled else pick(is_near, 0.0, -x))
        return pick(x == 0.0, math.inf, pick(is_near, near, far) * scale)

    return function


k0, k1 = _second_kind(0, is_scaled=False), _second_kind(1, is_scaled=False)
k0e, k1e = _second_kind(0, is_scaled=True), _second_kind(1, is_scaled=True)


@jitable
def i0_derivative(x: float, order: float) -> float:
    n = int(order)
    if cylinder.is_near(x, n):
        return cylinder.by_series(x, n, -1.0)
    x = copysign(750.0, x) if abs(x) > 750.0 else x
    root = exp(0.5 * abs(x))
    return cylinder.by_recurrence(x, n, -1.0, i0e(x), i1e(x)) * root * root


@jitable
def k0_derivative(x: float, order: float) -> float:
    return cylinder.by_recurrence(x, int(order), -1.0, k0(x), -k1(x))


# The derivatives of the scaled functions are small differences of the functions themselves. But i0e and k0e are
# integrals of exp(-x v), for v = 1 - cos(t) and v = cosh(t) - 1, so their n-th derivatives are those of
# (-v) ** n exp(-x v). The integrands are in terms of x v, which neither overflows nor underflows.


@jitable
def _moment(half_chord: float, n: int) -> float:
    v = 2.0 * half_chord * half_chord
    return small_power(v, n) * exp(-v)


@jitable
def _on_circle(turns: float, parameters: tuple[float, int]) -> float:
    root, n = parameters
    return _moment(root * math.pi * sine_over_pi(turns), n)


@jitable
def _on_hyperbola(half_angle: float, parameters: tuple[float, int]) -> float:
    root, n = parameters
    return _moment(root * sinh(half_angle), n)


_over_circle, _over_hyperbola = integral_of(_on_circle, MIDPOINTS), integral_of(_on_hyperbola, MIDPOINTS)


@jitable
def _last_half_chord(root: float, n: int) -> float:
    """The sin(t / 2) or sinh(t / 2) beyond which the integrand no longer counts."""
    return math.sqrt(21.0 + 1.5 * n) / root


@subroutine
def i0e_derivative(x: float, order: float) -> float:
    """At its kink at 0, the odd ones are 0 and the even ones are their limits."""
    n, size = int(order), abs(x)
    if n & 1 and x == 0.0:
        return 0.0
    value = _i0e_from_the_right(size, n)
    return -value if n & 1 and x < 0.0 else value


@subroutine
def _i0e_from_the_right(x: float, n: int) -> float:
    x = 1e-18 if x < 1e-18 else x  # which changes no digit, and keeps x ** n in range
    if x == math.inf:
        return 0.0
    root = math.sqrt(x)
    turns = asin(min(_last_half_chord(root, n), 1.0)) / math.pi
    return 2.0 * _over_circle(0.0, turns, (root, n)) * small_power(-1.0 / x, n)


@jitable
def i1e_derivative(x: float, order: float) -> float:
    """For a positive x, i1e = i0e + i0e'. At 0 the second derivative jumps, and the even ones are 0."""
    n, size = int(order), abs(x)
    value = _i0e_from_the_right(size, n) + _i0e_from_the_right(size, n + 1)
    return value if n & 1 else 0.0 if x == 0.0 else value * copysign(1.0, x)


# For a float32, float64 has digits to spare for those differences, until an asymptote takes over. That runs on vectors.
ASYMPTOTIC = 2.0**25


@per_type
def i0e_slope(F: Any) -> Body:
    def by_difference(x: Any) -> Any:
        size = F64(abs(x))
        value = i0e(size)
        slope = pick(size > ASYMPTOTIC, -0.5 * value / size, i1e(size) - value)
        return F(pick(size == 0.0, 0.0, pick(x < 0.0, -slope, slope)))

    return by_difference if F is F32 else lambda x: i0e_derivative(x, 1.0)


@per_type
def i1e_slope(F: Any) -> Body:
    def by_difference(x: Any) -> Any:
        size = F64(abs(x))
        value = i1e(size)
        ratio = pick(size == 0.0, 0.5, value / size)
        return F(pick(size > ASYMPTOTIC, -0.5 * ratio, i0e(size) - value - ratio))

    return by_difference if F is F32 else lambda x: i1e_derivative(x, 1.0)


@subroutine
def k0e_derivative(x: float, order: float) -> float:
    n = int(order)
    if x == math.inf:
        return 0.0
    if x >= 1.0:
        root = math.sqrt(x)
        return 2.0 * _over_hyperbola(0.0, asinh(_last_half_chord(root, n)), (root, n)) * small_power(-1.0 / x, n)
    current = k0e(x)
    following = -math.inf if x == 0.0 else current - k1e(x)
    for k in range(n - 1):  # from x y'' + (1 - 2 x) y' - y = 0
        step = ((2.0 * x - 1.0 - k) * following + (2 * k + 1) * current) / x
        current, following = following, -following if abs(following) == math.inf else step
    return following
