"""The matrix product's kernels against NumPy, without a Tensor."""

import ctypes
import math
import mmap
import os
import platform

import numpy as np
import pytest

from numtensor.base import dtypes
from numtensor.base.layout import strided
from numtensor.kernels.cpu.matmul import matmul
from numtensor.kernels.cpu.runtime import threads
from numtensor.kernels.host import host_has
from tests.support.processes import pytest_as_on

GUARD = 256
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
SIZES = [1, 1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 20, 31, 33, 40, 48, 63, 64, 65, 100, 130]
# (batch, m, k, n): each is cut, packed or turned in a way of its own.
LARGE = [
    ((), 300, 530, 700),
    ((), 64, 1024, 64),
    ((), 530, 300, 130),
    ((), 1100, 70, 3),
    ((), 70, 9000, 2),
    ((), 1, 700, 1100),
    ((), 5, 3000, 90),
    ((), 600, 5000, 1),
    ((), 1, 300_001, 1),
    ((), 3, 50_000, 3),
    ((), 700, 1, 330),
    ((3,), 40, 1500, 3),
    ((250,), 16, 16, 16),
    ((7, 900), 1, 9, 1),
]


def layout(x):
    return strided(x.shape, tuple(stride // x.itemsize for stride in x.strides), dtypes.BY_NAME[x.dtype.name], "cpu")


def run(out, a, b, conjugated=(False, False)):
    assert matmul(layout(out), layout(a), layout(b), conjugated)(out.ctypes.data, a.ctypes.data, b.ctypes.data) == 0
    return out


def product(a, b, conjugated=(False, False)):
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    memory = np.full(math.prod(shape) * a.itemsize + 2 * GUARD, 0x7F, np.uint8)
    out = run(memory[GUARD:-GUARD].view(a.dtype).reshape(shape), a, b, conjugated)
    assert (memory[:GUARD] == 0x7F).all() and (memory[-GUARD:] == 0x7F).all()
    return out


def values(rng, shape, dtype):
    """Floats are small whole numbers, so that every order of summation is exact. Integers overflow."""
    if dtype == "bool":
        return rng.random(shape) < 0.15
    if dtype in COMPLEX:
        return (values(rng, shape, "float32") + 1j * values(rng, shape, "float32")).astype(dtype)
    if dtype in FLOATS:
        return rng.integers(-4, 5, shape, np.int8).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def scattered(rng, shape, dtype):
    """An array with permuted, sliced and expanded dims. In a float array, NaNs fill the gaps."""
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else np.arange(len(shape))
    own = [1 if rng.random() < 0.08 else shape[dim] for dim in order]
    steps = rng.choice([1, 1, 1, 1, 2], len(shape))
    room = [size * step + rng.choice([0, 0, 3]) for size, step in zip(own, steps)]
    memory = np.full(room, np.nan if dtype in FLOATS + COMPLEX else 1, dtype)
    view = memory[tuple(slice(0, size * step, step) for size, step in zip(own, steps))]
    view[...] = values(rng, own, dtype)
    return np.broadcast_to(view.transpose(np.argsort(order)), shape)


def orientations(a, b):
    return [(x, y) for x in (a, a.mT.copy().mT) for y in (b, b.mT.copy().mT)]


def check(a, b, conjugated=(False, False)):
    expected = (a.conj() if conjugated[0] else a) @ (b.conj() if conjugated[1] else b)
    assert np.array_equal(product(a, b, conjugated), expected), (layout(a), a.strides, layout(b), b.strides)


@pytest.mark.parametrize("dtype", [each.name for each in dtypes.ALL if each.compute is each])
def test_any_shape_and_strides(dtype):
    rng = np.random.default_rng(0)
    for _ in range(1000 if dtype in FLOATS else 300 if dtype in COMPLEX else 150):
        m, k, n = rng.choice(SIZES, 3)
        batch = rng.integers(1, 5, rng.integers(3))
        a, b = (
            scattered(rng, (*np.where(rng.random(len(batch)) < 0.3, 1, batch), *s), dtype) for s in ((m, k), (k, n))
        )
        check(a, b, tuple(rng.random(2) < 0.5) if dtype in COMPLEX else (False, False))


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX, "int16", "bool"])
@pytest.mark.parametrize(("batch", "m", "k", "n"), LARGE)
def test_large(dtype, batch, m, k, n):
    rng = np.random.default_rng(1)
    a, b = values(rng, (*batch, m, k), dtype), values(rng, (*batch, k, n), dtype)
    expected = a @ b
    for x, y in orientations(a, b):
        assert np.array_equal(product(x, y), expected)


@pytest.mark.parametrize("dtype", ["float32", *COMPLEX])
@pytest.mark.parametrize(("batch", "m", "k", "n"), [(16, 32, 20, 20), (17, 9, 1100, 8), (40, 8, 8, 9), (16, 40, 33, 1)])
def test_stacks_whose_batch_is_innermost(dtype, batch, m, k, n):
    rng = np.random.default_rng(4)
    a, b = (np.moveaxis(values(rng, (*shape, batch + 3), dtype)[..., 3:], -1, 0) for shape in ((m, k), (k, n)))
    for x, y in (a, b), (a, b.copy()), (a.copy(), b), (b.mT, a.mT), (a, b[:1]):
        check(x, y, (False, dtype in COMPLEX))


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int64", "bool"])
@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 4, 0), (2, 1, 0, 1), (2, 9, 0, 600)])
def test_empty(dtype, sizes):
    batch, m, k, n = sizes
    for a, b in orientations(np.ones((batch, m, k), dtype), np.ones((batch, k, n), dtype)):
        check(a, b)


@pytest.mark.parametrize(("m", "k", "n"), [(9, 21, 1), (9, 21, 21), (1, 21, 70), (21, 1, 21)])
def test_nan_and_infinity_reach_their_own_row_and_column(m, k, n):
    a, b = np.ones((m, k), "float32"), np.zeros((k, n), "float32")
    a[-1, -1], b[0, 0] = np.inf, np.nan
    expected = np.zeros((m, n), "float32")
    expected[-1] = expected[:, 0] = np.nan
    for x, y in orientations(a, b):
        np.testing.assert_array_equal(product(x, y), expected)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 3)])
def test_long_sums_stay_accurate(m, n):
    k = 4_000_000
    a, b = np.full((m, k), 0.1, "float32"), np.ones((k, n), "float32")
    for x, y in orientations(a, b):
        np.testing.assert_allclose(product(x, y), k * float(a[0, 0]), rtol=5e-6)


@pytest.mark.parametrize(("batch", "m", "k", "n"), LARGE)
def test_same_bits_on_any_number_of_threads(batch, m, k, n):
    rng = np.random.default_rng(2)
    a, b = rng.standard_normal((*batch, m, k), "float32"), rng.standard_normal((*batch, k, n), "float32")
    before = threads.get_num_threads()
    try:
        for x, y in orientations(a, b):
            results = set()
            for count in (1, 2, 3):
                threads.set_num_threads(count)
                results.add(product(x, y).tobytes())
            assert len(results) == 1
    finally:
        threads.set_num_threads(before)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_touches_nothing_past_the_operands():
    room = 32 * mmap.PAGESIZE
    arenas = [np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8) for _ in range(3)]
    for arena in arenas:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(arena.ctypes.data + room), mmap.PAGESIZE, 0) == 0

    def before_fence(index, rows, columns, turned=False):
        x = arenas[index][room - 4 * rows * columns : room].view("float32")
        x[:] = 1
        return x.reshape(columns, rows).T if turned else x.reshape(rows, columns)

    rng = np.random.default_rng(3)
    for _ in range(1000):
        (m, k, n), turned = rng.choice(SIZES, 3), rng.random(2) < 0.5
        assert (
            run(before_fence(0, m, n), before_fence(1, m, k, turned[0]), before_fence(2, k, n, turned[1])) == k
        ).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target is an x86 CPU")
def test_narrower_vectors():
    if not host_has("avx512f"):
        pytest.skip("the other tests already use narrow vectors")
    tests = [
        f"{__file__}::{name}"
        for name in ("test_any_shape_and_strides[float32]", "test_touches_nothing_past_the_operands")
    ]
    pytest_as_on("haswell", *tests)
