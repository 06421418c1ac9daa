"""Remainders and rounded quotients are exact, both on vectors and where a block takes the slow way."""

import numpy as np
import pytest

import numtensor as torch

FLOATS = [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)]
INTEGERS = [np.int64, *(pytest.param(each, marks=pytest.mark.slow) for each in (np.int32, np.int8, np.uint8))]
COUNT = 20_000


def near_multiples(kind):
    """Dividends on and beside multiples of the divisor, where a quotient of floats rounds the wrong way."""
    random, info = np.random.default_rng(0), np.finfo(kind)
    b = (np.exp2(random.uniform(info.minexp - 9, info.maxexp - info.nmant - 2, COUNT))).astype(kind)
    a = (np.floor(np.exp2(random.uniform(-1, info.nmant - 1, COUNT))) * b).astype(kind)
    a = np.nextafter(a, a * random.choice(np.array([0, 1, 2], kind), COUNT))
    return [each * random.choice(np.array([-1, 1], kind), COUNT) for each in (a, b)]


@pytest.mark.parametrize("kind", FLOATS)
def test_floats(kind):
    a, b = near_multiples(kind)
    edges = np.array([0.0, -0.0, 1, -3, 1e-30, 1e30, np.inf, -np.inf, np.nan], kind)
    rare = [each.ravel() for each in np.meshgrid(edges, edges)]
    with np.errstate(all="ignore"):
        for x, y in ((a, b), rare):
            np.testing.assert_array_equal(torch.remainder(torch.tensor(x), torch.tensor(y)), np.remainder(x, y))
            found, wanted = torch.fmod(torch.tensor(x), torch.tensor(y)).numpy(), np.fmod(x, y)
            np.testing.assert_array_equal(found, wanted)
            assert (np.signbit(found) == np.signbit(wanted))[wanted == 0].all()
        np.testing.assert_array_equal(torch.tensor(a) // torch.tensor(b), a // b)
    for op in (torch.remainder, torch.floor_divide):  # a NaN sends its neighbours the slow way, to the same bits
        spoiled = torch.tensor(a)
        spoiled[::64] = torch.nan
        quick, slow = op(torch.tensor(a), torch.tensor(b)), op(spoiled, torch.tensor(b))
        assert quick[~spoiled.isnan()].numpy().tobytes() == slow[~spoiled.isnan()].numpy().tobytes()


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("bits", [52, 62])
def test_integers(kind, bits):
    random = np.random.default_rng(0)
    b = np.exp2(random.uniform(0, bits, COUNT)).astype(np.int64) * random.choice([-1, 1], COUNT)
    a = (random.integers(-(2**bits), 2**bits, COUNT) // b * b + random.integers(-1, 2, COUNT)).astype(kind)
    b = np.where(b.astype(kind) == 0, 1, b.astype(kind))
    a[0], b[0] = np.iinfo(kind).min, np.array(-1).astype(kind)
    x, y = torch.tensor(a), torch.tensor(b)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(x // y, a // b)
        np.testing.assert_array_equal(x % y, a % b)
        np.testing.assert_array_equal(x.fmod(y), np.fmod(a, b))
        np.testing.assert_array_equal(x.div(y, rounding_mode="trunc"), (a - np.fmod(a, b)) // b)
