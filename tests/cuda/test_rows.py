import math

import pytest

import numtensor as torch
from numtensor.kernels.cuda.rows import RANKED, SERIAL
from tests.support.cuda.comparing import ALL, FLOATS, numbered, same, whole, with_gradient

LONG = 4 * SERIAL + 7


def indices(*shape, below):
    return whole(*shape, dtype=torch.int64, low=0, high=below, seed=2)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_gather(dtype):
    same(
        lambda x, i: (x.gather(1, i), x.T.gather(0, i.T), x[:, -1 - i[0]]),
        whole(3, 7, dtype=dtype),
        indices(3, 9, below=7),
    )


@pytest.mark.parametrize("length", [3, LONG], ids=["in turn", "sorted"])
@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_scatter(dtype, length):
    def function(x, i, values):
        reductions = () if dtype.is_complex else ("amax", "amin")
        reductions += ("prod",) if length == 3 or dtype.is_exact else ()
        return (
            x.scatter(1, i, values),
            x.scatter_add(1, i, values),
            *(x.scatter_reduce(1, i, values, r) for r in reductions),
        )

    same(function, whole(2, 5, dtype=dtype), indices(2, length, below=5), whole(2, length, dtype=dtype))


def test_scatter_adds_in_the_order_of_the_cpu():
    torch.manual_seed(0)
    same(
        lambda x, i, values: x.index_add(0, i, values), torch.zeros(4, 3), indices(LONG, below=4), torch.randn(LONG, 3)
    )


def test_writes_at_indices():
    def function(x, i, values):
        x.index_put_((i,), values, accumulate=True)
        y = x.clone()
        y[i] = values
        return x, y

    same(function, whole(9), indices(LONG, below=9), numbered(LONG))


@pytest.mark.parametrize("length", [3, LONG])
@pytest.mark.parametrize("culprit", [7, -8, 2**40])
def test_a_bad_index_raises_and_leaves_the_device_usable(culprit, length):
    x, index = numbered(7).cuda(), indices(length, below=7)
    index[1] = culprit
    index = index.cuda()
    for call in (lambda: x[index], lambda: x.gather(0, index), lambda: x.scatter_add(0, index, index.float())):
        with pytest.raises(IndexError, match=f"index {culprit} is out of bounds"):
            call().tolist()
        assert x[index[:1]].item() == index[0].item() + 1


@pytest.mark.parametrize("length", [1, RANKED, RANKED + 1, 2 * RANKED + 3, 9 * RANKED + 1])
@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable(length, descending):
    x = whole(2, length)
    x[0, ::7] = math.nan
    same(lambda x: (*x.sort(dim=1, descending=descending, stable=True), x.T.argsort(dim=0, descending=descending)), x)


@pytest.mark.parametrize("dtype", [each for each in ALL if not each.is_complex], ids=str)
def test_orderings_of_each_dtype(dtype):
    same(lambda x: (x.argsort(dim=1), *x.max(1), *x.min(0)), whole(3, RANKED + 2, dtype=dtype))


@pytest.mark.parametrize("length", [1, SERIAL, SERIAL * SERIAL + 1])
def test_arg_extremes_take_the_first(length):
    x = whole(3, length)
    x[2, length // 2 :: 3] = math.nan
    same(lambda x: (x.argmax(1), x.argmin(1), x.T.argmax(0), x[:2].argmin()), x)


@pytest.mark.parametrize("length", [0, 5, LONG, 5 * SERIAL * SERIAL + 1])
def test_scans(length):
    signs = whole(2, length, low=0, high=2) * 2 - 1
    same(lambda x, s: (x.cumsum(1), x.T.long().cumsum(0), s.cumprod(1), s.T.long().cumprod(0)), whole(2, length), signs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [5, LONG])
def test_the_recurrence_in_the_gradient_of_cumprod(length, dtype):
    signs = whole(2, length, dtype=dtype, low=0, high=2) * 2 - 1
    signs[0, -3] = 0
    same(with_gradient(lambda x: x.cumprod(1)), signs)


def test_a_long_cumprod_does_not_overflow_after_a_zero():
    factors = torch.full((LONG,), 1e200, dtype=torch.float64)
    factors[0] = 0
    assert factors.cuda().cumprod(0).tolist() == [0] * LONG
