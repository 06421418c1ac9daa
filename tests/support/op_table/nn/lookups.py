"""Linear maps and look-ups in tables."""

import numpy as np

from tests.support.op_table.nn.rows import row
from tests.support.op_table.operands import X, given, index
from tests.support.op_table.rows import bad, call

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
    row(
        "one_hot",
        lambda labels, count: np.eye(count, dtype=np.int64)[labels],
        call(index(2, 3, size=4), 5),
        errors=[bad(RuntimeError, given([3], "int64"), 3), bad(RuntimeError, given([-1], "int64"), 3)],
        dtypes=["int64"],
    ),
]
