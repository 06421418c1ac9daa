"""The recipes for `kernels/scalar/special`. A comment above each table there says what it approximates."""

from functools import cache, partial

from mpmath import mp, mpf

from tools.fit_polynomials.chebyshev import fit, fit_double, fit_pairs, rounded
from tools.fit_polynomials.recipes import Table, recipe


def far(u: mpf, start: float, shift: float) -> mpf:
    """The x, from `start` to infinity, that `special.mapping.squeezed` takes to u."""
    return 2 * (start + shift) / (1 - u) - shift


# ---- Pairs and quadrature


@recipe("special.pairs")
def atanh() -> Table:
    return fit_pairs(lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.0296, scale=30)


@recipe("special.quadrature")
def gauss_legendre() -> Table:
    count = 32

    def slope(x: mpf) -> mpf:
        return count * (mp.legendre(count - 1, x) - x * mp.legendre(count, x)) / (1 - x * x)

    roots = [-mp.cospi((k + mpf(0.75)) / (count + 0.5)) for k in range(count)]
    for _ in range(5):
        roots = [x - mp.legendre(count, x) / slope(x) for x in roots]
    weights = [1 / ((1 - x * x) * slope(x) ** 2) for x in roots]
    return {"NODES": rounded([(1 + x) / 2 for x in roots], "F64"), "WEIGHTS": rounded(weights, "F64")}


# ---- The gamma function and its derivatives


def _sinc(z: mpf) -> mpf:
    return mp.sincpi(mp.sqrt(z))


def _digamma_far(z: mpf) -> mpf:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


@recipe("special.mapping")
def sinc() -> Table:
    return fit(_sinc, 0, 0.25)


@recipe("special.gamma")
def lgamma() -> Table:
    def ratio(u: mpf) -> mpf:
        y = 2 * (1 + u) / (1 - u)
        return mp.loggamma(y) / ((y - 1) * (y - 2))

    return fit(ratio, -0.6, 0.6)


@recipe("special.gamma")
def stirling() -> Table:
    def rest(z: mpf) -> mpf:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    return fit(rest, 0, 1 / 64, scale=1)


@recipe("special.gamma")
def reciprocal_gamma() -> Table:
    return fit_pairs(lambda r: mp.rgamma(1 + r), -0.5, 0.5, scale=1)


@recipe("special.digamma")
def digamma() -> Table:
    root = mp.findroot(mp.digamma, 1.46)

    def ratio(u: mpf) -> mpf:
        x = (2 + 4 * u) / (1 - u)
        return x * mp.digamma(x) / (x - root)

    return fit(ratio, -0.5, 0.5)


@recipe("special.digamma")
def root() -> Table:
    exact = mp.findroot(mp.digamma, 1.46)
    highs = {"F32": mp.fadd(exact, 0, prec=24), "F64": mp.fadd(exact, 0, prec=53)}
    return {key: rounded([high, exact - high], key) for key, high in highs.items()}


@recipe("special.digamma")
def digamma_far() -> Table:
    return fit(_digamma_far, 0, 1 / 64, scale=4)


@recipe("special.digamma")
def digamma_far_pairs() -> Table:
    return fit_pairs(_digamma_far, 0, 1 / 64, scale=128)


@recipe("special.digamma")
def sinc_pairs() -> Table:
    return fit_pairs(_sinc, 0, 0.25, scale=1)


@recipe("special.digamma")
def trigamma() -> Table:
    return fit(lambda u: (far(u, 0, 2.5) + 0.5) * mp.psi(1, far(u, 0, 2.5) + 1), -1, 1)


@recipe("special.zeta")
def bernoulli() -> Table:
    return {"F64": rounded([mp.bernoulli(k) / mp.factorial(k) for k in range(2, 26, 2)], "F64")}


# ---- The error function and the normal distribution


def _erfcx(x: mpf) -> mpf:
    return mp.erfc(x) * mp.exp(x * x)


def _erfinv_ratio(w: mpf) -> mpf:
    """erfinv(x) / x for w = -log(1 - x**2), by Newton's method on log(erfc)."""
    x = mp.sqrt(-mp.expm1(-w))
    tail = mp.exp(-w) / (1 + x)
    y = mp.sqrt(w)
    for _ in range(6):
        y += mp.log(mp.erfc(y) / tail) * _erfcx(y) * mp.sqrt(mp.pi) / 2
    return y / x


@recipe("special.normal")
def erfcx() -> Table:
    def excess(u: mpf) -> mpf:
        x = far(u, 0, 3)
        return (_erfcx(x) * (x + 0.5) - 0.5) / ((1 + u) / 2)

    return fit(excess, -1, 1, scale=0.5)


@recipe("special.normal")
def erfcx_ratio() -> Table:
    def scaled(u: mpf) -> mpf:
        x = far(u, 0, 2)
        return (2 * x - 2 / mp.sqrt(mp.pi) / _erfcx(x)) * (x + 1)

    return fit(scaled, -1, 1)


@recipe("special.normal")
def erfinv_centre() -> Table:
    return fit(lambda u: _erfinv_ratio(u + 3.125), -3.125, 3.125)


@recipe("special.normal")
def erfinv_tail() -> Table:
    single = fit(lambda u: _erfinv_ratio((u + 3.25) ** 2), -0.75, 0.75, keys=["F32"])
    return single | fit_double(lambda u: _erfinv_ratio((u + 4.25) ** 2), -1.75, 1.76)


@recipe("special.normal")
def erfinv_far() -> Table:
    def ratio(u: mpf) -> mpf:
        root = 1 / (u + 0.125)
        return _erfinv_ratio(root * root) / root

    return fit(ratio, -0.028, 0.125, keys=["F32"]) | fit_double(ratio, -0.0884, 0.0417)


# ---- Bessel functions


def _regular(bessel, order: int, z: mpf) -> mpf:
    """J or I, over x**order."""
    return bessel(order, mp.sqrt(z)) / mp.sqrt(z) ** order


def _regular_rest(bessel, order: int, z: mpf) -> mpf:
    return (_regular(bessel, order, z) - 0.5**order) / z


def _y_rest(order: int, z: mpf) -> mpf:
    x = mp.sqrt(z)
    return (mp.bessely(order, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)) / x**order


def _k_rest(order: int, z: mpf) -> mpf:
    x = mp.sqrt(z)
    return (mp.besselk(order, x) + (-1) ** order * mp.log(x) * mp.besseli(order, x) - order / x) / x**order


def _amplitudes(first: mpf, second: mpf, angle: mpf, size: mpf) -> tuple[mpf, mpf]:
    """A and B, where first = size (A cos + B sin) and second = size (A sin - B cos)."""
    cosine, sine = mp.cos(angle), mp.sin(angle)
    return (first * cosine + second * sine) / size, (first * sine - second * cosine) / size


@cache
def _bessel_amplitudes(order: int, u: mpf) -> tuple[mpf, mpf]:
    x = far(u, 2, 1)
    return _amplitudes(mp.besselj(order, x), mp.bessely(order, x), x, 1 / mp.sqrt(x))


def _scaled_i(order: int, u: mpf) -> mpf:
    x = far(u, 8, 0)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def _scaled_k(order: int, u: mpf) -> mpf:
    x = far(u, 1, 1)
    return mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x)


# ---- Airy's function, and with order 1 its derivative


def _airy_size(order: int, zeta: mpf) -> tuple[mpf, mpf]:
    """The |x| that belongs to zeta, and the power of it in the function's size."""
    x = mp.cbrt(1.5 * zeta) ** 2
    return x, x ** (order / 2 - 0.25)


def _airy_decay(order: int, u: mpf) -> mpf:
    zeta = far(u, 0.23, 0.5)
    x, size = _airy_size(order, zeta)
    return mp.airyai(x, order) * mp.exp(zeta) / size


@cache
def _airy_amplitudes(order: int, u: mpf) -> tuple[mpf, mpf]:
    zeta = far(u, 1.88, 1)
    x, size = _airy_size(order, zeta)
    return _amplitudes(mp.airyai(-x, order), -mp.airybi(-x, order), zeta, size)


def _part(amplitudes, order: int, index: int, u: mpf) -> mpf:
    return amplitudes(order, u)[index]


def _add_recipes_of_order(n: int) -> None:
    def add(module, name, fitter, function, low, high, scale=None):
        recipe(f"special.{module}", name)(partial(fitter, function, low, high, scale))

    add("bessel", f"J{n}_NEAR", fit_double, partial(_regular_rest, mp.besselj, n), 0, 4, scale=0.05)
    add("bessel", f"Y{n}_NEAR", fit_double, partial(_y_rest, n), 0, 4, scale=0.2)
    add("modified_bessel", f"I{n}_NEAR", fit, partial(_regular_rest, mp.besseli, n), 0, 64)
    add("modified_bessel", f"I{n}_FAR", fit, partial(_scaled_i, n), -1, 1)
    add("modified_bessel", f"K{n}_NEAR", fit_double, partial(_k_rest, n), 0, 1)
    add("modified_bessel", f"K{n}_FAR", fit_double, partial(_scaled_k, n), -1, 1)
    add("airy", f"NEAR{n}", fit_double, lambda u: mp.airyai(u - 0.75, n), -1.25, 1.25, scale=0.2)
    add("airy", f"DECAY{n}", fit_double, partial(_airy_decay, n), -1, 1)
    for index, wave in enumerate(("COSINE", "SINE")):
        add("bessel", f"{wave}{n}", fit_double, partial(_part, _bessel_amplitudes, n, index), -1, 1, scale=0.8)
        add("airy", f"{wave}{n}", fit_double, partial(_part, _airy_amplitudes, n, index), -1, 1, scale=0.56)


_add_recipes_of_order(0)
_add_recipes_of_order(1)
