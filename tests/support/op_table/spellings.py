"""Ops that spell others differently, as NumPy does or with a copy, and lists of indices."""

import functools
import itertools
from dataclasses import replace

import numpy as np

from tests.support.op_table import views
from tests.support.op_table.indexing import on_a_copy
from tests.support.op_table.operands import FLOATS, Dtype, X, given, index
from tests.support.op_table.rows import Op, bad, call
from tests.support.op_table.views import view

moving = functools.partial(Op, takes_out=False, takes_complex=True)
COPIED = "diagonal expand narrow permute select split squeeze t transpose unbind unfold unsqueeze view"
RANKS = [call(X()), call(X(2)), call(X(2, 3), X(1, 0, 2))]


def as_copy(row):
    """Two samples are enough, since the view's own row has them all."""
    samples = [each for each in row.samples if row.short_name != "view" or len(each.args) == 2]
    errors = row.errors[:1]
    if row.short_name == "split":
        errors = [each.unlike_pytorch("its split_copy takes no list") for each in errors]
    return replace(
        row, name=f"{row.short_name}_copy", samples=samples[:2], errors=errors, is_view=False, takes_out=True
    )


def fill_diagonal(x, value, wrap=False):
    np.fill_diagonal(x, value, wrap)
    return x


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)), x.dtype).reshape(-1, r)


def triangle_indices(function):
    return lambda rows, columns, offset=0, dtype="int64": np.array(function(rows, offset, columns), dtype)


def segment_reduce(x, reduce, lengths=None, offsets=None, axis=0, initial=None):
    edges = offsets if lengths is None else np.insert(lengths.cumsum(-1), 0, 0, -1)
    options = {} if initial is None else {"initial": initial}
    if axis:
        return np.stack([segment_reduce(row, reduce, offsets=own, **options) for row, own in zip(x, edges)])
    return np.stack([getattr(x[start:stop], reduce)(0, **options) for start, stop in itertools.pairwise(edges)])


SPLIT_WITH_SIZES = view(
    "split_with_sizes", views.split, [call(X(3, 2), [1, 2]), call(X(2, 2), [0, 2], 1)], [bad(RuntimeError, X(3), [1])]
)

OPS = [
    view("atleast_1d", np.atleast_1d, RANKS),
    view("atleast_2d", np.atleast_2d, RANKS),
    view("atleast_3d", np.atleast_3d, RANKS),
    view(
        "hsplit",
        np.hsplit,
        [call(X(2, 4), 2), call(X(3), [1])],
        [bad(RuntimeError, X(3), 2), bad(RuntimeError, X(), 1)],
    ),
    view("vsplit", np.vsplit, [call(X(2, 3), 2), call(X(3, 1), [1, 2])], [bad(RuntimeError, X(2), 2)]),
    view("dsplit", np.dsplit, [call(X(1, 2, 2), 2)], [bad(RuntimeError, X(2, 2), 2), bad(RuntimeError, X(1, 1, 2), 0)]),
    SPLIT_WITH_SIZES,
    as_copy(SPLIT_WITH_SIZES),
    *[as_copy(row) for row in views.OPS if row.short_name in COPIED.split()],
    Op("alias_copy", np.copy, [call(X(2, 3))], takes_complex=True),
    Op("detach_copy", np.copy, [call(X(2, 3))], takes_complex=True, is_differentiable=False),
    Op(
        "slice_copy",
        lambda x, dim, *bounds: x.take(range(x.shape[dim])[slice(*bounds)], dim),
        [call(X(2, 5), 1, -4, None, 2)],
        [bad(RuntimeError, X(2), 0, 0, 1, 0)],
        takes_complex=True,
    ),
    Op(
        "dstack",
        np.dstack,
        [call([X(2), X(1, 2)]), call([X(), X(1, 1, 2)])],
        [bad(RuntimeError, []), bad(RuntimeError, [X(2), X(3)])],
        takes_complex=True,
    ),
    moving("fliplr", np.fliplr, [call(X(2, 3))], [bad(RuntimeError, X(2))]),
    moving("flipud", np.flipud, [call(X(3, 2)), call(X(2))], [bad(RuntimeError, X())]),
    moving(
        "rot90",
        np.rot90,
        [call(X(2, 3)), call(X(2, 1, 3), -1, (2, 0)), call(X(2, 3), 2), call(X(2, 3), 4)],
        [bad(RuntimeError, X(2)), bad(RuntimeError, X(2, 2), 1, (0, 0)), bad(RuntimeError, X(2, 2), 1, (0,))],
    ),
    moving("diagflat", np.diagflat, [call(X(2, 1)), call(X(), -1), call(X(0), 1)]),
    moving("fill", lambda x, value: np.full_like(x, value), [call(X(2, 3), 1), call(X(2), X())]),
    moving(
        "Tensor.fill_diagonal_",
        fill_diagonal,
        [call(X(2, 3), 1), call(X(7, 2), 1, True), call(X(2, 2, 2), 0)],
        [bad(RuntimeError, X(2), 1), bad(RuntimeError, X(2, 2, 3), 1)],
        through=on_a_copy,
    ),
    moving(
        "constant_pad_nd",
        lambda x, widths, value=0: np.pad(x, [(0, 0), widths], constant_values=value),
        [call(X(2, 2), (1, 2)), call(X(2, 2), (0, 1), 1)],
        [bad(RuntimeError, X(2), (1,))],
    ),
    moving(
        "combinations",
        combinations,
        [call(X(4)), call(X(4), 3), call(X(2), 3, True), call(X(2), 2), call(X(2), 3)],
        [bad(RuntimeError, X(2, 2)), bad(RuntimeError, X(2), -1)],
    ),
    Op(
        "segment_reduce",
        segment_reduce,
        [
            call(X(5, 2), "sum", lengths=given([2, 0, 3], "int64")),
            call(X(4), "mean", lengths=given([1, 3], "int32")),
            call(X(5), "mean", offsets=given([1, 2, 4], "int32")).only(["float32"]),  # nestings would flip the offsets
            call(X(2, 3), "max", lengths=given([[1, 2], [3, 0]], "int64"), axis=1, initial=-1.0),
            call(X(3), "prod", lengths=given([2, 1], "int64")),
        ],
        [
            bad(RuntimeError, X(3), "sum"),
            bad(RuntimeError, X(3), "median", lengths=given([3], "int64")),
            bad(RuntimeError, X(3), "sum", lengths=given([1, 1], "int64")),
            bad(RuntimeError, X(3), "sum", lengths=given([4, -1], "int64")),
        ],
        FLOATS,
        takes_out=False,
    ),
    moving(
        "vander",
        lambda x, *options: np.vander(x, *options).astype(x.dtype),
        [call(X(3)), call(X(2), 4, True), call(X(2), 0)],
        [bad(RuntimeError, X(2, 2)), bad(RuntimeError, X(2), -1)],
        FLOATS,
    ),
    moving(
        "scalar_tensor",
        lambda value, dtype="float32": np.array(value, dtype),
        [call(2), call(1, dtype=Dtype())],
        [bad(TypeError, [1])],
        is_factory=True,
    ),
    Op(
        "unravel_index",
        lambda at, shape: np.unravel_index(at % np.prod(shape), shape),
        [call(index(2, 2, size=12, negative=True), (2, 3, 2)), call(index(size=3, dtype="int32"), 3)],
        [
            bad(TypeError, X(2), (2, 2)),
            bad(IndexError, given([4], "int64"), (2, 2)).unlike_pytorch("it wraps the index around"),
        ],
        ["int64"],
        takes_out=False,
    ),
    *[
        Op(
            name,
            triangle_indices(function),
            [call(3, 3), call(4, 2, -1), call(2, 4, 1, dtype=Dtype("int32")), call(2, 2, 5), call(0, 2)],
            [bad(RuntimeError, -1, 2)],
            ["int64"],
            is_factory=True,
        )
        for name, function in (("tril_indices", np.tril_indices), ("triu_indices", np.triu_indices))
    ],
]
