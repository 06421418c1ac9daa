"""Long tensors of random draws have kernels of their own, which must give the bits of the general ones."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.core.dispatch import apply1, apply2
from numtensor.kernels.cpu.pointwise import OWN_LOOPS_FROM
from numtensor.primitives.reductions import ARGSORT_UNIFORM
from numtensor.primitives.samplers import LOG_GAMMA_DRAW, LOG_GAMMA_SLOPE


@pytest.mark.parametrize("n", [63, 64, 1025, 70_001])
def test_a_permutation_is_the_order_of_the_seeds_uniform_draws(n):
    torch.manual_seed(n)
    draws = torch.rand(n, dtype=torch.float64).numpy()
    torch.manual_seed(n)
    assert np.array_equal(torch.randperm(n).numpy(), draws.argsort(kind="stable"))


def test_draws_that_are_equal_or_differ_in_their_last_bit_in_several_rows():
    random = np.random.default_rng(0)
    draws = random.integers(0, 4096, (2, 40_000)) / 4096 + random.integers(0, 3, (2, 40_000)) * 2.0**-53
    draws[:, :2] = 1 - 2.0**-53, 0
    found = torch.vmap(lambda row: apply1(ARGSORT_UNIFORM, row, (0, False)))(torch.tensor(draws))
    assert np.array_equal(found.numpy(), draws.argsort(kind="stable"))


def test_gamma_draws_and_their_slopes_do_not_depend_on_the_tensors_length():
    def in_short_parts(primitive, *operands):
        parts = zip(*[each.split(OWN_LOOPS_FROM - 1) for each in operands])
        return torch.cat([apply2(primitive, *part) for part in parts]).numpy()

    random = np.random.default_rng(0)
    shapes = torch.tensor([0, -1, math.inf, math.nan, 1, 1e-300, 1e300, *np.exp(3 * random.standard_normal(5000))])
    shapes, seeds = shapes.double(), torch.tensor(random.random(len(shapes)))
    draws = apply2(LOG_GAMMA_DRAW, shapes, seeds)
    np.testing.assert_array_equal(draws.numpy(), in_short_parts(LOG_GAMMA_DRAW, shapes, seeds))
    slopes = apply2(LOG_GAMMA_SLOPE, shapes, draws)
    np.testing.assert_array_equal(slopes.numpy(), in_short_parts(LOG_GAMMA_SLOPE, shapes, draws))


def test_a_scatter_adds_runs_of_one_index_in_order():
    random = np.random.default_rng(0)
    index = np.repeat(random.integers(0, 5, 60), random.integers(1, 12, 60))
    values, expected = random.standard_normal(len(index), np.float32), np.zeros(5, np.float32)
    np.add.at(expected, index, values)
    assert torch.zeros(5).scatter_add(0, torch.tensor(index), torch.tensor(values)).tolist() == expected.tolist()
