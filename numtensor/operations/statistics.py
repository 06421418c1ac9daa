"""Variances, norms and softmax: composites of reductions and pointwise ops."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.arguments.dims import Dims, as_flag, reduced_dims, wrap_dim, wrap_dims
from numtensor.operations.arguments.scalars import as_number, as_scalar
from numtensor.operations.arguments.tensors import as_floats, converted, require_floats, require_inexact, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.reductions import reduced_shape
from numtensor.primitives.copies import cast
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.norms import NormParams, learnt_p_norm, p_norm
from numtensor.primitives.pointwise import ABS, EXP, GAP, LOG, SIGN, SQUARE, where
from numtensor.primitives.reductions import AMAX, MEAN, SUM
from numtensor.primitives.retyping import as_real, real_part
from numtensor.primitives.softmax import softmax_along
from numtensor.primitives.spreads import SpreadParams, spread
from numtensor.primitives.views import detach, narrow, reshape


def _peak(x: Tensor, dims: Ints) -> Tensor:
    """What to subtract so that exp cannot overflow. The result does not depend on it, so it has no derivative."""
    return apply1(AMAX, real_part(detach(x)), (dims, True))


@op("numtensor", "Tensor", out=True, widens=True)
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over `dim`, without overflow."""
    x, dims = as_floats(input), reduced_dims(dim, input._layout.ndim)
    if not x._layout.numel:
        return apply1(SUM, x, (dims, as_flag("keepdim", keepdim))) - math.inf
    peak = _peak(x, dims)
    result = LOG(apply1(SUM, EXP(GAP(x, peak)), (dims, True))) + peak
    return reshape(result, reduced_shape(x._layout.shape, dims, keepdim))


@op("numtensor", "Tensor", out=True)
def softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return softmax_along(require_floats(converted(input, dtype)), wrap_dim(dim, input._layout.ndim), False)


@op("numtensor", "Tensor", out=True)
def log_softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """log(softmax(input, dim)), without underflow."""
    return softmax_along(require_floats(converted(input, dtype)), wrap_dim(dim, input._layout.ndim), True)


class _Gaps(NamedTuple):
    """Deviations from the mean in float64, times a power of two that keeps their sum of squares in range.

    Complex ones are pairs of reals, along a last dim.
    """

    gaps: Tensor
    factor: float
    freedom: Operand  # their count, less the correction
    over: tuple[Ints, bool]  # the dims of the input, and keepdim
    input: Layout

    def variance(self) -> Tensor:
        squares = apply1(SUM, apply1(SQUARE, self.gaps), self._over_gaps())
        return self._finished(squares / (self.freedom * self.factor**2))

    def deviation(self) -> Tensor:
        return self._finished(p_norm(self.gaps, 2, NormParams(*self._over_gaps())) / (self.freedom**0.5 * self.factor))

    def _over_gaps(self) -> tuple[Ints, bool]:
        return (*self.over[0], *range(self.input.ndim, self.gaps._layout.ndim)), self.over[1]

    def _finished(self, result: Tensor) -> Tensor:
        return cast(reshape(result, reduced_shape(self.input.shape, *self.over)), self.input.dtype.to_real())


def _spread(
    input: Tensor, dim: Dims, unbiased: Any, keepdim: bool, correction: Any, is_root: bool
) -> tuple[Tensor, tuple[Ints, bool]]:
    """The variance or its root, and the dims and keepdim."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    layout = require_inexact(input)._layout
    over = reduced_dims(dim, layout.ndim), as_flag("keepdim", keepdim)
    count = math.prod(layout.shape[each] for each in over[0])
    unbiased = unbiased is None or as_flag("unbiased", unbiased)
    correction = int(unbiased) if correction is None else correction
    if type(correction) in (int, float) and not layout.dtype.is_complex:
        wide = cast(input, layout.dtype.compute)
        if (found := spread(wide, SpreadParams(*over, is_root), count - correction)) is not None:
            return cast(found, layout.dtype), over
    gaps = _gaps(input, over, count, correction)
    return gaps.deviation() if is_root else gaps.variance(), over


def _gaps(input: Tensor, over: tuple[Ints, bool], count: int, correction: Any) -> _Gaps:
    layout, x, dims = input._layout, as_real(input), over[0]
    values, factor = cast(x, x._layout.dtype.accumulator), 1.0
    if not layout.dtype.has_wider_accumulator and count:  # in a wider one no square overflows or vanishes
        # Gaps to an element are exactly 0 for a constant, where the rounding of a mean could overflow when squared.
        first, factor = detach(x), 2.0 ** -(count.bit_length() // 2 + 2)
        for each in dims:
            first = narrow(first, each, 0, 1)
        values = AFFINE(x, factor, first * -factor)
    freedom = count - as_scalar("correction", correction, values)
    freedom = freedom.clamp_min(0) if isinstance(freedom, Tensor) else max(freedom, 0)
    gaps = values - apply1(MEAN, values, (dims, True))
    return _Gaps(gaps, factor, freedom, over, layout)


@op("numtensor")
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`var` and `mean`."""
    variance, over = _spread(input, dim, unbiased, keepdim, correction, is_root=False)
    return variance, apply1(MEAN, input, over)


@op("numtensor")
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`std` and `mean`."""
    deviation, over = _spread(input, dim, unbiased, keepdim, correction, is_root=True)
    return deviation, apply1(MEAN, input, over)


@op("numtensor", "Tensor", out=True)
def var(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The variance over `dim`: the sum of squared deviations over `count - correction`, by default `count - 1`."""
    return _spread(input, dim, unbiased, keepdim, correction, is_root=False)[0]


@op("numtensor", "Tensor", out=True)
def std(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor:  # fmt: skip
    """The square root of `var`. Where it is 0 its derivative is 0, and its second derivative is NaN."""
    return _spread(input, dim, unbiased, keepdim, correction, is_root=True)[0]


def norm_over(x: Tensor, ord: Any, over: NormParams) -> Tensor:
    """`vector_norm` of floats or complex numbers, once the dims are checked."""
    is_learnt = isinstance(ord, Tensor) and has_derivatives(ord)
    p = as_number("ord", detach(ord) if is_learnt else ord)
    if is_learnt and (p == 0 or math.isinf(p)):
        raise RuntimeError(f"the norm has no derivative by its order at {p}; pass a Python number")
    if x._layout.dtype.is_complex:
        if p != 2 or is_learnt:
            return norm_over(ABS(x), ord, over)
        # Over the parts, since `abs` has a kink at an element that is 0, and this norm has none there.
        lengths = p_norm(as_real(x), 2, over._replace(dims=(*over.dims, x._layout.ndim)))
        return reshape(lengths, reduced_shape(x._layout.shape, over.dims, over.keepdim))
    if is_learnt:
        return learnt_p_norm(x, as_scalar("ord", ord, x), p, over)
    if p == 0:
        return apply1(SUM, where(x != x, 1, ABS(SIGN(x))), over[:2])
    if p == -math.inf and 0 in [x._layout.shape[each] for each in over.dims]:
        raise RuntimeError(f"ord -inf has no element to choose in the empty dims of shape {list(x._layout.shape)}")
    return p_norm(x, 1 if math.isinf(p) and not x._layout.numel else p, over)


@op("linalg", out=True, widens=True)
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord) over `dim`, or its limit for 0 and the infinities, without overflow on the way.

    At 0 the derivative is 0, and the second derivative is NaN.
    """
    x = require_inexact(converted(x, dtype))
    return norm_over(x, ord, NormParams(reduced_dims(dim, x._layout.ndim), as_flag("keepdim", keepdim)))


@op("linalg", out=True, widens=True)
def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The Frobenius norm, or the largest or smallest sum of a column (ord 1, -1) or a row (inf, -inf).

    With ord 2, -2 and "nuc" it is the largest singular value, the smallest, and their sum.
    """
    x = require_inexact(converted(require_rank("a matrix", A, 2), dtype))
    dims = wrap_dims(dim, x._layout.ndim)
    ord = ord if isinstance(ord, str) else as_number("ord", ord)
    if len(dims) != 2:
        raise RuntimeError(f"dim must name two dims, not {dim}")
    is_vector = 1 in (x._layout.shape[dims[0]], x._layout.shape[dims[1]])  # its one singular value is its length
    if ord == "fro" or (is_vector and ord in (2, -2, "nuc")):
        return vector_norm(x, 2, dims, keepdim)
    if ord in (2, -2, "nuc"):
        from numtensor.operations.linalg.spectra import svdvals  # which loads on first use

        values = svdvals(x.movedim(dims, (-2, -1)))
        result = values.sum(-1) if isinstance(ord, str) else vector_norm(values, math.inf * ord, -1)
        return reshape(result, reduced_shape(x._layout.shape, dims, keepdim))
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"ord must be 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, not {ord!r}")
    summed, chosen = dims if abs(ord) == 1 else dims[::-1]
    result = vector_norm(apply1(SUM, ABS(x), ((summed,), True)), math.inf * ord, chosen, True)
    return reshape(result, reduced_shape(x._layout.shape, dims, keepdim))


@op("numtensor", "Tensor", out=True)
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """`linalg.vector_norm` over `dim`, with "fro" for 2. With "nuc" it is the nuclear norm of matrices."""
    if isinstance(p, str) and p != "fro":
        return matrix_norm(input, p, tuple(range(input._layout.ndim)) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)
