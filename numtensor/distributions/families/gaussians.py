"""Normal distributions of vectors."""

from __future__ import annotations

from numtensor import linalg
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.distribution import Distribution
from numtensor.distributions.numerics import (
    HALF_LOG_TAU,
    Shape,
    identity_like,
    log_det_of_factor,
    normal_noise,
    on_vectors,
    solve_lower,
    the_given_one,
    with_event_dims,
)
from numtensor.distributions.utils import lazy_property
from numtensor.operations.views import broadcast_shapes

MATRIX_CONSTRAINTS = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


# Libraries import these three under PyTorch's names.
def _batch_mv(matrices: Tensor, vectors: Tensor) -> Tensor:
    return on_vectors(Tensor.matmul, matrices, vectors)


def _batch_mahalanobis(scale_tril: Tensor, offsets: Tensor) -> Tensor:
    return on_vectors(solve_lower, scale_tril, offsets).square().sum(-1)


def _precision_to_scale_tril(precision: Tensor) -> Tensor:
    """Reversing both dims turns a lower Cholesky factor into an upper one, whose transpose is the result's inverse."""
    inverse = linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1).mT
    return solve_lower(inverse, identity_like(precision.shape[-1], precision))


class _WithCovariance(Distribution):
    """Has a covariance in three forms, which all follow from one Cholesky factor.

    That factor keeps the batch shape that it was given in, so a matrix that many samples share is factorised once.
    """

    _unexpanded: tuple[str, ...] = ("_unbroadcasted_scale_tril",)

    def _take_matrix(self, **forms: Tensor | None) -> tuple[str, Tensor]:
        name, given = the_given_one(**forms)
        matrix = with_event_dims(name, given, 2)
        if matrix.shape[-2] != matrix.shape[-1]:
            raise ValueError(f"{name} must be square, but has shape {list(matrix.shape)}")
        setattr(self, name, matrix)
        return name, matrix

    def _factorise(self, name: str, matrix: Tensor) -> None:
        """It follows validation, which has the better message for a matrix that is not positive definite."""
        setattr(self, name, self._for_whole_batch(matrix))
        if name == "precision_matrix":
            matrix = _precision_to_scale_tril(matrix)
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix

    def _for_whole_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(self.batch_shape + matrix.shape[-2:])

    def _inverse_factor(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return solve_lower(factor, identity_like(factor.shape[-1], factor))

    def _log_det(self) -> Tensor:
        return 2 * log_det_of_factor(self._unbroadcasted_scale_tril)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._for_whole_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """`scale_tril @ scale_tril.mT`"""
        return self._for_whole_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        inverse = self._inverse_factor()
        return self._for_whole_batch(inverse.mT @ inverse)


class _Gaussian(Distribution):
    """What follows from the determinant of the covariance and the quadratic form of its inverse."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def _log_det(self) -> Tensor:
        raise NotImplementedError

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        """The squared lengths of vectors, in units of the covariance."""
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value)
        return (self._mahalanobis(value - self.loc) + self._log_det()) * -0.5 - self.event_shape[0] * HALF_LOG_TAU

    def entropy(self) -> Tensor:
        return (self._log_det() / 2 + self.event_shape[0] * (HALF_LOG_TAU + 0.5)).expand(self.batch_shape)


class MultivariateNormal(_WithCovariance, _Gaussian):
    """Normal vectors with the mean `loc`, and a covariance that is given in one of three forms."""

    arg_constraints = {"loc": constraints.real_vector, **MATRIX_CONSTRAINTS}
    _expanded = ("loc", *MATRIX_CONSTRAINTS)

    def __init__(
        self, loc: Tensor, covariance_matrix: Tensor | None = None, precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None, validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        name, matrix = self._take_matrix(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        loc = with_event_dims("loc", loc, 1)
        if loc.shape[-1] not in (1, matrix.shape[-1]):
            raise ValueError(f"loc of shape {list(loc.shape)} does not fit {name} of shape {list(matrix.shape)}")
        shape = broadcast_shapes(loc.shape, matrix.shape[:-1])
        self.loc = loc.expand(shape)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._factorise(name, matrix)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return self.loc + _batch_mv(factor, normal_noise(self._extended_shape(sample_shape), factor))

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, offsets)

    def _precision_diagonal(self) -> Tensor:
        return self._inverse_factor().square().sum(-2)

    def _factor_and_diagonal(self) -> tuple[Tensor, Tensor | None]:
        """The covariance is `factor @ factor.mT`, plus the diagonal."""
        return self._unbroadcasted_scale_tril, None


class LowRankMultivariateNormal(_Gaussian):
    """Normal vectors with the covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Samples, densities and divergences between two of these take time and memory in proportion to the vectors' length.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _expanded = ("loc", "cov_factor", "cov_diag")
    _unexpanded = ("_unbroadcasted_cov_factor", "_unbroadcasted_cov_diag", "_capacitance_tril")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        loc = with_event_dims("loc", loc, 1)
        factor = self._unbroadcasted_cov_factor = with_event_dims("cov_factor", cov_factor, 2)
        diagonal = self._unbroadcasted_cov_diag = with_event_dims("cov_diag", cov_diag, 1)
        if not loc.shape[-1] == factor.shape[-2] == diagonal.shape[-1]:
            shapes = [list(each.shape) for each in (loc, factor, diagonal)]
            raise ValueError(f"loc, cov_factor and cov_diag must end in [n], [n, rank] and [n], but are {shapes}")
        shape = broadcast_shapes(loc.shape, factor.shape[:-1], diagonal.shape)
        self.loc = loc.expand(shape)
        self.cov_factor = factor.expand(shape + factor.shape[-1:])
        self.cov_diag = diagonal.expand(shape)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # By Woodbury's identity, this small matrix gives the covariance's inverse and determinant.
        capacitance = identity_like(factor.shape[-1], factor) + factor.mT @ (factor / diagonal[..., None])
        self._capacitance_tril = linalg.cholesky(capacitance)

    def _factor_and_diagonal(self) -> tuple[Tensor, Tensor]:
        return self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag

    def _correction(self) -> Tensor:
        """C, where the precision is `diag(1 / cov_diag) - C.mT @ C`."""
        factor, diagonal = self._factor_and_diagonal()
        return solve_lower(self._capacitance_tril, (factor / diagonal[..., None]).mT)

    def _covariance(self) -> Tensor:
        factor, diagonal = self._factor_and_diagonal()
        return factor @ factor.mT + diagonal.diag_embed()

    def _for_whole_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(self._extended_shape() + self.event_shape)

    @property
    def variance(self) -> Tensor:
        factor, diagonal = self._factor_and_diagonal()
        return (factor.square().sum(-1) + diagonal).expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance as a full matrix."""
        return self._for_whole_batch(self._covariance())

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._for_whole_batch(linalg.cholesky(self._covariance()))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        correction = self._correction()
        return self._for_whole_batch((1 / self._unbroadcasted_cov_diag).diag_embed() - correction.mT @ correction)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        factor, diagonal = self._factor_and_diagonal()
        shape = self._extended_shape(sample_shape)
        shared = _batch_mv(factor, normal_noise(shape[:-1] + factor.shape[-1:], factor))
        return self.loc + shared + diagonal.sqrt() * normal_noise(shape, diagonal)

    def _log_det(self) -> Tensor:
        return 2 * log_det_of_factor(self._capacitance_tril) + self._unbroadcasted_cov_diag.log().sum(-1)

    def _mahalanobis(self, offsets: Tensor) -> Tensor:
        explained = _batch_mv(self._correction(), offsets).square().sum(-1)
        return (offsets.square() / self._unbroadcasted_cov_diag).sum(-1) - explained

    def _precision_diagonal(self) -> Tensor:
        return 1 / self._unbroadcasted_cov_diag - self._correction().square().sum(-2)
