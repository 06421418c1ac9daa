"""Ops on samples of a function or of random variables: slopes, areas, covariances, and means with gaps."""

import warnings

import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, Dtype, X, given, mask
from tests.support.op_table.orders import GAPS
from tests.support.op_table.promotion import floating, widened
from tests.support.op_table.reductions import ALONG, DIM_ERRORS, INTS, NOTHING, WHOLE, reducing
from tests.support.op_table.rows import Op, bad, call

POINTS = given([0, 1, 3, 7], smooth=True)


def in_floats(x):
    return x.astype(floating(x.dtype))


def cumulative_trapezoid(y, x=None, dx=1, dim=-1):
    y = np.moveaxis(in_floats(y), dim, -1)
    x = x if x is None else in_floats(x if x.ndim == 1 else np.moveaxis(x, dim, -1))
    areas = (y[..., 1:] + y[..., :-1]) * (dx if x is None else np.diff(x)) / 2
    return np.moveaxis(areas.cumsum(-1), -1, dim)


def trapezoid(y, x=None, dx=1, dim=-1):
    return np.asarray(np.trapezoid(in_floats(y), x if x is None else in_floats(x), dx, dim))


def gradient(x, spacing=1, dim=None, edge_order=1):
    dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
    steps = spacing if isinstance(spacing, list) else [spacing] * len(dims)
    slopes = [np.gradient(in_floats(x), step, axis=each, edge_order=edge_order) for step, each in zip(steps, dims)]
    return tuple(each.astype(floating(x.dtype)) for each in slopes)


def cov(x, correction=1, **weights):
    with warnings.catch_warnings(action="ignore"):
        return np.cov(np.atleast_1d(x), ddof=correction, **weights).astype(floating(x.dtype))


def renorm(x, p, dim, maxnorm):
    rows = np.moveaxis(x, dim, -1)
    norms = np.linalg.norm(rows.reshape(-1, x.shape[dim]), p, 0)
    return np.moveaxis(rows * np.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1), -1, dim)


AREAS = [
    call(X(2, 3)),
    call(X(3, 2), dx=0.5, dim=0),
    call(X(2, 4), POINTS).only(NUMBERS).real_only(),
    call(X(3, 2), X(3, 1), dim=0).only(FLOATS),
    call(X(2, 0)).only(FLOATS),
]
AREA_ERRORS = [bad(RuntimeError, X(2, 3), X(2)), bad(IndexError, X(3), dim=1), bad(TypeError, X(3), X(3), dx=2.0)]
WITH_GAPS = [*ALONG[:4], *WHOLE, *NOTHING, call(GAPS, 1).only(FLOATS), call(GAPS, (0, 1), True).only(FLOATS)]
COMPOSITE = {"dtypes": NUMBERS, "takes_out": False, "takes_complex": True}

OPS = [
    Op("trapezoid", trapezoid, AREAS, AREA_ERRORS, **COMPOSITE),
    Op("cumulative_trapezoid", cumulative_trapezoid, AREAS, AREA_ERRORS, **COMPOSITE),
    Op(
        "gradient",
        gradient,
        [
            call(X(2, 3)),
            call(X(4), spacing=0.5, edge_order=2),
            call(X(2, 4), spacing=[POINTS], dim=1, edge_order=2).only(FLOATS).real_only(),
            call(X(4), spacing=[given([0.0, 0.5, 2.0, 2.5], smooth=True)]).only(FLOATS).real_only(),
        ],
        [
            bad(RuntimeError, X(2), edge_order=2),
            bad(RuntimeError, X(4), edge_order=3),
            bad(RuntimeError, X(2, 2), spacing=[1.0]),
            bad(RuntimeError, X(3), spacing=[X(2)]).unlike_pytorch("it takes too few coordinates"),
        ],
        **COMPOSITE,
    ),
    Op(
        "cov",
        cov,
        [
            call(X(2, 4)),
            call(X(3), correction=0),
            call(X(2, 3), fweights=X(3, low=1, dtype="int64")),
            call(X(2, 3), fweights=given([2, 0, 1], "int64"), aweights=X(3, low=0.5)).only(FLOATS).real_only(),
            call(given([[1], [2]])).real_only(),
        ],
        [
            bad(RuntimeError, X(2, 2, 2)),
            bad(RuntimeError, mask(3)),
            bad(RuntimeError, X(3), fweights=X(3, low=1)),
            bad(RuntimeError, X(3), aweights=X(2, low=1)),
            bad(RuntimeError, X(2), aweights=given([1.0, -0.5])),
            bad(RuntimeError, X(2), fweights=given([0, 0], "int64")),
        ],
        **COMPOSITE,
    ),
    Op(
        "corrcoef",
        lambda x: np.asarray(np.corrcoef(x)).astype(floating(x.dtype)),
        [call(X(2, 4)), call(X(3)), call(given([[1, 1, 1], [1, 2, 4]]))],
        [bad(RuntimeError, X(2, 2, 2)), bad(RuntimeError, mask(3))],
        **COMPOSITE,
    ),
    Op(
        "nansum",
        reducing(np.nansum, widened),
        [*WITH_GAPS, call(X(3), dtype=Dtype("float64")).real_only()],
        DIM_ERRORS,
        takes_complex=True,
    ),
    Op("nanmean", reducing(np.nanmean), WITH_GAPS, [*DIM_ERRORS, bad(RuntimeError, INTS)], FLOATS, takes_complex=True),
    Op(
        "aminmax",
        lambda x, **options: (reducing(np.min)(x, **options), reducing(np.max)(x, **options)),
        [*WHOLE, call(X(2, 3), dim=0, keepdim=True), call(X(0, 2), dim=1), call(GAPS, dim=1).only(FLOATS)],
        [bad(IndexError, X(2), dim=1), bad(IndexError, X(0, 2), dim=0), bad(RuntimeError, X(0))],
    ),
    Op(
        "renorm",
        renorm,
        [call(X(3, 2), 2, 0, 2.0), call(X(2, 2, 2), 1.5, -1, 1.0), call(X(2, 2), np.inf, 1, 2.5)],
        [
            bad(RuntimeError, X(3), 2, 0, 1.0),
            bad(RuntimeError, X(2, 2), 0, 0, 1.0),
            bad(RuntimeError, X(2, 2), 2, 0, -1),
        ],
        FLOATS,
        takes_complex=True,
    ),
]
