"""The recipes for `kernels/scalar/elementary.py` and `activations.py`. A comment above each table there says what it
approximates. These functions are in every hot loop, so the number of terms is chosen by hand for each type.
"""

from mpmath import mp, mpf

from tools.fit_polynomials.chebyshev import FLOATS, Function, as_powers, chebyshev_series, rounded
from tools.fit_polynomials.recipes import Table, recipe
from tools.fit_polynomials.remez import minimax


def _best(function: Function, weight: Function, low: mpf, high: mpf, **terms: int) -> Table:
    return {key: rounded(minimax(function, weight, low, high, count), key) for key, count in terms.items()}


def _best_in_squares(function: Function, start: Function, power: int, edge: str, **terms: int) -> Table:
    """function(r) = start(r) + r**power P(r**2) for |r| <= edge, with the least relative error."""

    def rest(z: mpf) -> mpf:
        r = mp.sqrt(z)
        return (function(r) - start(r)) / r**power

    return _best(rest, lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)), mpf(0), mpf(edge) ** 2, **terms)


def _interpolant(function: Function, low: mpf, high: mpf, key: str, terms: int) -> tuple[float, ...]:
    series, _ = chebyshev_series(function, low, high, terms)
    return rounded(as_powers(series, low, high), key)


def _as_sum(constant: mpf, key: str, bits: int, terms: int) -> tuple[float, ...]:
    """All terms but the last have only so many bits."""
    parts: list[mpf] = []
    for _ in range(terms - 1):
        parts.append(mp.fsub(constant, mp.fsum(parts), prec=bits))
    return rounded([*parts, constant - mp.fsum(parts)], key)


@recipe("elementary")
def exp() -> Table:
    edge = mpf("0.3467")
    return _best(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -edge, edge, F32=5, F64=10)


@recipe("elementary")
def log() -> Table:
    return _best_in_squares(lambda s: 2 * mp.atanh(s), lambda s: 2 * s, 3, "0.1716", F32=3, F64=7)


@recipe("elementary")
def sin() -> Table:
    return _best_in_squares(mp.sin, lambda r: r, 3, "0.8", F32=3, F64=6)


@recipe("elementary")
def cos() -> Table:
    return _best_in_squares(mp.cos, lambda r: 1 - r**2 / 2, 4, "0.8", F32=3, F64=6)


@recipe("elementary")
def erf() -> Table:
    return _best_in_squares(mp.erf, lambda x: x, 1, "1", F32=7, F64=12)


@recipe("elementary")
def erfc() -> Table:
    def exponent(u: mpf) -> mpf:
        return mp.log(mp.erfc(u + 1))

    def weight(u: mpf) -> mpf:
        return mp.erfc(u + 1) / mp.erf(u + 1)

    return _best(exponent, weight, mpf(0), mpf(3), F32=7) | _best(exponent, weight, mpf(0), mpf(5), F64=17)


@recipe("elementary")
def atan() -> Table:
    def rest(z: mpf) -> mpf:
        return (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    return {key: _interpolant(rest, mpf(0), mpf("0.42") ** 2, key, terms) for key, terms in zip(FLOATS, (5, 11))}


@recipe("elementary")
def ln2() -> Table:
    return {"F32": _as_sum(mp.log(2), "F32", 16, 2), "F64": _as_sum(mp.log(2), "F64", 42, 2)}


@recipe("elementary")
def log10_2() -> Table:
    return {"F32": _as_sum(mp.log10(2), "F32", 16, 2), "F64": _as_sum(mp.log10(2), "F64", 42, 2)}


@recipe("elementary")
def half_pi() -> Table:
    return {"F32": _as_sum(mp.pi / 2, "F32", 8, 6), "F64": _as_sum(mp.pi / 2, "F64", 30, 4)}


def _normal_tail(key: str, centre: int, end: float, terms: int) -> Table:
    def scaled(u: mpf) -> mpf:
        x = centre * (1 + u) / (1 - u)
        return mp.ncdf(-x) * mp.exp(x * x / 2) * (x + centre)

    return {key: _interpolant(scaled, mpf(-1), (mpf(end) - centre) / (end + centre), key, terms)}


@recipe("activations")
def tail() -> Table:
    return _normal_tail("F32", 3, 15, 10) | _normal_tail("F64", 5, 39, 22)
