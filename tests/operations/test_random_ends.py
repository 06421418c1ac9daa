"""Each distribution at the lowest and the highest bits that its stream can give."""

import math

import numpy as np
import pytest

import numtensor as torch
from numtensor.kernels.scalar.random import GOLDEN
from numtensor.nn import functional as F

WORD = 2**64
both_floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
both_ends = pytest.mark.parametrize("bits", [0, WORD - 1], ids=["lowest", "highest"])


def unscrambled(z):
    for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        z = (z ^ z >> shift ^ z >> 2 * shift) * pow(factor, -1, WORD) % WORD
    return z


def start_with(bits):
    """Seed the stream so that its first draw is made of these bits."""
    torch.manual_seed(unscrambled((unscrambled(bits) - GOLDEN) % WORD))


@both_floats
def test_the_ends_of_rand(dtype):
    for bits, want in ((0, 0), (WORD - 1, 1 - torch.finfo(dtype).eps / 2)):
        start_with(bits)
        assert torch.rand((), dtype=dtype).item() == want


@both_floats
@both_ends
def test_continuous_draws_stay_inside_their_support(bits, dtype):
    def first(fill):
        start_with(bits)
        return fill(torch.zeros(2, dtype=dtype))[0].item()

    for rate in (1.0, 0.3, torch.finfo(dtype).max):
        assert 0 < first(lambda x, rate=rate: x.exponential_(rate)) < math.inf
    assert 0 < abs(first(torch.randn_like)) < 9
    assert 1000 <= first(lambda x: x.uniform_(1000, 1000.5)) < 1000.5
    assert 5 <= first(lambda x: torch.nn.init.trunc_normal_(x, 0, 1, 5, 6)) <= 6
    assert first(lambda x: F.gumbel_softmax(x + torch.tensor([-math.inf, 0]))) == 0
    assert 0 < first(F.gumbel_softmax) <= 1


@both_ends
def test_what_is_impossible_is_never_drawn(bits):
    def first(draw):
        start_with(bits)
        return draw().flatten()[0].item()

    for p in (0.0, 1.0):
        assert first(lambda p=p: torch.bernoulli(torch.tensor([p]))) == p
        assert first(lambda p=p: F.dropout(torch.ones(1), p)) == 1 - p
    for replacement in (False, True):
        assert first(lambda r=replacement: torch.multinomial(torch.tensor([0, 1e-30, 0]), 1, r)) == 1


def test_the_rest_of_the_exponential_stream_is_the_inverse_of_its_distribution():
    torch.manual_seed(0)
    shares = torch.rand(1000)
    torch.manual_seed(0)
    assert torch.equal(torch.empty(1000).exponential_(3), (-shares).log1p() / -3)


@pytest.mark.parametrize(("dtype", "start"), [(torch.float32, 2**24), (torch.float64, 2**53)], ids=str)
def test_integers_that_a_float_rounds_stay_in_their_range(dtype, start):
    assert set(torch.randint(start + 1, start + 4, (99,), dtype=dtype).tolist()) == {start + 2}
    assert set(torch.empty(99, dtype=dtype).random_(-start - 3, -start).tolist()) == {-start - 2}
    with pytest.raises(RuntimeError, match="integer dtype"):
        torch.randint(start + 1, start + 2, (1,), dtype=dtype)


def test_a_truncated_normal_that_is_far_wider_than_its_range_is_uniform():
    torch.manual_seed(0)
    values = torch.nn.init.trunc_normal_(torch.zeros(4000), std=1e20).sort().values
    np.testing.assert_allclose(values, np.linspace(-2, 2, 4000), atol=0.15)


def test_randperm_refuses_floats_that_would_repeat():
    with pytest.raises(RuntimeError, match="integer dtype"):
        torch.randperm(2**24 + 2, dtype=torch.float32)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, a: x.exponential_(a),
        lambda x, a: x.uniform_(-a, 3 * a),
        lambda x, a: x.normal_(a, a),
        lambda x, a: torch.normal(a, a, (5,), dtype=x.dtype),
    ],
    ids=["exponential_", "uniform_", "normal_", "normal"],
)
def test_a_learnt_parameter_gets_the_derivative_of_the_path(draw):
    def seeded(a):
        torch.manual_seed(0)
        return draw(torch.zeros(5, dtype=torch.float64), a)

    assert torch.autograd.gradcheck(seeded, (torch.tensor(1.5, dtype=torch.float64, requires_grad=True),))


def test_normal_of_tensors_raises_only_if_a_derivative_reaches_the_draw():
    mean = torch.zeros(3, requires_grad=True)
    action = torch.normal(mean, 1.0)
    (score,) = torch.autograd.grad(-(action.detach() - mean).square().sum() / 2, mean)
    np.testing.assert_allclose(score, action.detach())
    with pytest.raises(RuntimeError, match="randn_like"):
        action.sum().backward()
    with pytest.raises(RuntimeError, match="randn_like"):
        torch.func.jvp(torch.normal, (mean,), (mean,))
