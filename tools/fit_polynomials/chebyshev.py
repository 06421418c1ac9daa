"""Truncated Chebyshev series, which are within a few percent of the best polynomials and need few function values."""

from collections.abc import Callable, Sequence

import numpy as np
from mpmath import mp, mpf

from tools.fit_polynomials.recipes import Table

POINTS = 48
FLOATS = {"F32": np.float32, "F64": np.float64}

Function = Callable[[mpf], mpf]


def rounded(numbers: Sequence[mpf], key: str) -> tuple[float, ...]:
    """With the fewest digits that give the same floats of that type."""
    return tuple(float(str(FLOATS[key](float(each)))) for each in numbers)


def chebyshev_series(function: Function, low: mpf, high: mpf, points: int) -> tuple[list[mpf], list[mpf]]:
    """The coefficients of the interpolant at Chebyshev points, and the values there."""
    cosines = [mp.cospi(mpf(k) / (2 * points)) for k in range(4 * points)]
    values = [function((high + low) / 2 + (high - low) / 2 * cosines[2 * j + 1]) for j in range(points)]
    series = [
        mp.fdot(values, [cosines[k * (2 * j + 1) % (4 * points)] for j in range(points)]) * 2 / points
        for k in range(points)
    ]
    return [series[0] / 2, *series[1:]], values


def as_powers(series: Sequence[mpf], low: mpf, high: mpf) -> list[mpf]:
    """A Chebyshev series on [low, high] as a polynomial, from its constant term on."""
    slope, offset = 2 / (high - low), -(high + low) / (high - low)
    powers = [mpf(0)] * len(series)
    before, current = [offset, slope], [mpf(1)]  # T(-1) = T(1), and T(0)
    for coefficient in series:
        for k, each in enumerate(current):
            powers[k] += coefficient * each
        terms = zip([*current, 0], [0, *current], [*before, 0, 0])
        before, current = current, [2 * (offset * same + slope * lower) - old for same, lower, old in terms]
    return powers


def _truncated(series: list[mpf], tolerance: mpf) -> list[mpf]:
    count = next(k for k in range(1, len(series) + 1) if mp.fsum(series[k:], absolute=True) <= tolerance)
    if count > len(series) - 4:
        raise ArithmeticError("the series converges too slowly; choose a shorter interval or another variable")
    return series[:count]


def fit(function: Function, low: float, high: float, scale: float | None = None, keys: Sequence[str] = FLOATS) -> Table:
    """For each type, the polynomial of lowest degree that is within eps / 8 of the function, relative to `scale`.

    By default that is the least size of the function. The ends of the interval are not evaluated.
    """
    series, values = chebyshev_series(function, mpf(low), mpf(high), POINTS)
    scale = scale or min(map(abs, values))
    tolerances = {key: float(np.finfo(FLOATS[key]).eps) / 8 * scale for key in keys}
    return {key: rounded(as_powers(_truncated(series, tolerances[key]), mpf(low), mpf(high)), key) for key in keys}


def fit_double(function: Function, low: float, high: float, scale: float | None = None) -> Table:
    return fit(function, low, high, scale, ["F64"])


def fit_pairs(function: Function, low: float, high: float, scale: float) -> Table:
    """For `special.pairs`: a coefficient is HIGH + LOW, and terms that are too small to need a LOW have none."""
    tolerance = mpf(2) ** -109 * scale
    series, _ = chebyshev_series(function, mpf(low), mpf(high), POINTS)
    powers = as_powers(_truncated(series, tolerance), mpf(low), mpf(high))
    reach = max(abs(low), abs(high))
    count = max(k + 1 for k, each in enumerate(powers) if abs(each) * reach**k > tolerance * 2**53)
    return {"HIGH": rounded(powers, "F64"), "LOW": rounded([each - float(each) for each in powers[:count]], "F64")}
