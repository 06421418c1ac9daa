"""Distinct elements, and membership."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Operand, Tensor
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import wrap_dim
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.reductions import diff
from numtensor.operations.searching import argsort, comparable, flat_places, sort
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import gather, iota, scatter
from numtensor.primitives.ordering import SEARCH
from numtensor.primitives.views import constant, detach, narrow, reshape, zeros

_LEAST_COUNTED = 1 << 10  # elements


def _sorted_order(rows: Tensor) -> Tensor:
    """The order of a matrix's rows, by their first elements, then by their second, and so on."""
    count, width = rows._layout.shape
    order = argsort(rows[:, -1]) if width else iota(count, rows._layout.device)
    for column in reversed(range(width - 1)):
        order = order[argsort(rows[order, column])]
    return order


def _runs(input: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_counts: bool) -> Any:
    """The first of each run of equal elements or slices, with the extras that are asked for."""
    x = detach(input)
    x = reshape(x, (x._layout.numel,)) if dim is None else require_rank("input", x, 1)
    along = wrap_dim(dim or 0, x._layout.ndim)
    count = x._layout.shape[along]
    rows = reshape(x.movedim(along, 0), (count, x._layout.numel // max(count, 1)))
    order = _sorted_order(rows) if sorts else None
    rows = rows if order is None else rows.index_select(0, order)
    is_first = full(x._layout.resized((count,), dtypes.bool), True)
    differs = rows[1:] != rows[:-1]
    is_first[1:] = differs[:, 0] if differs._layout.shape[1] == 1 else differs.any(1)
    firsts = flat_places(is_first)
    results = [x.index_select(along, firsts if order is None else order[firsts])]
    if return_inverse:
        inverse = is_first.cumsum(0) - 1
        inverse = inverse if order is None else scatter(zeros(order._layout), order, inverse, 0)
        results.append(reshape(inverse, input._layout.shape) if dim is None else inverse)
    if return_counts:
        results.append(diff(firsts, append=full(firsts._layout.resized((1,)), count)))
    return tuple(results) if len(results) > 1 else results[0]


def _by_counting(input: Tensor, return_inverse: bool, return_counts: bool) -> Any:
    """`unique` without a sort, for many integers of a small range. For any others it gives None."""
    own = input._layout
    if not own.dtype.is_exact or own.numel < _LEAST_COUNTED or not own.is_on_cpu:
        return None
    values = reshape(cast(input, dtypes.int64), (own.numel,))
    remedy = "the result's size would differ between them. Use sort, which keeps the shape"
    least, most = (read(end, "unique", remedy).item() for end in (values.amin(), values.amax()))
    if most - least >= own.numel:
        return None
    bins = values - least if least else values
    totals = scatter(zeros(bins._layout.resized((most - least + 1,))), bins, constant(1, bins._layout), 0, "sum")
    used = flat_places(totals)
    results = [cast(used + least, own.dtype)]
    if return_inverse:
        results.append(reshape(gather((totals > 0).cumsum(0) - 1, bins, 0), own.shape))
    if return_counts:
        results.append(gather(totals, used, 0))
    return tuple(results) if len(results) > 1 else results[0]


@op("numtensor", "Tensor")
def unique(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False,
    dim: int | None = None,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along `dim`, sorted. It can also return the inverse indices and the counts."""
    if dim is None and (counted := _by_counting(input, return_inverse, return_counts)) is not None:
        return counted
    return _runs(input, dim, True, return_inverse, return_counts)


@op("numtensor", "Tensor")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but it merges only neighbours that are equal, and keeps their order."""
    return _runs(input, dim, False, return_inverse, return_counts)


@op("numtensor", out=True)
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Where `elements` equals any of `test_elements`, or with `invert` none. `assume_unique` has no effect."""
    wanted, known = comparable(elements, test_elements)
    count = known._layout.numel
    if not count:
        return full(wanted._layout.dense(dtypes.bool), bool(invert))
    flat = reshape(wanted, (wanted._layout.numel,))
    nearest = reshape(known, (count,))
    if count > 1:
        ordered = sort(nearest).values
        # What would go after all but the last can only equal the last.
        nearest = gather(ordered, apply2(SEARCH, narrow(ordered, 0, 0, count - 1), flat, False), 0)
    return reshape(flat != nearest if invert else flat == nearest, wanted._layout.shape)
