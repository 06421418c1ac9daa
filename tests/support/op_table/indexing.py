import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, X, distinct, given, index, mask, sizing
from tests.support.op_table.rows import Op, bad, call

COMBINE = {None: lambda old, new: new, "sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
COMBINE |= {"add": np.add, "multiply": np.multiply, "mean": np.add}


def places(values):
    return given(values, "int64", smooth=True)


def pairs(indices, dim):
    """For each element of `indices`, its own place and the one that it names."""
    for own in np.ndindex(indices.shape):
        named = list(own)
        if named:
            named[dim] = indices[own]
        yield own, tuple(named)


def gather(x, dim, indices):
    return np.array([x[named] for _, named in pairs(indices, dim)], x.dtype).reshape(indices.shape)


def scatter(x, dim, indices, source, reduce=None, include_self=True):
    count = np.full(x.shape, int(include_self))
    for own, named in pairs(indices, dim):
        new = source[own] if isinstance(source, np.ndarray) else x.dtype.type(source)
        x[named] = COMBINE[reduce](x[named], new) if count[named] else new
        count[named] += 1
    if reduce == "mean":
        return (np.divide if x.dtype.kind in "fc" else np.floor_divide)(x, np.maximum(count, 1)).astype(x.dtype)
    return x


def slices(combine):
    def reference(x, dim, indices, source, alpha=1):
        target = np.moveaxis(np.atleast_1d(x), dim, 0)
        for place, at in enumerate(indices.reshape(-1)):
            new = np.asarray(source).take(place, dim) if np.ndim(source) else np.asarray(source)
            target[at] = COMBINE[combine](target[at], new.astype(x.dtype) * x.dtype.type(alpha))
        return x

    return reference


def take_along_dim(x, indices, dim=None):
    return np.take_along_axis(x, indices.reshape(-1) if dim is None else indices, dim)


def put(x, indices, values, accumulate=False):
    np.add.at(x, indices, values) if accumulate else x.__setitem__(indices, values)
    return x


def on_a_copy(method, x, *args):
    x = x.clone()
    method(x, *args)
    return x


def masked_select(x, where):
    x, where = np.broadcast_arrays(x, where)
    return x[where]


def masked_scatter(x, where, source):
    x, where = (each.copy() for each in np.broadcast_arrays(x, where))
    x[where] = source.ravel()[: where.sum()]
    return x


def index_reduce(x, dim, indices, source, reduce, include_self=True):
    spread = np.broadcast_to(np.expand_dims(indices, 1 - dim), source.shape)
    return scatter(x, dim, spread, source, reduce, include_self)


def scatter_errors(*more):
    return [
        bad(RuntimeError, X(3), 0, places([0, 3]), X(2), *more),
        bad(RuntimeError, X(3), 0, places([-1]), X(1), *more),
        bad(RuntimeError, X(3), 0, X(2), X(2), *more),
        bad(IndexError, X(3), 1, places([0]), X(1), *more),
        bad(RuntimeError, X(3), 0, places([0, 1]), X(1), *more),
        bad(RuntimeError, X(2, 3), 0, places([0]), X(1), *more),
        bad(RuntimeError, X(3), 0, places([0]), X(1, dtype="float64"), *more),
    ]


def scatters(*more, **options):
    return [
        call(X(2, 3), 1, index(2, 4, size=3), X(2, 4), *more, **options),
        call(X(3, 3), 0, index(2, 2, size=3), X(3, 2), *more, **options),
        call(X(), 0, index(size=1), X(), *more, **options),
        call(X(2), 0, index(0, size=2), X(0), *more, **options),
    ]


def slice_errors(error):
    return [
        bad(error, X(3), 0, places([0, 3]), X(2)),
        bad(IndexError, X(3), 1, places([0]), X(1)),
        bad(RuntimeError, X(3, 2), 0, places([0]), X(1, 3)),
        bad(RuntimeError, X(3), 0, X(1), X(1)),
        bad(RuntimeError, X(3), 0, places([0]), X(1, dtype="float64")),
    ]


SUBSCRIPTS = [
    (X(3, 2), 1),
    (X(2, 4), (slice(None), slice(1, None, 2))),
    (X(2, 3), (None, ..., -1)),
    (X(), ...),
    (X(), None),
    (X(0, 2), (slice(None), 1)),
    (X(3), slice(2, 1)),
    (X(3, 2), [2, 0]),
    (X(3, 2), index(size=3)),
    (X(2, 3), (slice(None), distinct(2, size=3))),
    (X(3, 2, 3), (distinct(2, size=3), slice(None), index(2, size=3))),
    (X(3), index(0, size=3)),
    (X(2, 3), sizing(mask(2, 3))),
    (X(2, 3), (..., sizing(mask(3)))),
]
BAD_SUBSCRIPTS = [
    (IndexError, X(3), 3),
    (IndexError, X(3), -4),
    (IndexError, X(3), (0, 0)),
    (IndexError, X(), 0),
    (ValueError, X(3), slice(None, None, -1)),
    (IndexError, X(3), places([0, 3])),
    (IndexError, X(3), mask(2)),
    (IndexError, X(3), X(2)),
    (IndexError, X(3), 1.0),
    (IndexError, X(3, 3), (places([0, 1]), places([0, 1, 2]))),
    (IndexError, X(3), places([2**62])),
    (IndexError, X(0), places([0])),
]

OPS = [
    Op(
        "gather",
        gather,
        [
            call(X(2, 3), 1, index(2, 4, size=3)),
            call(X(3, 3), -2, index(2, 2, size=3)),
            call(X(), 0, index(size=1)),
            call(X(2, 3), 1, index(2, 0, size=3)),
        ],
        [
            bad(RuntimeError, X(3), 0, places([3])),
            bad(RuntimeError, X(3), 0, places([-1])),
            bad(RuntimeError, X(3), 0, X(2)),
            bad(IndexError, X(3), 1, places([0])),
            bad(RuntimeError, X(2, 2), 0, places([[0, 0, 0]])),
            bad(RuntimeError, X(2, 2), 0, places([0])),
            bad(RuntimeError, X(0), 0, places([0])),
        ],
    ),
    Op(
        "index_select",
        lambda x, dim, at: x.take(np.atleast_1d(at), dim) if x.ndim else x,
        [
            call(X(2, 3), 1, index(4, size=3)),
            call(X(3, 2), 0, index(size=3, dtype="int32")),
            call(X(), 0, index(1, size=1)),
            call(X(2, 3), 0, index(0, size=2)),
            call(X(0, 3), 1, index(2, size=3)),
        ],
        [
            bad(IndexError, X(3), 0, places([3])),
            bad(IndexError, X(3), 0, places([-1])),
            bad(RuntimeError, X(3), 0, X(2)),
            bad(IndexError, X(3), 0, places([[0]])),
            bad(IndexError, X(3), 1, places([0])),
            bad(RuntimeError, X(0, 3), 1, places([3])),
        ],
    ),
    Op(
        "take_along_dim",
        take_along_dim,
        [
            call(X(2, 3), index(2, 2, size=3), 1),
            call(X(1, 3), index(2, 2, size=3), -1),
            call(X(2, 2), index(3, size=4)),
            call(X(2, 3), index(2, 0, size=3), 1),
        ],
        [
            bad(RuntimeError, X(2, 3), places([0]), 1),
            bad(RuntimeError, X(3), places([3])),
            bad(RuntimeError, X(3), X(1), 0),
        ],
    ),
    Op(
        "take",
        np.take,
        [call(X(2, 3), index(2, 2, size=6, negative=True)), call(X(), index(size=1)), call(X(2), index(0, size=2))],
        [bad(IndexError, X(2, 3), places([6])), bad(IndexError, X(0), places([0])), bad(RuntimeError, X(3), X(1))],
    ),
    Op(
        "masked_select",
        masked_select,
        [
            call(X(2, 3), sizing(mask(2, 3))),
            call(X(3), sizing(mask(2, 1))),
            call(X(), sizing(mask())),
            call(X(0), sizing(mask(0))),
        ],
        [bad(RuntimeError, X(2), X(2)), bad(RuntimeError, X(2), mask(3))],
    ),
    Op(
        "scatter",
        scatter,
        [*scatters(), call(X(2, 3), 1, index(2, 2, size=3), 1), call(X(3), 0, index(4, size=3), 2, reduce="multiply")],
        [*scatter_errors(), bad(RuntimeError, X(3), 0, places([0]), 1.0, reduce="max")],
    ),
    Op("scatter_add", lambda *args: scatter(*args, "sum"), scatters(), scatter_errors()),
    Op(
        "scatter_reduce",
        scatter,
        [
            each
            for reduce in ("sum", "prod", "mean", "amax", "amin")
            for each in (*scatters(reduce), scatters(reduce, include_self=False)[0])
        ]
        + [
            call(
                given([1.5, 0.0], smooth=True),
                0,
                places([0, 0, 1, 0]),
                given([0.0, 2.0, 3.0, 0.0], smooth=True),
                "prod",
            )
        ],
        [
            *scatter_errors("sum"),
            bad(RuntimeError, X(3), 0, places([0]), X(1), "median"),
            bad(RuntimeError, mask(1), 0, places([0]), mask(1), "mean"),
        ],
        NUMBERS,
    ),
    Op(
        "index_add",
        slices("sum"),
        [
            call(X(3, 2), 0, index(4, size=3), X(4, 2)),
            call(X(2, 3), -1, index(2, size=3), X(2, 2), alpha=2),
            call(X(), 0, index(1, size=1), X()),
            call(X(2), 0, index(0, size=2), X(0)),
        ],
        slice_errors(IndexError),
    ),
    Op(
        "index_copy",
        slices(None),
        [
            call(X(3, 2), 0, distinct(2, size=3), X(2, 2)),
            call(X(2, 3), 1, distinct(3, size=3), X(2, 3)),
            call(X(), 0, index(1, size=1), X()),
            call(X(2), 0, index(0, size=2), X(0)),
        ],
        slice_errors(IndexError),
    ),
    Op(
        "index_reduce",
        index_reduce,
        [
            *[call(X(3, 2), 0, index(3, size=3), X(3, 2), each) for each in ("prod", "amax")],
            *[call(X(2, 3), 1, index(3, size=3), X(2, 3), each, include_self=False) for each in ("mean", "amin")],
        ],
        [bad(RuntimeError, X(3), 0, places([0]), X(1), "sum"), bad(IndexError, X(3), 0, places([3]), X(1), "prod")],
        NUMBERS,
    ),
    Op(
        "put",
        lambda x, at, values, accumulate=False: put(x.ravel(), at.ravel(), values.ravel(), accumulate).reshape(x.shape),
        [
            call(X(2, 3), places([[4], [-1]]), X(2)),
            call(X(3, 6), places([1, 1]), X(2), True),
            call(X(), index(size=1), X()),
            call(X(2), index(0, size=2), X(0)),
        ],
        [bad(IndexError, X(3), places([3]), X(1)), bad(IndexError, X(3), places([0]), X(2))],
        takes_out=False,
        takes_complex=True,
    ),
    Op(
        "masked_scatter",
        masked_scatter,
        [call(X(2, 3), mask(3), X(2, 4)), call(X(3), given([1, 0, 1], "bool"), X(2)), call(X(), mask(), X())],
        [bad(RuntimeError, X(2), given([1, 1], "bool"), X(1)), bad(RuntimeError, X(2), mask(2), X(2, dtype="float64"))],
        takes_out=False,
        takes_complex=True,
    ),
    Op(
        "index_fill",
        slices(None),
        [
            call(X(3, 2), 0, index(2, size=3, negative=True), 1),
            call(X(2, 3), 1, index(3, size=3), X()),
            call(X(), 0, index(size=1), 1),
            call(X(2), 0, index(0, size=2), 1),
        ],
        [
            bad(IndexError, X(3), 0, places([3]), 1),
            bad(RuntimeError, X(3), 0, places([0]), X(2)),
            bad(RuntimeError, X(3), 0, places([[0]]), 1),
        ],
        takes_out=False,
    ),
    Op(
        "index_put",
        put,
        [
            call(X(3, 2), (distinct(2, size=3),), X(2, 2)),
            call(X(3, 2), (index(4, size=3), index(4, size=2)), X(4), True),
            call(X(3, 2), (index(2, size=3, negative=True),), X(), True),
            call(X(2, 3), (sizing(mask(2)),), X(3)),
            call(X(2), (index(0, size=2),), X(0)),
        ],
        [
            bad(IndexError, X(3), (places([0, 3]),), X(2)),
            bad(RuntimeError, X(3), (places([0, 1]),), X(3)),
            bad(TypeError, X(3), places([0]), X(1)),
        ],
        takes_out=False,
    ),
    Op(
        "Tensor.__getitem__",
        lambda x, at: x[at],
        [call(*each) for each in SUBSCRIPTS] + [call(X(3, 2), (index(2, 2, size=3, negative=True), index(2, size=2)))],
        [bad(*each) for each in BAD_SUBSCRIPTS],
        takes_out=False,
    ),
    Op(
        "Tensor.__setitem__",
        put,
        [call(*each, 1) for each in SUBSCRIPTS[:-2]]
        + [
            call(X(3, 2), 1, X(2)),
            call(X(2, 4), (..., slice(0, 4, 2)), X(2, 1)),
            call(X(), ..., X()),
            call(X(3, 2), distinct(2, size=3), X(1, 2)),
            call(X(2, 3), mask(2, 3), X()),
            call(X(2, 3), mask(2), 1),
            call(X(2, 3), sizing(mask(2)), X(3)),
            call(X(3), 0, X(dtype="int64")).only(FLOATS),
        ],
        [bad(*each, 1.0) for each in BAD_SUBSCRIPTS] + [bad(RuntimeError, X(3), slice(2), X(3))],
        takes_out=False,
        through=on_a_copy,
    ),
    Op(
        "Tensor.copy_",
        lambda x, y: put(x, ..., y),
        [call(X(2, 3), X(3)), call(X(), X()), call(X(0), X(1)), call(X(2), X(2, low=0, dtype="int64"))],
        [bad(RuntimeError, X(2), X(3)), bad(RuntimeError, X(2), X(2, 2))],
        takes_out=False,
        through=on_a_copy,
    ),
    Op(
        "Tensor.fill_",
        lambda x, y: put(x, ..., y),
        [call(X(2, 3), 2), call(X(2), X()), call(X(), 1.0), call(X(0), 1)],
        [bad(RuntimeError, X(2), X(2)), bad(RuntimeError, X(2, dtype="int8"), 300)],
        takes_out=False,
        through=on_a_copy,
    ),
    Op("Tensor.zero_", np.zeros_like, [call(X(2, 3)), call(X()), call(X(0))], takes_out=False, through=on_a_copy),
]
