"""Minimax polynomials, by the Remez exchange on a fixed grid of points."""

from itertools import groupby

from mpmath import mp, mpf

from tools.fit_polynomials.chebyshev import Function

GRID = 700


def minimax(function: Function, weight: Function, low: mpf, high: mpf, terms: int) -> list[mpf]:
    """The coefficients of the P with the least largest |weight (P - function)|, from the constant term on."""
    grid = [(high + low) / 2 - (high - low) / 2 * mp.cospi(mpf(2 * j + 1) / (2 * GRID)) for j in range(GRID)]
    values, weights = [function(x) for x in grid], [abs(weight(x)) for x in grid]
    reference = [GRID * (2 * k + 1) // (2 * terms + 2) for k in range(terms + 1)]
    while True:  # each exchange raises the levelled error, and the grid is finite
        rows = [[grid[j] ** n for n in range(terms)] + [(-1) ** k / weights[j]] for k, j in enumerate(reference)]
        coefficients = list(mp.lu_solve(rows, [values[j] for j in reference]))[:terms]
        errors = [w * (_horner(coefficients, x) - y) for x, y, w in zip(grid, values, weights)]
        peaks = _alternating_peaks(errors, terms + 1)
        if peaks == reference:
            return coefficients
        reference = peaks


def _horner(coefficients: list[mpf], x: mpf) -> mpf:
    total = mpf(0)
    for each in reversed(coefficients):
        total = total * x + each
    return total


def _alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """The place of the largest error in each run of one sign. Those too many go from the ends, the smaller first."""
    runs = groupby(range(len(errors)), lambda j: errors[j] > 0)
    peaks = [max(run, key=lambda j: abs(errors[j])) for _, run in runs]
    while len(peaks) > count:
        del peaks[0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1]
    return peaks
