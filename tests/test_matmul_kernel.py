"""The matrix product's kernels against NumPy, without a Tensor."""

import numpy as np
import pytest

from numtensor import dtypes
from numtensor.kernels.cpu.matmul import matmul
from numtensor.layout import strided

GUARD = 256


def layout(x):
    return strided(x.shape, tuple(stride // x.itemsize for stride in x.strides), dtypes.BY_NAME[x.dtype.name], "cpu")


def product(a, b):
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    memory = np.full(int(np.prod(shape)) * a.itemsize + 2 * GUARD, 0x7F, np.uint8)
    out = memory[GUARD:-GUARD].view(a.dtype).reshape(shape)
    assert matmul(layout(out), layout(a), layout(b))(out.ctypes.data, a.ctypes.data, b.ctypes.data) == 0
    assert (memory[:GUARD] == 0x7F).all() and (memory[-GUARD:] == 0x7F).all()
    return out


@pytest.mark.parametrize("dtype", dtypes.BY_NAME)
@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 5), (1, 1, 1), (2, 0, 3), (0, 2, 3), (70, 60, 50)])
def test_matches_numpy(dtype, m, k, n):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (2, 1, m, k)).astype(dtype), rng.integers(-9, 9, (1, 3, n, k)).astype(dtype).mT
    np.testing.assert_array_equal(product(a, b), a @ b)
