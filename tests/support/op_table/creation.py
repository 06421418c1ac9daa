import functools

import numpy as np

from tests.support.op_table.operands import FLOATS, NUMBERS, Dtype, X
from tests.support.op_table.promotion import result_type
from tests.support.op_table.rows import Op, bad, call
from tests.support.op_table.views import sizes

factory = functools.partial(Op, is_factory=True)
like = functools.partial(Op, takes_out=False, is_differentiable=False)


def shaped(value):
    return lambda *size, dtype="float32": np.full(sizes(size), value, dtype)


def spaced(function):
    return lambda *args, dtype=None, **options: function(*args, **options).astype(dtype or "float32")


SHAPES = [call(2, 3), call((2, 1), dtype=Dtype()), call((), dtype=Dtype()), call(0, 2, dtype=Dtype())]
BAD_SHAPES = [
    bad(RuntimeError, 2, -1),
    bad(TypeError, 2.5),
    bad(RuntimeError, 2**40, 2**40),
    bad(TypeError, 2, dtype="f"),
]
LIKES = [call(X(2, 3)), call(X()), call(X(0, 2)), call(X(2), dtype=Dtype("int64"))]
NEW = [call(X(2), (2, 3)), call(X(2), ()), call(X(), (0,), dtype=Dtype("int64"))]
BAD_NEW = [bad(RuntimeError, X(2), (-1,))]
DATA = [call([[1, 0], [2, 3]], dtype=Dtype()), call(1.5), call([True, 2]), call([]), call([[], []]), call(range(3))]
BAD_DATA = [bad(ValueError, [[1], [1, 2]]), bad(RuntimeError, [300], dtype=Dtype("int8")), bad(TypeError, "12")]


def tensor(data, dtype=None):
    values = np.array(data)
    return values.astype(dtype or ("float32" if values.dtype.kind == "f" else values.dtype))


OPS = [
    *[
        row
        for name, value in (("zeros", 0), ("ones", 1))
        for row in (
            factory(name, shaped(value), SHAPES, BAD_SHAPES),
            like(f"{name}_like", getattr(np, f"{name}_like"), LIKES, [bad(TypeError, X(2), dtype="f")]),
            like(
                f"Tensor.new_{name}",
                lambda x, size, dtype=None, value=value: np.full(size, value, dtype or x.dtype),
                NEW,
                BAD_NEW,
            ),
        )
    ],
    factory(
        "full",
        lambda size, value, dtype=None: np.full(size, value, dtype or result_type(value)),
        [call((2, 3), 1.5), call((2,), 7), call((), True), call((2,), 3, dtype=Dtype()), call((0,), 1)],
        [bad(RuntimeError, (-1,), 1), bad(RuntimeError, (2,), 300, dtype=Dtype("int8")), bad(TypeError, (2,), "1")],
    ),
    like(
        "full_like",
        np.full_like,
        [call(X(2, 3), 2), call(X(), 1.5), call(X(0), 1, dtype=Dtype("bool"))],
        [bad(RuntimeError, X(2, dtype="int8"), 300)],
    ),
    like(
        "Tensor.new_full",
        lambda x, size, value: np.full(size, value, x.dtype),
        [call(X(2), (2, 3), 2), call(X(), (), 1)],
        [bad(RuntimeError, X(2), (-1,), 1)],
    ),
    like(
        "Tensor.new_tensor",
        lambda x, data: np.array(data, x.dtype),
        [call(X(2), [[1, 0]]), call(X(), 1)],
        [bad(ValueError, X(2), [[1], [1, 2]])],
    ),
    factory("tensor", tensor, DATA, BAD_DATA, takes_out=False),
    factory("as_tensor", tensor, DATA, BAD_DATA, takes_out=False),
    factory(
        "arange",
        lambda *args, dtype=None: np.arange(*args).astype(dtype or result_type(*args)),
        [call(5), call(1, 8, 3, dtype=Dtype()), call(5, -2, -2), call(0, 1, 0.3), call(2, 2), call(2**60, 2**60 + 3)],
        [bad(RuntimeError, 0, 5, 0), bad(RuntimeError, 5, 0), bad(RuntimeError, np.inf), bad(TypeError, "3")],
        NUMBERS,
    ),
    factory(
        "linspace",
        spaced(np.linspace),
        [call(0, 1, 5), call(8, 2, 4, dtype=Dtype()), call(1, 2, 1), call(0, 1, 0)],
        [bad(RuntimeError, 0, 1, -1), bad(TypeError, 0, 1, 2.5)],
        NUMBERS,
    ),
    factory(
        "logspace",
        spaced(np.logspace),
        [call(-1, 2, 4), call(0, 3, 3, base=2, dtype=Dtype()), call(0, 1, 0)],
        [bad(RuntimeError, 0, 1, -1)],
        FLOATS,
    ),
    factory(
        "eye",
        spaced(np.eye),
        [call(3), call(2, 3, dtype=Dtype()), call(0)],
        [bad(RuntimeError, -1), bad(RuntimeError, 2, -1)],
    ),
]
