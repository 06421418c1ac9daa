"""Exact values of the special functions from mpmath, arguments that cover their domains, and errors in ulp."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

BITS = 120


class Draws:
    """Groups of `count` arguments of one float type."""

    def __init__(self, kind, count):
        self.kind, self.count, self.info, self.random = kind, count, np.finfo(kind), np.random.default_rng(0)
        self.tiniest, self.largest = float(self.info.smallest_subnormal), float(self.info.max)

    def between(self, low, high):
        return self.random.uniform(low, high, self.count)

    def sizes(self, low=None, high=None):
        """Spread evenly over the binades, by default over all of them."""
        return np.exp2(self.between(np.log2(low or self.tiniest), np.log2(high or self.largest) - 1e-6))

    def signs(self):
        return self.random.choice([-1, 1], self.count)

    def around(self, *centres):
        """At all distances from 0.2 down to the nearest floats."""
        return self.random.choice(centres, self.count) * (1 + self.signs() * self.sizes(self.info.eps / 2, 0.2))

    def whole(self, low, high):
        return np.floor(self.sizes(low, high + 1))


class Function(NamedTuple):
    name: str  # in `numtensor.special`
    exact: Callable
    arguments: Callable  # Draws -> groups of arguments; of a function of two, a group is a pair
    envelope: Callable | None = None  # of an oscillation; the error is relative to this where the value is smaller

    def __str__(self):
        return self.name

    def drawn(self, kind, count):
        """A row for each argument."""
        with np.errstate(over="ignore"):
            return np.hstack([np.atleast_2d(each) for each in self.arguments(Draws(kind, count))]).astype(kind)


def error_in_ulp(actual, exact, kind, envelope=0):
    info = np.finfo(kind)
    if abs(exact) > float(info.max):
        return 0.0 if actual == mp.sign(exact) * mp.inf else np.inf
    size = min(max(abs(exact), envelope), float(info.max) * 0.75)
    return float(abs(mpf(float(actual)) - exact) / float(np.spacing(kind(size)))) if np.isfinite(actual) else np.inf


def worst_error(results, arguments, exact, envelope=None):
    """The largest error in ulp, and its arguments."""
    found = []
    with mp.workprec(BITS):
        for actual, point in zip(results, arguments.T.tolist()):
            point = [mpf(each) for each in point]
            floor = envelope(*point) if envelope else 0
            found.append(error_in_ulp(actual, exact(*point), results.dtype.type, floor))
    return max(found), arguments[:, np.argmax(found)].tolist()


def derivative(function, point, orders):
    """A mixed partial derivative by central differences, with as many more bits as they cancel."""
    lost = sum(order * (50 + abs(mp.mag(x) if x else 0)) for x, order in zip(point, orders))
    steps = [mp.ldexp(1, (mp.mag(x) if x else 0) - 50) for x in point]
    with mp.workprec(BITS + lost):
        total = mpf(0)
        for moves in np.ndindex(*[order + 1 for order in orders]):
            weight = mp.fprod((-1) ** k * mp.binomial(n, k) / h**n for k, n, h in zip(moves, orders, steps))
            total += weight * function(*[x + (n / 2 - k) * h for x, k, n, h in zip(point, moves, orders, steps)])
        return total


def is_pole(x):
    return x <= 0 and x == mp.floor(x)


def lgamma(x):
    return mp.inf if is_pole(x) else mp.loggamma(x).real


def digamma(x):
    with mp.extraprec(80):
        return mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def hurwitz(s, q):
    """mpmath's own aims at an absolute error, and sums all terms up to 0."""
    if q < 0:
        return hurwitz(s, q - mp.floor(q)) + (-1) ** int(s) * (hurwitz(s, mp.ceil(q) - q) - hurwitz(s, 1 - q))
    terms, total = 0, mpf(0)
    while q + terms < s + mp.prec:
        total += (q + terms) ** -s
        terms += 1
        if (q + terms) ** (1 - s) < mp.eps * total * (s - 1):
            return total
    t = q + terms
    rest = (mp.bernoulli(k) / mp.factorial(k) * mp.rf(s, k - 1) / t**k for k in range(2, mp.prec // 2, 2))
    return total + t ** (1 - s) * (1 / (s - 1) + 1 / (2 * t) + mp.fsum(rest))


def polygamma(n, x):
    return (-1) ** int(n + 1) * mp.factorial(n) * hurwitz(n + 1, x)


def erfcx(x):
    if x > 1e6:
        return mp.fsum(mp.rf(0.5, k) / (-x * x) ** k for k in range(mp.prec // 30)) / (x * mp.sqrt(mp.pi))
    return mp.exp(x * x) * mp.erfc(x) if x > -100 else mp.inf


def log_ndtr(x):
    scaled = erfcx(abs(x) / mp.sqrt(2)) / 2
    return mp.log(scaled) - x * x / 2 if x < 0 else mp.log1p(-scaled * mp.exp(-x * x / 2))


def ndtri(p):
    if abs(p - 0.5) < 0.25:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    tail = min(p, 1 - p)
    z, step = -mp.sqrt(-2 * mp.log(tail)), 1
    while abs(step) > mp.sqrt(mp.eps) / 1000:
        step = mp.log(mp.ncdf(z) / tail) * mp.ncdf(z) / mp.npdf(z)
        z -= step
    return z if p < 0.5 else -z


def erfinv(x):
    return mp.erfinv(x) if abs(x) < 0.5 else -mp.sign(x) * ndtri((1 - abs(x)) / 2) / mp.sqrt(2)


def gamma_tail(a, x):
    """P below x = a and -Q above it. mpmath's own series do not converge for a large shape."""
    if a < 300:
        return mp.gammainc(a, 0, x, regularized=True) if x < a else -mp.gammainc(a, x, mp.inf, regularized=True)
    side = -1 if x < a else 1
    with mp.extraprec(mp.mag(a) + 10):
        unit = 1 / (abs(x - a) + mp.sqrt(x))
        integral = mp.quad(
            lambda t: mp.exp(side * a * t * unit - x * mp.expm1(side * t * unit)),
            [0, 4, 20, 140],
            method="gauss-legendre",
            maxdegree=5,
        )
        return -side * integral * unit * mp.exp(a * mp.log(x) - x - mp.loggamma(a))


def gammainc(a, x):
    return gamma_tail(a, x) + (x >= a)


def gammaincc(a, x):
    if a < 1:
        return mp.gammainc(a, x, mp.inf, regularized=True)
    return (x < a) - gamma_tail(a, x)


def by_recurrence(first, step):
    """A polynomial from that of degree 1 and `step(k, x, current, before)`."""

    def polynomial(x, n):
        before, current = mpf(1), first(x)
        with mp.extraprec(100):
            for k in range(1, int(n)):
                before, current = current, step(k, x, current, before)
        return current if n >= 1 else before

    return polynomial


def _chebyshev(first):
    return by_recurrence(first, lambda k, x, current, before: 2 * x * current - before)


def _shifted(polynomial):
    return lambda x, n: polynomial(mp.fsub(2 * x, 1, exact=True), n)


POLYNOMIALS = {
    "chebyshev_polynomial_t": _chebyshev(lambda x: x),
    "chebyshev_polynomial_u": _chebyshev(lambda x: 2 * x),
    "chebyshev_polynomial_v": _chebyshev(lambda x: 2 * x - 1),
    "chebyshev_polynomial_w": _chebyshev(lambda x: 2 * x + 1),
}
POLYNOMIALS |= {f"shifted_{name}": _shifted(each) for name, each in POLYNOMIALS.items()} | {
    "legendre_polynomial_p": by_recurrence(lambda x: x, lambda k, x, y, z: ((2 * k + 1) * x * y - k * z) / (k + 1)),
    "hermite_polynomial_h": by_recurrence(lambda x: 2 * x, lambda k, x, y, z: 2 * (x * y - k * z)),
    "hermite_polynomial_he": by_recurrence(lambda x: x, lambda k, x, y, z: x * y - k * z),
    "laguerre_polynomial_l": by_recurrence(lambda x: 1 - x, lambda k, x, y, z: ((2 * k + 1 - x) * y - k * z) / (k + 1)),
}

LGAMMA_ZEROS = 1, 2, -2.4570247382208006, -2.7476826467274127, -3.14358088834998, -3.955294284858598, -5.008218168322593
DIGAMMA_ZEROS = 1.4616321449683623, -0.5040830082644554, -1.5734984731623904, -2.610720868444145, -8.702689539766
J0_ZERO, AIRY_ZERO = 2.404825557695773, -2.338107410459767


def _positive(d):
    return [d.sizes(), d.sizes(1e-4, 1e3), d.between(0, 2.5), d.between(0, 12)]


def _real(d):
    return [each * d.signs() for each in _positive(d)]


def _off_the_poles(d, groups):
    groups = [np.asarray(each, d.kind) for each in groups]
    return [np.where((each <= 0) & (each == np.floor(each)), 0.5, each) for each in groups]


def _gamma_family(d, zeros):
    negative = [-d.sizes(None, 1 / d.info.eps), d.between(-8, 0), d.between(-60, 0), d.around(-1, -2, -7, -18, -40)]
    return _off_the_poles(d, [*_positive(d), *negative, d.around(*zeros), d.around(*zeros), zeros])


def _growing(d):
    return [*_real(d), d.between(0, np.log(d.largest) + 6)]


def _polygamma_arguments(d):
    high = d.whole(20, 1e6)
    groups = [d.sizes(), d.sizes(1e-3, 1e3), d.between(0, 12), d.between(-9, 0), -d.sizes(1e-3, 1e6)]
    low_orders = [(d.whole(1, 30), x) for x in _off_the_poles(d, groups)]
    return [*low_orders, (high, high / np.e * (1 + d.between(-60, 60) / high).clip(0.1))]


def _polygamma_envelope(n, x):
    """An even order has a zero between each two poles."""
    return mp.factorial(n) * 2 ** (n + 1) if x < 0 and n % 2 == 0 else 0


def _zeta_arguments(d):
    exponents = [1 + d.sizes(d.info.eps * 2, 1), d.between(1.1, 12), d.sizes(2, 1e4)]
    pairs = [(s, q) for s in exponents for q in (d.sizes(), d.sizes(1e-2, 1e3), d.between(0.9, 3))]
    return [*pairs, (2 * d.whole(1, 8), *_off_the_poles(d, [-d.sizes(1e-3, 1e6)]))]


def _gamma_arguments(d):
    small, large = d.sizes(1e-3, 30), d.sizes(10, 1 / float(d.info.eps) ** 2 / 1e4)
    return [
        (d.sizes(None, 1), d.sizes(None, 100)),
        (d.sizes(1e-4, 1), d.sizes(None, 1)),
        (small, small * d.sizes(0.2, 5)),
        (d.sizes(1e-2, 200), d.sizes(1e-3, 900)),
        (large, large * np.exp(d.between(-2, 2) / np.sqrt(large))),
        (large, large * np.exp(d.between(-1, 1) * np.sqrt(np.log(d.largest) / large))),
    ]


def _polynomial_arguments(d):
    points = [d.between(-1, 1), d.between(0, 1), d.around(-1, 1), d.between(-20, 20), d.sizes() * d.signs()]
    return [(x, d.whole(1, 300)) for x in points]


def _bessel_envelope(x):
    return mp.sqrt(2 / (mp.pi * abs(x))) if abs(x) > 0.7 else 0


def _scaled_i(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def _scaled_k(order):
    return lambda x: mp.besselk(order, x) * mp.exp(x)


def _of_orders(name, exact, arguments, envelope=None):
    return [Function(name.format(n), exact(n), arguments, envelope) for n in (0, 1)]


def _at_order(bessel):
    return lambda order: lambda x: bessel(order, x)


def _within_one(d):
    return [each * d.signs() for each in (d.sizes(None, 1), d.between(0, 1), 1 - d.sizes(d.info.epsneg, 0.1))]


def _probabilities(d):
    return [d.sizes(None, 1), d.sizes(1e-18, 1), d.between(0, 1), d.around(0.5), 1 - d.sizes(d.info.epsneg, 0.1)]


def _normal_tails(d):
    return [*_real(d), d.between(-1, 1) * np.sqrt(-2 * np.log(d.tiniest))]


def _airy_arguments(d):
    return [d.between(-3, 2), d.between(-30, 110), -d.sizes(1, 1e9), d.sizes(None, 1) * d.signs(), d.around(AIRY_ZERO)]


FUNCTIONS = [
    Function("gammaln", lgamma, lambda d: _gamma_family(d, LGAMMA_ZEROS)),
    Function("digamma", digamma, lambda d: _gamma_family(d, DIGAMMA_ZEROS)),
    Function("polygamma", polygamma, _polygamma_arguments, _polygamma_envelope),
    Function("zeta", hurwitz, _zeta_arguments),
    Function("gammainc", gammainc, _gamma_arguments),
    Function("gammaincc", gammaincc, _gamma_arguments),
    Function("erfinv", erfinv, _within_one),
    Function("erfc", lambda x: mp.erfc(min(max(x, -100), 100)), _normal_tails),
    Function("erfcx", erfcx, _normal_tails),
    Function("ndtr", lambda x: mp.exp(log_ndtr(max(x, -100))), _normal_tails),
    Function("log_ndtr", log_ndtr, _normal_tails),
    Function("ndtri", ndtri, _probabilities),
    Function("entr", lambda x: -x * mp.log(x), lambda d: [*_positive(d), d.around(1)]),
    Function("xlog1py", lambda x, y: x * mp.log1p(y), lambda d: [(d.between(-1, 1), y) for y in _within_one(d)]),
    *_of_orders("i{}", _at_order(mp.besseli), _growing),
    *_of_orders("i{}e", _scaled_i, _real),
    *_of_orders("modified_bessel_k{}", _at_order(mp.besselk), lambda d: [abs(each) for each in _growing(d)]),
    *_of_orders("scaled_modified_bessel_k{}", _scaled_k, _positive),
    *_of_orders("bessel_j{}", _at_order(mp.besselj), lambda d: [*_real(d), d.around(J0_ZERO)], _bessel_envelope),
    *_of_orders("bessel_y{}", _at_order(mp.bessely), _positive, _bessel_envelope),
    Function("spherical_bessel_j0", mp.sinc, lambda d: [*_real(d), d.around(np.pi, 7 * np.pi)]),
    Function("airy_ai", mp.airyai, _airy_arguments, lambda x: (-x) ** -0.25 / mp.sqrt(mp.pi) if x < -1 else 0),
    *[Function(name, exact, _polynomial_arguments) for name, exact in POLYNOMIALS.items()],
]
