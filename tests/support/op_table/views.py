import functools
import math

import numpy as np

from tests.support.op_table.operands import COMPLEX, FLOATS, X
from tests.support.op_table.rows import Op, bad, call

view = functools.partial(Op, takes_out=False, takes_complex=True, is_view=True)


def sizes(given):
    return tuple(given[0]) if len(given) == 1 and not isinstance(given[0], int) else given


def reshape(x, *shape):
    return x.reshape(sizes(shape))


def flatten(x, start=0, end=-1):
    start, end = start % (x.ndim or 1), end % (x.ndim or 1) + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


def unflatten(x, dim, parts):
    return x.reshape(*x.shape[:dim], *parts, *x.shape[dim:][1:])


def squeeze(x, dim=None):
    return x.squeeze(None if dim is None or not x.ndim else tuple(d for d in np.atleast_1d(dim) if x.shape[d] == 1))


def expand(x, *shape):
    shape = sizes(shape)
    return np.broadcast_to(x, [x.shape[dim - len(shape)] if n == -1 else n for dim, n in enumerate(shape)])


def split(x, size, dim=0):
    return np.split(x, np.cumsum(size)[:-1] if isinstance(size, list) else range(size, x.shape[dim], size), dim)


def chunk(x, chunks, dim=0):
    return split(x, -(-x.shape[dim] // chunks), dim) if x.shape[dim] else [x] * chunks


def unfold(x, dim, size, step):
    if not x.ndim:
        return x.reshape(1)[:size]
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return windows.take(range(0, x.shape[dim] - size + 1, step), dim % x.ndim)


RESHAPES = [call(X(2, 3), 3, 2), call(X(2, 3, 2), (-1, 2)), call(X(), 1, 1), call(X(1), ()), call(X(0, 2), 3, 0)]
BAD_SHAPES = [bad(RuntimeError, X(2, 3), shape) for shape in ((4,), (-1, -1), (-2, 3), (4, -1), (2**62, 2**62))]
BAD_SHAPES += [bad(RuntimeError, X(0), (0, -1)), bad(TypeError, X(2), (2.0,))]
LIKE = [call(X(2, 3), X(3, 2)), call(X(), X(1)), call(X(0), X(2, 0))]
EXPANDS = [call(X(2, 1), (2, 3)), call(X(3), (2, -1)), call(X(), (2, 2)), call(X(1, 2), (0, 2)), call(X(), ())]
BAD_EXPANDS = [bad(RuntimeError, X(2, 1), shape) for shape in ((3, 3), (2,), (-1, 2, 1), (2, -2))]
SHAPES = [call(X(2, 3)), call(X()), call(X(0, 2))]
NOT_COMPLEX = [bad(RuntimeError, X(2))]


def in_memory_of_its_own(function, x, *args):
    """So that the strides and the offset with which a test passes `x` do not count."""
    return function(x.clone(), *args)


def as_strided(x, size, stride, offset=0):
    return np.lib.stride_tricks.as_strided(x[offset:], size, [each * x.itemsize for each in stride])


def as_strided_scatter(x, source, *window):
    as_strided(x, *window)[...] = source
    return x


WINDOWS = [call(X(6), (3, 2), (1, 2), 1), call(X(4), (2, 2), (0, 3)), call(X(3), (), (), 2), call(X(2), (0,), (1,))]
OUT_OF_BOUNDS = [bad(RuntimeError, X(4), (3,), (2,)), bad(RuntimeError, X(4), (2,), (-1,), 1)]

OPS = [
    view("reshape", reshape, RESHAPES, BAD_SHAPES),
    view("Tensor.view", reshape, RESHAPES, BAD_SHAPES),
    view("Tensor.reshape_as", lambda x, y: x.reshape(y.shape), LIKE, [bad(RuntimeError, X(2), X(3))]),
    view("Tensor.view_as", lambda x, y: x.reshape(y.shape), LIKE, [bad(RuntimeError, X(2), X(3))]),
    view(
        "flatten",
        flatten,
        [call(X(2, 3)), call(X(2, 3, 2), 1), call(X(2, 2, 2), 0, 1), call(X()), call(X(2, 0))],
        [bad(RuntimeError, X(2, 3), 1, 0), bad(IndexError, X(2, 3), 2)],
    ),
    view("ravel", np.ravel, [call(X(2, 3)), call(X()), call(X(0, 2))]),
    view(
        "unflatten",
        unflatten,
        [call(X(2, 6), 1, (2, 3)), call(X(4, 2), -2, (-1, 2)), call(X(0), 0, (2, 0))],
        [bad(RuntimeError, X(6), 0, (4, 2)), bad(IndexError, X(6), 1, (2, 3)), bad(RuntimeError, X(1), 0, ())],
    ),
    view(
        "squeeze",
        squeeze,
        [call(X(1, 3, 1)), call(X(1, 3, 1), -1), call(X(1, 3, 1), (0, 1)), call(X(), 0), call(X(1, 0))],
        [bad(IndexError, X(1, 2), 2), bad(RuntimeError, X(1, 2), (0, 0))],
    ),
    view(
        "unsqueeze",
        np.expand_dims,
        [call(X(2, 3), 1), call(X(2, 3), -1), call(X(), 0), call(X(0), 0)],
        [bad(IndexError, X(2), 2), bad(IndexError, X(2), -3), bad(TypeError, X(2), None)],
    ),
    view(
        "permute",
        np.transpose,
        [call(X(2, 3, 2), (2, 0, -2)), call(X(), ()), call(X(0, 2), (1, 0))],
        [bad(RuntimeError, X(2, 3), (0, 0)), bad(RuntimeError, X(2, 3), (0,)), bad(IndexError, X(2, 3), (0, 2))],
    ),
    view(
        "transpose",
        lambda x, a, b: x.swapaxes(a, b) if x.ndim else x,
        [call(X(2, 3, 2), 0, -2), call(X(2, 3), 1, 1), call(X(), 0, -1), call(X(0, 2), 0, 1)],
        [bad(IndexError, X(2, 3), 0, 2)],
    ),
    view("swapaxes", np.swapaxes, [call(X(2, 3, 2), 0, -2)], [bad(IndexError, X(2, 3), 0, 2)]),
    view("t", np.transpose, [call(X(2, 3)), call(X(3)), call(X()), call(X(0, 2))], [bad(RuntimeError, X(2, 2, 2))]),
    view("Tensor.T", np.transpose, [call(X(2, 3)), call(X(0, 2))]),
    view("Tensor.mT", np.matrix_transpose, [call(X(2, 3, 2)), call(X(0, 2))], [bad(RuntimeError, X(2))]),
    view(
        "movedim",
        np.moveaxis,
        [call(X(2, 3, 1), 0, -1), call(X(2, 3, 1), (0, 1), (2, 0)), call(X(0, 2), 1, 0)],
        [
            bad(IndexError, X(2, 3), 0, 2),
            bad(RuntimeError, X(2, 3), (0, 1), (1,)),
            bad(RuntimeError, X(2, 3), (0, 0), (0, 1)),
        ],
    ),
    view("Tensor.expand", expand, [*EXPANDS, call(X(1), 2, 2)], BAD_EXPANDS),
    view("broadcast_to", expand, EXPANDS, BAD_EXPANDS),
    view(
        "Tensor.expand_as",
        lambda x, y: expand(x, y.shape),
        [call(X(2, 1), X(2, 3)), call(X(), X(0))],
        [bad(RuntimeError, X(2), X(3))],
    ),
    view(
        "broadcast_tensors",
        np.broadcast_arrays,
        [call(X(2, 1), X(3), X()), call(X(0), X(2, 1))],
        [bad(RuntimeError, X(2), X(3))],
    ),
    view(
        "meshgrid",
        np.meshgrid,
        [call(X(2), X(3), X(), indexing="ij"), call(X(2), X(3), indexing="xy"), call(X(0), X(2), indexing="ij")],
        [bad(RuntimeError, X(2, 2), X(2), indexing="ij"), bad(RuntimeError, X(2), indexing="yx")],
    ),
    view(
        "narrow",
        lambda x, dim, start, length: x.take(range(start, start + length), dim),
        [call(X(2, 4), 1, 1, 2), call(X(4, 2), 0, -3, 2), call(X(3), 0, 3, 0), call(X(0, 2), 1, 0, 1)],
        [
            bad(RuntimeError, X(3), 0, 2, 2),
            bad(IndexError, X(3), 0, 4, 0),
            bad(RuntimeError, X(3), 0, 1, -1),
            bad(RuntimeError, X(), 0, 0, 1),
            bad(IndexError, X(3), 1, 0, 1),
        ],
    ),
    view(
        "select",
        lambda x, dim, at: x.take(at, dim),
        [call(X(2, 3), 1, -1), call(X(3), 0, 1), call(X(0, 2), 1, 1)],
        [
            bad(IndexError, X(3), 0, 3),
            bad(IndexError, X(3), 0, -4),
            bad(IndexError, X(), 0, 0),
            bad(IndexError, X(0), 0, 0),
        ],
    ),
    view(
        "unbind",
        lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
        [call(X(2, 3), 1), call(X(2)), call(X(2, 0)), call(X(0))],
        [bad(IndexError, X()), bad(IndexError, X(2), 1)],
    ),
    view(
        "split",
        split,
        [call(X(5, 2), 2), call(X(2, 4), [1, 0, 3], -1), call(X(0), 2)],
        [
            bad(RuntimeError, X(4), [1, 2]),
            bad(RuntimeError, X(4), [5, -1]),
            bad(RuntimeError, X(4), 0),
            bad(RuntimeError, X(), 1),
            bad(IndexError, X(4), 1, 1),
        ],
    ),
    view(
        "chunk",
        chunk,
        [call(X(5, 2), 2), call(X(2, 4), 3, 1), call(X(0), 2)],
        [bad(RuntimeError, X(4), 0), bad(RuntimeError, X(), 1)],
    ),
    view(
        "tensor_split",
        np.array_split,
        [call(X(5), 3), call(X(2, 4), [1, 3, 9], 1), call(X(4), [3, 1]), call(X(0), 2)],
        [bad(RuntimeError, X(4), 0), bad(RuntimeError, X(), 1)],
    ),
    view(
        "diagonal",
        np.diagonal,
        [call(X(3, 3)), call(X(2, 4), 1), call(X(3, 2, 2), -1, 2, 0), call(X(2, 2), 5), call(X(0, 2))],
        [bad(RuntimeError, X(2, 2), 0, 1, 1), bad(IndexError, X(2))],
    ),
    view("view_as_real", lambda z: np.stack([z.real, z.imag], -1), SHAPES, NOT_COMPLEX, COMPLEX),
    view(
        "view_as_complex",
        lambda x: x[..., 0] + x[..., 1] * np.complex64(1j),
        [call(X(3, 2)), call(X(2)), call(X(0, 2))],
        [bad(RuntimeError, X(2, 3)), bad(RuntimeError, X()), bad(RuntimeError, X(2, dtype="int32"))],
        FLOATS,
        takes_complex=False,
        needs_its_strides=True,
    ),
    view("real", np.real, SHAPES),
    *[
        Op(name, reference, samples, errors, takes_out=False, takes_complex=True, through=in_memory_of_its_own)
        for name, reference, samples, errors in (
            ("as_strided", as_strided, WINDOWS, OUT_OF_BOUNDS),
            ("as_strided_copy", as_strided, WINDOWS, OUT_OF_BOUNDS),
            ("as_strided_scatter", as_strided_scatter, [call(X(6), X(2, 2), (2, 2), (1, 3), 1)], []),
        )
    ],
    view("imag", np.imag, SHAPES, NOT_COMPLEX, COMPLEX),
    view(
        "Tensor.unfold",
        unfold,
        [call(X(5), 0, 3, 1), call(X(5, 2), 0, 2, 2), call(X(), 0, 1, 1), call(X(0, 3), -1, 2, 1)],
        [bad(RuntimeError, X(3), 0, 4, 1), bad(RuntimeError, X(3), 0, 2, 0), bad(IndexError, X(3), 1, 1, 1)],
    ),
]
