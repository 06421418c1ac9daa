"""The special functions, with SciPy as the reference. `test_special_accuracy.py` has the last digits."""

from dataclasses import replace

import numpy as np
from scipy import special

from tests.support.op_table.operands import FLOATS, NUMBERS, X, given, mask
from tests.support.op_table.pointwise import MISMATCH, unary
from tests.support.op_table.promotion import analytic, floating
from tests.support.op_table.rows import Op, bad, call

# The kernels of all rows take a minute to compile. These rows share a few of them, and run without --all-ops.
QUICK = ("lgamma", "digamma", "special.ndtr", "special.xlog1py")
NAN, INF = np.nan, np.inf


def at_infinity(function, above, below):
    """With its limits, where SciPy has none or others."""
    return lambda x: np.where(x == INF, above, np.where(x == -INF, below, function(x)))


def of_one(name, reference, low=-3.0, high=3.0, differs=None, more=()):
    """`differs` says how PyTorch is wrong at the extremes."""
    row = unary(name, analytic(reference), low, high)
    *usual, extreme = row.samples
    return replace(row, samples=[*usual, extreme.unlike_pytorch(differs), *more])


def of_two(name, reference, left, right, number, edges, differs=None):
    """`edges` are values for each side, which meet in all pairs."""
    shapes = (((2, 3), (2, 3)), ((2, 1), (3,)), ((), ()), ((0, 2), (1,)))
    samples = [call(X(*a, **left), X(*b, **right)) for a, b in shapes]
    pairs = call(given([[each] for each in edges[0]]), given(edges[1])).only(FLOATS).unlike_pytorch(differs)
    return Op(name, analytic(reference), [*samples, call(X(3, **left), number), pairs], [MISMATCH])


lgamma = at_infinity(special.gammaln, INF, INF)


def polygamma(n, x):
    return analytic(lambda x: special.polygamma(n, x))(x)


def mvlgamma(x, p):
    return analytic(lambda x: sum(lgamma(x - k / 2) for k in range(p)) + p * (p - 1) / 4 * np.log(np.pi))(x)


def polynomial(name, evaluate):
    """The samples are smooth in x alone, so the degrees are integers or fixed."""

    def reference(x, n):
        return np.where(np.trunc(n) < 0, 0, evaluate(np.maximum(n, 0).astype(int), x))

    x = {"low": -1.2, "high": 1.2}
    samples = [
        call(X(2, 3, **x), X(3, low=-1, high=6, dtype="int64")),
        call(X(**x), 3),
        call(X(0, 2), 2),
        call(given([[-1.0], [0.0], [1.0]], smooth=True), given([0, 1, 2, 5], "int64", smooth=True)).only(FLOATS),
        call(given([-1.0, 0.25, 0.75]), given([[-0.5], [2.7], [7.0]])).only(FLOATS),
    ]
    return Op(f"special.{name}", analytic(reference), samples, [MISMATCH])


def _with_lower(sign):
    return lambda n, x: special.eval_chebyu(n, x) + sign * special.eval_chebyu(n - 1, x)


def _shifted(evaluate):
    return lambda n, x: evaluate(n, 2 * x - 1)


CHEBYSHEV = {"t": special.eval_chebyt, "u": special.eval_chebyu, "v": _with_lower(-1), "w": _with_lower(1)}
POSITIVE, ABOVE_ONE = {"low": 0.3, "high": 5.0}, {"low": 1.5, "high": 5.0}
GAMMA_EDGES = [[0.0, 0.5, 1.0, 40.0, INF, -1.0, NAN]] * 2
BETWEEN_POLES = [call(given([-0.4, -1.5, -2.7], smooth=True)).only(FLOATS)]
NO_LIMITS = "it gives NaN at infinity"
AIRY_EDGES = call(given([-INF, -60.0, -3.0, 200.0, INF, NAN])).only(FLOATS).unlike_pytorch(NO_LIMITS)
TRIGAMMA, NINE_DIGITS = X(2, 3, low=0.5), "it has nine digits"
ORDERS = [(0, X(2, 3, low=0.5)), (2, X(low=0.5)), (5, X(3, low=1.5)), (3, X(0, 2))]


def bessel(name, reference, low):
    """PyTorch has only six digits from 5 to 25, so the samples stay below."""

    def of_exact_values(x):  # an integer is not rounded to float32 first, which would shift the phase
        return np.asarray(reference(x.astype("float64"))).astype(floating(x.dtype))

    return replace(of_one(f"special.bessel_{name}", reference, low, differs=NO_LIMITS), reference=of_exact_values)


ROWS = [
    of_one("lgamma", lgamma, low=0.3, more=BETWEEN_POLES),
    of_one("digamma", special.digamma, low=0.3, more=BETWEEN_POLES),
    Op(
        "polygamma",
        polygamma,
        [*[call(n, x) for n, x in ORDERS], call(1, TRIGAMMA).unlike_pytorch(NINE_DIGITS)],
        [bad(RuntimeError, -1, X(2))],
    ),
    Op(
        "Tensor.polygamma",
        lambda x, n: polygamma(n, x),
        [call(x, n) for n, x in ORDERS],
        [bad(RuntimeError, X(2), -1)],
        takes_out=False,
    ),
    Op(
        "mvlgamma",
        mvlgamma,
        [call(X(2, 3, low=1.5), 3), call(X(low=0.5), 1), call(X(0, 2), 2)],
        [bad(RuntimeError, X(2), 0), bad(RuntimeError, mask(2), 1)],
        dtypes=NUMBERS,
    ),
    of_one("erfinv", special.erfinv, -0.9, 0.9),
    of_one("i0", at_infinity(special.i0, INF, INF), differs=NO_LIMITS),
    of_two("igamma", special.gammainc, POSITIVE, POSITIVE, 1.5, GAMMA_EDGES, "it gives numbers for some NaNs"),
    of_two("igammac", special.gammaincc, POSITIVE, POSITIVE, 1.5, GAMMA_EDGES, "it gives numbers for some NaNs"),
    of_one("special.entr", special.entr, low=0.3),
    of_one("special.erfcx", special.erfcx, low=-1.0),
    of_one("special.ndtr", special.ndtr),
    of_one("special.log_ndtr", special.log_ndtr),
    of_one("special.ndtri", special.ndtri, 0.1, 0.9),
    of_one("special.i0e", special.i0e, low=0.3),
    of_one("special.i1", at_infinity(special.i1, INF, -INF), differs=NO_LIMITS),
    of_one("special.i1e", special.i1e, low=0.3),
    of_one("special.modified_bessel_i0", at_infinity(special.i0, INF, INF), differs=NO_LIMITS),
    of_one("special.modified_bessel_i1", at_infinity(special.i1, INF, -INF), differs=NO_LIMITS),
    of_one("special.modified_bessel_k0", special.k0, low=0.3),
    of_one("special.modified_bessel_k1", special.k1, low=0.3),
    of_one("special.scaled_modified_bessel_k0", special.k0e, low=0.3),
    of_one("special.scaled_modified_bessel_k1", special.k1e, low=0.3),
    bessel("j0", at_infinity(special.j0, 0, 0), -3.0),
    bessel("j1", at_infinity(special.j1, 0, 0), -3.0),
    bessel("y0", at_infinity(special.y0, 0, NAN), 0.3),
    bessel("y1", at_infinity(special.y1, 0, NAN), 0.3),
    of_one("special.spherical_bessel_j0", lambda x: special.spherical_jn(0, abs(x))),
    Op(
        "special.airy_ai",
        analytic(at_infinity(lambda x: special.airy(x)[0], 0, 0)),
        [call(X(2, 3, low=-2.0)), call(X(low=-2.0)), call(X(0, 2)), AIRY_EDGES],  # SciPy gives up far below 0
    ),
    of_two("special.xlog1py", special.xlog1py, {}, {"low": -0.5}, 1.5, [[0.0, 2.0, NAN], [-2.0, -1.0, 0.0, INF, NAN]]),
    of_two("special.zeta", special.zeta, ABOVE_ONE, POSITIVE, 1.5, [[0.5, 1.0, 2.0, 2.5], [-1.5, -1.0, 0.0, 1.0]]),
    *[polynomial(f"chebyshev_polynomial_{kind}", each) for kind, each in CHEBYSHEV.items()],
    *[polynomial(f"shifted_chebyshev_polynomial_{kind}", _shifted(each)) for kind, each in CHEBYSHEV.items()],
    polynomial("legendre_polynomial_p", special.eval_legendre),
    polynomial("hermite_polynomial_h", special.eval_hermite),
    polynomial("hermite_polynomial_he", special.eval_hermitenorm),
    polynomial("laguerre_polynomial_l", special.eval_laguerre),
]
OPS = [replace(row, is_slow=row.name not in QUICK) for row in ROWS]
