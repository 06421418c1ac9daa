"""The gamma, Poisson, binomial, Cauchy, geometric and log-normal samplers against SciPy's distributions."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

import numtensor as torch
from tests.support.distributions import one_in

N = 200_000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def many(value, dtype=torch.float64):
    return torch.full((N,), value, dtype=dtype)


def assert_uniform(levels):
    """Each test has a chance of 1e-5 to fail for a true sampler."""
    assert stats.kstest(levels, "uniform").pvalue > 1e-5
    edges = np.array([0, 1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 1 - 1e-3, 1 - 1e-4, 1])
    assert stats.chisquare(np.histogram(levels, edges)[0], np.diff(edges) * N).pvalue > 1e-5
    pairs = np.histogram2d(levels[::2], levels[1::2], 4, [[0, 1]] * 2)[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 1e-5  # neighbours are independent


def assert_counts_follow(samples, distribution):
    """A count that is spread evenly over its step of the distribution function is uniform."""
    values, places = np.unique(samples.double().numpy(), return_inverse=True)
    assert (values == np.floor(values)).all()
    low, high = distribution.cdf(values - 1)[places], distribution.cdf(values)[places]
    assert (high > low).all()
    assert_uniform(low + (high - low) * np.random.default_rng(0).random(N))


@pytest.mark.parametrize("shape", one_in(4, [0.03, 0.5, 0.999, 1, 2.5, 100, 1e6]))
def test_gamma(shape):
    assert_uniform(stats.gamma(shape).cdf(torch.standard_gamma(many(shape)).numpy()))


@pytest.mark.parametrize("mean", one_in(3, [0.7, 1e-3, 9.99, 10, 14.5, 40, 1e4]))
def test_poisson(mean):
    assert_counts_follow(torch.poisson(many(mean, torch.float32)), stats.poisson(np.float32(mean)))


@pytest.mark.parametrize(
    ("count", "prob"), [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.7), (1e9, 5e-9), (1000, 0.0101), (1e5, 0.99)]
)
def test_binomial(count, prob):
    assert_counts_follow(torch.binomial(many(count), many(prob)), stats.binom(int(count), prob))


@pytest.mark.parametrize(
    ("draw", "variance"),
    [(torch.poisson, 1e18), (torch.standard_gamma, 1e18), (lambda mean: torch.binomial(4 * mean, many(0.25)), 0.75e18)],
    ids=["poisson", "gamma", "binomial"],
)
def test_a_huge_mean_gives_a_normal_distribution(draw, variance):
    """The textbook's test for acceptance has terms of 4e19 here, whose rounding errors exceed their sum."""
    assert_uniform(stats.norm.cdf((draw(many(1e18)).numpy() - 1e18) / math.sqrt(variance)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_cauchy_and_log_normal(dtype):
    assert_uniform(stats.cauchy(2, 3).cdf(many(0, dtype).cauchy_(2, 3).numpy()))
    assert_uniform(stats.lognorm(2, scale=math.e).cdf(many(0, dtype).log_normal_().numpy()))


@pytest.mark.parametrize(("p", "dtype"), [(0.9, torch.uint8), (0.2, torch.float32), (1e-9, torch.int64)], ids=str)
def test_geometric(p, dtype):
    assert_counts_follow(many(0, dtype).geometric_(p), stats.geom(p))


def test_the_ends_of_the_ranges():
    assert torch.poisson(torch.tensor([0, math.inf, 1e30])).equal(torch.tensor([0, math.inf, 1e30]))
    assert torch.binomial(torch.tensor([5, 5, 0]), torch.tensor([0, 1, 0.5])).tolist() == [0, 5, 0]
    assert torch.zeros(2).geometric_(1).tolist() == [1, 1]
    for dtype in torch.float16, torch.float32, torch.float64:
        samples = torch.standard_gamma(torch.tensor([0, 1e-7, math.inf], dtype=dtype))
        assert samples.tolist() == [torch.finfo(dtype).tiny] * 2 + [math.inf]
    assert torch.poisson(many(1e300)).eq(1e300).all()


def test_a_sample_that_would_wrap_round_raises_and_writes_nothing():
    x = torch.zeros(100, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="does not fit uint8"):
        x.geometric_(1e-3)
    assert not x.any()


def quantile_as_function_of_shape(shape, sample):
    level = mpmath.gammainc(shape, 0, sample, regularized=True)

    def quantile(a):
        def miss(logarithm):
            return mpmath.gammainc(a, 0, mpmath.exp(logarithm), regularized=True) - level

        start = mpmath.log(sample)
        return mpmath.exp(mpmath.findroot(miss, (start, start + 1e-9)))

    return quantile


@pytest.mark.parametrize("shape", one_in(3, [0.002, 0.05, 0.4, 3.0, 200.0, 2000.0]))
def test_derivatives_of_a_gamma_sample_keep_its_quantile(shape):
    def draw(a):
        return torch.standard_gamma(a, torch.Generator().manual_seed(1))

    a = torch.tensor(shape, dtype=torch.float64)
    with mpmath.workdps(30):
        want = list(mpmath.diffs(quantile_as_function_of_shape(shape, draw(a).item()), shape, 3))
    backward = forward = draw
    for order in 1, 2, 3:
        backward, forward = torch.func.grad(backward), torch.func.jacfwd(forward, randomness="same")
        assert [backward(a).item(), forward(a).item()] == pytest.approx([float(want[order])] * 2, rel=1e-7, abs=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_gradients_through_gamma_samples_are_unbiased_and_finite(dtype):
    shapes = torch.tensor([1e-3, 0.3, 5.0], dtype=dtype).repeat(20_000, 1).requires_grad_()
    (slopes,) = torch.autograd.grad(torch.standard_gamma(shapes).sum(), shapes, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes.sum(), shapes)
    for estimates, of_the_mean in (slopes, 1), (curvatures, 0):  # the mean is the shape
        assert ((estimates.mean(0) - of_the_mean).abs() < 5 * estimates.std(0) / math.sqrt(20_000)).all()


def test_the_slope_of_a_gamma_sample_is_right_in_both_tails():
    shapes = torch.tensor([0.2, 30.0], dtype=torch.float64).repeat(50_000, 1).requires_grad_()
    samples = torch.standard_gamma(shapes)
    (slopes,) = torch.autograd.grad(samples.sum(), shapes)
    for column in 0, 1:
        for row in samples[:, column].argsort()[[0, -200, -20, -1]].tolist():
            shape = shapes[row, column].item()
            with mpmath.workdps(30):
                want = mpmath.diff(quantile_as_function_of_shape(shape, samples[row, column].item()), shape)
            assert slopes[row, column].item() == pytest.approx(float(want), rel=1e-10, abs=0)


def test_the_parameters_of_cauchy_and_log_normal_can_be_learnt():
    location, scale = (torch.tensor(value, requires_grad=True) for value in (1.0, 2.0))
    for x in torch.zeros(5).cauchy_(location, scale), torch.zeros(5).log_normal_(location, scale).log():
        by_location, by_scale = torch.autograd.grad(x.sum(), (location, scale))
        assert [by_location.item(), by_scale.item()] == pytest.approx([5, ((x - 1) / 2).sum().item()], rel=1e-4)


SAMPLERS = {
    "gamma": torch.standard_gamma,
    "poisson": torch.poisson,
    "binomial": lambda x: torch.binomial(x, torch.tensor(0.4)),
    "cauchy": lambda x: x.clone().cauchy_(),
    "log_normal": lambda x: x.clone().log_normal_(),
    "geometric": lambda x: x.clone().geometric_(0.1),
}


@pytest.mark.parametrize("draw", SAMPLERS.values(), ids=SAMPLERS)
def test_randomness_under_vmap(draw):
    parameters = torch.full((2, 30), 50.0, dtype=torch.float64)
    assert torch.equal(*torch.vmap(draw, randomness="same")(parameters))
    assert not torch.equal(*torch.vmap(draw, randomness="different")(parameters))
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(draw)(parameters)
