"""An example of each family of distributions and of each transform, which either library can build."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats


@dataclass(frozen=True)
class Example:
    """`make(distributions, *tensors)` builds it from tensors of `parameters`. `reference` builds SciPy's."""

    name: str
    make: Callable
    parameters: tuple
    reference: Callable | None = None

    def __str__(self):
        return self.name

    def tensors(self, lib, dtype="float64", **options):
        return [lib.tensor(each, dtype=getattr(lib, dtype), **options) for each in self.parameters]

    def __call__(self, lib, tensors=None):
        return self.make(lib.distributions, *(self.tensors(lib) if tensors is None else tensors))

    def in_scipy(self):
        return self.reference(*map(np.array, self.parameters))


def family(name, reference=None, **arguments):
    """Lists become tensors, and other arguments are passed as they are."""
    lists = {key: value for key, value in arguments.items() if isinstance(value, list)}

    def make(d, *tensors):
        return getattr(d, name.partition("@")[0])(**arguments | dict(zip(lists, tensors)))

    return Example(name, make, tuple(lists.values()), reference)


LOC, SCALE, SHAPE, CHANCE = [0.3, -1.2], [0.7, 2.0], [0.6, 4.5], [0.25, 0.9]
WEIGHTS = [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]
VECTOR = [0.5, -1.0, 2.0]
FACTOR = [[1.0, 0.0, 0.0], [0.4, 0.8, 0.0], [-0.3, 0.5, 1.5]]
MATRIX = (np.array(FACTOR) @ np.array(FACTOR).T).tolist()


def of_matrix(name, form, reference, first):
    """Only symmetric matrices, or triangular ones, are valid, so only such directions have a derivative."""

    def make(d, a, matrix):
        return getattr(d, name)(a, **{form: matrix.tril() if form == "scale_tril" else (matrix + matrix.mT) / 2})

    return Example(f"{name}@{form}", make, (first, FACTOR if form == "scale_tril" else MATRIX), reference)


CONTINUOUS = [
    family("Normal", stats.norm, loc=LOC, scale=SCALE),
    family("Laplace", stats.laplace, loc=LOC, scale=SCALE),
    family("Cauchy", stats.cauchy, loc=LOC, scale=SCALE),
    family("Gumbel", stats.gumbel_r, loc=LOC, scale=SCALE),
    family("StudentT", stats.t, df=[2.5, 30.0], loc=LOC, scale=SCALE),
    family("Uniform", lambda a, b: stats.uniform(a, b - a), low=[0.1, -1.0], high=[0.8, 3.0]),
    family("VonMises", lambda loc, k: stats.vonmises(k, loc), loc=[0.0, 0.0], concentration=[0.4, 50.0]),
    family("Exponential", lambda rate: stats.expon(0, 1 / rate), rate=SCALE),
    family("Gamma", lambda a, rate: stats.gamma(a, 0, 1 / rate), concentration=SHAPE, rate=SCALE),
    family("Chi2", stats.chi2, df=SHAPE),
    family("InverseGamma", lambda a, rate: stats.invgamma(a, 0, rate), concentration=[2.5, 9.0], rate=SCALE),
    family("FisherSnedecor", stats.f, df1=SHAPE, df2=[5.0, 20.0]),
    family("Beta", stats.beta, concentration1=SHAPE, concentration0=SCALE),
    family("LogNormal", lambda loc, s: stats.lognorm(s, 0, np.exp(loc)), loc=LOC, scale=[0.7, 0.2]),
    family("HalfNormal", lambda s: stats.halfnorm(0, s), scale=SCALE),
    family("HalfCauchy", lambda s: stats.halfcauchy(0, s), scale=SCALE),
    family("Pareto", lambda s, alpha: stats.pareto(alpha, 0, s), scale=SCALE, alpha=[2.5, 9.0]),
    family("Weibull", lambda s, k: stats.weibull_min(k, 0, s), scale=SCALE, concentration=SHAPE),
    family(
        "GeneralizedPareto",
        lambda loc, s, k: stats.genpareto(k, loc, s),
        loc=[0.3],
        scale=[0.7],
        concentration=[-0.4, 0.0, 0.2],
    ),
    family("ContinuousBernoulli@logits", lambda t: stats.truncexpon(-t, 0, -1 / t), logits=[-0.05, -1.5, -9.0]),
    family("ContinuousBernoulli", probs=[0.25, 0.5, 0.6, 0.99]),
    family("Kumaraswamy", concentration1=SHAPE, concentration0=SCALE),
    family("RelaxedBernoulli", temperature=[0.7], probs=CHANCE),
    Example(
        "TransformedDistribution",
        lambda d, loc, s: d.TransformedDistribution(
            d.Exponential(s[0]), [d.AffineTransform(loc, -s), d.ExpTransform()]
        ),
        (LOC, SCALE),
    ),
    Example(
        "MixtureSameFamily",
        lambda d, weights, loc: d.MixtureSameFamily(d.Categorical(weights), d.Normal(loc, 0.5)),
        (WEIGHTS, [VECTOR, VECTOR[::-1]]),
    ),
]
COUNTS = [
    family("Bernoulli", stats.bernoulli, probs=CHANCE),
    family("Bernoulli@logits", lambda t: stats.bernoulli(special.expit(t)), logits=LOC),
    family("Binomial", lambda p: stats.binom(30, p), total_count=30, probs=CHANCE),
    family("Binomial@logits", lambda t: stats.binom(4, special.expit(t)), total_count=4, logits=LOC),
    family("NegativeBinomial", lambda n, p: stats.nbinom(n, 1 - p), total_count=SHAPE, probs=CHANCE),
    family("Geometric", lambda p: stats.geom(p, -1), probs=CHANCE),
    family("Geometric@logits", lambda t: stats.geom(special.expit(t), -1), logits=LOC),
    family("Poisson", stats.poisson, rate=[0.7, 25.0]),
    family("Categorical", probs=WEIGHTS),
    family("Categorical@logits", logits=VECTOR),
]
OF_ARRAYS = [
    family("OneHotCategorical", lambda p: stats.multinomial(1, p), probs=WEIGHTS[0]),
    family("OneHotCategoricalStraightThrough", logits=WEIGHTS),
    family("Multinomial", lambda p: stats.multinomial(7, p), total_count=7, probs=WEIGHTS[0]),
    family("Multinomial@logits", total_count=3, logits=WEIGHTS),
    family("Dirichlet", stats.dirichlet, concentration=[0.6, 2.0, 4.5]),
    family("LogisticNormal", loc=WEIGHTS, scale=[0.8]),
    family("RelaxedOneHotCategorical", temperature=[0.7], probs=WEIGHTS),
    of_matrix("MultivariateNormal", "covariance_matrix", stats.multivariate_normal, VECTOR),
    of_matrix("MultivariateNormal", "precision_matrix", None, WEIGHTS),
    of_matrix("MultivariateNormal", "scale_tril", lambda m, f: stats.multivariate_normal(m, f @ f.T), VECTOR),
    family(
        "LowRankMultivariateNormal",
        lambda m, f, diagonal: stats.multivariate_normal(m, f @ f.T + np.diag(diagonal)),
        loc=VECTOR,
        cov_factor=[[1.0, 0.2], [-0.5, 0.7], [0.3, 1.1]],
        cov_diag=WEIGHTS[0],
    ),
    of_matrix("Wishart", "covariance_matrix", lambda df, m: stats.wishart(df.item(), m), 5.5),
    of_matrix("Wishart", "precision_matrix", None, [4.2, 8.0]),
    family("LKJCholesky", dim=4, concentration=[0.8, 3.0]),
    Example("Independent", lambda d, loc: d.Independent(d.Laplace(loc, 2.0), 1), (WEIGHTS,)),
    Example(
        "MixtureSameFamily@vectors",
        lambda d, logits, loc: d.MixtureSameFamily(d.Categorical(logits=logits), d.Dirichlet(4 * loc)),
        (LOC, WEIGHTS),
    ),
]
FAMILIES = CONTINUOUS + COUNTS + OF_ARRAYS


def named(name):
    return next(each for each in FAMILIES if each.name == name)


def transform(name, *settings, parameters=(), make=None):
    return Example(name, make or (lambda d, *tensors: getattr(d, name)(*tensors, *settings)), parameters)


# Each takes inputs of shape (2, 3, 3).
TRANSFORMS = [
    *[
        transform(f"{name}Transform")
        for name in (
            "Abs", "CorrCholesky", "Exp", "LowerCholesky", "PositiveDefinite", "Sigmoid", "Softmax", "Softplus",
            "StickBreaking", "Tanh",
        )
    ],
    transform("AffineTransform", parameters=(VECTOR, VECTOR)),
    transform("AffineTransform@numbers", make=lambda d: d.AffineTransform(1, -2.5, event_dim=2)),
    transform("PowerTransform", parameters=(VECTOR,)),
    transform("ReshapeTransform", (3, 3), (9,)),
    transform("IndependentTransform", make=lambda d: d.IndependentTransform(d.StickBreakingTransform(), 1)),
    transform(
        "CumulativeDistributionTransform",
        parameters=(VECTOR,),
        make=lambda d, loc: d.CumulativeDistributionTransform(d.Normal(loc, 2.0)),
    ),
    transform("CatTransform", make=lambda d: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2])),
    transform("StackTransform", make=lambda d: d.StackTransform([d.ExpTransform(), d.TanhTransform()], 0)),
    transform(
        "ComposeTransform",
        make=lambda d: d.ComposeTransform([d.TanhTransform(), d.StickBreakingTransform(), d.SigmoidTransform().inv]),
    ),
    transform("identity_transform", make=lambda d: d.identity_transform),
]  # fmt: skip


def input_for(lib, transform):
    values = np.sin(np.arange(1.0, 19.0)).reshape(2, 3, 3) * 1.5
    return lib.tensor(np.abs(values) if hasattr(transform.domain, "lower_bound") else values)


def one_in(count, cases, name=str):
    """Parameters of a test. The others run with --slow."""
    slow = pytest.mark.slow
    return [pytest.param(each, id=name(each), marks=slow if place % count else ()) for place, each in enumerate(cases)]
