"""Covariances and correlations between the rows of a matrix."""

from __future__ import annotations

import math

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.scalars import as_scalar
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.statistics import vector_norm
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import require_now
from numtensor.primitives.linalg import MATMUL
from numtensor.primitives.retyping import as_complex, as_real, real_part
from numtensor.primitives.views import detach, reshape


def _variables(input: Tensor) -> Tensor:
    """A row for each variable."""
    shape = require_rank("input", input, 0, 2)._layout.shape
    if input._layout.dtype is dtypes.bool:
        raise RuntimeError("bool tensors are not supported; convert with .float()")
    return reshape(input, (1, 1, *shape)[-2:])


def _deviations(x: Tensor, dtype: dtypes.dtype, shares: Tensor | None = None) -> Tensor:
    """Each row less its mean, in which the observations have the given shares.

    A large mean has a rounding error that is large beside the deviations. So their own mean is taken off as well.
    """

    def mean(rows: Tensor) -> Tensor:
        return rows.mean(1, True) if shares is None else (rows * shares).sum(1, True)

    values = cast(x, dtypes.float64 if x._layout.dtype.is_exact else dtype)
    gaps = cast(values - detach(mean(values)), dtype)
    return gaps - mean(gaps)


def _inner_products(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.mH"""
    return apply2(MATMUL, a, b, (False, True))


def _checked_weights(name: str, weights: Tensor, count: int) -> Tensor:
    if weights._layout.ndim > 1 or weights._layout.numel != count:
        raise RuntimeError(f"{name} must be a vector of {count}, one for each observation, not {list(weights.shape)}")
    require_now(weights >= 0, f"cov: {name} must not be negative")
    return cast(weights, dtypes.float64)


@op("numtensor", "Tensor", widens=True)
def cov(
    input: Tensor, *, correction: Operand = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of variables whose observations are the rows of `input`. For one variable it is 0-d.

    The sums of products are divided by `count - correction`. The integers in `fweights` say how often each observation
    counts, and the floats in `aweights` how much it matters.
    """
    x = _variables(input)
    count = x._layout.shape[1]
    dtype = dtypes.floating(x._layout.dtype)
    weights = None
    if fweights is not None:
        if not fweights._layout.dtype.is_integer:
            raise RuntimeError(f"fweights must be integers, not {fweights._layout.dtype.name}; floats are aweights")
        weights = _checked_weights("fweights", fweights, count)
    importance: Operand = 1
    if aweights is not None:
        dtype = dtypes.promote_types(x._layout.dtype, require_floats(aweights)._layout.dtype)
        importance = _checked_weights("aweights", aweights, count)
        weights = importance if weights is None else weights * importance

    if weights is None:
        gaps = weighted = _deviations(x, dtype)
        freedom = count - as_scalar("correction", correction, real_part(gaps))
    else:
        total = weights.sum()
        require_now(total != 0 if count else True, "cov: the weights sum to zero")
        shares = weights / total
        real = dtype.to_real()
        gaps = _deviations(x, dtype, cast(shares, real))
        weighted = gaps * cast(weights, real)
        freedom = cast(total - as_scalar("correction", correction, total) * (shares * importance).sum(), real)
    freedom = freedom.clamp_min(0) if isinstance(freedom, Tensor) else max(freedom, 0)
    return (_inner_products(gaps, weighted) / freedom).squeeze()


@op("numtensor", "Tensor", widens=True)
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlation coefficients between the rows of `input`. For one variable it is 0-d."""
    x = _variables(input)
    dtype = dtypes.floating(x._layout.dtype)
    gaps = _deviations(x, dtype)
    directions = gaps / vector_norm(gaps, 2, 1, True)  # first, so that no product overflows or vanishes
    result = _inner_products(directions, directions)
    if not x._layout.shape[1]:
        result = result * math.nan
    return _within_one(result).squeeze()


def _within_one(x: Tensor) -> Tensor:
    """Rounding may take a coefficient just past 1."""
    if x._layout.dtype.is_complex:
        return as_complex(as_real(x).clamp(-1, 1))
    return x.clamp(-1, 1)
