"""Sorting, and finding elements."""

from __future__ import annotations

from typing import Any, Literal, overload

from numtensor.base import dtypes
from numtensor.core.dispatch import apply1
from numtensor.core.primitive import backend_of
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.tensors import at_least_1d, require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import stack
from numtensor.operations.reductions import ValuesAndIndices, reduced_shape
from numtensor.primitives.copies import cast, contiguous_copy, full
from numtensor.primitives.indexing import gather, iota, require, scatter
from numtensor.primitives.pointwise import FLOOR_DIVIDE, REMAINDER, where
from numtensor.primitives.reductions import ARGSORT, CUMSUM, SUM, TOP
from numtensor.primitives.views import detach, narrow, reshape, zeros
from numtensor.primitives.writes import OVERWRITE


@op("numtensor", "Tensor", out=True)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. It is always stable, and NaN counts as largest."""
    order = apply1(ARGSORT, at_least_1d(input), (wrap_dim(dim, input._layout.ndim), bool(descending)))
    return reshape(order, input._layout.shape)


def _chosen(x: Tensor, index: Tensor, dim: int) -> ValuesAndIndices:
    return ValuesAndIndices(reshape(gather(at_least_1d(x), at_least_1d(index), dim), index._layout.shape), index)


@op("numtensor", "Tensor", out=True)
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> ValuesAndIndices:
    """(values, indices) in order along `dim`. It is always stable, and NaN counts as largest."""
    return _chosen(input, argsort(input, dim, descending), wrap_dim(dim, input._layout.ndim))


@op("numtensor", "Tensor", out=True)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """(values, indices) of the `k` largest or smallest along `dim`, in order."""
    dim, k = wrap_dim(dim, input._layout.ndim), as_int("k", k)
    if not 0 <= k <= at_least_1d(input)._layout.shape[dim]:
        raise RuntimeError(f"k is {k}, which is out of range for dim {dim} of shape {list(input._layout.shape)}")
    has_kernel = input._layout.dtype.compute in backend_of(input).top.dtypes
    if has_kernel and 16 * k <= at_least_1d(input)._layout.shape[dim] > 1:  # a heap beats a sort
        return _chosen(input, apply1(TOP, input, (dim, bool(largest), k)), dim)
    order = argsort(input, dim, largest)
    return _chosen(input, contiguous_copy(narrow(order, dim, 0, k)) if input._layout.ndim else order, dim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op("numtensor", "Tensor")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

    With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
    """
    if dim is None:
        if not input._layout.numel and not input._layout.dtype.is_exact:
            return input.mean()  # NaN, with a history
        middle = median(reshape(detach(input), (input._layout.numel,)), 0).values
        if not input._layout.dtype.has_gradients:
            return middle
        ties = where(middle != middle, input != input, input == middle)
        return OVERWRITE(where(ties, input, 0).sum() / ties.sum(), middle, params=False)
    dim, x = wrap_dim(dim, input._layout.ndim), at_least_1d(input)
    size, order = x._layout.shape[dim], argsort(x, dim)
    if not size:
        raise IndexError(f"dim {dim} of shape {list(input._layout.shape)} is empty")
    last = narrow(order, dim, size - 1, 1)
    top = gather(x, last, dim)
    found = _chosen(x, where(top != top, last, narrow(order, dim, (size - 1) // 2, 1)), dim)
    return ValuesAndIndices(*(reshape(each, reduced_shape(input._layout.shape, (dim,), keepdim)) for each in found))


def flat_places(mask: Tensor) -> Tensor:
    """Where a tensor is not zero, in row-major order."""
    flat = reshape(cast(mask, dtypes.bool), (mask._layout.numel,))
    remedy = "the result's size would differ between them. Use numtensor.where or masked_fill, which keep the shape"
    count = read(apply1(SUM, flat, ((0,), False)), "counting a mask", remedy).item()
    slots = where(flat, apply1(CUMSUM, cast(flat, dtypes.int64), 0), 0)  # the misses all land in slot 0
    found = scatter(zeros(slots._layout.resized([count + 1])), slots, iota(flat._layout.numel, flat._layout.device), 0)
    return narrow(found, 0, 1, count)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@op("numtensor", "Tensor", out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
    rest = flat_places(input)
    columns: list[Tensor] = []
    for size in input._layout.shape[:0:-1]:
        columns.insert(0, REMAINDER(rest, size or 1))
        rest = FLOOR_DIVIDE(rest, size or 1)
    if as_tuple:
        return (rest, *columns)
    return stack([rest, *columns], 1) if input._layout.ndim else full(rest._layout.resized([len(rest), 0]), 0)


@op("numtensor", "Tensor")
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dim: int | None = None,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along `dim`, sorted. It can also return the inverse indices and the counts."""
    x = detach(input)
    x = reshape(x, (x._layout.numel,)) if dim is None else require_rank("input", x, 1)
    along = wrap_dim(dim or 0, x._layout.ndim)
    count = x._layout.shape[along]
    rows = reshape(x.movedim(along, 0), (count, x._layout.numel // max(count, 1)))
    order = places = iota(count, x._layout.device)
    for column in reversed(range(rows._layout.shape[1])):
        order = order[argsort(rows[order, column])]
    rows = rows[order]
    is_first = (rows != rows.roll(1, 0)).any(1).bool() | (places == 0)
    firsts = flat_places(is_first)
    results = [x.index_select(along, order[firsts])]
    groups = is_first.cumsum(0) - 1
    if return_inverse:
        inverse = scatter(zeros(order._layout), order, groups, 0)
        results.append(reshape(inverse, input._layout.shape) if dim is None else inverse)
    if return_counts:
        results.append(bincount(groups))
    return tuple(results) if len(results) > 1 else results[0]


@op("numtensor", "Tensor")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`."""
    minlength = as_int("minlength", minlength)
    if input._layout.ndim != 1 or not input._layout.dtype.is_integer or minlength < 0:
        raise RuntimeError(
            f"takes a vector of integers and a minlength of at least 0, not {input._layout}, {minlength}"
        )
    if weights is not None and weights._layout.shape != input._layout.shape:
        raise RuntimeError(f"weights must have shape {list(input._layout.shape)}, not {list(weights._layout.shape)}")
    bins = cast(input, dtypes.int64)
    require(bins >= 0, "bincount: the integers must not be negative")
    remedy = "the result's size would differ between them. Use index_add into zeros of a fixed size"
    size = max(read(bins.amax(), "bincount", remedy).item() + 1 if bins._layout.numel else 0, minlength)
    if weights is None:
        weights = full(bins._layout.dense(), 1)
    elif weights._layout.dtype.is_exact:
        weights = cast(weights, dtypes.float64)
    return zeros(weights._layout.resized([size])).index_add(0, bins, weights)
