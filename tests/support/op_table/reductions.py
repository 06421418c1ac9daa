import warnings

import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, Dtype, X, extremes, given, sizing
from tests.support.op_table.promotion import floating, widened
from tests.support.op_table.rows import Op, bad, call

INTS = X(2, 3, dtype="int64")
NO_SUCH_DIM = bad(IndexError, X(2, 3), 2)
DIM_ERRORS = [
    NO_SUCH_DIM,
    bad(RuntimeError, X(2, 3), (0, -2)),
    bad(TypeError, X(2, 3), 0.5),
    bad(TypeError, X(2, 3), 0, 1),
]
ALONG = [call(X(2, 3), 1), call(X(3, 2, 2), -3), call(X(), 0), call(X(0, 2), 1), call(extremes(), 0)]
OVER = [*ALONG, call(X(2, 3, 2), (0, 2)), call(X(2, 3, 2), (-1, 1), keepdim=True), call(X(), -1, keepdim=True)]
WHOLE = [call(X(2, 3)), call(X())]
NOTHING = [call(X(0, 2)), call(X(0, 2), 0)]
KEPT = call(X(2, 3), 0, keepdim=True)
ZEROS = given([[2.0, 0.0, 3.0, 0.5], [0.0, 1.5, 0.0, 2.0]], smooth=True)


def axes(x, dim):
    return None if dim is None or not x.ndim else dim


def reducing(function, result=lambda dtype: dtype):
    def reference(x, dim=None, keepdim=False, dtype=None, **options):
        x = x.astype(dtype or x.dtype)
        with warnings.catch_warnings(action="ignore"):
            values = function(x, axis=axes(x, dim), keepdims=keepdim, **options)
        return np.asarray(values).astype(dtype or result(x.dtype))

    return reference


def along(function):
    """`function(x, dim)` keeps the shape. A 0-d tensor counts as one element."""
    return lambda x, dim=-1, *args, **kwargs: function(np.atleast_1d(x), dim, *args, **kwargs).reshape(x.shape)


def running(function):
    return along(lambda x, dim, dtype=None: function(x.astype(dtype or x.dtype), dim).astype(dtype or widened(x.dtype)))


def truth(function):
    return reducing(function, lambda dtype: dtype if dtype == np.uint8 else bool)


def extreme(value, place):
    def reference(x, dim=None, keepdim=False):
        if isinstance(dim, np.ndarray):
            return {np.max: np.maximum, np.min: np.minimum}[value](x, dim)
        values = reducing(value)(x, dim, keepdim)
        return values if dim is None else (values, reducing(place, lambda _: "int64")(x, dim, keepdim))

    return reference


def of_the_parts(dtype):
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def logsumexp(x, axis, keepdims):
    if x.dtype.kind == "c":
        shift = np.nan_to_num(x.real.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
        x = np.log(np.exp(x - shift).sum(axis, keepdims=True)) + shift
        return x if keepdims else x.squeeze(axis)
    x = x.astype("float64")
    for each in range(x.ndim) if axis is None else np.atleast_1d(axis):
        x = np.logaddexp.reduce(x, each, keepdims=True)
    return x if keepdims else x.squeeze(axis)


@along
def log_softmax(x, dim, dtype=None):
    x = x.astype(dtype or x.dtype)
    centred = x - x.max(dim, keepdims=True, initial=-np.inf)
    return centred - np.log(np.exp(centred).sum(dim, keepdims=True))


def spread(function, with_mean=False):
    def reference(x, dim=None, unbiased=True, keepdim=False, correction=None):
        ddof = int(unbiased) if correction is None else correction
        value = reducing(function, of_the_parts)(x, dim, keepdim, ddof=ddof)
        return (value, reducing(np.mean)(x, dim, keepdim)) if with_mean else value

    return reference


def _vector_norm(x, axis, keepdims, ord):
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord if ord else x != 0, axis, keepdims=keepdims) ** (1 / (ord or 1))


def vector_norm(x, ord=2, dim=None, keepdim=False, dtype=None):
    return reducing(_vector_norm, of_the_parts)(x, dim, keepdim, dtype, ord=2 if ord == "fro" else ord)


@along
def argsort(x, dim, descending=False, stable=True):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, dim, stable=True)


def sort(x, dim=-1, descending=False, stable=True):
    order = argsort(x, dim, descending)
    return np.take_along_axis(x, order, dim) if x.ndim else x, order


def topk(x, k, dim=-1, largest=True):
    return tuple(each.take(range(k), dim) if x.ndim else each for each in sort(x, dim, largest))


def median(x, dim=None, keepdim=False):
    if dim is None:
        return np.asarray(np.nan, x.dtype) if np.isnan(x).any() or not x.size else np.sort(x, None)[(x.size - 1) // 2]
    middle = (x.shape[dim] - 1) // 2 if x.ndim else 0
    return tuple(each.take([middle] if keepdim else middle, dim) if x.ndim else each for each in sort(x, dim))


def unique(x, return_inverse=False, return_counts=False, dim=None):
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim, equal_nan=False)
    extras = [inverse.reshape(x.shape if dim is None else -1)] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values


def bincount(x, weights=None, minlength=0):
    if weights is not None and weights.dtype.kind == "c":
        return bincount(x, weights.real, minlength) + 1j * bincount(x, weights.imag, minlength)
    counts = np.bincount(x, weights, minlength)
    return counts.astype(weights.dtype) if weights is not None and weights.dtype.kind == "f" else counts


def diff(x, n=1, dim=-1, **ends):
    return np.diff(x, n, dim, **ends)


def sum_to_size(x, *size):
    lead = x.ndim - len(size)
    dims = tuple(dim for dim in range(x.ndim) if dim < lead or size[dim - lead] == 1)
    return x.sum(dims, widened(x.dtype)).reshape(size)


def with_ties(*samples):
    """Where values tie, the first index comes first."""
    return [each.unlike_pytorch("it leaves the order of ties open") for each in samples]


SPREADS = [
    call(X(2, 3)),
    call(X(2, 3), 1),
    call(X(2, 3, 2), (0, 2), keepdim=True),
    call(X(2, 3), 1, False),
    call(X(2, 4), 1, correction=2),
    call(X(0, 2), 1),
    call(given(1.5)),
    call(given([[]]), 1),
]
ORDERS = (2, 1, 0, 3, 1.5, -1, np.inf, -np.inf)
SORTS = [
    call(X(2, 4), stable=True),
    call(X(3, 2), dim=0, descending=True, stable=True),
    call(X()),
    call(X(0, 2)),
    call(extremes(), stable=True),
    call(extremes(), descending=True, stable=True),
]
EMPTY_DIM = bad(IndexError, X(0, 2), 0)

OPS = [
    Op(
        "sum",
        reducing(np.sum, widened),
        [*OVER, *WHOLE, *NOTHING, call(X(2, 3), 0, dtype=Dtype("float64")), call(X(4), dtype=Dtype())],
        DIM_ERRORS,
    ),
    Op(
        "mean",
        reducing(np.mean),
        [*OVER, *WHOLE, *NOTHING, call(INTS, 1, dtype=Dtype())],
        [*DIM_ERRORS, bad(RuntimeError, INTS)],
        FLOATS,
    ),
    Op(
        "prod",
        reducing(np.prod, widened),
        [*ALONG, *WHOLE, *NOTHING, KEPT, call(ZEROS, 1), call(ZEROS), call(X(3), dtype=Dtype("float64"))],
        [NO_SUCH_DIM],
    ),
    *[
        Op(name, reducing(function), [*OVER, *WHOLE], [*DIM_ERRORS, EMPTY_DIM, bad(RuntimeError, X(0))])
        for name, function in (("amax", np.max), ("amin", np.min))
    ],
    *[
        Op(
            name,
            reducing(function, lambda _: "int64"),
            [*ALONG, *WHOLE, KEPT],
            [NO_SUCH_DIM, EMPTY_DIM, bad(IndexError, X(0))],
        )
        for name, function in (("argmax", np.argmax), ("argmin", np.argmin))
    ],
    *[
        Op(
            name,
            reference,
            [*ALONG, *WHOLE, KEPT, call(X(2, 3), X(3))],
            [NO_SUCH_DIM, EMPTY_DIM, bad(RuntimeError, X(0))],
        )
        for name, reference in (("max", extreme(np.max, np.argmax)), ("min", extreme(np.min, np.argmin)))
    ],
    Op("all", truth(np.all), [*OVER, *WHOLE, *NOTHING], DIM_ERRORS),
    Op("any", truth(np.any), [*OVER, *WHOLE, *NOTHING], DIM_ERRORS),
    Op(
        "count_nonzero",
        reducing(np.count_nonzero, lambda _: "int64"),
        [*ALONG, *WHOLE, *NOTHING],
        DIM_ERRORS,
        takes_out=False,
    ),
    Op(
        "Tensor.sum_to_size",
        sum_to_size,
        [call(X(2, 3, 2), 3, 1), call(X(2, 3), 1, 3), call(X(0, 2), 1, 2)],
        [bad(RuntimeError, X(2, 3), 2), bad(RuntimeError, X(3), 1, 3)],
        takes_out=False,
    ),
    Op("cumsum", running(np.cumsum), [*ALONG, call(X(2, 0), 1), call(X(4), 0, dtype=Dtype())], [NO_SUCH_DIM]),
    Op("cumprod", running(np.cumprod), [*ALONG, call(X(2, 0), 1), call(ZEROS, 1)], [NO_SUCH_DIM]),
    Op(
        "diff",
        diff,
        [
            call(X(2, 3)),
            call(X(4, 2), 2, 0),
            call(X(2, 2), prepend=X(2, 1), append=X(2, 2)),
            call(X(2), 3),
            call(X(0, 2)),
        ],
        [
            bad(RuntimeError, X()),
            bad(RuntimeError, X(3), -1),
            bad(IndexError, X(3), 1, 1),
            bad(RuntimeError, X(2, 3), prepend=X(3, 1)),
        ],
    ),
    Op(
        "logsumexp",
        reducing(logsumexp, floating),
        [*OVER, call(X(0, 2), 0), call(given([[-np.inf, -np.inf], [np.inf, 1.0], [900.0, 901.0]]), 1).only(FLOATS)],
        DIM_ERRORS,
    ),
    *[
        Op(
            name,
            reference,
            [*ALONG, call(INTS, 0, dtype=Dtype()), call(given([900.0, 901.0, -np.inf]), 0), call(X(2, 0), 1)],
            [NO_SUCH_DIM, bad(RuntimeError, INTS, 0)],
            FLOATS,
        )
        for name, reference in (("softmax", lambda *a, **k: np.exp(log_softmax(*a, **k))), ("log_softmax", log_softmax))
    ],
    *[
        Op(
            name + "_mean" * with_mean,
            spread(function, with_mean),
            SPREADS,
            [*DIM_ERRORS, bad(RuntimeError, INTS)],
            FLOATS,
            takes_out=not with_mean,
        )
        for name, function in (("var", np.var), ("std", np.std))
        for with_mean in (False, True)
    ],
    *[
        Op(
            name,
            vector_norm,
            [
                *WHOLE,
                call(X(0, 2)),
                *(call(X(2, 3, nonzero=True), order, 1) for order in ORDERS),
                call(X(2, 2, 2), 2, (0, 2), True),
                call(X(3), dtype=Dtype("float64")),
            ],
            [bad(RuntimeError, INTS), bad(IndexError, X(2), 2, 1), bad(RuntimeError, X(0), -np.inf)],
            FLOATS,
        )
        for name in ("norm", "linalg.vector_norm")
    ],
    Op("argsort", argsort, SORTS, [NO_SUCH_DIM]),
    Op("sort", sort, SORTS, [NO_SUCH_DIM]),
    Op(
        "topk",
        topk,
        [*with_ties(call(X(2, 4), 2), call(X(4, 2), 3, 0, False)), call(X(), 1), call(X(3), 0), call(X(0, 2), 1)],
        [bad(RuntimeError, X(3), 4), bad(RuntimeError, X(3), -1), bad(IndexError, X(3), 1, 1)],
    ),
    Op(
        "median",
        median,
        [
            *WHOLE,
            *with_ties(call(X(2, 4), 1), call(X(3, 2), 0, True)),
            call(X(), 0),
            call(X(0, 2), 1),
            call(extremes()),
            call(X(0)).only(FLOATS),
        ],
        [NO_SUCH_DIM, EMPTY_DIM],
        NUMBERS,
    ),
    Op(
        "unique",
        unique,
        [
            call(sizing(X(3, 4)), return_inverse=True, return_counts=True),
            call(sizing(given([[1, 0, 1, 1], [2, 3, 1, 2]])), return_inverse=True, return_counts=True, dim=1),
            call(sizing(X())),
            call(sizing(X(0, 2)), return_counts=True),
            call(sizing(given([np.nan, 1.0, np.nan, -np.inf, 1.0]))).only(FLOATS),
        ],
        [bad(IndexError, X(2), dim=1)],
        takes_out=False,
        is_differentiable=False,
    ),
    Op(
        "bincount",
        bincount,
        [
            call(sizing(given([3, 0, 3], "int64"))),
            call(sizing(given([1, 0, 1], "uint8")), X(3), 4),
            call(given([], "int64"), minlength=2),
        ],
        [
            bad(RuntimeError, X(2)),
            bad(RuntimeError, given([-1], "int64")),
            bad(RuntimeError, given([1], "int64"), X(2)),
        ],
        takes_out=False,
    ),
    Op(
        "nonzero",
        lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        [
            call(sizing(X(2, 3, 2))),
            call(sizing(X(2, 3)), as_tuple=True),
            call(sizing(X())),
            call(sizing(X(0, 2))),
            call(sizing(extremes())),
        ],
    ),
]
