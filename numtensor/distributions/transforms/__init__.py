"""Maps with inverses and Jacobian determinants, from which `TransformedDistribution` makes new distributions."""

# ruff: noqa: F401

from numtensor.base.namespaces import publish as _publish
from numtensor.distributions.transforms.base import Transform, _InverseTransform
from numtensor.distributions.transforms.combined import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    ReshapeTransform,
    StackTransform,
    identity_transform,
)
from numtensor.distributions.transforms.elementwise import (
    AbsTransform,
    AffineTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
)
from numtensor.distributions.transforms.structured import (
    CorrCholeskyTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SoftmaxTransform,
    StickBreakingTransform,
)

_publish(__name__)
