"""Variances, norms and softmax: composites of reductions and pointwise ops."""

from __future__ import annotations

import math
from typing import Any

from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.dtypes import dtype, float64
from numtensor.layout import Ints
from numtensor.ops.arguments import (
    Dims,
    as_flag,
    as_floats,
    as_number,
    converted,
    op,
    op_with_out,
    reduced_dims,
    require_floats,
    require_rank,
    wrap_dim,
    wrap_dims,
)
from numtensor.ops.reductions import amax, amin, reduced_shape
from numtensor.primitives.pointwise import ABS, EXP, LOG, SIGN, SQUARE, power, where
from numtensor.primitives.reductions import AMAX, MEAN, SUM
from numtensor.primitives.softmax import softmax_along
from numtensor.primitives.views import cast, detach, reshape


def _peak(x: Tensor, dims: Ints) -> Tensor:
    """What to subtract so that exp cannot overflow. The result does not depend on it, so it has no derivative."""
    return apply1(AMAX, detach(x), (dims, True))


@op_with_out
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over `dim`, without overflow."""
    x, dims = as_floats(input), reduced_dims(dim, input._layout.ndim)
    if not x._layout.numel:
        return apply1(SUM, x, (dims, as_flag("keepdim", keepdim))) - math.inf
    peak = _peak(x, dims)
    peak = where(ABS(peak) == math.inf, 0, peak)
    result = LOG(apply1(SUM, EXP(x - peak), (dims, True))) + peak
    return reshape(result, reduced_shape(x._layout.shape, dims, keepdim))


@op_with_out
def softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return softmax_along(require_floats(converted(input, dtype)), wrap_dim(dim, input._layout.ndim), False)


@op_with_out
def log_softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
    return softmax_along(require_floats(converted(input, dtype)), wrap_dim(dim, input._layout.ndim), True)


def _guarded_power(x: Tensor, exponent: float) -> Tensor:
    """For x >= 0 and a positive exponent, with the derivative 0 at 0, where it would be infinite."""
    is_zero = x == 0
    return where(is_zero, 0, power(where(is_zero, 1, x), exponent))


def _moments(x: Tensor, dim: Dims, unbiased: Any, keepdim: bool, correction: Any) -> tuple[Tensor, Tensor]:
    """The variance and the mean in float64, where no square of a float32 overflows or vanishes."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    x, shape = cast(require_floats(x), float64), x._layout.shape
    dims = reduced_dims(dim, len(shape))
    unbiased = unbiased is None or as_flag("unbiased", unbiased)
    lost = unbiased if correction is None else as_number("correction", correction)
    centre = apply1(MEAN, x, (dims, True))
    spread = apply1(SUM, apply1(SQUARE, x - centre), (dims, as_flag("keepdim", keepdim)))
    return spread / max(math.prod(shape[each] for each in dims) - lost, 0), reshape(centre, spread._layout.shape)


@op
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`var` and `mean`."""
    variance, centre = _moments(input, dim, unbiased, keepdim, correction)
    return cast(variance, input._layout.dtype), cast(centre, input._layout.dtype)


@op
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`std` and `mean`."""
    variance, centre = _moments(input, dim, unbiased, keepdim, correction)
    return cast(_guarded_power(variance, 0.5), input._layout.dtype), cast(centre, input._layout.dtype)


@op_with_out
def var(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The sum of squared deviations over `dim`, divided by their count less `correction`, which is 1 by default."""
    return var_mean(input, dim, unbiased, keepdim, correction=correction)[0]


@op_with_out
def std(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The square root of `var`. Its derivative is 0 where it is 0."""
    return std_mean(input, dim, unbiased, keepdim, correction=correction)[0]


@op_with_out
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or its limit for 0 and the infinities. The derivative at 0 is 0."""
    x, p = require_floats(converted(x, dtype)), as_number("ord", ord)
    over = reduced_dims(dim, x._layout.ndim), as_flag("keepdim", keepdim)
    if p == -math.inf and 0 in [x._layout.shape[each] for each in over[0]]:
        raise RuntimeError(f"ord -inf has no element to choose in the empty dims of shape {list(x._layout.shape)}")
    if math.isinf(p) and (p < 0 or x._layout.numel):
        return (amax if p > 0 else amin)(ABS(x), *over)
    if p in (0, 1, math.inf):
        return apply1(SUM, ABS(x) if p else where(x != x, 1, ABS(SIGN(x))), over)
    size = x if p % 2 == 0 else ABS(x)  # even powers are smooth at 0, and abs is not
    total = apply1(SUM, _guarded_power(size, p) if 0 < p < 1 else power(size, p), over)
    return _guarded_power(total, 1 / p) if p > 0 else power(total, 1 / p)


@op_with_out
def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The Frobenius norm, or the largest or smallest sum of a column (ord 1, -1) or a row (inf, -inf).

    The spectral and nuclear norms exist only for a matrix of one row or column.
    """
    x = require_floats(converted(require_rank("a matrix", A, 2), dtype))
    dims = wrap_dims(dim, x._layout.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"dim must name two dims, not {dim}")
    is_vector = 1 in (x._layout.shape[dims[0]], x._layout.shape[dims[1]])  # its one singular value is its length
    if ord == "fro" or (is_vector and ord in (2, -2, "nuc")):
        return vector_norm(x, 2, dims, keepdim)
    if ord in (2, -2, "nuc"):
        name = "nuclear" if ord == "nuc" else "spectral"
        raise NotImplementedError(f"the {name} norm (ord={ord!r}) needs an SVD, which numtensor lacks; use 'fro'")
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"ord must be 'fro', 1, -1, inf or -inf, not {ord!r}")
    summed, chosen = dims if abs(ord) == 1 else dims[::-1]
    result = vector_norm(apply1(SUM, ABS(x), ((summed,), True)), math.inf * ord, chosen, True)
    return reshape(result, reduced_shape(x._layout.shape, dims, keepdim))


@op_with_out
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """`linalg.vector_norm` over `dim`, with "fro" for 2."""
    if isinstance(p, str) and p != "fro":
        return matrix_norm(input, p)
    return vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)
