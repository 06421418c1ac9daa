"""Sorting, and finding elements."""

from __future__ import annotations

from typing import Any, Literal, overload

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply1, apply2
from numtensor.core.primitive import backend_of
from numtensor.core.tensor import Operand, Tensor
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.tensors import at_least_1d, require_rank
from numtensor.operations.arithmetic import in_dtype, result_type, widened
from numtensor.operations.declaring.declaration import op
from numtensor.operations.joining import stack
from numtensor.operations.reductions import ValuesAndIndices
from numtensor.primitives.copies import cast, contiguous_copy, full
from numtensor.primitives.indexing import gather, iota, scatter
from numtensor.primitives.ordering import PLACES, SEARCH
from numtensor.primitives.pointwise import FLOOR_DIVIDE, REMAINDER, where
from numtensor.primitives.reductions import ARGSORT, CUMSUM, SUM, TOP
from numtensor.primitives.transfer import on_device_of
from numtensor.primitives.views import constant, detach, narrow, reshape, swap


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
def msort(input: Tensor) -> Tensor:
    """The values of `sort` along dim 0."""
    return _chosen(input, argsort(input, 0), 0).values


def _with_dense_rows(x: Tensor, dim: int) -> Tensor:
    """Its values, adjacent in memory along `dim`. A copy that transposes costs less than a search that strides."""
    if x._layout.strides[dim] == 1:
        return x
    last = x._layout.ndim - 1
    return swap(contiguous_copy(swap(detach(x), dim, last)), dim, last)


@op("numtensor", "Tensor", out=True)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """(values, indices) of the `k` largest or smallest along `dim`, in order."""
    dim, k = wrap_dim(dim, input._layout.ndim), as_int("k", k)
    if not 0 <= k <= at_least_1d(input)._layout.shape[dim]:
        raise RuntimeError(f"k is {k}, which is out of range for dim {dim} of shape {list(input._layout.shape)}")
    has_kernel = input._layout.dtype.compute in backend_of(input).top.dtypes
    if has_kernel and 16 * k <= at_least_1d(input)._layout.shape[dim] > 1:  # a heap beats a sort
        return _chosen(input, apply1(TOP, _with_dense_rows(input, dim), (dim, bool(largest), k)), dim)
    order = argsort(input, dim, largest)
    return _chosen(input, contiguous_copy(narrow(order, dim, 0, k)) if input._layout.ndim else order, dim)


def comparable(a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """Two operands without their histories, as tensors on one device, in the dtype in which `==` compares them."""
    operands = widened(a, b)
    common = result_type(*operands)
    first, second = (detach(in_dtype(each, common)) for each in operands)
    return on_device_of(first, second._layout), on_device_of(second, first._layout)


def _insertion_places(rows: Tensor, input: Operand, out_int32: bool, right: bool) -> Tensor:
    rows, values = comparable(rows, input)
    shape = values._layout.shape
    if rows._layout.ndim == 1:
        values = reshape(values, (values._layout.numel,))
    elif not shape or rows._layout.shape[:-1] != shape[:-1]:
        raise RuntimeError(f"values of shape {list(shape)} must match rows {list(rows.shape)} in all dims but the last")
    if out_int32 and rows._layout.shape[-1] > dtypes.limits(dtypes.int32)[1]:
        raise RuntimeError(f"int32 cannot count {rows._layout.shape[-1]} places; leave out_int32 out")
    places = reshape(apply2(SEARCH, rows, values, bool(right)), shape)
    return cast(places, dtypes.int32) if out_int32 else places


@op("numtensor", out=True)
def searchsorted(
    sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """For each value, the index at which inserting it keeps the last dim of `sorted_sequence` in order.

    That is before the elements that equal it, or after them with `right` or `side="right"`. NaN counts as largest. A
    vector serves all values, and otherwise each row of values has its own. `sorter` is the `argsort` of unsorted rows.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"side must be 'left' or 'right' and agree with right={right}, but is {side!r}")
    rows = require_rank("sorted_sequence", sorted_sequence, 1)
    if sorter is not None:
        if (sorter._layout.shape, sorter._layout.dtype) != (rows._layout.shape, dtypes.int64):
            raise RuntimeError(f"sorter must be int64 and have shape {list(rows.shape)}, not {sorter._layout}")
        rows = gather(detach(rows), sorter, rows._layout.ndim - 1)
    return _insertion_places(rows, input, out_int32, right or side == "right")


@op("numtensor", out=True)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """For each value, how many of the sorted `boundaries` are less than it, or with `right` not greater."""
    return _insertion_places(require_rank("boundaries", boundaries, 1, 1), input, out_int32, right)


def _first_places(flat: Tensor, count: int, may_have_more: bool) -> Tensor:
    """The first `count` places where a vector of bools holds, and then -1."""
    ranks = apply1(CUMSUM, cast(flat, dtypes.int64), 0)
    slots = where(flat & (ranks <= count) if may_have_more else flat, ranks, 0)  # the misses all land in slot 0
    places = iota(flat._layout.numel, flat._layout.device)
    return narrow(scatter(constant(-1, slots._layout.resized([count + 1])), slots, places, 0), 0, 1, count)


def _counted(mask: Tensor) -> tuple[Tensor, int]:
    """Whether each element is not zero, as a dense vector; and how many are."""
    flat = reshape(cast(mask, dtypes.bool), (mask._layout.numel,))
    flat = flat if flat._layout.is_contiguous else contiguous_copy(flat)
    remedy = "the result's size would differ between them. Use numtensor.where or masked_fill, which keep the shape"
    return flat, read(apply1(SUM, flat, ((0,), False)), "counting a mask", remedy).item()


def _has_places_kernel(mask: Tensor) -> bool:
    return dtypes.bool in backend_of(mask).places.dtypes


def flat_places(mask: Tensor) -> Tensor:
    """Where a tensor is not zero, in row-major order."""
    flat, count = _counted(mask)
    if not _has_places_kernel(mask):
        return _first_places(flat, count, False)
    return reshape(apply1(PLACES, flat, (count, flat._layout.shape)), (count,))


def _index_rows(mask: Tensor) -> Tensor:
    if not _has_places_kernel(mask):
        return _as_rows(flat_places(mask), mask._layout.shape)
    flat, count = _counted(mask)
    return apply1(PLACES, flat, (count, mask._layout.shape))


def coordinates(places: Tensor, shape: Ints) -> list[Tensor]:
    """For places in a flattened tensor of `shape`, the index along each dim."""
    later: list[Tensor] = []
    for size in shape[:0:-1]:
        later.insert(0, REMAINDER(places, size or 1))
        places = FLOOR_DIVIDE(places, size or 1)
    return [places, *later] if shape else []


def _as_rows(places: Tensor, shape: Ints) -> Tensor:
    return stack(coordinates(places, shape), 1) if shape else full(places._layout.resized([len(places), 0]), 0)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@op("numtensor", "Tensor", out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or with `as_tuple` a tensor for each dim."""
    if not as_tuple:
        return _index_rows(input)
    if input._layout.ndim < 2 or not _has_places_kernel(input):
        return tuple(coordinates(flat_places(input), input._layout.shape or (1,)))
    rows = _index_rows(input)
    return tuple(contiguous_copy(narrow(rows, 1, dim, None)) for dim in range(input._layout.ndim))


@op("numtensor", "Tensor")
def argwhere(input: Tensor) -> Tensor:
    """A row with the indices of each element that is not zero."""
    return _index_rows(input)


@op("numtensor", "Tensor", out=True)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, and `fill_value` in those that it lacks. It works under vmap and compile."""
    if (size := as_int("size", size)) < 0:
        raise RuntimeError(f"size must not be negative, but is {size}")
    places = _first_places(reshape(cast(input, dtypes.bool), (input._layout.numel,)), size, True)
    fill = dtypes.convert("fill_value", as_int("fill_value", fill_value), dtypes.int64)
    return where(reshape(places, (size, 1)) >= 0, _as_rows(places, input._layout.shape), fill)
