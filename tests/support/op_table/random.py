"""Ops whose values are not fixed. A reference gives (lowest, highest), both in the result's shape and dtype."""

import functools

import numpy as np

from tests.support.op_table.creation import BAD_NEW, BAD_SHAPES, LIKES, NEW, SHAPES
from tests.support.op_table.operands import FLOATS, NUMBERS, Dtype, X, given
from tests.support.op_table.rows import Op, bad, call
from tests.support.op_table.views import sizes

method = functools.partial(Op, takes_out=False)
ANY = (-np.inf, np.inf)


def between(low, high, shape, dtype):
    if (low, high) == ANY and np.dtype(dtype).kind not in "fc":
        low, high = (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.full(shape, low, dtype), np.full(shape, high, dtype)


def shaped(low, high):
    return lambda *size, dtype="float32": between(low, high, sizes(size), dtype)


def like(low, high):
    return lambda x, *_, dtype=None: between(low, high, x.shape, dtype or x.dtype)


def normal(mean, std, size=None):
    arrays = [x for x in (mean, std) if isinstance(x, np.ndarray)]
    return between(-30, 30, size or np.broadcast(mean, std).shape, arrays[0].dtype if arrays else "float32")


def each_shape(*args):
    return [call(X(*shape), *args) for shape in ((4, 5), (), (0, 2))]


INTS = X(2, dtype="int64")
RATES = [call(X(*shape, low=0.1, high=20)) for shape in ((4, 5), (), (0,))]

OPS = [
    Op("empty", shaped(*ANY), SHAPES, BAD_SHAPES, is_factory=True),
    method("empty_like", like(*ANY), LIKES),
    method("Tensor.new_empty", lambda x, size, dtype=None: between(*ANY, size, dtype or x.dtype), NEW, BAD_NEW),
    Op(
        "rand", shaped(0, 1), SHAPES, [*BAD_SHAPES, bad(RuntimeError, 2, dtype=Dtype("int64"))], FLOATS, is_factory=True
    ),
    Op("randn", shaped(-7, 7), SHAPES, [*BAD_SHAPES, bad(TypeError, 2, generator=0)], FLOATS, is_factory=True),
    method("rand_like", like(0, 1), each_shape(), [bad(RuntimeError, INTS)], FLOATS),
    method("randn_like", like(-7, 7), each_shape(), [bad(RuntimeError, INTS)], FLOATS),
    Op(
        "randint",
        lambda low, high, size, dtype="int64": between(low, high - 1, size, dtype),
        [call(-3, 4, (4, 5)), call(0, 2, (), dtype=Dtype()), call(0, 2, (9,), dtype=Dtype()), call(0, 1, (0,))],
        [bad(RuntimeError, 3, 3, (2,)), bad(RuntimeError, 0, 300, (2,), dtype=Dtype("int8")), bad(TypeError, 3)],
        is_factory=True,
    ),
    method("randint_like", like(2, 4), each_shape(2, 5), [bad(RuntimeError, X(2), 0)], NUMBERS),
    Op(
        "randperm",
        lambda n, dtype="int64": between(0, max(n - 1, 0), n, dtype),
        [call(5), call(5, dtype=Dtype()), call(0)],
        [bad(RuntimeError, -1), bad(TypeError, 2.0)],
        NUMBERS,
        is_factory=True,
    ),
    Op(
        "normal",
        normal,
        [call(X(2, 3), X(3, low=0)), call(X(), 2.0), call(0.0, X(0))],
        [bad(RuntimeError, X(2), -1.0), bad(RuntimeError, X(2), X(3, low=0))],
        FLOATS,
    ),
    Op(
        "bernoulli",
        like(0, 1),
        [call(X(*shape, low=0, high=1)) for shape in ((4, 5), (), (0,))],
        [bad(RuntimeError, given([1.5])), bad(RuntimeError, INTS)],
        FLOATS,
    ),
    Op(
        "multinomial",
        lambda x, count, *_: between(0, x.shape[-1] - 1, (*x.shape[:-1], count), "int64"),
        [call(X(2, 4, low=0.1), 3), call(X(3, low=0.1), 7, True)],
        [
            bad(RuntimeError, given([1.0, -1.0]), 1),
            bad(RuntimeError, given([0.0, 0.0]), 1),
            bad(RuntimeError, X(2, low=1), 3),
            bad(RuntimeError, X(2, low=1), 0),
            bad(RuntimeError, X(1, 1, 1), 1),
        ],
        FLOATS,
    ),
    method(
        "Tensor.uniform_",
        like(-1, 2),
        each_shape(-1, 2),
        [bad(RuntimeError, X(2), 1, 0), bad(RuntimeError, INTS)],
        FLOATS,
    ),
    method("Tensor.normal_", like(93, 107), each_shape(100, 1), [bad(RuntimeError, X(2), 0, -1)], FLOATS),
    method("Tensor.bernoulli_", like(0, 1), each_shape(0.3), [bad(RuntimeError, X(2), 1.5)]),
    method("Tensor.random_", like(2, 4), each_shape(2, 5), [bad(RuntimeError, X(2), 2, 2)], NUMBERS),
    method("Tensor.exponential_", like(0, 20), each_shape(2.0), [bad(RuntimeError, X(2), 0.0)], FLOATS),
    method("Tensor.cauchy_", like(-1e6, 1e6), each_shape(1.0, 2.0), [bad(RuntimeError, X(2), 0.0, 0.0)], FLOATS),
    method("Tensor.log_normal_", like(1, 60), each_shape(2.0, 0.25), [bad(RuntimeError, X(2), 0.0, 0.0)], FLOATS),
    method("Tensor.geometric_", like(1, 40), each_shape(0.5), [bad(RuntimeError, X(2), 0.0)], NUMBERS),
    method("poisson", like(0, 80), RATES, [bad(RuntimeError, given([-1.0])), bad(RuntimeError, INTS)], FLOATS),
    method(
        "_standard_gamma",
        like(0, 80),
        RATES,
        [bad(RuntimeError, given([-1.0])).unlike_pytorch("it gives a tiny number"), bad(RuntimeError, INTS)],
        FLOATS,
    ),
    method(
        "binomial",
        lambda count, prob: between(0, 100, np.broadcast(count, prob).shape, prob.dtype),
        [call(given([[0.0, 7.0, 100.0]] * 2), X(2, 3, low=0, high=1)), call(given(4.0), X(low=0, high=1))],
        [
            bad(RuntimeError, given([2.0]), given([1.5])).unlike_pytorch("it takes the probability for 1"),
            bad(RuntimeError, given([2.5]), given([0.5])).unlike_pytorch("it takes a fraction of a trial"),
        ],
        FLOATS,
    ),
    method(
        "empty_permuted",
        lambda size, order, dtype="float32": between(*ANY, size, dtype),
        [call((2, 3, 4), (2, 0, 1)), call((2,), (0,), dtype=Dtype())],
        [bad(RuntimeError, (2, 3), (0, 0))],
        is_factory=True,
    ),
]
