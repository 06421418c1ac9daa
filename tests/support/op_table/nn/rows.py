"""What the rows of `nn.functional` share."""

import numpy as np

from tests.support.op_table.operands import FLOATS, X
from tests.support.op_table.rows import Op, bad

INTS = X(3, dtype="int64")


def row(name, reference, *samples, errors=(), **options):
    def in_float64(*args, **kwargs):
        floats = [np.finfo(x.dtype).dtype for x in args if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

        def convert(x, dtype):
            return x.astype(dtype) if isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind == "f" else x

        results = reference(*(convert(x, float) for x in args), **{key: convert(x, float) for key, x in kwargs.items()})
        return [convert(y, floats and floats[0]) for y in (results if isinstance(results, tuple) else [results])]

    return Op(f"nn.functional.{name}", in_float64, samples, errors, **{"dtypes": FLOATS, "takes_out": False} | options)


def slow_row(*args, **options):
    """For a rarely used composite of ops that have rows of their own. The tests of its layer run by default."""
    return row(*args, is_slow=True, **options)


NO_INTS = [bad(RuntimeError, INTS)]
