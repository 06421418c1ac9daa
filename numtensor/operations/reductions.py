"""Sums, products and extremes over dims, and running sums and products along one."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple, overload

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.dims import Dims, as_flag, as_int, reduced_dims, varargs, wrap_dim, wrap_dims
from numtensor.operations.arguments.tensors import as_floats, at_least_1d, converted, require_inexact
from numtensor.operations.arithmetic import maximum, minimum
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import cat
from numtensor.primitives import reductions
from numtensor.primitives.copies import cast, clone
from numtensor.primitives.indexing import gather
from numtensor.primitives.ordering import LOG_CUMSUM_EXP, RUNNING_ARG_EXTREME
from numtensor.primitives.pointwise import ZERO_IF_NAN, where
from numtensor.primitives.reductions import AMAX, AMIN, ARGMAX, ARGMIN, MEAN, PROD, SUM
from numtensor.primitives.views import narrow, reshape


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


def _over(primitive: reductions.Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return apply1(
        primitive, x, (reduced_dims(dim, x._layout.ndim), keepdim is not False and as_flag("keepdim", keepdim))
    )


def reduced_shape(shape: Ints, dims: Ints, keepdim: bool) -> Ints:
    keepdim = as_flag("keepdim", keepdim)
    return tuple([1 if dim in dims else size for dim, size in enumerate(shape) if keepdim or dim not in dims])


@op("numtensor", "Tensor", out=True)
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The sum over `dim`, or over all elements. Integers and bools are summed in int64.

    Floats are summed in blocks, and the blocks' totals in float64. The result is the same on any number of threads.

    >>> import numtensor as torch
    >>> torch.arange(6).reshape(2, 3).sum(1)
    tensor([ 3, 12])
    """
    if dtype is None:
        return _over(SUM, input, dim, keepdim)
    return converted(_over(SUM, converted(input, dtype), dim, keepdim), dtype)


@op("numtensor", "Tensor", out=True)
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The mean over `dim`, or over everything. It is finite wherever the true mean is."""
    return _over(MEAN, require_inexact(converted(input, dtype)), dim, keepdim)


def _without_nan(x: Tensor) -> Tensor:
    if x._layout.dtype.is_real_float:
        return apply1(ZERO_IF_NAN, x)
    return x if x._layout.dtype.is_exact else where(x == x, x, 0)


@op("numtensor", "Tensor", out=True)
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The `sum` of the elements that are not NaN."""
    return converted(_over(SUM, converted(_without_nan(input), dtype), dim, keepdim), dtype)


@op("numtensor", "Tensor", out=True, widens=True)
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The `mean` of the elements that are not NaN, and NaN if there are none."""
    x = require_inexact(converted(input, dtype))
    numbers = _without_nan(x)
    count, total = _over(SUM, x == x, dim, keepdim), _over(SUM, numbers, dim, keepdim)
    size = x._layout.numel // (count._layout.numel or 1)
    if_total_overflows = _over(MEAN, numbers, dim, keepdim) / count * size
    return where(total.isinf(), if_total_overflows, total / count)


@op("Tensor")
def sum_to_size(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """The sum over the dims along which a tensor of shape `size` would be broadcast to this one."""
    shape, own = varargs("size", sizes, size), self._layout.shape
    if len(shape) > len(own) or builtins.any(a not in (1, b) for a, b in zip(shape[::-1], own[::-1])):
        raise RuntimeError(f"size {list(shape)} does not broadcast to {list(own)}")
    return reductions.sum_to(self, shape) if shape else sum(self)


@op("numtensor", "Tensor", out=True, widens=True)
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The product over `dim`, or over everything. Its derivatives are right at zeros, too."""
    shape = input._layout.shape
    dims, result = reduced_dims(dim, len(shape)), converted(input, dtype)
    if len(dims) == len(shape):
        result = apply1(PROD, reshape(result, (result._layout.numel,)), ((0,), False))
    else:
        for each in dims:
            result = apply1(PROD, result, ((each,), True))
    return converted(reshape(result, reduced_shape(shape, dims, keepdim)), dtype)


@op("numtensor", "Tensor", out=True)
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value over `dim`. NaN wins, and ties share the gradient."""
    return _extreme(AMAX, input, dim, keepdim)


@op("numtensor", "Tensor", out=True)
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`. NaN wins, and ties share the gradient."""
    return _extreme(AMIN, input, dim, keepdim)


@op("numtensor", "Tensor", out=True)
def aminmax(input: Tensor, *, dim: Dims = None, keepdim: bool = False) -> MinAndMax:
    """(min, max), which are `amin` and `amax`."""
    return MinAndMax(_extreme(AMIN, input, dim, keepdim), _extreme(AMAX, input, dim, keepdim))


def _extreme(primitive: reductions.Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    shape = x._layout.shape
    if 0 in shape and 0 in [shape[each] for each in reduced_dims(dim, len(shape))]:
        error = RuntimeError if dim is None or dim == () else IndexError
        raise error(f"there is nothing to choose from in the empty dims of shape {list(shape)}")
    return _over(primitive, x, dim, keepdim)


def _place(primitive: reductions.ArgExtreme, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    shape = x._layout.shape
    if dim is None:
        found = apply1(primitive, reshape(x, (x._layout.numel,)), 0)
        return reshape(found, (1,) * len(shape) if keepdim else ())
    dim = wrap_dim(dim, len(shape))
    return reshape(apply1(primitive, at_least_1d(x), dim), reduced_shape(shape, (dim,), keepdim))


@op("numtensor", "Tensor", out=True)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first index of the largest value along `dim`, or in the flattened tensor."""
    return _place(ARGMAX, input, dim, keepdim)


@op("numtensor", "Tensor", out=True)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first index of the smallest value along `dim`, or in the flattened tensor."""
    return _place(ARGMIN, input, dim, keepdim)


def _with_place(primitive: reductions.ArgExtreme, x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    dim = wrap_dim(dim, x._layout.ndim)
    index, shape = apply1(primitive, at_least_1d(x), dim), reduced_shape(x._layout.shape, (dim,), keepdim)
    return ValuesAndIndices(reshape(gather(at_least_1d(x), index, dim), shape), reshape(index, shape))


@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op("numtensor", "Tensor", out=True)
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element. With `dim` it returns (values, indices), and with a second tensor it is `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    return _extreme(AMAX, input, None, keepdim) if dim is None else _with_place(ARGMAX, input, dim, keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op("numtensor", "Tensor", out=True)
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element. With `dim` it returns (values, indices), and with a second tensor it is `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    return _extreme(AMIN, input, None, keepdim) if dim is None else _with_place(ARGMIN, input, dim, keepdim)


def _truth(primitive: reductions.Reduction, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = tuple(range(x._layout.ndim) if dim is None else sorted(wrap_dims(dim, x._layout.ndim)))
    result = apply1(primitive, cast(x, dtypes.bool), (dims, as_flag("keepdim", keepdim)))
    return cast(result, dtypes.uint8) if x._layout.dtype is dtypes.uint8 else result


@op("numtensor", "Tensor", out=True)
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element over `dim` is zero."""
    return _truth(AMIN, input, dim, keepdim)


@op("numtensor", "Tensor", out=True)
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim` is not zero."""
    return _truth(AMAX, input, dim, keepdim)


@op("numtensor", "Tensor")
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements over `dim` are not zero."""
    return _over(SUM, cast(input, dtypes.bool), dim, False)


def _running(primitive: reductions.Scan, x: Tensor, dim: int, dtype: dtype | None) -> Tensor:
    dim, x = wrap_dim(dim, x._layout.ndim), converted(x, dtype)
    x = cast(x, dtypes.int64) if x._layout.dtype.is_exact else x
    return converted(apply1(primitive, x, dim) if x._layout.ndim else clone(x), dtype)


@op("numtensor", "Tensor", out=True, in_place=True)
def cumsum(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The cumulative sum along `dim`."""
    return _running(reductions.CUMSUM, input, dim, dtype)


@op("numtensor", "Tensor", out=True, in_place=True)
def cumprod(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The cumulative product along `dim`. Its derivatives are correct at zeros too."""
    return _running(reductions.CUMPROD, input, dim, dtype)


def _running_extreme(input: Tensor, dim: int, largest: bool) -> ValuesAndIndices:
    dim, x = wrap_dim(dim, input._layout.ndim), at_least_1d(input)
    index = apply1(RUNNING_ARG_EXTREME, x, (dim, largest))
    return ValuesAndIndices(reshape(gather(x, index, dim), input._layout.shape), reshape(index, input._layout.shape))


@op("numtensor", "Tensor", out=True)
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices) of the largest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    return _running_extreme(input, dim, True)


@op("numtensor", "Tensor", out=True)
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices) of the smallest element so far along `dim`. NaN wins, and so does the later of equal ones."""
    return _running_extreme(input, dim, False)


@op("numtensor", "Tensor", out=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input), dim)), without overflow or underflow."""
    dim = wrap_dim(dim, input._layout.ndim)
    return reshape(apply1(LOG_CUMSUM_EXP, at_least_1d(as_floats(input)), dim), input._layout.shape)


@op("numtensor", "Tensor", out=True)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
    if as_int("n", n) < 0 or not input._layout.ndim:
        raise RuntimeError(f"needs n >= 0 and at least one dim, but n is {n} and the shape {list(input._layout.shape)}")
    dim = wrap_dim(dim, input._layout.ndim)
    parts = [part for part in (prepend, input, append) if part is not None]
    if not n or (len(parts) == 1 and not input._layout.shape[dim]):
        return clone(input)
    x = cat(parts, dim) if len(parts) > 1 else input
    for _ in range(builtins.min(n, x._layout.shape[dim])):
        later, earlier = (narrow(x, dim, start, x._layout.shape[dim] - 1) for start in (1, 0))
        x = later ^ earlier if x._layout.dtype is dtypes.bool else later - earlier
    return x
