"""Where a function is smooth its derivatives are finite and right, at zeros and far in the tails too."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import numtensor as torch
from numtensor import func

both_modes = pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
both_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def derivatives(jacobian, function, x, orders=3):
    for _ in range(orders):
        function = jacobian(function)
        yield function(x).numpy()


def derivative_of_product(values, order, count):
    """Of the product of the first `count` values: the product of the others, or 0 if a place repeats."""
    result = np.zeros((len(values),) * order)
    for places in itertools.permutations(range(count), order):
        result[places] = math.prod(value for place, value in enumerate(values[:count]) if place not in places)
    return result


@both_modes
@pytest.mark.parametrize("values", [[2, 0, 3, 5], [0, 2, 0, 5], [0, 0, 7, 0], [0, 0, 0, 0]], ids=str)
def test_products_at_zeros(jacobian, values):
    x = torch.tensor(values, dtype=torch.float64)
    for order, got in enumerate(derivatives(jacobian, torch.prod, x), 1):
        np.testing.assert_array_equal(got, derivative_of_product(values, order, 4))
    for order, got in enumerate(derivatives(jacobian, lambda x: x.cumprod(0), x), 1):
        np.testing.assert_array_equal(got, [derivative_of_product(values, order, count) for count in (1, 2, 3, 4)])


@both_modes
@both_floats
@pytest.mark.parametrize("at", [0.0, 1e-30, -1e-8, 1e-3, 0.3, 0.5, 0.8, 1.0, -7.3])
def test_sinc(jacobian, dtype, at):
    x = torch.tensor(at, dtype=dtype)
    with mpmath.workdps(60):
        want = [float(mpmath.diff(mpmath.sincpi, mpmath.mpf(x.item()), order)) for order in (1, 2, 3, 4)]
    eps = torch.finfo(dtype).eps
    assert list(derivatives(jacobian, torch.sinc, x, 4)) == pytest.approx(want, rel=64 * eps, abs=1e-40)


def sigmoid_derivatives(at):
    """From order 0, in forms that do not cancel."""
    with mpmath.workdps(60):
        up, down = 1 / (1 + mpmath.exp(-at)), 1 / (1 + mpmath.exp(at))
        return [float(each) for each in (up, up * down, up * down * (down - up), up * down * (1 - 6 * up * down))]


@both_modes
@both_floats
@pytest.mark.parametrize("at", [-1e30, -800, -80, -30, 30, 80, 800, 1e30])
def test_tails(jacobian, dtype, at):
    x, want, info = torch.tensor(at, dtype=dtype), sigmoid_derivatives(at), torch.finfo(dtype)
    close = {"rel": 32 * info.eps, "abs": info.tiny}
    assert list(derivatives(jacobian, torch.sigmoid, x)) == pytest.approx(want[1:], **close)
    for function in (lambda x: torch.logaddexp(x, x.new_zeros(())), lambda x: torch.logaddexp(x.new_zeros(()), x)):
        assert list(derivatives(jacobian, function, x)) == pytest.approx(want[:3], **close)


@both_modes
def test_logaddexp_and_logsumexp_with_an_impossible_term(jacobian):
    x = torch.tensor([-math.inf, 2.0], dtype=torch.float64)
    for function in (lambda x: torch.logaddexp(x[0], x[1]), lambda x: x.logsumexp(0)):
        first, second = derivatives(jacobian, function, x, 2)
        assert (first.tolist(), second.tolist()) == ([0, 1], [[0, 0], [0, 0]])


@both_modes
@pytest.mark.parametrize("exponent", range(7))
def test_whole_powers_at_zero(jacobian, exponent):
    zero = torch.zeros((), dtype=torch.float64)
    want = [math.factorial(order) * (order == exponent) for order in (1, 2, 3)]
    for power in (exponent, torch.tensor(exponent, dtype=torch.float64)):
        assert list(derivatives(jacobian, lambda x, power=power: x**power, zero)) == want


@both_modes
@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_det_at_singular_matrices(jacobian, rank):
    rng = np.random.default_rng(rank)
    x = torch.tensor(rng.integers(1, 5, (3, rank)) @ rng.integers(1, 5, (rank, 3)), dtype=torch.float64)

    def expansion(a):
        return sum(a[0, i] * (a[1, j] * a[2, k] - a[1, k] * a[2, j]) for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)))

    for got, want in zip(derivatives(jacobian, torch.det, x), derivatives(jacobian, expansion, x)):
        np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize(
    ("function", "values", "want"),
    [
        (torch.abs, [0.0], [0]),
        (torch.relu, [0.0], [0]),
        (torch.amax, [3.0, 1.0, 3.0], [0.5, 0, 0.5]),
        (torch.min, [1.0, 1.0, 3.0], [0.5, 0.5, 0]),
        (lambda x: x.max(0).values, [3.0, 1.0, 3.0], [1, 0, 0]),
        (lambda x: torch.maximum(x[0], x[1]), [2.0, 2.0], [0.5, 0.5]),
        (lambda x: x.clamp(1, 2), [1.0, 2.0], [1, 1]),
        (torch.norm, [0.0, 0.0], [0, 0]),
        (torch.std, [2.0, 2.0], [0, 0]),
        (lambda x: torch.xlogy(x[0], x[1]), [0.0, 0.0], [0, 0]),
    ],
)
@both_modes
def test_gradients_at_kinks(jacobian, function, values, want):
    assert jacobian(lambda x: function(x).sum())(torch.tensor(values)).tolist() == want
