"""The complementary, scaled and inverse error function, and the normal distribution, with their slopes."""

from __future__ import annotations

import math
from typing import Any

from numtensor.kernels.scalar.elementary import F32, F64, Body, Table, exp, log, per_type
from numtensor.kernels.scalar.instructions import fma, muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.mapping import squeezed, subroutine

# fmt: off
# erfcx(x) = (1 / 2 + t P(2 t - 1)) / (x + 1 / 2) from 0 on, where t = x / (x + 3).
ERFCX: Table = {
    F32: (0.25300807, -0.38862917, 0.3410665, -0.21142186, 0.09215236, -0.023838723, 5.057238e-05, 0.0024552592,
          -0.0005327857, -0.00020038258, 6.570917e-05, 1.4042744e-05),
    F64: (0.25300805826972966, -0.3886291643943106, 0.3410668700408603, -0.21142171133811868, 0.09214804792278758,
          -0.023840020578229582, 6.95056600264739e-05, 0.0024598861478376637, -0.0005711957928892651,
          -0.00020863641412640946, 0.00010347663794188368, 2.1622394739862648e-05, -1.6672993986701266e-05,
          -3.426547465030789e-06, 2.6952348534304983e-06, 7.749628893663798e-07, -4.184349533825192e-07,
          -1.9497030709810344e-07, 5.369160013408846e-08, 4.500478851279512e-08, -3.4088135815598936e-09,
          -7.930506576222701e-09, -4.897403923153722e-10, 7.583211967113516e-10, 1.148276074621727e-10),
}
# erfcx'(x) / erfcx(x) = P(squeezed(x, 0, 2)) / (x + 1) from 0 on.
ERFCX_RATIO: Table = {
    F32: (-1.2544824, 0.15733661, 0.22633247, -0.12363436, -0.04851661, 0.039864507, 0.018043613, -0.011801435,
          -0.007962592, 0.0028340537, 0.0031941102, -0.0004325105, -0.0009416548, 2.2728504e-05, 0.00014349521),
    F64: (-1.2544824179832426, 0.1573365722516846, 0.2263326221726671, -0.12363313686683343, -0.0485198485304604,
          0.039850236767267185, 0.018069888174125213, -0.011726225237700186, -0.008067516623174509, 0.00262103529160285,
          0.003422454522734338, -8.171796726458529e-05, -0.001217269612645214, -0.0003248373776594302,
          0.00031299220100238645, 0.00020945270809417, -3.0536672197895145e-05, -7.64951815233697e-05,
          -1.864218856477845e-05, 1.5068345231571099e-05, 1.1241407413794958e-05, 7.826411657747769e-07,
          -2.753504537477841e-06, -1.5758679800485235e-06, 1.1803076338206518e-07, 4.870489235563308e-07,
          1.0516434512146223e-07, -6.528873523144614e-08, -2.0105984764132393e-08, 2.2814828628233695e-09),
}
# erfinv(x) / x = P(w - 3.125) for w = -log(1 - x**2) up to 6.25.
ERFINV_CENTRE: Table = {
    F32: (1.6536546, 0.24015819, -0.00603371, -0.00074070215, 0.00018678153, -1.3885766e-05, -1.3863032e-06,
          4.2549308e-07, -2.4913625e-08, -4.599974e-09, 6.68134e-10),
    F64: (1.6536545626831027, 0.24015818242558834, -0.006033670871426908, -0.0007407025341546572,
          0.00018673420802008554, -1.3882523393920442e-05, -1.3654691764001387e-06, 4.2347881677716927e-07,
          -2.9070390761936884e-08, -4.1126604066482585e-09, 1.0512230784674892e-09, -5.4143045472080583e-11,
          -1.2978695334656446e-11, 2.6305301926231066e-12, -8.074595688729043e-14, -4.0020617748552674e-14,
          6.525655141401077e-15, -3.933508641199522e-17, -1.2261848463709764e-16, 1.5506009496679205e-17,
          6.38844750019161e-19, -3.4715307676023003e-19, 1.877151678052992e-20, 3.1905586173417536e-21,
          -3.3850330157210103e-22),
}
# From there it is P(sqrt(w) - TAIL_MIDDLE), up to the last x below 1, where sqrt(w) is about TAIL_END.
ERFINV_TAIL: Table = {
    F32: (3.0838857, 1.0052587, 0.005371317, -0.0037445433, 0.0024856608, -0.0017303758, 0.0009825665, -0.00025819757,
          -3.7368194e-05),
    F64: (4.09222342366813, 1.0099782771612558, 0.0007127499726624019, -0.0006078940274791526, 0.00021217671319898946,
          -6.441975049992773e-05, 2.198012895439161e-05, -1.019766675107325e-05, 5.8072644228305135e-06,
          -3.211120884210079e-06, 1.4901859497938563e-06, -5.15278599604316e-07, 9.327104650892975e-08,
          2.5640530479090514e-08, -3.011892244992634e-08, 1.3407099408599301e-08, -3.086378140534324e-09,
          -1.667743108000185e-10, 4.736460085142973e-10, -1.9893212284087433e-10, 2.944371846776101e-11,
          7.010698134444312e-12, -2.8544484088615335e-12, 4.874114121298726e-13, -5.344891381976753e-13,
          1.6192348512843989e-13, 5.731613870158501e-14, -2.625331701253394e-14, -1.0548155523375336e-15,
          9.879208835432746e-16),
}
# Then it is sqrt(w) P(1 / sqrt(w) - 1 / 8) until exp(-w) underflows. Only ndtri gets that far.
ERFINV_FAR: Table = {
    F32: (0.9846392, -0.18374126, -0.24065381, 1.2999554, -2.688626, 6.219915, -9.9060135),
    F64: (0.9846392007703668, -0.183741231206668, -0.240579969081308, 1.2987548833793199, -2.7478134765079436,
          8.197828092309626, -33.81230408579956, 156.65591500436486, -783.2352515723608, 4177.939417201852,
          -23238.53588784724, 130639.03582155905, -994847.8896909613, 7576388.499225153, 119667585.43157715,
          362906309.64118874, -69430002815.73413, -788698018588.3105, 12147102000974.926, 330531919042348.4,
          1235689433691484.8, -3.639968937318975e+16, -5.427580952766884e+17, -3.0850196238917243e+18,
          -6.742856189440663e+18),
}
# fmt: on
TAIL_MIDDLE, TAIL_END = {F32: 3.25, F64: 4.25}, {F32: 4.0, F64: 6.0}
SQRT_HALF, SQRT_PI = math.sqrt(0.5), math.sqrt(math.pi)
DENSITY = 1 / math.sqrt(2 * math.pi)


@per_type
def _gaussian(F: Any) -> Any:
    """exp(scale x**2) for a power of two, with what rounding took from the square."""
    far, infinity = F(64), F(math.inf)

    def body(x: Any, scale: float) -> Any:
        size = pick(abs(x) > far, far, abs(x))
        square = size * size
        value = exp(F(scale) * square)
        return pick(value < infinity, muladd(value, F(scale) * fma(size, size, -square), value), value)

    return body


@per_type
def _positive_erfcx(F: Any) -> Body:
    series, half, one, three, infinity = ERFCX[F], F(0.5), F(1), F(3), F(math.inf)

    def body(x: Any) -> Any:
        t = pick(x == infinity, one, x / (x + three))
        return muladd(t, polynomial(muladd(t, 2.0, -1.0), series), half) / (x + half)

    return body


@jitable
def erfc(x: Any) -> Any:
    tail = _gaussian(x, -1.0) * _positive_erfcx(abs(x))
    return pick(x < type(x)(0), type(x)(2) - tail, tail)


@jitable
def erfcx(x: Any) -> Any:
    mirrored = _positive_erfcx(abs(x))
    return pick(x < type(x)(0), muladd(_gaussian(x, 1.0), 2.0, -mirrored), mirrored)


@per_type
def erfcx_log_slope(F: Any) -> Body:
    """erfcx'(x) / erfcx(x)"""
    series, zero, one, slope = ERFCX_RATIO[F], F(0), F(1), F(2 / SQRT_PI)

    def body(x: Any) -> Any:
        fitted = polynomial(squeezed(abs(x), 0.0, 2.0), series) / (x + one)
        return pick(x < zero, x + x - slope / erfcx(x), fitted)

    return body


@subroutine
def erfcx_ratio(x: float, order: float) -> float:
    """The derivative of erfcx of this order, over the one before it.

    The ratios obey r(n + 1) = 2 x + 2 n / r(n), which is stable upwards for a small x, and else downwards.
    """
    n = max(int(order), 1)
    if not x * math.sqrt(n) > 2.0:
        ratio = erfcx_log_slope(x)
        for k in range(1, n):
            ratio = 2.0 * (x + k / ratio)
        return ratio
    top = int((math.sqrt(n) + 11.0 / x) ** 2) + 4
    ratio = -2.0 * top / (x + math.sqrt(x * x + 2.0 * top))
    for k in range(top, n - 1, -1):
        ratio = k / (0.5 * ratio - x)
    return ratio


@jitable
def normal_density(x: Any) -> Any:
    return _gaussian(x, -0.5) * type(x)(DENSITY)


@jitable
def _scaled_tail(x: Any) -> Any:
    """The probability beyond |x|, over exp(-x**2 / 2)."""
    return type(x)(0.5) * _positive_erfcx(abs(x) * type(x)(SQRT_HALF))


@jitable
def ndtr(x: Any) -> Any:
    tail = _scaled_tail(x) * _gaussian(x, -0.5)
    return pick(x < type(x)(0), tail, type(x)(1) - tail)


@jitable
def log_ndtr(x: Any) -> Any:
    T = type(x)
    scaled = _scaled_tail(x)
    tail = scaled * _gaussian(x, -0.5)
    below = T(1) - tail
    lost = (T(1) - below - tail) / below  # what rounding `below` took from its logarithm
    return log(pick(x < T(0), scaled, below)) + pick(x < T(0), T(-0.5) * x * x, lost)


@jitable
def log_ndtr_slope(x: Any) -> Any:
    T = type(x)
    scaled, bell = _scaled_tail(x), _gaussian(x, -0.5)
    return pick(x < T(0), T(1), bell) * T(DENSITY) / pick(x < T(0), scaled, T(1) - scaled * bell)


@per_type
def _inverse_ratio(F: Any) -> Any:
    """erfinv(x) / x, from w and its square root."""
    centre, tail, half_edge, middle = ERFINV_CENTRE[F], ERFINV_TAIL[F], F(3.125), F(TAIL_MIDDLE[F])

    def body(w: Any, root: Any) -> Any:
        return pick(w < half_edge + half_edge, polynomial(w - half_edge, centre), polynomial(root - middle, tail))

    return body


@jitable
def erfinv(x: Any) -> Any:
    T = type(x)
    w = -log((T(1) - x) * (T(1) + x))
    return x * pick(abs(x) == T(1), w, _inverse_ratio(w, T(math.sqrt(abs(w)))))


@per_type
def _erfinv_of_centred(F: Any) -> Body:
    """erfinv(2 p - 1)"""
    series, end, eighth, one, four = ERFINV_FAR[F], F(TAIL_END[F]), F(0.125), F(1), F(4)

    def body(p: Any) -> Any:
        w = -log(four * p * (one - p))
        root = F(math.sqrt(abs(w)))
        far = root * polynomial(one / root - eighth, series)
        return muladd(p, 2.0, -1.0) * pick(root < end, _inverse_ratio(w, root), far)

    return body


@jitable
def ndtri(p: Any) -> Any:
    return _erfinv_of_centred(p) * type(p)(math.sqrt(2.0))


# The slopes are multiples of exp(y**2) for y = erfinv(x), which would magnify the error of y. Those of erfcx do not.


@jitable
def erfinv_slope(x: Any) -> Any:
    T = type(x)
    return pick(abs(x) == T(1), T(math.inf), _positive_erfcx(abs(erfinv(x))) * T(SQRT_PI / 2) / (T(1) - abs(x)))


@jitable
def ndtri_slope(p: Any) -> Any:
    T = type(p)
    tail = pick(p < T(0.5), p, T(1) - p)
    return pick(tail == T(0), T(math.inf), _positive_erfcx(abs(_erfinv_of_centred(p))) * T(0.5 / DENSITY) / tail)
