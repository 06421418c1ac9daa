"""The Bessel functions J and Y of orders 0 and 1, the spherical j0, and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numtensor.kernels.scalar.special.cylinder as cylinder
from numtensor.kernels.scalar.elementary import F64, USUAL_CASES, Table, cos, log, sin
from numtensor.kernels.scalar.instructions import copysign, muladd, pick, polynomial
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.pointwise import sine_ratio_derivative
from numtensor.kernels.scalar.special.mapping import squeezed

FAR = 2.0

# fmt: off
# J(x) = x**order (1 / 2**order + x**2 P(x**2)) up to FAR.
J0_NEAR: Table = {
    F64: (-0.25, 0.015624999999999995, -0.00043402777777774013, 6.781684027681084e-06, -6.781684015332787e-08,
          4.709501896948087e-10, -2.4027692787765075e-12, 9.376469792824875e-15, -2.7693461737677696e-17),
}
J1_NEAR: Table = {
    F64: (-0.0625, 0.0026041666666666665, -5.4253472222220505e-05, 6.781684027733689e-07, -5.651403350807482e-09,
          3.3639301589962264e-11, -1.501737275162607e-13, 5.21009873871808e-16, -1.3903662097761158e-18),
}
# Y(x) = (log(x) J(x) - order / x) 2 / pi + x**order P(x**2) up to FAR.
Y0_NEAR: Table = {
    F64: (-0.07380429510868723, 0.17760601686906713, -0.016073968025938315, 0.0005386026668612999,
          -9.495005204644146e-06, 1.0358475979673893e-07, -7.693076830262604e-10, 4.143457490422328e-12,
          -1.69096178375433e-14, 5.1570802731499796e-17),
}
Y1_NEAR: Table = {
    F64: (-0.19605709064623894, 0.05434868816051003, -0.0029553053360784056, 7.16426874960711e-05,
          -9.926740572202185e-07, 8.931876205025884e-09, -5.6478792604750423e-11, 2.645874192935258e-13,
          -9.106505402207217e-16),
}
# From there on, J(x) = (C cos(x) + S sin(x)) / sqrt(x) and Y(x) = (C sin(x) - S cos(x)) / sqrt(x).
# C and S are these polynomials in squeezed(x, FAR, 1).
COSINE0: Table = {
    F64: (0.5488821319398122, 0.019339588700814883, -0.004499936115401639, 0.0004658438259355452,
          -1.110875691567004e-05, 1.580123469844521e-05, -1.643578947760117e-06, -6.777062942278222e-07,
          -3.904557611645604e-07, -6.834911405973586e-08, 9.81371368009232e-09, 1.9136971633667547e-08,
          1.0749636072246636e-08, 3.794651738007891e-09, 4.794028753380214e-10, -2.9787074816110254e-10,
          -2.818385768668171e-10, -3.692508260025522e-10, -3.0591553861094305e-10, -2.8564471830109483e-11,
          8.603472727193212e-11, 3.1959260230672146e-11),
}
SINE0: Table = {
    F64: (0.5764955304164203, -0.012493209822158416, -0.00022487309222054102, 0.0004503133421471681,
          -3.311819763578368e-05, -5.161058056964436e-07, -4.43712953372252e-06, -3.4526230269177816e-07,
          4.94929628707567e-08, 1.2677159261550369e-07, 5.467300684935297e-08, 1.5308383883746194e-08,
          -4.123412696370967e-10, -3.251659575738509e-09, -1.8652343729764887e-09, -7.640873664139479e-10,
          -7.765738365500451e-10, -3.4919658371595087e-10, 3.522116521984724e-10, 2.896817586079939e-10,
          -2.5429359958518432e-11, -4.447157493064079e-11),
}
COSINE1: Table = {
    F64: (-0.5248305820059083, -0.04349217886846565, 0.0041711558964397984, -6.099236116185796e-05,
          4.130313225696838e-05, -1.5225331351793167e-05, -2.746294707980869e-06, -6.714265971011585e-07,
          1.5107516051223613e-07, 1.3488417838802965e-07, 6.097154587287084e-08, 1.498241749377728e-08,
          -8.293671100511385e-10, -3.771857177606216e-09, -2.5762465727966326e-09, -8.06797465834635e-10,
          -1.748267821451456e-10, -3.510699963807909e-10, -8.380606562158679e-11, 3.089039720969304e-10,
          1.6818172455591187e-10, -4.8535602633050295e-11, -3.6141595420460947e-11),
}
SINE1: Table = {
    F64: (0.6086138866184805, -0.05517864150801593, 0.012519784055170376, -0.0019818058126538124, 0.0002706638046535181,
          -6.541414993101173e-05, 1.1297180232945288e-05, -8.994487394830287e-07, 7.511185446825019e-07,
          3.3807529124917996e-09, -3.190673270611176e-09, -2.4243692058811926e-08, -1.1215939806062458e-08,
          -3.986205721812647e-09, -3.788406165602745e-10, 3.701440614901694e-10, 3.413117603866745e-10,
          4.076292566644634e-10, 3.101658557444695e-10, 1.8195550044652572e-11, -9.060550045266122e-11,
          -3.222795959383795e-11),
}
# fmt: on


def _with_sinusoids(body: Callable[[Any, Any, Any], Any]) -> Any:
    """x -> body(x, sin(|x|), cos(|x|)), which runs on vectors until it meets a huge x."""
    (usual_sin, is_huge), (usual_cos, _) = USUAL_CASES[sin], USUAL_CASES[cos]
    function = jitable(lambda x: body(x, sin(abs(x)), cos(abs(x))))
    USUAL_CASES[function] = jitable(lambda x: body(x, usual_sin(abs(x)), usual_cos(abs(x)))), is_huge
    return function


def _both_kinds(order: int) -> tuple[Any, Any]:
    j_series, y_series = (0.5**order, *(J0_NEAR, J1_NEAR)[order][F64]), (Y0_NEAR, Y1_NEAR)[order][F64]
    first_series, second_series = (COSINE0, COSINE1)[order][F64], (SINE0, SINE1)[order][F64]

    @jitable
    def wave(size: float, first: float, second: float) -> float:
        u = squeezed(size, FAR, 1.0)
        value = muladd(polynomial(u, first_series), first, polynomial(u, second_series) * second) / math.sqrt(size)
        return pick(size == math.inf, 0.0, value)

    @jitable
    def first_kind(x: float, sine: float, cosine: float) -> float:
        near, far = polynomial(x * x, j_series), wave(abs(x), cosine, sine)
        return pick(abs(x) < FAR, x * near, copysign(1.0, x) * far) if order else pick(abs(x) < FAR, near, far)

    @jitable
    def second_kind(x: float, sine: float, cosine: float) -> float:
        near = muladd(log(x) * (2 / math.pi), polynomial(x * x, j_series), polynomial(x * x, y_series))
        near = muladd(x, near, (-2 / math.pi) / x) if order else near
        return pick(x == 0.0, -math.inf, pick(x < FAR, near, wave(abs(x), sine, -cosine)))

    return _with_sinusoids(first_kind), _with_sinusoids(second_kind)


bessel_j0, bessel_y0 = _both_kinds(0)
bessel_j1, bessel_y1 = _both_kinds(1)


@jitable
def bessel_j0_derivative(x: float, order: float) -> float:
    n = int(order)
    if cylinder.is_near(x, n):
        return cylinder.by_series(x, n, 1.0)
    return cylinder.by_recurrence(x, n, 1.0, bessel_j0(x), -bessel_j1(x))


@jitable
def bessel_y0_derivative(x: float, order: float) -> float:
    return cylinder.by_recurrence(abs(x) if x == 0.0 else x, int(order), 1.0, bessel_y0(x), -bessel_y1(x))


@jitable
def _sine_ratio(x: float, sine: float, cosine: float) -> float:
    return pick(x == 0.0, 1.0, pick(abs(x) == math.inf, 0.0, sine / abs(x)))


spherical_bessel_j0 = _with_sinusoids(_sine_ratio)


@jitable
def spherical_bessel_j0_derivative(x: float, order: float) -> float:
    return 0.0 if abs(x) == math.inf else sine_ratio_derivative(x, int(order))
