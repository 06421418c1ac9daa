"""Max and average pooling, and their transposes."""

import math

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime.abi import BUNDLE, THREADS
from numtensor.nn import functional as F
from tests.support.cuda.against_cpu import agree, compiled, names, normal, to_third_order, transformed, with_gradients
from tests.support.cuda.comparing import FLOATS, whole

MAX_POOLS = {  # the shape, and the arguments after the input
    "overlapping": ((1, BUNDLE + 1, 7, 6), (3, 2, 1)),
    "with gaps": ((2, 1, 7, 8), (2, 3)),
    "dilated, sticking out": ((1, 1, 6, 9), ((2, 3), (1, 2), (1, 2), (3, 2), True)),
    "several blocks": ((1, 2, 5 * THREADS + 1), (2, 2, 1, 1, True)),
    "volumes": ((1, 2, 4, 3, 5), ((3, 2, 2), (2, 1, 2), (1, 0, 1))),
    "empty": ((0, 2, 4, 4), (2,)),
}
AVERAGE_POOLS = {
    "overlapping": ((1, BUNDLE + 1, 7, 6), (3, 2, 1)),
    "with gaps": ((2, 1, 7, 8), (2, 3)),
    "sticking out": ((1, 1, 6, 8), (3, 2, 1, True)),
    "without the padding": ((1, 1, 6, 8), (3, 2, 1, True, False)),
    "own divisor": ((1, 1, 4, 4), (3, 2, 1, True, False, 5)),
    "several blocks": ((1, 2, 5 * THREADS + 1), (2, 2, 1, True)),
    "volumes": ((1, 2, 4, 3, 5), ((3, 2, 2), (2, 1, 2), (1, 0, 1), False, False)),
    "empty": ((0, 2, 4, 4), (2,)),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("case", MAX_POOLS)
def test_max_pooling_with_many_ties(case, dtype):
    shape, arguments = MAX_POOLS[case]
    pool, x = getattr(F, f"max_pool{len(shape) - 2}d"), whole(*shape, dtype=dtype, low=-3, high=1)
    agree(with_gradients(lambda x: pool(x, *arguments)), x)
    agree(lambda x: pool(x, *arguments, return_indices=True), x, tolerance=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("case", AVERAGE_POOLS)
def test_average_pooling(case, dtype):
    shape, arguments = AVERAGE_POOLS[case]
    pool = getattr(F, f"avg_pool{len(shape) - 2}d")
    agree(with_gradients(lambda x: pool(x, *arguments)), normal(*shape, dtype=dtype))


def test_infinities_and_nan():
    def results(x, g):
        values, places = F.max_pool1d(x.requires_grad_(), 3, 2, 1, return_indices=True)
        return [values, places, *torch.autograd.grad(values, x, g), F.avg_pool1d(x, 3, 2, 1)]

    x = torch.tensor([[-math.inf] * 4 + [math.nan, math.nan, 1, 2, math.inf]])
    agree(results, x, torch.tensor([[math.inf, 1, 2, math.nan, 3]]))


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_strided_inputs_and_gradients(pool):
    agree(with_gradients(lambda x: pool(x.mT[..., 1:], 2).mT.sum(0)), normal(2, 5, 6))


@pytest.mark.parametrize("transform", [to_third_order, transformed, compiled])
@pytest.mark.parametrize("pool", [F.max_pool1d, F.avg_pool1d])
def test_rules(pool, transform):
    agree(transform(lambda x: pool(x, 3, 2, 1)), normal(2, 5, dtype=torch.float64))


def test_each_transpose_is_one_launch(launches):
    x, g = normal(1, 4, 4).cuda().requires_grad_(), normal(1, 2, 2).cuda()
    launches.clear()
    for pool in (F.max_pool2d, F.avg_pool2d):
        torch.autograd.grad(pool(x, 3, 2, 1), x, g)
    kernels = "over_windows", "take", "over_image", "over_windows", "over_image"
    assert names(launches) == [f"pooling.{each}" for each in kernels]


def test_lengths_beyond_32_bits_take_the_composite_form():
    agree(lambda x: [F.max_pool1d(x, 2, 1 << 32), F.avg_pool1d(x, 2, 1 << 32)], normal(1, 3))
