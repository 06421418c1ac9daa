import functools

import numpy as np

from tests.support.op_table.operands import FLOATS, X, given, sizing
from tests.support.op_table.promotion import promote, widened
from tests.support.op_table.rows import Op, bad, call

PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


def pad(x, widths, mode="constant", value=0):
    """One dim at a time, through `numpy.pad` of the indices."""
    for place, (before, after) in enumerate(zip(widths[::2], widths[1::2])):
        dim = x.ndim - 1 - place
        size, grown = x.shape[dim], (max(before, 0), max(after, 0))
        start, cut = max(-before, 0), max(-after, 0)
        if mode == "circular":
            places = np.pad(np.arange(start, size - cut), grown, "wrap")
        elif mode == "constant":
            places = np.pad(np.arange(size), grown, constant_values=size)[start : size + sum(grown) - cut]
            border = np.full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), value).astype(x.dtype)
            x = np.concatenate([x, border], dim)
        else:
            places = np.pad(np.arange(size), grown, PAD_MODES[mode])[start : size + sum(grown) - cut]
        x = x.take(places, dim)
    return x


def joining(function):
    def reference(parts, *args):
        dtype = functools.reduce(promote, [x.dtype for x in parts])
        return function([x.astype(dtype) for x in parts], *args)

    return reference


@joining
def cat(parts, dim=0):
    real = [x for x in parts if x.shape != (0,)]
    return np.concatenate(real, dim) if real else parts[0]


def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    size, places = x.shape[-1] + abs(offset), np.arange(x.shape[-1])
    result = np.zeros((*x.shape[:-1], size, size), x.dtype)
    result[..., places + max(-offset, 0), places + max(offset, 0)] = x
    return np.moveaxis(result, (-2, -1), (dim1, dim2))


def block_diag(*blocks):
    blocks = [np.atleast_2d(x) for x in blocks]
    return np.block([[a if a is b else np.zeros((len(a), b.shape[1]), a.dtype) for b in blocks] for a in blocks])


def into(part):
    """A copy with the source in the places that `part` picks."""

    def reference(x, source, *args):
        x.reshape(-1)[part(np.arange(x.size).reshape(x.shape), *args)] = source
        return x

    return reference


def tiles(x, *counts):
    return np.tile(x, counts[0] if isinstance(counts[0], tuple) else counts)


TRIANGLES = [call(X(3, 3)), call(X(2, 2, 3), 1), call(X(3, 2), -1), call(X(2, 2), 2**40), call(X(0, 2))]
STACKS = [call([X(2), X(2)]), call([X(2, 2), X(2, 2)]), call([X(), X()]), call([X(0), X(0)])]
BAD_STACKS = [bad(RuntimeError, []), bad(RuntimeError, [X(2, 3), X(3, 2)]), bad(TypeError, X(2, 2))]

OPS = [
    Op(
        "nn.functional.pad",
        pad,
        [
            *[
                call(x, widths, mode)
                for mode in PAD_MODES
                for x, widths in ((X(1, 2, 3), (2, 1, 1, 0)), (X(3), (7, 4)), (X(1, 4), (-1, 2)), (X(0, 1, 2), (1, 1)))
            ],
            call(X(2, 2), (1, 0, 0, 2), value=1),
            call(X(2), (1, 1), value=X()),
            call(X(), ()),
            call(X(0), (1, 2)),
        ],
        [
            bad(RuntimeError, X(2), (1,)),
            bad(RuntimeError, X(2), (1, 1, 1, 1)),
            bad(RuntimeError, X(2), (-2, -1)),
            bad(NotImplementedError, X(1, 2), (1, 1), "mirror"),
            bad(RuntimeError, X(1, 2), (1, 1), "reflect", 1.0),
            bad(RuntimeError, X(1, 0), (1, 1), "replicate"),
            bad(TypeError, X(2), (1.5, 1)),
            bad(RuntimeError, X(2), (2**62, 2**62)),
            bad(RuntimeError, X(1, 2), (2**60, 0), "replicate"),
            bad(RuntimeError, X(2, dtype="int8"), (1, 1), value=300),
        ],
        takes_out=False,
    ),
    Op(
        "cat",
        cat,
        [
            call([X(2, 3), X(1, 3)]),
            call((X(2, 1), X(2, 0), X(2, 2)), -1),
            call([X(3)]),
            call([X(0), X(2, 2)], 1),
            call([X(0), X(0)]),
            call([X(2), X(2, dtype="int64")]),
        ],
        [
            bad(ValueError, []),
            bad(RuntimeError, [X(), X()]),
            bad(RuntimeError, [X(2, 3), X(2, 2)]),
            bad(RuntimeError, [X(2, 3), X(3)]),
            bad(IndexError, [X(2), X(2)], 1),
            bad(IndexError, [X(0), X(0)], 1).unlike_pytorch("it skips the check when all parts are empty"),
            bad(TypeError, X(2, 2)),
            bad(TypeError, [X(2), 1.0]),
        ],
    ),
    Op(
        "stack",
        joining(np.stack),
        [*STACKS, call([X(2, 3), X(2, 3)], 1), call([X(2), X(2), X(2)], -1)],
        [*BAD_STACKS, bad(IndexError, [X(2), X(2)], 2)],
    ),
    Op("hstack", joining(np.hstack), STACKS, BAD_STACKS),
    Op("vstack", joining(np.vstack), STACKS, BAD_STACKS),
    Op("column_stack", joining(np.column_stack), [*STACKS, call([X(2), X(2, 2)])], BAD_STACKS),
    Op(
        "flip",
        lambda x, dims: np.flip(x, dims) if x.ndim else x,
        [call(X(2, 3), (1,)), call(X(2, 2, 2), (0, -1)), call(X(2), ()), call(X(), (0,)), call(X(0, 2), (0, 1))],
        [bad(IndexError, X(2), (1,)), bad(RuntimeError, X(2, 2), (0, 0))],
        takes_out=False,
    ),
    Op(
        "roll",
        np.roll,
        [call(X(2, 3), 1), call(X(2, 3), (-1, 7), (0, 1)), call(X(3), 3, 0), call(X(), 1), call(X(0, 2), 1, 0)],
        [bad(IndexError, X(2), 1, 1), bad(RuntimeError, X(2, 2), (1, 1), 0)],
        takes_out=False,
    ),
    Op(
        "Tensor.repeat",
        tiles,
        [call(X(2, 2), 1, 2), call(X(2), (2, 2)), call(X(), 3), call(X(2), 0), call(X(0), 2)],
        [bad(RuntimeError, X(2, 2), 2), bad(RuntimeError, X(2), -1), bad(RuntimeError, X(2), 2**62)],
        takes_out=False,
    ),
    Op(
        "tile",
        tiles,
        [call(X(2, 2), (2,)), call(X(2), (2, 1)), call(X(), (2,)), call(X(0), (2,))],
        [bad(RuntimeError, X(2), (-1,))],
        takes_out=False,
    ),
    Op(
        "repeat_interleave",
        lambda x, repeats, dim=None, output_size=None: np.repeat(x, repeats, dim),
        [
            call(X(2, 2), 2),
            call(X(2, 2), 2, 0),
            call(X(), 2),
            call(X(0, 2), 2, 1),
            call(X(2), 0),
            call(X(2, 3), sizing(given([2, 0, 1], "int64", True)), 1),
            call(X(3), given([0, 3, 1], "int64", True), output_size=4),
        ],
        [
            bad(RuntimeError, X(2), -1),
            bad(RuntimeError, X(2), given([1, -1], "int64")),
            bad(IndexError, X(2), 2, 1),
            bad(RuntimeError, X(2), given([1, 1, 1], "int64")),
            bad(RuntimeError, X(2), given([1, 1], "int64"), output_size=3),
        ],
        takes_out=False,
    ),
    Op("tril", np.tril, TRIANGLES, [bad(RuntimeError, X(2))]),
    Op("triu", np.triu, TRIANGLES, [bad(RuntimeError, X(2))]),
    Op(
        "diag",
        np.diag,
        [call(X(2)), call(X(2), -1), call(X(2, 3), 1), call(X(0))],
        [bad(RuntimeError, X()), bad(RuntimeError, X(2, 2, 2))],
    ),
    Op(
        "diag_embed",
        diag_embed,
        [call(X(2, 2)), call(X(2, 2), 1, 2, 0), call(X(0), -1)],
        [bad(RuntimeError, X(2), 0, 1, 1), bad(IndexError, X(2), 0, 0, 2)],
        takes_out=False,
    ),
    Op(
        "trace",
        lambda x: np.trace(x, dtype=widened(x.dtype)),
        [call(X(2, 3)), call(X(0, 2))],
        [bad(RuntimeError, X(2))],
        takes_out=False,
    ),
    Op(
        "block_diag",
        block_diag,
        [call(X(2, 1), X(2), X()), call(X(0, 2), X(1, 1))],
        [bad(RuntimeError, X(1, 1, 1))],
        takes_out=False,
    ),
    Op(
        "select_scatter",
        into(lambda x, dim, at: x.take(at, dim)),
        [call(X(2, 3), X(2), 1, -1), call(X(2), X(), 0, 0), call(X(0, 2), X(0), 1, 1)],
        [bad(RuntimeError, X(2, 3), X(3), 1, 0), bad(IndexError, X(2), X(), 0, 2)],
        takes_out=False,
    ),
    Op(
        "slice_scatter",
        into(lambda x, dim, *bounds: x.take(range(x.shape[dim])[slice(*bounds)], dim)),
        [call(X(2, 4), X(2, 2), 1, 0, 4, 2), call(X(3), X(2), 0, 1, None), call(X(2), X(0), 0, 1, 1)],
        [bad(RuntimeError, X(4), X(3), 0, 0, 2), bad(IndexError, X(2), X(2), 1), bad(RuntimeError, X(2), X(2), step=0)],
    ),
    Op(
        "diagonal_scatter",
        into(np.diagonal),
        [
            call(X(2, 3), X(2)),
            call(X(2, 2, 2), X(2, 1), 1, 2, 0),
            call(X(2, 2), X(0), 2),
            call(X(2, 2), X(2, dtype="int64")).only(FLOATS),
        ],
        [bad(RuntimeError, X(2, 2), X(3))],
        takes_out=False,
    ),
]
