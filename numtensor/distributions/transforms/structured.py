"""Transforms from free numbers onto simplices and sets of matrices."""

from __future__ import annotations

from typing import Any

from numtensor import linalg
from numtensor.base.layout import Size
from numtensor.core.tensor import Tensor
from numtensor.distributions import constraints
from numtensor.distributions.numerics import Shape, identity_like, log_sech, positive_like
from numtensor.distributions.transforms.base import _ComparedByValue
from numtensor.distributions.utils import _side_of_triangle, tril_matrix_to_vec, vec_to_tril_matrix
from numtensor.nn.functional.activations import logsigmoid
from numtensor.operations.creation import arange
from numtensor.operations.index_lists import tril_indices
from numtensor.operations.padding import constant_pad_nd


def _with_rank(shape: Shape, lowest: int) -> Size:
    if len(shape) < lowest:
        raise ValueError(f"the transform needs at least {lowest} dims, but the shape is {list(shape)}")
    return Size(shape)


def _sums_before(x: Tensor) -> Tensor:
    """Along the last dim, the sums of the first 0, 1, ... n elements."""
    return constant_pad_nd(x.cumsum(-1), (1, 0))


def _sums_after(x: Tensor) -> Tensor:
    """The sum of all later elements. Unlike the total minus the earlier ones, it is accurate where it is small."""
    return _sums_before(x[..., 1:].flip(-1)).flip(-1)


class SoftmaxTransform(_ComparedByValue):
    """y = softmax(x) along the last dim. It is not bijective; `StickBreakingTransform` is."""

    domain = constraints.real_vector
    codomain = constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_rank(shape, 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_rank(shape, 1)


class StickBreakingTransform(_ComparedByValue):
    """From n numbers to n + 1 probabilities, each of which takes a share of what the earlier ones left.

    Zeros give equal probabilities.
    """

    domain = constraints.real_vector
    codomain = constraints.simplex
    bijective = True

    def _even_odds_against(self, x: Tensor) -> Tensor:
        """The logarithm of the number of pieces that follow each."""
        return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _log_pieces(self, x: Tensor) -> Tensor:
        odds = x - self._even_odds_against(x)
        return constant_pad_nd(logsigmoid(odds), (0, 1)) + _sums_before(logsigmoid(-odds))

    def _call(self, x: Tensor) -> Tensor:
        return positive_like(self._log_pieces(x).exp(), x)

    def _inverse(self, y: Tensor) -> Tensor:
        odds = (y.log() - positive_like(_sums_after(y), y).log())[..., :-1]
        return odds + self._even_odds_against(odds)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_pieces(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_rank(shape, 1)[:-1] + (shape[-1] + 1,)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_rank(shape, 1)[:-1] + (shape[-1] - 1,)


class LowerCholeskyTransform(_ComparedByValue):
    """Keeps a matrix's lower triangle, with the exponential of its diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain: Any = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(_ComparedByValue):
    """y = L @ L.mT, where `LowerCholeskyTransform` makes L."""

    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform()._inverse(linalg.cholesky(y))


class CorrCholeskyTransform(_ComparedByValue):
    """From n (n - 1) / 2 numbers to the Cholesky factor of an n by n correlation matrix.

    In each row, an element is tanh of its number times the length that the earlier ones left of 1.
    """

    domain = constraints.real_vector
    codomain = constraints.corr_cholesky
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        numbers = vec_to_tril_matrix(x, -1)
        lengths_left = _sums_before(log_sech(numbers).tril(-1))[..., :-1].exp()
        return (numbers.tanh() + identity_like(numbers.shape[-1], x)) * lengths_left

    def _inverse(self, y: Tensor) -> Tensor:
        squares_left = tril_matrix_to_vec(_sums_after(y.tril().square()), -1)
        return (tril_matrix_to_vec(y, -1) * squares_left.rsqrt()).asinh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The slope of tanh is sech squared, and each later element of the row has one more factor of sech."""
        side = _side_of_triangle(x.shape[-1], -1)
        rows, columns = tril_indices(side, side, -1, device=x.device).unbind()
        return (log_sech(x) * (rows - columns + 1)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_rank(shape, 1)[:-1] + (_side_of_triangle(shape[-1], -1),) * 2

    def inverse_shape(self, shape: Shape) -> Shape:
        *batch, rows, columns = _with_rank(shape, 2)
        if rows != columns:
            raise ValueError(f"expected the shape of square matrices, got {list(shape)}")
        return Size((*batch, rows * (rows - 1) // 2))
