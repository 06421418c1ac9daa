import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as torch
from tests.support.cuda.comparing import ALL, FLOATS, same, whole
from tests.support.cuda.reduction_plans import PLANS, SPLIT


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("plan", PLANS)
def test_each_plan(plan, dtype):
    shape, dims = PLANS[plan]
    same(lambda x: (x.sum(dims), x.mean(dims), x.amax(dims)), whole(*shape, dtype=dtype, low=-999, high=999))


def test_a_long_row_takes_two_launches_and_a_short_one_takes_one(launches):
    x = whole(SPLIT).cuda()
    x.sum(), x[:100].sum()
    assert [kernel[2] for kernel in launches] == ["float32", "float64", "float32"]


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_each_op_and_dtype(dtype):
    ops = (torch.sum, torch.prod, torch.any) + (() if dtype.is_complex else (torch.amax, torch.amin))

    def function(x):
        return [op(x, dim) for op in ops for dim in (0, 1)]

    same(function, whole(5, 11, dtype=dtype, low=-2, high=3))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_layout(data):
    shape = data.draw(
        st.lists(st.sampled_from([1, 2, 3, 9, 18]), min_size=1, max_size=4).filter(lambda s: math.prod(s) < 1500)
    )
    order = data.draw(st.permutations(range(len(shape))))
    cuts = tuple(slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape)
    dims = tuple(data.draw(st.sets(st.integers(0, len(shape)), min_size=1)))
    same(lambda x: x[cuts].permute(order)[None].expand(2, *[-1] * len(shape)).sum(dims), whole(*shape))


def test_empty_dims():
    same(lambda x: (x.sum(0), x.sum(1), x.sum(), x.prod(1), x.mean(1), x.mT.sum(0)), torch.empty(3, 0))


def test_nan_and_infinity():
    x = whole(4, 40)
    x[0, 37], x[1, 2], x[2, 5], x[2, 30] = math.nan, math.inf, math.inf, -math.inf
    same(lambda x: (x.sum(1), x.amax(1), x.amin(1), x.amax(0)), x)


def test_the_bits_do_not_depend_on_the_run_or_on_alignment():
    values, memory = (
        torch.randn(SPLIT, dtype=torch.float64).cuda(),
        torch.empty(SPLIT + 1, dtype=torch.float64, device="cuda"),
    )
    memory[1:] = values
    assert len({each.sum().item() for each in (values, memory[1:], values)}) == 1
    assert values.sum().item() == pytest.approx(math.fsum(values.tolist()), abs=1e-15 * SPLIT)


def test_float32_is_summed_in_float64():
    x = torch.ones(SPLIT, device="cuda")
    x[0], x[-1] = 2.0**40, -(2.0**40)
    assert x.sum().item() == SPLIT - 2


@pytest.mark.parametrize("unit", [2.0**-1074, 2.0**1020])
@pytest.mark.parametrize("plan", PLANS)
def test_a_float64_mean_is_right_at_both_ends_of_the_range(plan, unit):
    shape, dims = PLANS[plan]
    small = whole(*shape, dtype=torch.float64, low=1, high=15)
    got = (small * unit).cuda().mean(dims).cpu()
    assert got.tolist() == (small.mean(dims) * unit).tolist()


def test_a_mean_of_huge_values_does_not_overflow():
    largest = np.finfo(np.float64).max
    assert torch.full((16,), largest, dtype=torch.float64, device="cuda").mean().item() == pytest.approx(
        largest, rel=1e-15
    )
