"""Elements by their rank: medians, quantiles and the mode. NaN ranks last."""

from __future__ import annotations

from typing import Any, overload

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.dispatch import apply1
from numtensor.core.tensor import Operand, Tensor
from numtensor.history.aliasing import has_derivatives
from numtensor.operations.arguments.dims import as_int, wrap_dim
from numtensor.operations.arguments.scalars import as_operand, require_that
from numtensor.operations.arguments.tensors import at_least_1d, require_floats, require_rank
from numtensor.operations.arithmetic import lerp
from numtensor.operations.declaring.declaration import op
from numtensor.operations.reductions import ValuesAndIndices, cummax, reduced_shape
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import gather, positions, require
from numtensor.primitives.ordering import places_of_ranks
from numtensor.primitives.pointwise import where
from numtensor.primitives.reductions import ARGMAX, ARGSORT, SUM
from numtensor.primitives.shape import cat, shift_along
from numtensor.primitives.transfer import on_device_of
from numtensor.primitives.views import constant, detach, move, narrow, reshape
from numtensor.primitives.writes import OVERWRITE

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def _rows(input: Tensor, dim: int) -> tuple[Tensor, int]:
    """`input` with at least one dim, and that dim, along which there must be something to choose."""
    dim = wrap_dim(dim, input._layout.ndim)
    x = at_least_1d(input)
    if not x._layout.shape[dim]:
        raise IndexError(f"dim {dim} of shape {list(input._layout.shape)} is empty")
    return x, dim


def _one_rank_per_row(x: Tensor, dim: int) -> Layout:
    return x._layout.resized(reduced_shape(x._layout.shape, (dim,), True), dtypes.int64)


def _chosen(input: Tensor, index: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    shape = reduced_shape(input._layout.shape, (dim,), keepdim)
    return ValuesAndIndices(reshape(gather(at_least_1d(input), index, dim), shape), reshape(index, shape))


def _count_numbers(x: Tensor, dim: int) -> Tensor:
    """How many elements of each row are not NaN."""
    return apply1(SUM, x == x, ((dim,), True))


@op("numtensor", "Tensor", out=True)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """(values, indices) of the `k`-th smallest along `dim`, counting from 1. Equal elements rank by their indices."""
    x, dim = _rows(input, dim)
    k = as_int("k", k)
    if not 1 <= k <= x._layout.shape[dim]:
        raise RuntimeError(f"k is {k}, which is out of range for dim {dim} of shape {list(input._layout.shape)}")
    return _chosen(input, places_of_ranks(x, constant(k - 1, _one_rank_per_row(x, dim)), dim), dim, keepdim)


def _median_along(input: Tensor, dim: int, keepdim: bool, skips_nan: bool) -> ValuesAndIndices:
    x, dim = _rows(input, dim)
    size = x._layout.shape[dim]
    if x._layout.dtype.is_exact:
        ranks = constant((size - 1) // 2, _one_rank_per_row(x, dim))
    elif skips_nan:
        ranks = (_count_numbers(x, dim) - 1).clamp_min(0) >> 1
    else:
        numbers = _count_numbers(x, dim)  # which is the rank of the first NaN
        ranks = where(numbers < size, numbers, (size - 1) // 2)
    return _chosen(input, places_of_ranks(x, ranks, dim), dim, keepdim)


def _median_of_all(input: Tensor, skips_nan: bool) -> Tensor:
    if not input._layout.numel and not input._layout.dtype.is_exact:
        return input.mean()  # NaN, with a history
    middle = _median_along(reshape(detach(input), (input._layout.numel,)), 0, False, skips_nan).values
    if not has_derivatives(input):
        return middle
    ties = where(middle != middle, input != input, input == middle)
    return OVERWRITE(where(ties, input, 0).sum() / ties.sum(), middle, params=False)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op("numtensor", "Tensor", out=True)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The median: the lower of the two middle elements for an even count, and NaN if any element is NaN.

    With `dim` it returns (values, indices). Without `dim`, tied elements share the gradient evenly.
    """
    return _median_of_all(input, False) if dim is None else _median_along(input, dim, keepdim, False)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op("numtensor", "Tensor", out=True)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN, and NaN if there are none."""
    return _median_of_all(input, True) if dim is None else _median_along(input, dim, keepdim, True)


@op("numtensor", "Tensor", out=True)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """(values, indices) of the most frequent value along `dim`: the smallest if several are, and its last index."""
    x, dim = _rows(input, dim)
    order = apply1(ARGSORT, x, (dim, False))
    ordered = gather(detach(x), order, dim)
    ranks = positions(x._layout, dim)
    run_starts = cummax(where(ordered != shift_along(ordered, dim, 1, 0), ranks, 0), dim).values
    end_of_longest_run = apply1(ARGMAX, ranks - run_starts, dim)
    return _chosen(input, gather(order, end_of_longest_run, dim), dim, keepdim)


def _between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """`lerp`, also where `high - low` is not finite. An end with no weight does not count."""
    mixed = where(weight == 0, low, where(weight == 1, high, (1 - weight) * low + weight * high))
    return where((high - low).isfinite(), lerp(low, high, weight), mixed)


def _fractions(q: Any, like: Tensor) -> Tensor:
    """`q` as a tensor of up to one dim, whose derivative is kept."""
    q = as_operand(q)
    if not isinstance(q, Tensor):
        require_that(0 <= q <= 1, "q", q, "must lie between 0 and 1", RuntimeError)
        return full(like._layout.resized((), dtypes.float64), q)
    require((q >= 0) & (q <= 1), "q must lie between 0 and 1")
    return on_device_of(require_floats(require_rank("q", q, 0, 1)), like._layout)


def _quantiles_of_rows(x: Tensor, q: Tensor, interpolation: str, skips_nan: bool) -> Tensor:
    """Along the last dim, where the quantiles then lie."""
    dim = x._layout.ndim - 1
    size = x._layout.shape[dim]
    numbers = _count_numbers(x, dim)
    last = (numbers - 1).clamp_min(0) if skips_nan else constant(size - 1, numbers._layout)
    # In float32, 0.7 is a little less than 7 / 10. Rounding 10 times it to float32 gives the rank that is meant.
    rounds = interpolation != "linear" and size * dtypes.finfo(x._layout.dtype.compute).eps <= 2
    precision = x._layout.dtype.compute if rounds else dtypes.float64
    ranks = cast(q, precision) * cast(last, precision)

    def at(whole_ranks: Tensor) -> Tensor:
        chosen = cast(whole_ranks, dtypes.int64)
        chosen = chosen if skips_nan else where(numbers < size, size - 1, chosen)
        return gather(x, places_of_ranks(x, chosen, dim), dim)

    fixed = detach(ranks)
    if interpolation == "lower":
        return at(fixed.floor())
    if interpolation == "higher":
        return at(fixed.ceil())
    if interpolation == "nearest":
        return at(fixed.round())
    if interpolation == "midpoint":
        below, above = fixed.floor(), fixed.ceil()
        weight = constant(0.5, ranks._layout.dense(dtypes.float64))
    else:  # even at a whole rank the two differ, so that `q` gets the slope of one side
        above = (fixed.floor() + 1).minimum(last)
        below = (above - 1).clamp_min(0)
        weight = ranks - below
    ends = cast(at(cat([below, above], dim)), dtypes.float64)
    count = ranks._layout.shape[dim]
    return cast(_between(narrow(ends, dim, 0, count), narrow(ends, dim, count, count), weight), x._layout.dtype)


def _quantile(input: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool) -> Tensor:
    own = require_floats(input)._layout
    if interpolation not in INTERPOLATIONS:
        raise RuntimeError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}, not {interpolation!r}")
    dims = tuple(range(own.ndim)) if dim is None else (wrap_dim(dim, own.ndim),)
    rows = reshape(input, (own.numel,)) if dim is None or not own.ndim else move(input, dims[0], own.ndim - 1)
    if not rows._layout.shape[-1]:
        raise RuntimeError(f"there is nothing to choose from in the empty dims of shape {list(own.shape)}")
    fractions = _fractions(q, input)
    found = _quantiles_of_rows(rows, at_least_1d(fractions), interpolation, skips_nan)
    shape = fractions._layout.shape + reduced_shape(own.shape, dims, keepdim)
    return reshape(move(found, found._layout.ndim - 1, 0).contiguous(), shape)


@op("numtensor", "Tensor", out=True)
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value at rank `q * (count - 1)` along `dim` or among all elements, and NaN if any element is NaN.

    A vector `q` adds a first dim. Between two ranks, `interpolation` is "linear", "lower", "higher", "midpoint" or
    "nearest". Derivatives flow to `input` and to `q`.

    >>> import numtensor as torch
    >>> torch.tensor([1.0, 2.0, torch.inf]).quantile(torch.tensor([0.25, 0.5, 0.75]))
    tensor([1.5000, 2.0000,    inf])
    """
    return _quantile(input, q, dim, keepdim, interpolation, False)


@op("numtensor", "Tensor", out=True)
def nanquantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The `quantile` of the elements that are not NaN, and NaN if there are none."""
    return _quantile(input, q, dim, keepdim, interpolation, True)
