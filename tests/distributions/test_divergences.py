"""Each formula for a divergence against the mean of the log-ratio, and the search for a formula."""

import math

import pytest

import numtensor as torch
from numtensor import distributions as d
from numtensor.distributions.kl import _KL_REGISTRY
from tests.support.distributions import named, one_in

N = 20_000
STAND_INS = {
    d.ExponentialFamily: "Wishart@covariance_matrix",
    d.MultivariateNormal: "MultivariateNormal@precision_matrix",
    d.TransformedDistribution: "LogisticNormal",
    d.ContinuousBernoulli: "ContinuousBernoulli",
}


def made(kind, factor):
    """With a batch dim that the other side's broadcasts with."""
    example = named(STAND_INS.get(kind, kind.__name__))
    tensors = [each * factor for each in example.tensors(torch)]
    if kind is d.ContinuousBernoulli:
        tensors = [tensors[0][::2]]
    if kind is d.Uniform:  # one lies in the unit interval and one within a Pareto's support; as q, one covers [0, 1]
        tensors = torch.tensor([[0.1, 2.5], [0.8, 4.0]] if factor == 1 else [[-0.5, 2.7], [1.5, 5.0]]).double()
    return example(torch, tensors)


@pytest.mark.parametrize("pair", one_in(4, _KL_REGISTRY, lambda pair: "-".join(kind.__name__ for kind in pair)))
def test_formula(pair, monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", False)
    torch.manual_seed(0)
    p, q = made(pair[0], 1), made(pair[1], 0.8)
    got = d.kl_divergence(p, q)
    samples = p.expand(got.shape).sample((N,))
    ratios = p.log_prob(samples) - q.log_prob(samples)
    leaves_support = ~q.support.check(samples).all(0)
    if pair == (d.Poisson, d.Binomial):  # more than 30 events at the rate 0.7 are possible, but too rare to be seen
        leaves_support[0] = True
    elif pair[0] in (d.Normal, d.Laplace, d.Gumbel, d.Pareto, d.Gamma, d.Exponential) and pair[1] is d.Uniform:
        leaves_support[:] = True
    assert got.isinf().tolist() == leaves_support.expand(got.shape).tolist()
    is_near = (ratios.mean(0) - got).abs() <= 5 * ratios.std(0) / math.sqrt(N) + 1e-12
    assert (is_near | leaves_support).all()


def test_impossible_outcomes():
    sure, even = d.Categorical(torch.tensor([1.0, 0.0])), d.Categorical(torch.ones(2))
    assert d.kl_divergence(sure, even).item() == pytest.approx(math.log(2))
    assert d.kl_divergence(even, sure) == math.inf and d.kl_divergence(sure, sure) == 0
    assert d.kl_divergence(d.Bernoulli(0.5), d.Bernoulli(1.0)) == math.inf
    assert d.kl_divergence(d.Bernoulli(logits=0.0), d.Bernoulli(logits=400.0)).item() == pytest.approx(
        200 - math.log(2)
    )
    assert d.kl_divergence(d.Binomial(3, 0.5), d.Binomial(2, 0.5)) == math.inf


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (d.Normal(0.0, 1.0), d.Poisson(1.0)),
        lambda: (d.Cauchy(0.0, 1.0), d.Normal(0.0, 1.0)),
        lambda: [d.TransformedDistribution(d.Normal(0.0, 1.0), d.AffineTransform(loc, 1)) for loc in (0, 1)],
        lambda: (d.Binomial(2, 0.5), d.Binomial(3, 0.5)),
        lambda: [d.TransformedDistribution(d.Normal(loc, 1.0), d.AbsTransform()) for loc in (-1.0, 1.0)],
    ],
)
def test_a_pair_with_no_formula_raises(pair):
    with pytest.raises(NotImplementedError, match="no formula"):
        d.kl_divergence(*pair())


def test_the_most_specific_formula_serves(monkeypatch):
    class Own(d.Normal):
        pass

    monkeypatch.setattr(d.kl.dispatch, "_KL_REGISTRY", dict(_KL_REGISTRY))
    own, plain = Own(0.0, 1.0), d.Normal(0.0, 1.0)
    assert d.kl_divergence(own, plain) == 0
    d.register_kl(Own, d.Normal)(lambda p, q: "first")
    d.register_kl(d.Normal, Own)(lambda p, q: "second")
    assert (d.kl_divergence(own, plain), d.kl_divergence(plain, own)) == ("first", "second")
    with pytest.warns(RuntimeWarning, match=r"register_kl\(Own, Own\)"):
        assert d.kl_divergence(own, own) == "first"
    d.register_kl(Own, Own)(lambda p, q: "both")
    assert d.kl_divergence(own, own) == "both"
