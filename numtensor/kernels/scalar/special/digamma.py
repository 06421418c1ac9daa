"""The first two derivatives of lgamma. `zeta` has the others."""

from __future__ import annotations

import math
from typing import Any

import numtensor.kernels.scalar.special.pairs as pairs
from numtensor.kernels.scalar.elementary import F32, F64, Body, Table, log, per_type
from numtensor.kernels.scalar.instructions import muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.special.gamma import FAR, is_negative
from numtensor.kernels.scalar.special.mapping import (
    from_nearest_integer,
    sine_over_pi,
    squeezed,
    subroutine,
    with_rare_case,
)
from numtensor.kernels.scalar.special.pairs import HIGH, LOW, Pair

# fmt: off
# The positive zero of digamma, as a sum.
ROOT: Table = {
    F32: (1.4616321, 1.243815e-08),
    F64: (1.4616321449683622, 9.549995429965697e-17),
}
# digamma(x) = (x - ROOT) P((x - 2) / (x + 4)) / x for x from 0 to FAR.
DIGAMMA: Table = {
    F32: (1.570615, 1.5829778, 0.044371136, 0.64368886, -0.061857834, 0.4766276, -0.11446581, 0.40639567, -0.17739123,
          0.43770674, -0.032192733, 0.08469693, -0.5304966, 0.95678633),
    F64: (1.5706150772082106, 1.582977775428615, 0.04436943210981637, 0.6436969441635343, -0.06175187282776557,
          0.4762871591951959, -0.11691295144332492, 0.41263656520398045, -0.15096342480147715, 0.38002901762990143,
          -0.1734941964174256, 0.360071021121456, -0.18918920257408978, 0.34647003976050844, -0.2004032708103342,
          0.336096565262969, -0.21141084889301365, 0.33284649484461254, -0.1983140961315948, 0.2924949034783032,
          -0.32364028849339627, 0.48307285888776214, 0.18914078741617946, -0.32228485487933434, -1.3683611718818498,
          1.9763791889112505, 1.715753911749203, -2.4247021498271533, -1.9321967515679432, 2.591399215106989),
}
# digamma(x) = log(x) - 1 / (2 x) - P(1 / x**2) / x**2 from FAR on.
DIGAMMA_FAR: Table = {
    F32: (0.083333336, -0.008332785, 0.0038736924),
    F64: (0.08333333333333333, -0.00833333333327954, 0.003968253912624483, -0.004166645005361361, 0.007571712041586477,
          -0.020699259230308006, 0.06364857526115877),
}
DIGAMMA_FAR_PAIRS: Table = {
    HIGH: (0.08333333333333333, -0.008333333333333333, 0.003968253968253968, -0.004166666666666667,
           0.0075757575757575465, -0.021092796092769955, 0.08333333331784158, -0.4432597974798232, 3.0539523800391812,
           -26.455771065617242, 281.38430688741374, -3597.4786382567154, 53798.960714376786, -892769.9862841516,
           14911235.185110763, -217312123.17727387, 2283273479.9068685, -12303644155.507423),
    LOW: (4.625929269271461e-18, -1.1564823069594387e-19, 2.2027512030179593e-19, -3.781470437638581e-20,
          -6.307340722068881e-22, -1.4904546643907119e-18, -3.696928823788776e-18, -2.4451914353926467e-17,
          1.4399534132592536e-17),
}
# sin(pi r) / (pi r) = P(r**2) for |r| <= 1 / 2.
SINC_PAIRS: Table = {
    HIGH: (1.0, -1.6449340668482264, 0.8117424252833536, -0.19075182412208422, 0.0261478478176548,
           -0.0023460810354558235, 0.000148428793031071, -6.975873661656375e-06, 2.5312174041365044e-07,
           -7.304711821856364e-09, 1.7165384574701912e-10, -3.3481277068700957e-12, 5.506189734284326e-14,
           -7.580067854527215e-16),
    LOW: (-2.562430230796057e-34, -3.0406723503984355e-17, 3.561384032131075e-17, 4.419585639964328e-18,
          6.31175799979906e-19, -1.6957942683605846e-19, 6.777505019770456e-21, -3.567444668882402e-22,
          -9.836786980466443e-24, 1.2503698151851796e-25, 7.515693477304271e-27),
}
# trigamma(1 + x) = P(squeezed(x, 0, 2.5)) / (x + 1 / 2) from 0 on.
TRIGAMMA: Table = {
    F32: (0.99107325, 0.028728046, -0.039904036, 0.03582823, -0.02626901, 0.01691196, -0.009914688, 0.005358697,
          -0.0027908904, 0.0016007349, -0.00081094657, 0.00014852903, -5.66687e-05, 0.00019028517, -9.35138e-05),
    F64: (0.9910732683007046, 0.028728005875263144, -0.03990395452096938, 0.03582966699035895, -0.02627066931415104,
          0.01689680376375962, -0.0099017261710344, 0.005428554453617582, -0.00284011985636998, 0.001437991244427268,
          -0.000711040494265694, 0.00034535980782861026, -0.00016542313716038197, 7.835277104353703e-05,
          -3.677661472977118e-05, 1.714944129515172e-05, -7.940867675793768e-06, 3.615688337907011e-06,
          -1.6510405059822137e-06, 8.17201669686807e-07, -3.7801533023224547e-07, 9.81719262436287e-08,
          -3.888575891078181e-08, 7.529587916827571e-08, -3.681663090697467e-08, -1.352917479247484e-08,
          7.008344679133523e-09, 6.111711312526467e-09, -2.8624101902228727e-09),
}
# fmt: on
_far_series, _sinc = pairs.polynomial_of(DIGAMMA_FAR_PAIRS), pairs.polynomial_of(SINC_PAIRS)


@per_type
def log_less_digamma(F: Any) -> Body:
    """log(x) - digamma(x) from FAR on."""
    series, one = DIGAMMA_FAR[F], F(1)

    def body(x: Any) -> Any:
        inverse = one / x
        return inverse * muladd(inverse, polynomial(inverse * inverse, series), 0.5)

    return body


@per_type
def positive_digamma(F: Any) -> Body:
    series, (root, root_rest), far, two, four = DIGAMMA[F], map(F, ROOT[F]), F(FAR), F(2), F(4)

    def body(x: Any) -> Any:
        near = (x - root - root_rest) * polynomial((x - two) / (x + four), series) / x
        return pick(x < far, near, log(x) - log_less_digamma(x))

    return body


@jitable
def _sine_over_pi(r: Pair) -> Pair:
    return pairs.multiply(r, _sinc(pairs.multiply(r, r)))


@subroutine
def _digamma_near_a_zero(x: float) -> float:
    """The reflection formula in pairs. Its digamma(1 - x) is first moved up to FAR, in steps of 1."""
    r = from_nearest_integer(x)
    cosine = _sine_over_pi(pairs.exact_sum(0.5, -abs(r)))
    subtracted = pairs.divide(pairs.multiply(cosine, pairs.PI), _sine_over_pi((r, 0.0)))
    step = 1.0
    while step - x < FAR:
        subtracted = pairs.add(subtracted, pairs.divide((1.0, 0.0), pairs.exact_sum(step, -x)))
        step += 1.0
    far = pairs.exact_sum(step, -x)
    inverse = pairs.divide((1.0, 0.0), far)
    rest = pairs.add(pairs.multiply(inverse, _far_series(pairs.multiply(inverse, inverse))), (0.5, 0.0))
    high, low = pairs.add(subtracted, pairs.multiply(inverse, rest))
    return pairs.add(pairs.full_log(far), (-high, -low))[0]


@jitable
def _reflected_digamma(x: float) -> tuple[float, float]:
    """digamma(1 - x) - pi cot(pi x), and the size of its first term."""
    r = from_nearest_integer(x)
    mirrored = positive_digamma(1.0 - x)
    value = mirrored - math.pi * sine_over_pi(0.5 - abs(r)) / sine_over_pi(r)
    return pick(r == 0.0, math.nan, value), abs(mirrored)


@jitable
def _negative_digamma(x: float) -> float:
    value, size = _reflected_digamma(x)
    return _digamma_near_a_zero(x) if abs(value) < 0.75 * size + 0.5 else value


digamma = with_rare_case(
    positive_digamma, is_negative, {F32: jitable(lambda x: _reflected_digamma(x)[0]), F64: _negative_digamma}
)


@per_type
def _trigamma_of_next(F: Any) -> Body:
    series, half = TRIGAMMA[F], F(0.5)
    return lambda x: polynomial(squeezed(x, 0.0, 2.5), series) / (x + half)


@per_type
def _positive_trigamma(F: Any) -> Body:
    one = F(1)
    return lambda x: one / x / x + _trigamma_of_next(x)


@jitable
def _negative_trigamma(x: float) -> float:
    sine = sine_over_pi(from_nearest_integer(x))
    return 1.0 / sine / sine - _trigamma_of_next(-x)


trigamma = with_rare_case(_positive_trigamma, is_negative, dict.fromkeys((F32, F64), _negative_trigamma))
