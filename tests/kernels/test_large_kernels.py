"""The kernels that only large tensors use, at sizes around the edges of their vectors, tiles and blocks."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.core import primitive
from numtensor.kernels.cpu import copy, reduce

pytestmark = pytest.mark.usefixtures("three_threads")
FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])
same = np.testing.assert_array_equal


def whole_numbers(shape, dtype="float32", high=100):
    """Their sums are exact in any order, and they have many ties."""
    return np.random.default_rng(0).integers(-high, high, shape).astype(dtype)


REDUCED = [
    ((70_001,), 0), ((9, 1025), 1), ((37, 257), 1), ((1031, 33), 1), ((2050, 5), 1), ((33, 256), 1), ((2, 5000), 1),
    ((3001, 3), 0), ((131, 64), 0), ((17, 1100), 0), ((700, 147), 0), ((5, 7, 301), (0, 2)), ((30, 19, 17), (0, 2)),
]  # fmt: skip


@FLOATS
@pytest.mark.parametrize(("shape", "dims"), REDUCED, ids=str)
def test_sums(shape, dims, dtype):
    x = whole_numbers(tuple(size + 1 for size in shape), dtype)
    part = tuple(slice(1, None) for _ in shape)
    same(torch.from_numpy(x)[part].sum(dims), x[part].sum(dims))
    same(torch.tensor(x[part].copy()).sum(dims), x[part].sum(dims))


@FLOATS
@pytest.mark.parametrize("shape", [(70_001,), (3, 4096), (5, 4095), (7, 9000)], ids=str)
def test_reading_pages_side_by_side_changes_no_bit(shape, dtype, monkeypatch):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, dtype))

    def folded(streams):
        monkeypatch.setattr(reduce, "_streams", lambda nbytes: streams)
        primitive.forget_plans()
        return x.sum(-1), x.amax(-1)

    same(folded(4), folded(1))


@pytest.mark.parametrize(("op", "dtype"), [("amax", "float32"), ("amin", "float64")])
@pytest.mark.parametrize(("shape", "dims"), REDUCED, ids=str)
def test_extremes(shape, dims, op, dtype):
    x = (1 + np.random.default_rng(0).random(shape, dtype)) * (-1 if op == "amax" else 1)  # an idle lane's 0 would win
    same(getattr(torch, op)(torch.from_numpy(x), dims), getattr(np, op)(x, dims))
    for place in (0, x.size // 2, x.size - 1):
        spoiled = x.copy()
        spoiled.flat[place] = np.nan
        same(getattr(torch, op)(torch.from_numpy(spoiled), dims), getattr(np, op)(spoiled, dims))


@pytest.mark.parametrize(("shape", "dims"), REDUCED, ids=str)
def test_huge_float32_values_have_a_finite_mean(shape, dims):
    x = np.full(shape, 3e38, "float32")
    np.testing.assert_allclose(torch.from_numpy(x).mean(dims), x.mean(dims, "float64"), rtol=1e-6)
    x.flat[-1] = -np.inf
    np.testing.assert_allclose(torch.from_numpy(x).mean(dims), x.mean(dims, "float64"), rtol=1e-6)


@pytest.mark.parametrize(("op", "dtype"), [("argmax", "float32"), ("argmin", "float64")])
@pytest.mark.parametrize(
    ("shape", "dim"), [((9001,), 0), ((7, 2050), 1), ((900, 7), 1), ((9, 1030), 0), ((3, 90, 17), 1)]
)
def test_the_first_extreme_is_found(shape, dim, op, dtype):
    x = whole_numbers(shape, dtype, 500)
    spoiled = np.where(x % 97 == 0, np.nan, x)
    for values in (x, spoiled, np.zeros_like(x), np.full_like(x, -np.inf), np.sort(x, dim), -np.sort(x, dim)):
        same(getattr(torch, op)(torch.from_numpy(values), dim), getattr(np, op)(values, dim))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_cumsum_down_columns(dtype):
    x = whole_numbers((3, 9, 2, 1030), dtype)
    for dim in range(3):
        same(torch.from_numpy(x).cumsum(dim), x.cumsum(dim))
        same(torch.from_numpy(x)[..., 5:].cumsum(dim), x[..., 5:].cumsum(dim))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "uint8"])
def test_long_sorts_are_stable(dtype):
    x = whole_numbers((130, 140), dtype)
    if dtype.startswith("float"):
        x[::2] *= np.random.default_rng(1).random(140)
        x.flat[::7] = np.resize([np.nan, -0.0, np.inf, 0.0, -np.nan, -np.inf, 1e-45], x.size // 7)
    else:
        x.flat[::7] = np.resize([np.iinfo(dtype).min, np.iinfo(dtype).max], x.size // 7)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for dim in (0, 1):
        same(torch.from_numpy(x).argsort(dim), ranks.argsort(dim, kind="stable"))
        same(torch.from_numpy(x).argsort(dim, descending=True), (-ranks).argsort(dim, kind="stable"))


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float32", True), ("float64", False), ("int16", True), ("bool", False)]
)
@pytest.mark.parametrize("k", [0, 1, 2, 7, 8])
def test_topk_is_the_start_of_a_stable_sort(dtype, largest, k):
    x = whole_numbers((130, 140), dtype, 30)
    if dtype.startswith("float"):
        x.flat[::53] = np.resize([np.nan, -0.0, np.inf, 0.0, -np.inf], x.size // 53 + 1)
    x[0], x[1] = np.sort(x[0]), np.sort(x[1])[::-1]
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for dim in (0, 1):
        want = (-ranks if largest else ranks).argsort(dim, kind="stable").take(range(k), dim)
        values, places = torch.from_numpy(x).topk(k, dim, largest)
        same(places, want)
        same(values, np.take_along_axis(x, want, dim))
    same(torch.vmap(lambda row: row.topk(k, 0, largest).indices)(torch.from_numpy(x)), want)


@pytest.mark.parametrize("count", [16_385, 20_480, 40_001])
def test_a_long_index_is_shared_out_and_checked_to_its_end(count):
    x, index = whole_numbers((2, 1000)), np.random.default_rng(1).integers(-1000, 1000, count)
    same(torch.from_numpy(x)[1][torch.from_numpy(index)], x[1][index])
    same(torch.from_numpy(x)[:, torch.from_numpy(index)], x[:, index])
    for place, bad in ((0, 1000), (count - 1, -1001)):
        spoiled = torch.tensor(index)
        spoiled[place] = bad
        with pytest.raises(IndexError, match=f"index {bad}"):
            torch.from_numpy(x)[1][spoiled]


@pytest.mark.parametrize("dim", range(3))
@pytest.mark.parametrize("shape", [(41, 37, 53), (1, 301, 200), (70, 1, 1024)], ids=str)
def test_threads_share_a_scatter_without_losing_a_value(shape, dim):
    values = whole_numbers(shape)
    index = np.random.default_rng(1).integers(0, min(3, shape[dim]), values.shape)
    where = tuple(index if d == dim else each for d, each in enumerate(np.indices(values.shape)))
    added, last = np.zeros_like(values), np.zeros_like(values)
    np.add.at(added, where, values)
    last[where] = values
    zeros, index, values = torch.zeros(values.shape), torch.from_numpy(index), torch.from_numpy(values)
    same(zeros.scatter_add(dim, index, values), added)
    same(zeros.scatter(dim, index, values), last)
    index[-1, -1, -1] = 9999
    with pytest.raises(IndexError, match="index 9999"):
        zeros.scatter_add(dim, index, values)


def test_whole_rows_are_added_at_their_indices():
    values, index, want = whole_numbers((500, 67)), np.arange(500) % 7, np.zeros((7, 67))
    np.add.at(want, index, values)
    same(torch.zeros(7, 67).index_add(0, torch.from_numpy(index), torch.from_numpy(values)), want)
    with pytest.raises(IndexError, match="index 6"):
        torch.zeros(6, 67).index_add(0, torch.from_numpy(index), torch.from_numpy(values))


@pytest.mark.parametrize(("parts", "dtype"), [(9, "float32"), (16, "float32"), (70, "uint8"), (21, "float64")])
@pytest.mark.parametrize("rows", [64, 1024, 2111])
def test_stack_of_many_columns(parts, dtype, rows):
    x = whole_numbers((parts * (40 if rows == 64 else 1), rows), dtype)
    same(torch.stack([torch.tensor(each) for each in x], 1), x.T)


@pytest.mark.parametrize(("widths", "dtype"), [((1, 1, 1), "float32"), ((2, 1, 4), "float64"), ((3, 5), "uint8")])
@pytest.mark.parametrize("rows", [8192, 8193, 20_479])
def test_cat_of_narrow_columns(widths, dtype, rows):
    parts = np.split(whole_numbers((rows, sum(widths)), dtype), np.cumsum(widths)[:-1], 1)
    same(torch.cat([torch.tensor(part.copy()) for part in parts], 1), np.concatenate(parts, 1))


@pytest.mark.parametrize("streamed", [False, True])
def test_cat_of_long_rows_at_every_alignment(streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(copy, "STREAMED_BYTES", 0)
        monkeypatch.setattr(copy, "STREAMED_ROW", 512)
    for shape in ((67, 3, 513), (2, 3, 70_001), (1, 1, 100_003)):
        parts = [whole_numbers((*shape[:2], shape[2] + extra + streamed), "uint8") for extra in (0, 64, 2)]
        same(torch.cat([torch.from_numpy(part) for part in parts], 2), np.concatenate(parts, 2))


BORDERS = [
    ((7, 9, 23, 29), (3, 8, 2, 1), "float32"), ((7, 9, 23, 29), (3, 8, 9, 1), "float32"),
    ((2000, 9), (3, 8), "float32"), ((5, 3, 2, 70), (3, 8, 8, 5, 0, 4), "float32"),
    ((40, 7, 30, 2), (0, 1, 0, 0, 1, 1), "float64"), ((200, 31), (0, 1, 3, 0), "float64"),
]  # fmt: skip


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize(("shape", "pad", "dtype"), BORDERS, ids=str)
def test_narrow_borders_and_their_gradient(mode, shape, pad, dtype):
    named = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    x, widths = whole_numbers(shape, dtype), [(0, 0)] * (len(shape) - len(pad) // 2) + [*zip(pad[-2::-2], pad[::-2])]
    fill = {"constant_values": 7} if mode == "constant" else {}
    for part in (np.s_[::2], np.s_[..., :-1]):
        spaced = np.concatenate([x, x], 0 if part == np.s_[::2] else -1)
        same(
            torch.pad(torch.from_numpy(spaced)[part], pad, mode, *fill.values()),
            np.pad(spaced[part], widths, named, **fill),
        )
    leaf = torch.from_numpy(x).requires_grad_()
    padded = torch.nn.functional.pad(leaf, pad, mode)
    same(padded.detach(), np.pad(x, widths, named))
    g, sources = whole_numbers(padded.shape, dtype), np.pad(np.arange(1, x.size + 1).reshape(x.shape), widths, named)
    padded.backward(torch.from_numpy(g))
    same(leaf.grad, np.bincount(sources.ravel(), g.ravel())[1:].reshape(x.shape))


@pytest.mark.parametrize("shape", [(100_003,), (301, 101), (9001, 3), (3, 2, 9001)], ids=str)
def test_flip(shape):
    x = whole_numbers(shape)
    same(torch.from_numpy(x).flip(-1), x[..., ::-1])
    same(torch.from_numpy(x).flip(*range(x.ndim)), np.flip(x))


@pytest.mark.parametrize(
    ("a", "b"), [((3, 70, 131), (70, 1)), ((300, 65), (65,)), ((5, 1), (9001,)), ((20_001,), ())], ids=str
)
def test_broadcasting_along_rows(a, b):
    a, b = whole_numbers(a), np.asarray(whole_numbers(b) + np.float32(3))
    x, y = torch.tensor(a), torch.tensor(b)
    same(x - y, a - b)
    same(y - x, b - a)
    same(x > 2.5, a > 2.5)
    same((x - y).sub_(y), a - b - b)


def test_a_transposed_operand():
    a, b = whole_numbers((3, 70, 131)), whole_numbers((131, 70)) + 1
    same(torch.from_numpy(a) - torch.from_numpy(b).T, a - b.T)
    same(torch.tensor(a).mT.sub_(torch.from_numpy(b)).mT, a - b.T)


@pytest.mark.parametrize("shape", [(5, 3, 4999), (900, 3, 27)])
def test_sums_of_a_few_rows(shape):
    values = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    values[0, :, 1] = 3e38, 3e38, -3e38
    for part in (np.s_[:], np.s_[:, :, 1:]):
        want = values[part].sum(1, dtype=np.float64).astype(np.float32)
        np.testing.assert_array_equal(torch.tensor(values)[part].sum(1), want)


def test_a_roll_of_many_dims():
    values = np.arange(3 * 4 * 5 * 6 * 37, dtype=np.float32).reshape(3, 4, 5, 6, 37)
    shifts, dims = (1, -1, 7, 2, 5, 3), (0, 1, 2, 3, 4, 4)
    np.testing.assert_array_equal(torch.tensor(values).roll(shifts, dims), np.roll(values, shifts, dims))
