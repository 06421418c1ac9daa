"""Draws that take an unknown number of tries, as pure functions of their parameters and a seed. All is in float64.

The seed is one uniform draw from the tensor's stream. Its bits are the key of a private stream for that element, so
the tensor's stream advances by one for each element, however many tries it takes.

Parameters outside a distribution's range give NaN at once, so no loop can run for ever.
"""

from __future__ import annotations

import math
from typing import Any

from numba import float64, int64, uint64

from numtensor.kernels.scalar.elementary import exp, log, log1p
from numtensor.kernels.scalar.instructions import floor, to_bits
from numtensor.kernels.scalar.jitable import jitable
from numtensor.kernels.scalar.random import bits_at, normal_float64
from numtensor.kernels.scalar.special.digamma import positive_digamma
from numtensor.kernels.scalar.special.incomplete_gamma import gamma_density, gamma_tail_moment

SERIES_UP_TO = 500.0  # the largest shape for the series of a gamma sample's slope
LAST_TERM = 1e-17  # of that series, whose first is 1
REJECTION_FROM = 10.0  # the mean from which Hörmann's hats cover the Poisson and binomial masses
STIRLING_FROM = 16.0  # from here three terms of Stirling's series are within 3e-12


@jitable
def _uniform(seed: Any, position: Any) -> Any:
    """In (0, 1), with both ends left out."""
    return (float64(int64(bits_at(to_bits(seed), position) >> uint64(12))) + 0.5) * 2.0**-52


@jitable
def gamma_middle(shape: Any) -> Any:
    return shape + (2 / 3 if shape < 1 else -1 / 3)


@jitable
def gamma_log_scale(shape: Any, seed: Any) -> Any:
    return log(_uniform(seed, 0)) / shape if shape < 1 else 0.0


@jitable
def gamma_step(middle: Any, seed: Any, position: Any) -> Any:
    """A try proposes the draw middle (1 + step)^3."""
    return 1 / (3 * math.sqrt(middle)) * normal_float64(bits_at(to_bits(seed), position), 0, 0)


@jitable
def is_gamma_step_accepted(middle: Any, step: Any, seed: Any, position: Any) -> Any:
    """The log of the chance is in a form that does not cancel when the shape is huge."""
    return (step > -1) & (log(_uniform(seed, position + 1)) < 3 * middle * _log1p_past_cubic(step))


@jitable
def log_gamma_at_step(middle: Any, step: Any) -> Any:
    return log(middle) + 3 * log1p(step)


@jitable
def log_gamma_draw(shape: Any, seed: Any) -> Any:
    """The logarithm of a draw by Marsaglia and Tsang's method (2000). The draw itself underflows for small shapes.

    A shape under 1 is raised by 1, and the draw multiplied by u^(1 / shape).
    """
    if not 0 < shape < math.inf:
        return log(shape)
    middle = gamma_middle(shape)
    position = 1
    while True:
        step = gamma_step(middle, seed, position)
        if is_gamma_step_accepted(middle, step, seed, position):
            return log_gamma_at_step(middle, step) + gamma_log_scale(shape, seed)
        position += 2


@jitable
def is_beyond_gamma_series(shape: Any, sample: Any) -> Any:
    return (shape > SERIES_UP_TO) | (sample > shape + 3 * math.sqrt(shape) + 4)


@jitable
def log_gamma_slope(shape: Any, logarithm: Any) -> Any:
    """The derivative of a gamma sample's logarithm by the shape, at a fixed quantile.

    Nearly all samples take the derivative of igamma's power series, which is several times as fast as the integrals.
    Its terms would cancel beyond the 99.9th percentile, and be too many for a large shape.
    """
    if shape < 0:  # a GPU reports it only later, and the series would never end
        return math.nan
    sample = exp(logarithm)
    if is_beyond_gamma_series(shape, sample):
        by_shape = gamma_tail_moment(shape, sample, 0.0) / shape + gamma_tail_moment(shape, sample, 1.0)
        return -by_shape / gamma_density(shape + 1, sample)
    weight = total = positive_digamma(shape + 1) - logarithm
    term = 1.0
    divisor = shape
    while term > LAST_TERM:
        divisor += 1
        step = 1 / divisor
        term *= sample * step
        weight += step
        total += term * weight
    return total / shape


@jitable
def _log1p_past_cubic(x: Any) -> Any:
    """log(1 + x) without the first three terms of its series."""
    if abs(x) < 1e-3:
        return -x * x * x * x * (1 / 4 - x * (1 / 5 - x / 6))
    return log1p(x) - x * (1 - x * (1 / 2 - x / 3))


@jitable
def _log_poisson_mass(count: Any, mean: Any) -> Any:
    """count log(mean) - mean - log(count!), whose three terms cancel if they are large."""
    if count < STIRLING_FROM:
        factorial = 1.0
        for factor in range(2, int(count) + 1):
            factorial *= factor
        return count * log(mean) - mean - log(factorial)
    excess = (mean - count) / count
    deviance = count * (excess * excess * (1 / 2 - excess / 3) - _log1p_past_cubic(excess))
    if abs(excess) > 0.5:
        deviance = count * (excess - log1p(excess))
    inverse = 1 / count
    stirling_error = inverse * (1 / 12 - inverse * inverse * (1 / 360 - inverse * inverse / 1260))
    return -deviance - stirling_error - (log(count) + math.log(math.tau)) / 2


@jitable
def _by_inversion(seed: Any, first_mass: Any, rate: Any, decline: Any) -> Any:
    """A count whose masses follow mass(k + 1) = mass(k) (rate - decline k) / (k + 1), for a small mean."""
    position = 0
    while True:
        left = _uniform(seed, position)
        mass = first_mass
        count = 0.0
        while left > mass > 0:
            left -= mass
            mass *= (rate - decline * count) / (count + 1)
            count += 1
        if mass > 0:  # or else the rounded masses fell short of the uniform draw
            return count
        position += 1


@jitable
def poisson_draw(mean: Any, seed: Any) -> Any:
    """Hörmann's transformed rejection with squeeze, PTRS (1993), with the constants of his paper."""
    if not 0 <= mean < math.inf:
        return mean if mean > 0 else math.nan
    if mean < REJECTION_FROM:
        return _by_inversion(seed, exp(-mean), mean, 0.0)
    slope = 0.931 + 2.53 * math.sqrt(mean)
    tails = -0.059 + 0.02483 * slope
    hat_area = 1.1239 + 1.1328 / (slope - 3.4)
    squeeze = 0.9277 - 3.6224 / (slope - 2)
    position = 0
    while True:
        place = _uniform(seed, position) - 0.5
        height = _uniform(seed, position + 1)
        position += 2
        to_edge = 0.5 - abs(place)
        count = floor((2 * tails / to_edge + slope) * place + mean + 0.43)
        if to_edge >= 0.07 and height <= squeeze:
            return count
        hat = hat_area / (tails / (to_edge * to_edge) + slope)
        if count >= 0 and log(height * hat) <= _log_poisson_mass(count, mean):
            return count


@jitable
def binomial_draw(trials: Any, chance: Any, seed: Any) -> Any:
    """It counts the rarer outcome."""
    if not (0 <= trials < math.inf and 0 <= chance <= 1):
        return math.nan
    rare = min(chance, 1 - chance)
    if trials * rare < REJECTION_FROM:
        odds = rare / (1 - rare)
        count = _by_inversion(seed, exp(trials * log1p(-rare)), trials * odds, odds)
    else:
        count = _binomial_by_rejection(trials, rare, seed)
    return trials - count if chance > 0.5 else count


@jitable
def _log_binomial_weight(count: Any, trials: Any, chance: Any) -> Any:
    """The log of the mass, up to a constant: successes and failures are Poisson counts with a given total."""
    return _log_poisson_mass(count, trials * chance) + _log_poisson_mass(trials - count, trials * (1 - chance))


@jitable
def _binomial_by_rejection(trials: Any, chance: Any, seed: Any) -> Any:
    """Hörmann's BTRS (1993), with the constants of his paper."""
    deviation = math.sqrt(trials * chance * (1 - chance))
    slope = 1.15 + 2.53 * deviation
    tails = -0.0873 + 0.0248 * slope + 0.01 * chance
    hat_height = (2.83 + 5.1 / slope) * deviation
    squeeze = 0.92 - 4.2 / slope
    mode = floor((trials + 1) * chance)
    position = 0
    while True:
        place = _uniform(seed, position) - 0.5
        height = _uniform(seed, position + 1)
        position += 2
        to_edge = 0.5 - abs(place)
        count = floor((2 * tails / to_edge + slope) * place + trials * chance + 0.5)
        if not 0 <= count <= trials:
            continue
        if to_edge >= 0.07 and height <= squeeze:
            return count
        share_of_mode = _log_binomial_weight(count, trials, chance) - _log_binomial_weight(mode, trials, chance)
        if log(height * hat_height / (tails / (to_edge * to_edge) + slope)) <= share_of_mode:
            return count


@jitable
def von_mises_draw(concentration: Any, seed: Any) -> Any:
    """An angle about 0, by rejection from a wrapped Cauchy distribution, as Best and Fisher (1979) proposed.

    With y = concentration (1 - cos(angle)), the density goes as exp(-y). At the width that is chosen here, the
    proposal's goes as 1 / (1 / 2 + y), so their ratio is largest at y = 1 / 2. At least 65% of the tries succeed.
    """
    if not 0 <= concentration < math.inf:
        return 0.0 if concentration > 0 else math.nan
    width = 0.5 / math.sqrt(0.25 + concentration)
    position = 0
    while True:
        tangent = width * math.tan(math.pi * (_uniform(seed, position) - 0.5))  # of half the angle
        y = concentration * tangent * tangent / (1 + tangent * tangent) * 2
        if _uniform(seed, position + 1) < (0.5 + y) * exp(0.5 - y):
            return 2 * math.atan(tangent)
        position += 2
