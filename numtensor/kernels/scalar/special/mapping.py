"""What the special functions share: ways to declare them, and changes of variable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

from numtensor.kernels.scalar.elementary import F32, F64, USUAL_CASES, Body, Table, per_type, rint
from numtensor.kernels.scalar.instructions import muladd, polynomial
from numtensor.kernels.scalar.jitable import jitable

# fmt: off
# sin(pi r) / (pi r) = P(r**2) for |r| <= 1 / 2.
SINC: Table = {
    F32: (1.0, -1.6449332, 0.8117149, -0.19044203, 0.024719201),
    F64: (1.0, -1.6449340668482264, 0.8117424252833394, -0.19075182412149658, 0.026147847805557536,
          -0.0023460808955200734, 0.0001484278416841416, -6.972100313670779e-06, 2.4503008901533465e-07),
}
# fmt: on


def subroutine(function: Callable[..., Any]) -> Any:
    """Like `jitable`, but callers do not get a copy of it. A long function then compiles faster."""
    return register_jitable(error_model="numpy")(function)


def with_rare_case(usual: Body, is_rare: Body, rare: dict[Any, Body]) -> Any:
    """A function that loops run on vectors until they meet a rare argument. Each type's `rare` takes a float64."""

    @per_type
    def function(F: Any) -> Body:
        widened = rare[F]
        return lambda x: F(widened(F64(x))) if is_rare(x) else usual(x)

    USUAL_CASES[function] = usual, is_rare
    return function


@jitable
def squeezed(x: Any, start: float, shift: float) -> Any:
    """Takes x from `start` to infinity to a number from -1 to 1, in which slowly varying functions are polynomials."""
    T = type(x)
    return muladd(T(1) / (x + T(shift)), -2 * (start + shift), 1.0)


@per_type
def sine_over_pi(F: Any) -> Body:
    """sin(pi r) / pi for |r| <= 1 / 2"""
    series = SINC[F]
    return lambda r: r * polynomial(r * r, series)


@jitable
def from_nearest_integer(x: Any) -> Any:
    return x - rint(x)
