"""The rarer pools, and ops across channels or rows."""

import math

import numpy as np

from tests.support.op_table.nn.resampling import avg_pool
from tests.support.op_table.nn.rows import row, slow_row
from tests.support.op_table.operands import X, distinct, given
from tests.support.op_table.rows import bad, call


def maxima(x, rank, spans_of):
    """`spans_of(plane, dim)` lists the windows of one dim as slices."""
    lead, image = x.shape[:-rank], x.shape[-rank:]
    places = np.arange(math.prod(image)).reshape(image)
    values, indices = [], []
    for plane in np.ndindex(lead):
        spans = [spans_of(plane, dim) for dim in range(rank)]
        counts = [len(each) for each in spans]
        for window in np.ndindex(*counts):
            box = tuple(each[place] for each, place in zip(spans, window))
            values.append(x[plane][box].max())
            indices.append(places[box].flat[x[plane][box].argmax()])
    return np.reshape(values, (*lead, *counts)), np.reshape(indices, (*lead, *counts))


def adaptive_max_pool(x, sizes, return_indices=False):
    def spans_of(_, dim):
        size = x.shape[dim - len(sizes)]
        count = sizes[dim] or size
        return [slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]

    return maxima(x, len(sizes), spans_of)[: 1 + return_indices]


def fractional_max_pool(x, taps, sizes, return_indices, _random_samples):
    def spans_of(plane, dim):
        phase = _random_samples[plane][1 - dim if len(sizes) == 2 else dim]
        last = x.shape[2 + dim] - taps
        step = last / (sizes[dim] - 1)
        starts = [int((i + phase) * step) - int(phase * step) for i in range(sizes[dim] - 1)]
        return [slice(start, start + taps) for start in (*starts, last)]

    return maxima(x, len(sizes), spans_of)


def lp_pool(rank):
    return lambda x, p, taps, stride=None: (avg_pool(rank)(x**p, taps, stride)[0] * taps**rank) ** (1 / p)


def max_unpool(x, indices, taps):
    image = [taps * count for count in x.shape[1:]]
    out = np.zeros((len(x), math.prod(image)))
    np.put_along_axis(out, indices.reshape(len(x), -1), x.reshape(len(x), -1), 1)
    return out.reshape(-1, *image)


def local_response_norm(x, size, alpha, beta, k):
    sums = [(x[:, max(c - size // 2, 0) : c + (size + 1) // 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (k + alpha / size * np.stack(sums, 1)) ** beta


def pdist(x, p=2):
    return np.array([np.linalg.norm(a - b, p) for place, a in enumerate(x) for b in x[place + 1 :]])


def phases(*shape):
    return X(*shape, low=0, high=1)


OTHER_POOLS = [
    slow_row("adaptive_max_pool1d", adaptive_max_pool, call(X(2, 3), (5,), True), call(X(2, 4), (2,))),
    row(
        "adaptive_max_pool2d",
        adaptive_max_pool,
        call(X(1, 2, 3, 5), (2, 3), True),
        call(given([[[1.0, 2.0, 0.0], [2.0, 2.0, 2.0], [2.0, 0.0, 2.0]]]), (2, 2), True),
        errors=[bad(RuntimeError, X(1, 0, 4), 2), bad(RuntimeError, X(4, 4), 2)],
    ),
    slow_row("adaptive_max_pool3d", adaptive_max_pool, call(X(2, 3, 2, 3), (2, None, 2), True)),
    slow_row(
        "fractional_max_pool2d",
        fractional_max_pool,
        call(X(1, 2, 5, 6), 2, (3, 4), return_indices=True, _random_samples=phases(1, 2, 2)),
        errors=[bad(RuntimeError, X(1, 1, 3, 3), 2, 3), bad(ValueError, X(1, 1, 3, 3), 2)],
    ),
    slow_row(
        "fractional_max_pool3d",
        fractional_max_pool,
        call(X(1, 1, 5, 4, 5), 2, (3, 2, 3), return_indices=True, _random_samples=phases(1, 1, 3)),
    ),
    slow_row(
        "lp_pool1d",
        lp_pool(1),
        call(X(2, 5), 2, 2, 1),
        errors=[bad(ValueError, X(2, 5), 0, 2).unlike_pytorch("it divides by 0")],
    ),
    slow_row("lp_pool2d", lp_pool(2), call(X(1, 2, 2, 4, low=0.5), 1.5, 2)),
    slow_row("lp_pool3d", lp_pool(3), call(X(1, 2, 2, 4), 1, 2)),
    slow_row(
        "max_unpool1d",
        max_unpool,
        call(X(2, 3), distinct(2, 3, size=6), 2),
        errors=[
            bad(RuntimeError, X(1, 1), given([[2]], "int64"), 2),
            bad(ValueError, X(1, 1), given([[0]], "int64"), 2, 2, 0, (4,)),
        ],
    ),
    slow_row("max_unpool2d", max_unpool, call(X(2, 1, 2), distinct(2, 1, 2, size=8), 2)),
    slow_row("max_unpool3d", max_unpool, call(X(1, 1, 1, 2), distinct(1, 1, 1, 2, size=16), 2)),
    slow_row(
        "local_response_norm",
        local_response_norm,
        call(X(2, 4, 2), 2, 0.5, 0.75, 2.0),
        errors=[bad(ValueError, X(2, 4), 2)],
    ),
    slow_row(
        "channel_shuffle",
        lambda x, groups: x[:, np.argsort(np.arange(x.shape[1]) % (x.shape[1] // groups), kind="stable")],
        call(X(1, 6, 2), 2),
        errors=[bad(RuntimeError, X(1, 3, 2), 2)],
    ),
    slow_row(
        "pdist",
        pdist,
        call(X(4, 2)),
        call(X(3, 3), 1.5),
        errors=[bad(RuntimeError, X(3)), bad(RuntimeError, X(3, 2), -1.0)],
    ),
    slow_row(
        "rrelu",
        lambda x, lower, upper: np.where(x > 0, x, x * (lower + upper) / 2),
        call(X(2, 3), 0.1, 0.5),
        errors=[bad(RuntimeError, X(3), 0.5, 0.1)],
    ),
]
