"""The special functions and their derivatives against mpmath, in units of the last place."""

import itertools
import math

import numpy as np
import pytest
from mpmath import mp, mpf

import numtensor as torch
from tests.support.special_functions import BITS, FUNCTIONS, derivative, worst_error

KINDS = [np.float32, np.float64]
MOST_ULP = 8  # docs/special.md states it
BY_NAME = {each.name: each for each in FUNCTIONS}
QUICK = ("gammaln", "digamma", "ndtr", "xlog1py")  # the op table compiles their kernels anyway


def each_of(names):
    return [pytest.param(BY_NAME[name], id=name, marks=() if name in QUICK else pytest.mark.slow) for name in names]


def computed(function, arguments):
    op = getattr(torch.special, function.name)
    if function.name == "polygamma":
        return np.stack([op(int(n), torch.tensor(x)).numpy() for n, x in arguments.T])
    return op(*map(torch.tensor, arguments)).numpy()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function", each_of(BY_NAME))
def test_values_are_within_a_few_ulp(function, kind, slow):
    is_dear = function.name.startswith("gammainc")  # for mpmath
    arguments = function.drawn(kind, 40 if slow and not is_dear else 8)
    error, where = worst_error(computed(function, arguments), arguments, function.exact, function.envelope)
    assert error <= MOST_ULP, where


def test_an_error_of_a_few_ulp_is_seen():
    arguments = np.array([[0.5, 2.5]])
    results = np.exp(arguments[0]) * (1 + 20 * np.finfo(float).eps)
    assert worst_error(results, arguments, mp.exp)[0] > MOST_ULP


# Points in the tails and near 0 are where the textbook formulas for the derivatives cancel.
SMALL_AND_LARGE = [1e-3, 0.7, 3.3, 9.0, 60.0]
BOTH_SIDES = [-9.0, -1e-3, *SMALL_AND_LARGE]
POINTS = {
    **dict.fromkeys(("gammaln", "digamma"), (-2.3, *SMALL_AND_LARGE, 1e9)),
    **dict.fromkeys(("i0", "i1", "bessel_j0", "bessel_j1", "spherical_bessel_j0", "airy_ai"), BOTH_SIDES),
    **dict.fromkeys(("i0e", "i1e", "erfcx"), (*BOTH_SIDES, 1e6)),
    **dict.fromkeys(("entr", "bessel_y0", "bessel_y1", "modified_bessel_k0", "modified_bessel_k1"), SMALL_AND_LARGE),
    **dict.fromkeys(("scaled_modified_bessel_k0", "scaled_modified_bessel_k1"), (*SMALL_AND_LARGE, 1e6)),
    "ndtr": [-30.0, -3.3, 1e-3, 0.7, 4.0],
    "log_ndtr": [-1e6, -60.0, -3.3, -0.7, 0.3, 9.0],
    "erfinv": [-0.7, 1e-3, 0.999],
    "ndtri": [1e-30, 0.2, 0.999],
    "xlog1py": [(0.7, -0.5), (-2.0, 1e-9)],
    "zeta": [(1.01, 0.7), (2.5, 30.0), (9.0, 0.3)],
    "gammainc": [(1e-3, 0.2), (0.7, 1e-9), (3.3, 2.0), (60.0, 70.0)],
    "gammaincc": [(0.7, 60.0)],
}


def differentiated(op, point, places):
    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in point]
    y = op(*inputs)
    for place in places:
        if not y.requires_grad:
            return 0.0
        (y,) = torch.autograd.grad(y, inputs[place], create_graph=True, materialize_grads=True)
    return y.item()


@pytest.mark.parametrize("function", each_of(POINTS))
def test_derivatives_keep_their_digits(function):
    op = getattr(torch.special, function.name)
    for point in (np.atleast_1d(each).tolist() for each in POINTS[function.name]):
        places = range(len(point))
        for order in (1, 2, 3):
            for by in itertools.combinations_with_replacement(places, order):
                with mp.workprec(BITS):
                    exact = derivative(function.exact, list(map(mpf, point)), list(map(by.count, places)))
                rounding = 1e-30 if function.name == "xlog1py" else 0  # of the differences, where the truth is 0
                assert differentiated(op, point, by) == pytest.approx(float(exact), 1e-12, rounding), (point, by)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BY_NAME if "polynomial" in name])
def test_derivatives_of_polynomials_also_at_the_ends(name):
    function, op = BY_NAME[name], getattr(torch.special, name)
    for x, n, order in itertools.product((-1.0, 0.3, 1.0, 2.5), (4, 31), (1, 2, 4)):
        with mp.workprec(BITS):
            exact = derivative(lambda x, n=n: function.exact(x, n), [mpf(x)], [order])
        assert differentiated(lambda x, n=n: op(x, n), [x], [0] * order) == pytest.approx(float(exact), rel=1e-14)


@pytest.mark.slow
def test_elementwise_takes_the_gamma_functions_of_math():
    @torch.elementwise
    def function(x):
        return math.gamma(x) + 2 * math.lgamma(x)

    def exact(x):
        return mp.gamma(x) + 2 * mp.loggamma(x).real

    for dtype, tolerance in ((torch.float32, 1e-5), (torch.float64, 1e-13)):
        x = torch.tensor([-2.25, 0.25, 7.5], dtype=dtype, requires_grad=True)
        y = function(x)
        for order in range(4):
            assert y.tolist() == pytest.approx([float(mp.diff(exact, each, order)) for each in x.tolist()], tolerance)
            (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)


def test_airy_ai_keeps_its_phase_far_below_zero():
    x = -torch.logspace(9.01, 30.9, 60, dtype=torch.float64).requires_grad_()
    values = torch.special.airy_ai(x)
    (slopes,) = torch.autograd.grad(values.sum(), x)
    with mp.workprec(300):
        for point, value, slope in zip(x.tolist(), values.tolist(), slopes.tolist()):
            assert abs(value - mp.airyai(point)) < 2e-15 * (-point) ** -0.25
            assert abs(slope - mp.airyai(point, 1)) < 2e-15 * (-point) ** 0.25
    assert torch.special.airy_ai(torch.tensor([-1e32, -1e300], dtype=torch.float64)).isnan().all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("sinc", mp.sincpi),
        pytest.param("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), marks=pytest.mark.slow),
        pytest.param("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), marks=pytest.mark.slow),
    ],
)
def test_slopes_on_vectors_keep_their_digits_where_the_closed_form_cancels(name, exact, kind):
    points = np.array([1e-9, -1e-3, 0.3, 0.49, -0.51, 1.0, 2.2, -7.9, 3000.25, 3e7, -4e7, 1e12], kind)
    x = torch.tensor(points, requires_grad=True)
    y = getattr(torch.special, name)(x)
    (slopes,) = torch.autograd.grad(y.sum(), x)
    with mp.workdps(60):
        values = [float(exact(mp.mpf(float(each)))) for each in points]
        wanted = [float(mp.diff(exact, mp.mpf(float(each)))) for each in points]
    np.testing.assert_allclose(y.detach(), values, rtol=8 * np.finfo(kind).eps)
    np.testing.assert_allclose(slopes, wanted, rtol=16 * np.finfo(kind).eps)
