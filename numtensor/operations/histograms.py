"""Counting elements into bins. Counts are summed in int64 and weights in float64, so a full bin still grows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import MAX_RANK
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import read
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_number, refuse_derivatives
from numtensor.operations.arguments.tensors import require_floats, require_rank
from numtensor.operations.creation import linspace
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.indexing import require_now, scatter
from numtensor.primitives.normalization import AFFINE
from numtensor.primitives.ordering import SEARCH
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import constant, detach, narrow, reshape, zeros

Range = tuple[Tensor, Tensor]


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any  # a tensor, or for `histogramdd` a tuple with one for each dim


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
    require_now(bins >= 0, "bincount: the integers must not be negative")
    remedy = "the result's size would differ between them. Use index_add into zeros of a fixed size"
    size = max(read(bins.amax(), "bincount", remedy).item() + 1 if bins._layout.numel else 0, minlength)
    totals = _totals(bins, size, weights)
    return totals if weights is None or weights._layout.dtype.is_exact else cast(totals, weights._layout.dtype)


def _totals(bins: Tensor, size: int, weights: Tensor | None) -> Tensor:
    if weights is None:
        weights = constant(1, bins._layout)
    else:
        weights = cast(weights, dtypes.promote_types(weights._layout.dtype, dtypes.float64))
    return scatter(zeros(weights._layout.resized((size,))), bins, weights, 0, "sum")


def _totals_inside(bins: Tensor, is_inside: Tensor, size: int, weights: Tensor | None = None) -> Tensor:
    """What is not inside goes to a further bin, which is dropped."""
    return narrow(_totals(where(is_inside, bins, size), size + 1, weights), 0, 0, size)


def _bin_count(bins: Any) -> int:
    count = as_int("bins", bins)
    if count < 1:
        raise RuntimeError(f"bins must be positive, not {count}")
    return count


def _given_range(low: Any, high: Any, like: Tensor) -> Range:
    low, high = as_number("min", low), as_number("max", high)
    largest = dtypes.finfo(like._layout.dtype).max
    if not -largest <= low <= high <= largest:
        raise RuntimeError(f"the range [{low}, {high}] must be finite, with its lower end first")
    scalar = like._layout.resized(())
    return full(scalar, low), full(scalar, high)


def _own_range(name: str, x: Tensor) -> Range:
    if not x._layout.numel:
        return _given_range(0, 1, x)
    low, high = x.amin(), x.amax()
    require_now(low.isfinite() & high.isfinite(), f"{name}: the range of the input is not finite; give a range")
    return low, high


@op("numtensor", "Tensor", out=True, widens=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [min, max]. If those are equal, it spans the elements."""
    own = require_floats(input)._layout
    x = reshape(detach(input), (own.numel,))
    bins = _bin_count(bins)
    spans_input = as_number("min", min) == as_number("max", max)
    low, high = _own_range("histc", x) if spans_input else _given_range(min, max, x)
    is_inside = (x >= low) & (x <= high)
    if bins * dtypes.finfo(x._layout.dtype).eps > 2**-6:  # too fine a grid for float32
        x, low, high = (cast(each, dtypes.float64) for each in (x, low, high))
    # A power of two changes no digit, and keeps the products below within range.
    shrink = where(((high - low) * bins).isfinite(), 1, constant(2.0 ** -(bins.bit_length() + 1), low._layout))
    width = high * shrink - low * shrink
    places = AFFINE(x, shrink, -low * shrink) * bins / width
    places = where(width > 0, places.clamp_max(bins - 1), bins // 2)
    return cast(_totals_inside(cast(places, dtypes.int64), is_inside, bins), own.dtype)


def _edges(name: str, x: Tensor, bins: Any, ends: Sequence[float] | None) -> Tensor:
    """The edges of the bins for one coordinate."""
    if isinstance(bins, Tensor) and bins._layout.ndim:
        refuse_derivatives("bins", bins)
        if ends is not None:
            raise TypeError("give either the edges of the bins, or their number and a range")
        if bins._layout.ndim > 1 or len(bins) < 2 or bins._layout.dtype is not x._layout.dtype:
            raise RuntimeError(f"edges must be a {x._layout.dtype.name} vector of at least 2, not {bins._layout}")
        require_now(bins[:-1] <= bins[1:], f"{name}: the edges of the bins must be in increasing order")
        return clone(bins)
    low, high = _own_range(name, x) if ends is None else _given_range(ends[0], ends[1], x)
    margin = cast(low == high, x._layout.dtype) * 0.5
    return linspace(low - margin, high + margin, _bin_count(bins) + 1, dtype=x._layout.dtype, device=x._layout.device)


def _histogram(
    name: str, coordinates: Sequence[Tensor], bins: Sequence[Any], ends: Sequence[float] | None, weight: Tensor | None,
    density: bool,
) -> Histogram:  # fmt: skip
    if ends is not None and len(ends) != 2 * len(coordinates):
        raise RuntimeError(f"range must have {2 * len(coordinates)} numbers, a pair for each dim, not {len(ends)}")
    points = coordinates[0]._layout
    cells = zeros(points.dense(dtypes.int64))
    is_inside = constant(True, points.dense(dtypes.bool))
    all_edges = []
    for dim, (x, own_bins) in enumerate(zip(coordinates, bins)):
        edges = _edges(name, x, own_bins, None if ends is None else ends[2 * dim : 2 * dim + 2])
        cells = cells * (len(edges) - 1) + apply2(SEARCH, edges[1:-1], x, True)
        is_inside = is_inside & (x >= edges[0]) & (x <= edges[-1])
        all_edges.append(edges)
    shape = tuple(len(edges) - 1 for edges in all_edges)
    weights = None if weight is None else reshape(require_floats(weight), points.shape)
    totals = reshape(_totals_inside(cells, is_inside, math.prod(shape), weights), shape)
    if density:
        totals = cast(totals, dtypes.float64) / totals.sum()
        for dim, edges in enumerate(all_edges):
            widths = cast(edges, dtypes.float64).diff()
            totals = totals / reshape(widths, (shape[dim],) + (1,) * (len(shape) - dim - 1))
    return Histogram(cast(totals, points.dtype), tuple(all_edges))


def _check_weight(weight: Tensor | None, shape: Sequence[int]) -> None:
    if weight is not None and weight._layout.shape != shape:
        raise RuntimeError(f"weight must have shape {list(shape)}, not {list(weight._layout.shape)}")


@op("numtensor", "Tensor", out=True)
def histogram(
    input: Tensor, bins: int | Tensor = 100, *, range: Sequence[float] | None = None, weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:  # fmt: skip
    """(hist, bin_edges): how many elements, or how much `weight`, lie in each bin. Derivatives flow to `weight`.

    `bins` holds the edges, or says into how many equal parts to cut `range`, which by default spans the elements. A bin
    includes its lower edge, and the last one its upper edge too. With `density` the histogram integrates to 1.
    """
    _check_weight(weight, input._layout.shape)
    x = reshape(detach(require_floats(input)), (input._layout.numel,))
    hist, (edges,) = _histogram("histogram", [x], [bins], range, weight, density)
    return Histogram(hist, edges)


@op("numtensor")
def histogramdd(
    input: Tensor, bins: int | Sequence[int] | Sequence[Tensor], range: Sequence[float] | None = None,
    weight: Tensor | None = None, density: bool = False,
) -> Histogram:  # fmt: skip
    """A `histogram` of points, whose coordinates lie along the last dim. `bins` and `range` cover each coordinate."""
    *shape, count = require_floats(require_rank("input", input, 2))._layout.shape
    _check_weight(weight, tuple(shape))
    if not 0 < count <= MAX_RANK:
        raise RuntimeError(f"the points must have 1 to {MAX_RANK} coordinates, not {count}")
    per_dim = bins if isinstance(bins, (list, tuple)) else [as_int("bins", bins)] * count
    if len(per_dim) != count:
        raise RuntimeError(f"bins must have an entry for each of the {count} coordinates, not {len(per_dim)}")
    coordinates = reshape(detach(input), (math.prod(shape), count)).unbind(1)
    return _histogram("histogramdd", coordinates, per_dim, range, weight, density)
