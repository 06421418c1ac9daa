"""Ranks, searches, running extremes and histograms."""

import collections
import functools

import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, Operand, X, extremes, given, sizing
from tests.support.op_table.promotion import floating
from tests.support.op_table.reductions import ALONG, EMPTY_DIM, INTS, NO_SUCH_DIM, along, reducing, sort, with_ties
from tests.support.op_table.rows import Op, bad, call

GAPS = given([[2.0, np.nan, -1.0, 0.5], [np.nan, np.nan, np.nan, np.nan], [3.0, 1.0, 2.0, 0.0]])
ROWS_WITH_GAPS = call(GAPS, 1).only(FLOATS).unlike_pytorch("any index is right for a row of NaNs")
EDGES = given([-2.0, 0.0, 1.0, 2.5])


def rising(*shape):
    """Sorted along the last dim."""
    return Operand(lambda rng, dtype: np.sort(X(*shape).draw(rng, dtype).astype(dtype)), f"rising{list(shape)}")


def chosen_by(place):
    """(values, indices), where `place(row)` is the index that is chosen in a row."""

    def reference(x, dim=-1, keepdim=False):
        rows = np.moveaxis(np.atleast_1d(x), dim, -1)
        index = np.array([place(row) for row in rows.reshape(-1, rows.shape[-1])], "int64").reshape(*rows.shape[:-1], 1)
        found = [np.moveaxis(each, -1, dim) for each in (np.take_along_axis(rows, index, -1), index)]
        return tuple(each if keepdim and x.ndim else each.squeeze(dim) for each in found)

    return reference


def kthvalue(x, k, *args):
    return chosen_by(lambda row: row.argsort(stable=True)[k - 1])(x, *args)


def nanmedian(x, dim=None, keepdim=False):
    middle = chosen_by(lambda row: row.argsort(stable=True)[max((row == row).sum() - 1, 0) // 2])
    return middle(x.ravel())[0] if dim is None else middle(x, dim, keepdim)


def place_of_mode(row):
    counts = collections.Counter(row.tolist())
    return np.flatnonzero(row == min(counts, key=lambda value: (-counts[value], value)))[-1]


def quantiles(function):
    def reference(x, q, dim=None, keepdim=False, interpolation="linear"):
        return reducing(functools.partial(function, q=q, method=interpolation))(x, dim, keepdim)

    return reference


def running_extreme(accumulate):
    def places(x, dim):
        is_extreme = (x == accumulate(x, dim)) | (x != x)
        return np.maximum.accumulate(np.where(is_extreme, np.indices(x.shape)[dim], 0), dim)

    return lambda x, dim: (along(accumulate)(x, dim), along(places)(x, dim))


@along
def logcumsumexp(x, dim):
    if x.dtype.kind != "c":
        return np.logaddexp.accumulate(x.astype("float64"), dim).astype(floating(x.dtype))
    result = np.moveaxis(x.copy(), dim, 0)
    for i in range(1, len(result)):  # the larger term sets the multiple of 2 pi
        a, b = result[i - 1], result[i]
        high, low = np.where(a.real < b.real, b, a), np.where(a.real < b.real, a, b)
        result[i] = high + np.log1p(np.exp(low - high))
    return np.moveaxis(result, 0, dim)


def searchsorted(rows, values, out_int32=False, right=False, side=None, sorter=None):
    rows = rows if sorter is None else np.take_along_axis(rows, sorter, -1)
    find = functools.partial(np.searchsorted, side=side or ("right" if right else "left"))
    places = find(rows, values) if rows.ndim == 1 else [find(*pair) for pair in zip(rows, values)]
    return np.asarray(places, "int32" if out_int32 else "int64")


def unique_consecutive(x, return_inverse=False, return_counts=False, dim=None):
    slices = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    is_first = np.array([not i or (slices[i] != slices[i - 1]).any() for i in range(len(slices))], bool)
    inverse = is_first.cumsum() - 1
    extras = [inverse.reshape(x.shape if dim is None else -1)] * return_inverse + [np.bincount(inverse)] * return_counts
    values = np.moveaxis(slices[is_first], 0, dim or 0)
    return (values, *extras) if extras else values


def nonzero_static(x, size, fill_value=-1):
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


def histogram(x, bins=100, range=None, weight=None, density=False):
    return tuple(each.astype(x.dtype) for each in np.histogram(x, bins, range, density, weight))


def histc(x, bins=100, min=0, max=0):
    return histogram(x, bins, None if min == max else (min, max))[0]


def histogramdd(x, bins, range=None, weight=None, density=False):
    ends = range and np.reshape(range, (-1, 2))
    hist, edges = np.histogramdd(x, bins, ends, density, weight)
    return [each.astype(x.dtype) for each in (hist, *edges)]


def with_constant_edges(function, x, bins, *args, **kwargs):
    """Edges that need a derivative are refused, and the tests ask for one by each operand."""

    def constant(value):
        return value.detach() if hasattr(value, "detach") else value

    return function(x, list(map(constant, bins)) if type(bins) is list else constant(bins), *args, **kwargs)


def flattened(function, *args, **kwargs):
    hist, edges = with_constant_edges(function, *args, **kwargs)
    return hist, *edges


QUANTILES = [
    call(X(2, 3), 0.3),
    call(X(3, 4), X(2, low=0.1, high=0.9), 1),
    call(X(4, 2), 0.5, 0, True),
    call(X(), 1.0),
    call(GAPS, 0.4, 1),
    *[call(X(4), 0.4, interpolation=each) for each in ("lower", "higher", "midpoint", "nearest")],
]
QUANTILE_ERRORS = [
    bad(RuntimeError, INTS, 0.5),
    bad(RuntimeError, X(3), 1.5),
    bad(RuntimeError, X(3), given([0.5, -0.1])),
    bad(RuntimeError, X(3), given([[0.5]])),
    bad(RuntimeError, X(0), 0.5),
    bad(RuntimeError, X(3), 0.5, interpolation="cubic"),
    bad(IndexError, X(3), 0.5, 1),
]
NAN_IS_LAST = "it takes a NaN among the sorted for a small number"

OPS = [
    Op("msort", lambda x: sort(x, 0)[0], [call(X(3, 2)), call(X()), call(X(0, 2))]),
    Op(
        "kthvalue",
        kthvalue,
        [*with_ties(call(X(2, 4), 2), call(X(3, 2), 3, 0, True), call(extremes(), 2)), call(X(), 1), call(X(0, 2), 1)],
        [bad(RuntimeError, X(3), 4), bad(RuntimeError, X(3), 0), bad(IndexError, X(3), 1, 1), bad(IndexError, X(0), 1)],
    ),
    Op(
        "nanmedian",
        nanmedian,
        [call(X(2, 3)), call(X(), 0), *with_ties(call(X(3, 2), 0, True)), ROWS_WITH_GAPS, call(extremes())],
        [NO_SUCH_DIM, EMPTY_DIM],
        NUMBERS,
    ),
    Op(
        "mode",
        chosen_by(place_of_mode),
        [call(X(2, 4)), call(given([[1, 0], [0, 2], [1, 2], [0, 3]]), 0, True), call(X()), call(X(0, 2))],
        [NO_SUCH_DIM, EMPTY_DIM],
    ),
    Op("quantile", quantiles(np.quantile), QUANTILES, QUANTILE_ERRORS, FLOATS),
    Op("nanquantile", quantiles(np.nanquantile), QUANTILES, QUANTILE_ERRORS, FLOATS),
    Op("cummax", running_extreme(np.maximum.accumulate), ALONG, [NO_SUCH_DIM]),
    Op("cummin", running_extreme(np.minimum.accumulate), ALONG, [NO_SUCH_DIM]),
    Op(
        "logcumsumexp",
        logcumsumexp,
        [*ALONG, call(given([-np.inf, -np.inf, -900.0, 900.0, 901.0]), 0).only(FLOATS).real_only()],
        [NO_SUCH_DIM],
        takes_complex=True,
    ),
    Op(
        "searchsorted",
        searchsorted,
        [
            call(rising(4), X(2, 3)),
            call(rising(2, 3), X(2, 2), right=True, out_int32=True),
            call(rising(3), 0.5, side="right"),
            call(given([1, 0, 1]), X(2), sorter=given([1, 0, 2], "int64")),
            call(X(0), X(2)),
            call(given([-np.inf, 0.0, np.inf, np.nan]), extremes()).only(FLOATS).unlike_pytorch(NAN_IS_LAST),
        ],
        [
            bad(RuntimeError, X(), X(2)),
            bad(RuntimeError, X(2, 3), X(3, 1)),
            bad(RuntimeError, X(2), X(2), side="left", right=True),
            bad(RuntimeError, X(2), X(2), sorter=given([0, 2], "int64")),
        ],
    ),
    Op(
        "bucketize",
        lambda x, boundaries, **options: searchsorted(boundaries, x, **options),
        [call(X(2, 3), rising(3)), call(X(), rising(2), right=True), call(1, rising(3)), call(extremes(), rising(3))],
        [bad(RuntimeError, X(2), X(2, 2))],
    ),
    Op(
        "isin",
        lambda x, among, invert=False: np.isin(x, among, invert=invert),
        [
            call(given([[0, 1], [2, 5]]), given([5, 0, 3, 0])),
            call(extremes(), extremes(), invert=True),
            call(X(3), 1),
            call(1, X(3)),
            call(X(2), X(0)),
        ],
    ),
    Op(
        "unique_consecutive",
        unique_consecutive,
        [
            call(sizing(given([[1, 1], [0, 1]])), return_inverse=True, return_counts=True),
            call(sizing(given([[1, 1, 1], [2, 2, 0]])), return_inverse=True, dim=1),
            call(sizing(X())),
            call(sizing(X(0)), return_counts=True),
        ],
        [bad(IndexError, X(2), dim=1)],
        takes_out=False,
        takes_complex=True,
        is_differentiable=False,
    ),
    Op(
        "argwhere",
        np.argwhere,
        [call(sizing(X(2, 3))), call(sizing(X())), call(sizing(X(0, 2)))],
        takes_out=False,
        takes_complex=True,
    ),
    Op(
        "nonzero_static",
        nonzero_static,
        [
            call(X(2, 3), size=2),
            call(given([[0, 1], [1, 0]]), size=3, fill_value=7),
            call(X(), size=2),
            call(X(0), size=1),
        ],
        [bad(RuntimeError, X(2), size=-1)],
        takes_complex=True,
    ),
    Op(
        "histc",
        histc,
        [call(X(2, 4), 3), call(extremes(), 3, -2, 5), call(X(), 3), call(X(0), 2)],
        [bad(RuntimeError, X(2), 0), bad(RuntimeError, X(2), 2, 1, 0), bad(RuntimeError, given([1.0, np.inf]))],
        FLOATS,
        is_differentiable=False,
    ),
    Op(
        "histogram",
        histogram,
        [
            call(X(2, 3), 3, range=(-2, 2), weight=X(2, 3)),
            call(X(5), EDGES, weight=X(5, low=0.5), density=True),
            call(given([1.0, 4.0, 2.5]), 2),
            call(given([1.0]), 2),
            call(X(0), 2),
        ],
        [bad(RuntimeError, X(2), 0), bad(RuntimeError, X(2), given([1.0])), bad(RuntimeError, X(2), 2, weight=X(3))],
        FLOATS,
        through=with_constant_edges,
    ),
    Op(
        "histogramdd",
        histogramdd,
        [
            call(X(6, 2), [2, 3], [-3, 3, -2, 2], X(6, low=0.5), True),
            call(X(4, 2), [EDGES, EDGES]),
            call(given([[0.0, 1.0], [3.0, 2.0]]), 2),
        ],
        [bad(RuntimeError, X(2), 2), bad(RuntimeError, X(3, 2), [2]), bad(RuntimeError, X(3, 2), 2, [0, 1])],
        FLOATS,
        takes_out=False,
        through=flattened,
    ),
]
