"""Densities and moments against SciPy or quadrature, samplers against those, and the checks of arguments."""

import copy
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import numtensor as torch
from numtensor import distributions as d
from tests.support.distributions import CONTINUOUS, COUNTS, FAMILIES, OF_ARRAYS, named, one_in

N = 20_000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def doubles(*values):
    return [torch.tensor(each, dtype=torch.float64) for each in values]


def assert_close(got, want, tolerance=1e-10):
    np.testing.assert_allclose(got.numpy(force=True), want, tolerance, 1e-13)


def if_defined(read):
    try:
        return read()
    except NotImplementedError:
        return None


def assert_mean_is(samples, want):
    """Within five standard errors."""
    assert ((samples.mean(0) - want).abs() <= 5 * samples.std(0) / math.sqrt(len(samples)) + 1e-12).all()


def test_every_family_has_an_example():
    classes = {getattr(d, name) for name in d.__all__ if isinstance(getattr(d, name), type)}
    families = {each for each in classes if issubclass(each, d.Distribution)} - {d.Distribution, d.ExponentialFamily}
    assert families == {type(each(torch)) for each in FAMILIES}


@pytest.mark.parametrize("example", [each for each in CONTINUOUS + COUNTS if each.reference], ids=str)
def test_numbers_against_scipy(example):
    ours, theirs = example(torch), example.in_scipy()
    levels = np.array([[0.001], [0.3], [0.5], [0.98]])
    values = theirs.ppf(levels)
    assert_close(ours.log_prob(*doubles(values)), (theirs.logpmf if example in COUNTS else theirs.logpdf)(values))
    if example.name != "VonMises":  # whose moments are circular
        is_finite = np.isfinite(theirs.mean())
        assert_close(ours.mean[torch.tensor(is_finite)], theirs.mean()[is_finite])
        assert_close(ours.variance[torch.tensor(is_finite)], theirs.var()[is_finite], 1e-8)
    if (entropy := if_defined(ours.entropy)) is not None:
        assert_close(entropy, theirs.entropy())
    if (probabilities := if_defined(lambda: ours.cdf(*doubles(values)))) is not None:
        assert_close(probabilities, theirs.cdf(values))
    if (quantiles := if_defined(lambda: ours.icdf(*doubles(levels)))) is not None:
        assert_close(quantiles, values)


@pytest.mark.parametrize("example", [each for each in OF_ARRAYS if each.reference], ids=str)
def test_arrays_against_scipy(example):
    ours, theirs = example(torch), example.in_scipy()
    values = ours.sample((3,))
    log_prob = theirs.logpmf if ours.support.is_discrete else theirs.logpdf
    assert_close(ours.log_prob(values), [log_prob(each) for each in values.numpy()])
    assert_close(ours.entropy(), theirs.entropy())


@pytest.mark.parametrize("example", one_in(3, CONTINUOUS))
def test_samples_follow_the_distribution_function(example):
    ours = example(torch)
    samples = ours.sample((N,))
    levels = example.in_scipy().cdf(samples.numpy()) if example.reference else if_defined(lambda: ours.cdf(samples))
    if levels is None:  # a relaxed Bernoulli sample is the sigmoid of a logistic one
        levels = (samples.logit() * ours.temperature - ours.logits).sigmoid()
    columns = np.asarray(levels).T
    assert min(stats.kstest(column, "uniform").pvalue for column in columns) > 1e-5
    assert stats.pearsonr(*columns[:2]).pvalue > 1e-5  # the batch's members are independent


@pytest.mark.parametrize("example", [each for each in CONTINUOUS if not each.reference], ids=str)
def test_the_density_is_the_slope_of_the_distribution_function(example):
    ours = example(torch)
    values = ours.sample((5,)).requires_grad_()
    if (levels := if_defined(lambda: ours.cdf(values))) is None:
        levels = (values.logit() * ours.temperature - ours.logits).sigmoid()
    assert_close(torch.autograd.grad(levels.sum(), values)[0], ours.log_prob(values).exp().numpy(force=True), 1e-8)


@pytest.mark.parametrize("example", COUNTS, ids=str)
def test_counts_come_as_often_as_their_masses_say(example):
    ours = example(torch)
    samples = ours.sample((N,))
    outcomes = torch.arange(samples.max().item() + 1).reshape(-1, *(1,) * len(ours.batch_shape))
    expected = ours.log_prob(outcomes).exp().numpy() * N
    seen = (samples.unsqueeze(1) == outcomes).sum(0).numpy()
    assert (stats.poisson(expected).cdf(seen) > 1e-7).all() and (stats.poisson(expected).sf(seen - 1) > 1e-7).all()


@pytest.mark.parametrize("example", one_in(2, OF_ARRAYS))
def test_samples_of_arrays_fit_the_density_and_the_moments(example):
    ours = example(torch)
    samples = ours.sample((N,))
    # The ratio to the density of a neighbouring distribution has the mean 1.
    neighbour = example(torch, [each * 0.9 + 0.1 * each.tanh() for each in example.tensors(torch)])
    assert_mean_is((neighbour.log_prob(samples) - ours.log_prob(samples)).exp(), 1)
    if if_defined(lambda: ours.mean) is not None:
        assert_mean_is(samples, ours.mean)
        assert_mean_is((samples - ours.mean).square(), ours.variance)
    if (entropy := if_defined(ours.entropy)) is not None:
        assert_mean_is(-ours.log_prob(samples), entropy)


def test_lkj_is_uniform_over_correlation_matrices_at_concentration_1():
    """The 3 by 3 ones have the volume pi^2 / 2, and the map from a factor has the Jacobian L[1, 1]."""
    lkj = d.LKJCholesky(3, *doubles(1.0))
    factors = lkj.sample((4,))
    assert_close(lkj.log_prob(factors).exp() / factors[:, 1, 1], 2 / math.pi**2)


@pytest.mark.parametrize("example", one_in(4, FAMILIES))
def test_shapes_expansion_and_copies(example):
    ours = example(torch, example.tensors(torch, "float32"))
    wide = ours.expand((2, *ours.batch_shape))
    samples = wide.sample((3,))
    assert type(wide) is type(ours) and samples.shape == (3, 2, *ours.batch_shape, *ours.event_shape)
    assert samples.dtype == (torch.int64 if isinstance(ours, d.Categorical) else torch.float32)
    assert ours.sample((0,)).shape == (0, *ours.batch_shape, *ours.event_shape)
    want = ours.log_prob(samples)
    assert want.shape == (3, *wide.batch_shape) and want.dtype == torch.float32 and want.isfinite().all()
    for each in wide, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        torch.testing.assert_close(each.log_prob(samples), want)
    assert repr(ours).startswith(type(ours).__name__)


@pytest.mark.parametrize(
    "make",
    [
        lambda: d.Beta(1e-4, 1e-4),
        lambda: d.Dirichlet(torch.full((2,), 1e-4)),
        lambda: d.Gamma(1e-4, 1e4),
        lambda: d.Kumaraswamy(0.01, 0.01),
        lambda: d.RelaxedBernoulli(0.01, 0.5),
        lambda: d.RelaxedOneHotCategorical(0.01, torch.ones(3)),
        lambda: d.Uniform(1e7, 1e7 + 2),
        lambda: d.VonMises(0.0, 1e30),
        lambda: d.Wishart(2.01, torch.eye(3)),
        lambda: d.LKJCholesky(3, 1e-3),
        lambda: d.ContinuousBernoulli(logits=torch.tensor([-1e4, 1e4])),
    ],
)
def test_samples_at_extreme_parameters_have_a_finite_density(make):
    ours = make()
    assert ours.log_prob(ours.sample((1000,))).isfinite().all()


def test_tiny_concentrations_choose_a_corner_fairly():
    """The gamma samples behind these underflow even in float64."""
    for samples in d.Beta(1e-6, 3e-6).sample((N,)), d.Dirichlet(torch.tensor([1e-6, 3e-6])).sample((N,))[:, 0]:
        assert_mean_is(samples, 0.25)
        assert ((samples < 0.01) | (samples > 0.99)).float().mean() > 0.99


def test_large_counts_in_float32():
    count = torch.tensor(5e6)
    assert_close(d.Poisson(5e6).log_prob(count), stats.poisson(5e6).logpmf(5e6), 1e-6)
    assert_close(d.Binomial(1e7, 0.5).log_prob(count), stats.binom(10**7, 0.5).logpmf(5e6), 1e-6)
    assert_close(d.Binomial(1e9, 1e-9).log_prob(torch.tensor(1.0)), -1, 1e-5)
    assert d.Multinomial(10**12, torch.ones(5, dtype=torch.float64)).sample().sum() == 10**12


def test_outcomes_that_are_certain_or_impossible():
    logits = torch.tensor([-math.inf, 0.0], requires_grad=True)
    masked = d.Categorical(logits=logits)
    assert masked.entropy() == 0 and masked.sample((50,)).all()
    assert torch.autograd.grad(masked.entropy(), logits)[0].tolist() == [0, 0]
    assert d.Bernoulli(logits=-math.inf).log_prob(torch.tensor([0.0, 1.0])).tolist() == [0, -math.inf]
    assert d.Poisson(0.0).log_prob(torch.tensor([0.0, 1.0])).tolist() == [0, -math.inf]
    assert d.NegativeBinomial(0, 0.5).log_prob(torch.tensor([0.0, 1.0])).tolist() == [0, -math.inf]
    assert d.Geometric(1.0).sample() == 0 and d.Geometric(1.0).entropy() == 0
    assert d.Multinomial(4, torch.tensor([0.0, 0.0, 1.0])).sample().tolist() == [0, 0, 4]


def test_bernoulli_takes_soft_targets_and_has_a_slope_by_its_value():
    logits, value = torch.tensor(2.0), torch.tensor(1.0)
    soft = d.Bernoulli(logits=logits, validate_args=False).log_prob(value / 4)
    assert_close(soft, 0.5 - math.log1p(math.exp(2)), 1e-6)
    log_prob = d.Bernoulli(logits=logits).log_prob
    for slope in torch.func.grad(log_prob), torch.func.jacfwd(log_prob):
        assert_close(slope(value), 2, 1e-6)
    assert_close(torch.func.grad(lambda x: torch.vmap(log_prob)(x).sum())(value[None]), [2], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("example", CONTINUOUS + COUNTS, ids=str)
def test_16_bit_parameters(example, dtype):
    ours = example(torch, example.tensors(torch, dtype))
    samples = ours.sample((5,))
    assert samples.dtype in (getattr(torch, dtype), torch.int64)
    assert ours.log_prob(samples).dtype == getattr(torch, dtype) and not ours.log_prob(samples).isnan().any()


def test_integer_parameters_count_as_floats():
    assert d.Binomial(torch.tensor(10), 0.25).mean == 2.5
    assert d.Normal(torch.tensor(0), 1.5).sample().dtype == torch.float32


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: d.Normal(0.0, torch.tensor([1.0, -2.0])), r"Normal: the parameter scale must satisfy GreaterThan\("),
        (lambda: d.Normal(math.nan, 1.0), "parameter loc"),
        (lambda: d.Normal([0.0], 1.0), "tensors or numbers"),
        (lambda: d.Uniform(1.0, 1.0), "parameter low"),
        (lambda: d.LogNormal(0.0, 0.0), "LogNormal: the parameter scale"),
        (lambda: d.Bernoulli(), "exactly one of probs or logits"),
        (lambda: d.Geometric(0.0), "parameter probs"),
        (lambda: d.Categorical(-torch.ones(2)), "parameter probs"),
        (lambda: d.OneHotCategorical(torch.zeros(2)), "parameter probs"),
        (lambda: d.Categorical(torch.tensor(1.0)), "at least 1 dims"),
        (lambda: d.RelaxedBernoulli(0.0, 0.5), "parameter temperature"),
        (lambda: d.MultivariateNormal(torch.zeros(2), torch.ones(2, 2) - 2 * torch.eye(2)), "PositiveDefinite"),
        (lambda: d.MultivariateNormal(torch.zeros(2), torch.ones(2, 2).tril()), "PositiveDefinite"),
        (lambda: d.MultivariateNormal(torch.zeros(2), torch.eye(3)), "does not fit"),
        (lambda: d.Wishart(1.5, torch.eye(3)), "parameter df"),
        (lambda: d.Independent(d.Normal(0.0, 1.0), 1), "batch shape"),
        (lambda: d.MixtureSameFamily(d.Categorical(torch.ones(2)), d.Normal(torch.ones(3), 1.0)), "do not fit"),
        (lambda: d.Exponential(1.0).log_prob(torch.tensor(-1.0)), "the value must satisfy"),
        (lambda: d.Poisson(1.0).log_prob(torch.tensor(0.5)), "the value must satisfy"),
        (lambda: d.Normal(0.0, 1.0).log_prob(0.5), "must be a tensor"),
        (lambda: d.Normal(torch.zeros(2), 1.0).log_prob(torch.zeros(3)), "does not fit"),
        (lambda: d.Dirichlet(torch.ones(2)).log_prob(torch.ones(1)), "does not fit"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_validation_can_be_switched_off(monkeypatch):
    assert d.Normal(0.0, -1.0, validate_args=False).expand((2,)).log_prob(torch.tensor(0.0)).isnan().all()
    monkeypatch.setattr(d.Distribution, "_validate_args", True)  # to restore it
    d.Distribution.set_default_validate_args(False)
    assert d.HalfNormal(1.0).log_prob(torch.tensor(-1.0)) == -math.inf
    with pytest.raises(ValueError, match="scale"):
        d.Normal(0.0, -1.0, validate_args=True)


def test_a_subclass_with_a_constructor_of_its_own_must_define_expand():
    class Standard(d.Normal):
        def __init__(self):
            super().__init__(0.0, 1.0)

    class Expandable(Standard):
        def expand(self, batch_shape, _instance=None):
            return super().expand(batch_shape, self._get_checked_instance(Expandable, _instance))

    with pytest.raises(NotImplementedError, match="must define expand"):
        Standard().expand((2,))
    wide = Expandable().expand((2,))
    assert type(wide) is Expandable and wide.scale.tolist() == [1, 1]


@pytest.mark.parametrize("name", ["Normal", "Gamma", "Exponential", "Bernoulli", "Wishart@covariance_matrix"])
def test_the_log_normaliser_gives_the_entropy(name):
    ours = named(name)(torch)
    assert_close(d.ExponentialFamily.entropy(ours), ours.entropy().numpy())


def test_a_star_import_takes_no_common_names():
    assert {"transforms", "utils", "constraints"}.isdisjoint(d.__all__)
    assert d.normal.Normal is d.Normal and d.transforms.Transform is d.Transform
