"""The kernels for large gathers, scatters, masks and sorts, at sizes around the edges of their tiles and strips."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.core.dispatch import apply1
from numtensor.primitives.ordering import PLACES

pytestmark = pytest.mark.usefixtures("three_threads")
same = np.testing.assert_array_equal


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def below(limit, *shape):
    return np.random.default_rng(1).integers(limit, size=shape)


@pytest.mark.parametrize(
    ("shape", "dim", "count"),
    [((50, 4), 0, 4100), ((700, 7), 0, 2500), ((90, 16), 0, 1025), ((33, 3, 35), 0, 513), ((5, 40, 300), 1, 17),
     ((2, 3, 1, 600), 2, 9)],
    ids=str,
)  # fmt: skip
def test_slices_are_taken_and_put_in_the_order_of_the_index(shape, dim, count):
    x, index = normal(*shape), below(shape[dim], count)
    values = normal(*shape[:dim], count, *shape[dim + 1 :])
    where = (slice(None),) * dim + (index,)
    summed, replaced = x.copy(), x.copy()
    np.add.at(summed, where, values)  # rounding shows the order
    replaced[where] = values
    ours, places, source = map(torch.from_numpy, (x, index, values))
    same(ours.index_select(dim, places), x[where])
    same(ours.index_add(dim, places, source), summed)
    same(ours.index_copy(dim, places, source), replaced)
    for place, bad in (0, -1), (count - 1, shape[dim]), (count // 2, 1 << 62):
        spoiled = places.clone()
        spoiled[place] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            ours.index_select(dim, spoiled)
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            ours.index_add(dim, spoiled, source)


def test_slices_with_gaps_between_them():
    x, index = normal(300, 50), below(150, 1000)
    same(torch.from_numpy(x)[::2, 3:44][torch.from_numpy(index.repeat(2))[::2]], x[::2, 3:44][index])


def test_no_index_fits_a_dim_without_slices():
    index, source = torch.zeros(1000, dtype=torch.int64), torch.ones(1000, 32)
    with pytest.raises(IndexError, match="out of bounds"):
        torch.ones(0, 32).scatter_add(0, index[:, None].expand(1000, 32), source)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("shape", [(1600, 131), (130, 1600)], ids=str)
def test_an_index_for_each_element(shape, dim):
    x, index = normal(*shape), below(shape[dim], *shape)
    where = list(np.indices(shape))
    where[dim] = index
    summed = x.copy()
    np.add.at(summed, tuple(where), x)
    ours, places = torch.from_numpy(x), torch.from_numpy(index)
    same(ours.gather(dim, places), x[tuple(where)])
    same(ours.scatter_add(dim, places, ours), summed)
    places[-1, -1] = shape[dim]
    for call in lambda: ours.gather(dim, places), lambda: ours.scatter_add(dim, places, ours):
        with pytest.raises(IndexError, match=f"index {shape[dim]} is out of bounds"):
            call()


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("shape", [(8193,), (70_001, 1), (3, 9000), (41, 1, 29, 37), (5, 0, 3)], ids=str)
def test_the_places_of_a_mask(shape, share):
    mask, x = np.random.default_rng(2).random(shape) < share, normal(*shape)
    ours = torch.from_numpy(mask)
    same(ours.nonzero(), np.argwhere(mask))
    same(torch.stack(ours.transpose(0, -1).nonzero(as_tuple=True)), np.nonzero(mask.swapaxes(0, -1)))
    same(torch.from_numpy(x)[ours], x[mask])
    same(torch.from_numpy(x)[..., ours[0]], x[..., mask[0]])


def test_a_mask_that_changed_after_it_was_counted_stays_inside_the_result():
    mask = torch.arange(20_000) % 5000 == 0
    assert apply1(PLACES, mask, (2, (20_000,))).tolist() == [[0], [5000]]
    assert apply1(PLACES, mask, (5, (2, 10_000))).tolist() == [[0, 0], [0, 5000], [1, 0], [1, 5000], [-1, -1]]


@pytest.mark.parametrize("bits", [0, 1, 11, 12, 45, 50, 64])
def test_a_sort_of_integers_of_any_range(bits):
    """Their range sets the number of passes. From 50 bits on, a key does not fit into a word beside its place."""
    least = -(1 << 63) if bits == 64 else -5
    x = np.random.default_rng(3).integers(least, least + (1 << bits), 10_000).repeat(2)
    x[::7] = x[::7] & -(1 << bits // 2)  # keys that differ only in their low digits, or only in their high ones
    x[::5] = x[0] ^ below(1 << bits // 4, 4000)
    same(torch.from_numpy(x).argsort(), x.argsort(kind="stable"))
    same(torch.from_numpy(x).argsort(descending=True), (~x).argsort(kind="stable"))


@pytest.mark.parametrize("k", [1, 32, 33, 100])
def test_topk_of_long_rows_whose_best_are_badly_spread(k):
    x = normal(7, 1700)
    x[1], x[2] = np.sort(x[1]), -np.sort(x[2])
    x[3] = 0
    x[4, ::64] += 10
    x[5, :200], x[6, 900:] = np.nan, np.nan
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    same(torch.from_numpy(x).topk(k).indices, (-ranks).argsort(1, kind="stable")[:, :k])
    strided = torch.from_numpy(x.T.copy())
    same(torch.vmap(lambda row: row.topk(k).indices, 1)(strided), (-ranks).argsort(1, kind="stable")[:, :k])


def test_one_false_condition_among_many_raises():
    counts = torch.ones(5000, dtype=torch.int64)
    assert counts.bincount().tolist() == [0, 5000]
    counts[4321] = -1
    with pytest.raises(RuntimeError, match="must not be negative"):
        counts.bincount()


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [("int64", -40, 900), ("int64", 0, 3000), ("int64", (1 << 63) - 50, (1 << 63) - 1), ("int8", -128, 127),
     ("int64", -(1 << 63), (1 << 63) - 1), ("bool", 0, 1)],
)  # fmt: skip
def test_unique_integers_by_counting_or_by_sorting(dtype, least, most):
    x = np.random.default_rng(4).integers(least, most, (30, 50), endpoint=True).astype(dtype)
    want = np.unique(x, return_inverse=True, return_counts=True)
    for got, wanted in zip(torch.from_numpy(x).unique(return_inverse=True, return_counts=True), want, strict=True):
        same(got.numpy(), wanted, strict=True)
    same(torch.from_numpy(x).T.unique(), want[0])
