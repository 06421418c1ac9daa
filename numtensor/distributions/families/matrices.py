"""Distributions of covariance and correlation matrices."""

from __future__ import annotations

import math

from numtensor import linalg
from numtensor.base import dtypes
from numtensor.base.layout import Size
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution, ExponentialFamily
from numtensor.distributions.families.gaussians import MATRIX_CONSTRAINTS, _WithCovariance
from numtensor.distributions.numerics import Shape, as_parameters, normal_noise, positive_like, round_like
from numtensor.operations.creation import arange
from numtensor.operations.logic import where
from numtensor.operations.samplers import log_of_gamma_samples
from numtensor.operations.views import broadcast_shapes


def _row_numbers(side: int, like: Tensor) -> Tensor:
    return arange(side, dtype=like.dtype, device=like.device)


def _bartlett_factor(df: Tensor, shape: Size) -> Tensor:
    """The Cholesky factor of a Wishart sample of scale 1.

    It is normal below the diagonal, and the square of the diagonal's element i is `Chi2(df - i)`.
    """
    shapes = (df[..., None] - _row_numbers(shape[-1], df)) / 2
    roots = ((log_of_gamma_samples(shapes.expand(shape[:-1])) + math.log(2)) / 2).exp()
    return normal_noise(shape, df).tril(-1) + positive_like(roots, df).diag_embed()


def _log_multivariate_gamma(x: Tensor, side: int) -> Tensor:
    return (x[..., None] - _row_numbers(side, x) / 2).lgamma().sum(-1) + side * (side - 1) / 4 * math.log(math.pi)


class Wishart(_WithCovariance, ExponentialFamily):
    """The sum of `df` outer products of normal vectors, whose covariance is given in one of three forms."""

    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0
    _expanded = ("df", *MATRIX_CONSTRAINTS)

    def __init__(
        self, df: Tensor | float, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        name, matrix = self._take_matrix(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        df = df.to(matrix.dtype) if isinstance(df, Tensor) else matrix.new_full((), df)
        self.df = df.expand(broadcast_shapes(df.shape, matrix.shape[:-2]))
        super().__init__(self.df.shape, matrix.shape[-2:], validate_args)
        self._factorise(name, matrix)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """Those of the matrices, and a `df` that is large enough for their size."""
        return {**MATRIX_CONSTRAINTS, "df": constraints.greater_than(self.event_shape[-1] - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = (self.df - self.event_shape[-1] - 1)[..., None, None]
        return where(excess > 0, excess * self.covariance_matrix, math.nan)

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal[..., None] * diagonal[..., None, :]
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Tensor:
        """A sample that rounding leaves singular gets a few `eps` of its diagonal added, which makes it valid.

        So no second try is ever needed. With `max_try_correction=0` such a sample stays as it is.
        """
        factor = self._unbroadcasted_scale_tril @ _bartlett_factor(self.df, self._extended_shape(sample_shape))
        samples = factor @ factor.mT
        if max_try_correction == 0:
            return samples
        limits = dtypes.finfo(samples.dtype)
        margin = samples.detach().diagonal(0, -2, -1) * (4 * self.event_shape[-1] * limits.eps) + limits.tiny
        is_singular = linalg.cholesky_ex(samples.detach()).info != 0
        return samples + (margin * is_singular[..., None]).diag_embed()

    def _log_area(self) -> Tensor:
        side = self.event_shape[-1]
        return self.df / 2 * (self._log_det() + side * math.log(2)) + _log_multivariate_gamma(self.df / 2, side)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        power = (self.df - self.event_shape[-1] - 1) / 2
        trace = (self.precision_matrix * value).sum((-2, -1))
        return power * linalg.slogdet(value).logabsdet - trace / 2 - self._log_area()

    def entropy(self) -> Tensor:
        side = self.event_shape[-1]
        shapes = (self.df[..., None] - _row_numbers(side, self.df)) / 2
        mean_log_det = shapes.digamma().sum(-1) + side * math.log(2) + self._log_det()
        return self._log_area() - (self.df - side - 1) / 2 * mean_log_det + self.df * side / 2

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, (self.df - self.event_shape[-1] - 1) / 2

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        quadratic, power = natural_params
        side = self.event_shape[-1]
        half_df = power + (side + 1) / 2
        return _log_multivariate_gamma(half_df, side) - half_df * linalg.slogdet(-quadratic).logabsdet


class LKJCholesky(Distribution):
    """The Cholesky factors of `dim` by `dim` correlation matrices, whose density goes as det ** (concentration - 1).

    Such a matrix is the correlation of a Wishart sample with `2 * concentration + dim - 1` degrees of freedom.
    """

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _expanded = ("concentration",)
    _unexpanded = ("dim",)

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"dim must be at least 2, not {dim}")
        self.dim = dim
        (self.concentration,) = as_parameters(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        df = 2 * self.concentration.detach().double() + self.dim - 1
        factor = _bartlett_factor(df, self._extended_shape(sample_shape))
        unit_rows = factor / factor.square().sum(-1, True).sqrt()
        diagonal = positive_like(unit_rows.diagonal(0, -2, -1), self.concentration)
        return round_like(unit_rows.tril(-1), self.concentration) + diagonal.diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        """The i elements before the diagonal of row i lie in a ball, with a density that is a power of the rest."""
        self._check_value(value)
        rows = _row_numbers(self.dim, self.concentration)[1:]
        total = self.concentration[..., None] + (self.dim - 1) / 2
        shapes = total - rows / 2
        log_areas = rows / 2 * math.log(math.pi) + shapes.lgamma() - total.lgamma()
        return (2 * (shapes - 1) * value.diagonal(0, -2, -1)[..., 1:].log() - log_areas).sum(-1)
