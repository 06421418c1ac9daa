"""Linear maps and look-ups in tables."""

import numpy as np

from tests.support.op_table.nn.rows import row, slow_row
from tests.support.op_table.operands import X, given, index
from tests.support.op_table.rows import bad, call


def embedding_bag(places, table, offsets=None, mode="mean", per_sample_weights=None, padding_idx=None):
    rows = table[places] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    bags = zip(places, rows) if offsets is None else zip(np.split(places, offsets[1:]), np.split(rows, offsets[1:]))
    kept = [vectors[names != padding_idx] for names, vectors in bags]
    return np.stack([getattr(bag, mode)(0) if len(bag) else np.zeros(table.shape[1]) for bag in kept])


OFFSETS = given([0, 0], "int64")  # the tests of vmap also reverse it; test_rarer_layers.py has others
LOOKUPS = [
    row(
        "linear",
        lambda x, w, b=0: x @ w.T + b,
        call(X(3, 4), X(2, 4), X(2)),
        call(X(2, 1, 3), X(2, 3)),
        call(X(3), X(3)),
        errors=[
            bad(RuntimeError, X(2, 3), X(3, 2)),
            bad(RuntimeError, X(2, 3), X(2, 3, dtype="float64")),
            bad(RuntimeError, X(2, 3), X(2, 3), X(3)),
        ],
    ),
    row(
        "bilinear",
        lambda x, y, w, b: np.einsum("ni,oij,nj->no", x, w, y) + b,
        call(X(2, 3), X(2, 4), X(2, 3, 4), X(2)),
        errors=[bad(RuntimeError, X(2, 3), X(1, 4), X(2, 3, 4))],
    ),
    row(
        "embedding",
        lambda places, table: table[places],
        call(index(2, 3, size=4), X(4, 3)),
        call(index(size=4), X(4, 2)),
        errors=[
            bad(IndexError, given([4], "int64"), X(4, 2)),
            bad(IndexError, given([-1], "int64"), X(4, 2)),
            bad(RuntimeError, X(2), X(4, 2)),
        ],
    ),
    slow_row(
        "embedding_bag",
        embedding_bag,
        call(index(2, 3, size=4), X(4, 2), padding_idx=1),
        call(index(5, size=4), X(4, 2), OFFSETS, mode="max"),
        call(index(4, size=3), X(3, 2), OFFSETS, mode="sum", per_sample_weights=X(4)),
        errors=[
            bad(ValueError, index(3, size=2), X(2, 2)),
            bad(ValueError, index(2, 2, size=2), X(2, 2), mode="min"),
            bad(RuntimeError, index(3, size=2), X(2, 2), given([1, 2], "int64")),
            bad(RuntimeError, index(3, size=2), X(2, 2), given([0, 4], "int64")),
            bad(NotImplementedError, index(2, 2, size=2), X(2, 2), per_sample_weights=X(2, 2)),
        ],
    ),
    row(
        "one_hot",
        lambda labels, count: np.eye(count, dtype=np.int64)[labels],
        call(index(2, 3, size=4), 5),
        errors=[bad(RuntimeError, given([3], "int64"), 3), bad(RuntimeError, given([-1], "int64"), 3)],
        dtypes=["int64"],
    ),
]
