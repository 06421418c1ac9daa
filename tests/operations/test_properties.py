"""Seeded Hypothesis tests against NumPy, with any strides, and sizes that reach the tiled and threaded kernels.

Values are small whole numbers, so every sum is exact in any order and results must be equal.
"""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import numtensor as torch
from tests.support.op_table import ALL, assert_matches
from tests.support.op_table import reductions as reduction_references
from tests.support.op_table.promotion import promoted
from tests.support.op_table.shape import PAD_MODES, cat, pad

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=HealthCheck)
LONG_SIZES = (15, 16, 17, 33, 64, 255, 256, 257, 1000, 4095, 4097, 16385, 70001)
SOME_DTYPES = st.sampled_from(["float32", "float64", "int64", "uint8"])
MAX_ELEMENTS = 300_000

pytestmark = pytest.mark.usefixtures("three_threads")


@st.composite
def shapes(draw, min_dims=0, max_dims=5, min_side=0):
    shape = list(draw(hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=1, max_side=4)))
    if shape:
        places = st.integers(0, len(shape) - 1)
        for dim in draw(st.lists(places, max_size=3)):
            room = MAX_ELEMENTS * shape[dim] // math.prod(shape)
            shape[dim] = draw(st.sampled_from([size for size in LONG_SIZES[::-1] if size <= room] or [shape[dim]]))
        if not min_side and draw(st.integers(0, 11)) == 5:
            shape[draw(places)] = 0
    return tuple(shape)


@st.composite
def arrays(draw, shape, dtype, may_repeat=True):
    """Contiguous, or with its dims in any order, and with gaps, offsets and strides of 0."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    order, steps = range(len(shape)), [1] * len(shape)
    if shape and draw(st.booleans()):
        order = draw(st.permutations(order))
    if shape and draw(st.booleans()):
        for dim in draw(st.lists(st.sampled_from(order), max_size=2)):
            steps[dim] = draw(st.integers(0 if may_repeat else 1, 3))
    room = [size if step == 1 else size * step + 1 for size, step in zip(shape, steps)]
    low, high = (0, 2) if dtype == "bool" else (0, 9) if dtype == "uint8" else (-4, 5)
    base = np.asarray(rng.integers(low, high, [room[dim] for dim in order], np.int8)).astype(dtype)
    view = base.transpose(np.argsort(order))[(*[slice(step > 1, None, step or 1) for step in steps], ...)]
    return np.lib.stride_tricks.as_strided(view, shape, [s * bool(step) for s, step in zip(view.strides, steps)])


def check(got, want):
    assert_matches(got, want, tolerance=0)


def transposed(places, g, size):
    """The gradient of an op whose result holds the input's elements at `places`; `size` stands for none."""
    return np.bincount(np.ravel(places), np.ravel(g), size + 1)[:size].astype(g.dtype)


def numbered(x):
    return np.arange(x.size).reshape(x.shape)


@st.composite
def paddings(draw, mode, dtype):
    shape, widths = draw(shapes(min_dims=1, max_dims=6, min_side=mode != "constant")), []
    room = 2 * MAX_ELEMENTS / max(math.prod(shape), 1)
    for size in shape[::-1][: draw(st.integers(1, len(shape)))]:
        most = min(3 * size + 2, int(max(size, 1) * (room - 1) / 2))
        least = -size + (mode == "circular")
        before = draw(st.integers(least, most) | st.integers(max(least, -1), min(most, 2)))
        least -= min(before, 0)
        after = draw(st.integers(least, most) | st.integers(max(least, -1), min(most, 2)))
        widths += [before, after]
        room /= max((size + before + after) / max(size, 1), 1)
    return draw(arrays(shape, dtype)), widths


@pytest.mark.parametrize("mode", PAD_MODES)
@settings(seeded, max_examples=60)
@given(data=st.data())
def test_pad(mode, data):
    x, widths = data.draw(paddings(mode, data.draw(st.sampled_from(ALL))))
    value = int(mode == "constant")
    check(torch.pad(torch.from_numpy(x), widths, mode, value), pad(x, widths, mode, value))


@pytest.mark.parametrize("mode", PAD_MODES)
@settings(seeded, max_examples=60)
@given(data=st.data())
def test_the_backward_of_pad_is_its_transpose(mode, data):
    x, widths = data.draw(paddings(mode, data.draw(st.sampled_from(["float32", "float64"]))))
    leaf, places = torch.from_numpy(x).requires_grad_(), pad(numbered(x), widths, mode, x.size)
    g = data.draw(arrays(places.shape, x.dtype.name))
    (got,) = torch.autograd.grad(torch.pad(leaf, widths, mode), leaf, torch.from_numpy(g))
    check(got, transposed(places, g, x.size).reshape(x.shape))


@seeded
@given(data=st.data(), shape=shapes(min_dims=1), dtypes=st.lists(SOME_DTYPES, min_size=1, max_size=2))
def test_cat(data, shape, dtypes):
    dim = data.draw(st.integers(0, len(shape) - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, shape[dim]), max_size=8)))
    parts = [
        data.draw(arrays((*shape[:dim], int(size), *shape[dim + 1 :]), dtypes[place % len(dtypes)]))
        for place, size in enumerate(np.diff([0, *cuts, shape[dim]]))
    ]
    leaves = [torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in parts]
    result = torch.cat(leaves, dim)
    check(result, cat(parts, dim))
    if result.requires_grad:
        g = data.draw(arrays(shape, result.dtype.name))
        result.backward(torch.from_numpy(g))
        for leaf, x, want in zip(leaves, parts, np.split(g, cuts, dim)):
            if leaf.requires_grad:
                check(leaf.grad, want.astype(x.dtype))


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "any", "count_nonzero"])
@seeded
@given(data=st.data())
def test_reductions(name, data):
    shape = data.draw(shapes(min_dims=1, min_side=name in ("amax", "amin", "mean")))
    x = data.draw(arrays(shape, data.draw(st.sampled_from(["float32", "float64"]) if name == "mean" else SOME_DTYPES)))
    dims = tuple(data.draw(st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True)))
    if name in ("amax", "amin", "any") and x.size:  # one element decides, so none may be left out
        x[...] = 0 if name == "any" else 5
        x[tuple(data.draw(st.integers(0, size - 1)) for size in shape)] = 1 if name == "amin" else 9
    options = {} if name == "count_nonzero" else {"keepdims": data.draw(st.booleans())}
    got = getattr(torch, name)(torch.from_numpy(x), dims, **options)
    want = getattr(np, name)(x.astype("float64"), dims, **options)
    assert_matches(got, np.asarray(want).astype(got.dtype.name), tolerance=1e-7 if name == "mean" else 0)


@seeded
@given(data=st.data(), shape=shapes(min_dims=1, min_side=1), dtype=SOME_DTYPES)
def test_ops_along_a_dim(data, shape, dtype):
    x, dim = data.draw(arrays(shape, dtype)), data.draw(st.integers(0, len(shape) - 1))
    tensor, descending = torch.from_numpy(x), data.draw(st.booleans())
    check(tensor.cumsum(dim), x.cumsum(dim, "int64" if dtype == "uint8" else dtype))
    check(tensor.max(dim), (x.max(dim), x.argmax(dim)))
    check(tensor.sort(dim, descending), reduction_references.sort(x, dim, descending))
    check(tensor.flip(dim), np.flip(x, dim))
    signs = np.where(x == 3, -1, 1).astype(dtype if dtype != "uint8" else "int64")
    check(torch.from_numpy(signs).prod(dim), signs.prod(dim))


@st.composite
def broadcast_with(draw, shape, dtype):
    kept = shape[draw(st.integers(0, len(shape))) if draw(st.booleans()) else 0 :]
    return draw(arrays(tuple(draw(st.sampled_from([size, size, 1])) for size in kept), dtype))


@settings(seeded, max_examples=400)
@given(data=st.data(), shape=shapes(), dtypes=st.lists(SOME_DTYPES, min_size=1, max_size=2))
def test_pointwise(data, shape, dtypes):
    a, b, mask = (data.draw(broadcast_with(shape, dtype)) for dtype in (dtypes[0], dtypes[-1], "bool"))
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    check(x * y, promoted(np.multiply)(a, b))
    check(x < y, a < b)
    check(3 - x, 3 - a)
    check(torch.where(torch.from_numpy(mask), x, y), promoted(lambda a, b: np.where(mask, a, b))(a, b))
    check(x.to(y.dtype) if dtypes[-1] != "uint8" else x.clone(), a.astype(b.dtype) if dtypes[-1] != "uint8" else a)


@seeded
@given(data=st.data(), shape=shapes(), dtype=SOME_DTYPES)
def test_updates_in_place_touch_only_their_own_elements(data, shape, dtype):
    a, b = data.draw(arrays(shape, dtype, may_repeat=False)), data.draw(broadcast_with(shape, dtype))
    base = a
    while getattr(base, "base", None) is not None:
        base = base.base
    want, total = a + b, base.sum(dtype="float64") + (a + b).sum(dtype="float64") - a.sum(dtype="float64")
    check(torch.from_numpy(a).add_(torch.from_numpy(b)), want)
    assert base.sum(dtype="float64") == total


@seeded
@given(data=st.data(), shape=shapes())
def test_the_gradient_of_broadcasting_is_a_sum(data, shape):
    a, b = data.draw(broadcast_with(shape, "float64")), data.draw(arrays(shape, "float64"))
    leaf = torch.from_numpy(a).requires_grad_()
    (leaf * torch.from_numpy(b)).sum().backward()
    check(leaf.grad, transposed(np.broadcast_to(numbered(a), shape), b, a.size).reshape(a.shape))


@st.composite
def subscripts(draw, shape):
    """Ints stay apart from arrays, since NumPy places the indexed dims of such a mix unlike PyTorch."""
    rng, kind = np.random.default_rng(draw(st.integers(0, 2**16))), draw(st.sampled_from(["basic", "array", "mask"]))
    parts, index_shape = [], draw(hnp.array_shapes(max_dims=2, min_side=0, max_side=3))
    for size in shape:
        bound = st.none() | st.integers(-size - 1, size + 1)
        parts.append(draw(st.just(slice(None)) | st.builds(slice, bound, bound, st.none() | st.integers(1, 3))))
        if size and kind != "mask" and draw(st.booleans()):
            own = [draw(st.sampled_from([n, 1])) for n in index_shape]
            parts[-1] = int(rng.integers(-size, size)) if kind == "basic" else rng.integers(-size, size, own)
    if kind == "mask" and shape:
        start = draw(st.integers(0, len(shape) - 1))
        stop = draw(st.integers(start + 1, len(shape)))
        parts[start:stop] = [rng.random(shape[start:stop]) < 0.6]
    if parts and draw(st.booleans()):
        parts[draw(st.sampled_from([slice(len(parts) - 1, None), slice(0, 1)]))] = [...]
    if draw(st.booleans()):
        parts.insert(draw(st.integers(0, len(parts))), None)
    return tuple(parts)


def as_tensors(index):
    return tuple(torch.from_numpy(part) if isinstance(part, np.ndarray) else part for part in index)


@settings(seeded, max_examples=300)
@given(data=st.data(), shape=shapes())
def test_reading_a_subscript(data, shape):
    x, index = data.draw(arrays(shape, "float32")), data.draw(subscripts(shape))
    leaf = torch.from_numpy(x).requires_grad_()
    result = leaf[as_tensors(index)]
    check(result, x[index])
    g = data.draw(arrays(tuple(result.shape), "float32"))
    (got,) = torch.autograd.grad(result, leaf, torch.from_numpy(g))
    check(got, transposed(numbered(x)[index], g, x.size).reshape(shape))


@settings(seeded, max_examples=300)
@given(data=st.data(), shape=shapes(), dtype=SOME_DTYPES, recorded=st.booleans())
def test_writing_a_subscript(data, shape, dtype, recorded):
    x, index = data.draw(arrays(shape, dtype, may_repeat=False)), data.draw(subscripts(shape))
    places = np.asarray(numbered(x)[index])
    value = data.draw(broadcast_with(places.shape, dtype))
    winners = np.full(x.size, value.size)  # of equal indices, the last stays
    winners[places.ravel()] = np.broadcast_to(numbered(value), places.shape).ravel()
    want = np.where(winners < value.size, np.append(value, 0).astype(dtype)[winners], x.ravel()).reshape(shape)
    target, source = torch.from_numpy(x), torch.from_numpy(value).requires_grad_(recorded and x.dtype.kind == "f")
    target[as_tensors(index)] = source
    check(x, want)
    if source.requires_grad and places.size:
        g = data.draw(arrays(shape, dtype))
        (got,) = torch.autograd.grad(target, source, torch.from_numpy(g))
        check(got, transposed(winners, g, value.size).reshape(value.shape))


@seeded
@given(data=st.data(), shape=shapes(min_dims=1, min_side=1), dtype=SOME_DTYPES)
def test_gather_and_scatter_add(data, shape, dtype):
    x, dim = data.draw(arrays(shape, dtype)), data.draw(st.integers(0, len(shape) - 1))
    index = np.random.default_rng(0).integers(0, shape[dim], shape)
    tensor, places = torch.from_numpy(x), np.take_along_axis(numbered(x), index, dim)
    check(tensor.gather(dim, torch.from_numpy(index)), np.take_along_axis(x, index, dim))
    want = x + transposed(places, x, x.size).reshape(shape)
    check(tensor.scatter_add(dim, torch.from_numpy(index), tensor), want)
