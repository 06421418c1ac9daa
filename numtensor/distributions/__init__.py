"""Probability distributions, their divergences and transforms, with the classes of `torch.distributions`."""

# ruff: noqa: F401

from numtensor.base.namespaces import publish as _publish
from numtensor.distributions import constraint_registry, constraints, kl, transforms, utils
from numtensor.distributions.constraint_registry import biject_to, transform_to
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.families.categories import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from numtensor.distributions.families.derived import (
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from numtensor.distributions.families.gammas import Beta, Chi2, Dirichlet, Exponential, FisherSnedecor, Gamma
from numtensor.distributions.families.gaussians import LowRankMultivariateNormal, MultivariateNormal
from numtensor.distributions.families.location_scale import (
    Cauchy,
    GeneralizedPareto,
    Laplace,
    Normal,
    StudentT,
    Uniform,
    VonMises,
)
from numtensor.distributions.families.matrices import LKJCholesky, Wishart
from numtensor.distributions.families.relaxed import ContinuousBernoulli, RelaxedBernoulli, RelaxedOneHotCategorical
from numtensor.distributions.families.trials import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from numtensor.distributions.families.wrappers import Independent, MixtureSameFamily, TransformedDistribution
from numtensor.distributions.kl import kl_divergence, register_kl
from numtensor.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)

# Without the submodules, whose names a star import would take from the program.
__all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, type(kl))]

_publish(__name__)
