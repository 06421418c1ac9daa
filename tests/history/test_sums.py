"""A gradient takes further terms in its own memory only if nothing else can read that."""

import numpy as np
import pytest

import numtensor as torch
from numtensor.history import engine


@pytest.fixture
def outcomes(monkeypatch):
    """For each sum of two gradients, whether it was made in place. The kernel is planned by then."""
    torch.ones(3) + torch.ones(3)
    found, original = [], engine.added_in_place
    monkeypatch.setattr(engine, "added_in_place", lambda *args: found.append(original(*args)) or found[-1])
    return found


def leaf():
    return torch.ones(3, requires_grad=True)


def test_fresh_gradients_are_summed_in_place(outcomes):
    x = leaf()
    (x * 2 + x * 3 + x * 4).backward(torch.ones(3))
    assert x.grad.tolist() == [9] * 3
    assert outcomes == [True, True]


def test_a_recorded_pass_writes_nothing(outcomes):
    x = leaf()
    (slope,) = torch.autograd.grad(x * x + x * x * x, x, torch.ones(3), create_graph=True)
    assert not outcomes
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [8] * 3


def test_the_seed_and_a_gradient_of_two_operands_are_left_alone(outcomes):
    x, y, seed = leaf(), leaf(), torch.ones(3)
    earlier = x * 3
    torch.autograd.backward([earlier, x + y], [seed, seed])
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([4] * 3, [1] * 3, [1] * 3)
    x.grad = y.grad = None
    (x * 3 + (x + y) * 2).backward(seed)
    assert (x.grad.tolist(), y.grad.tolist()) == ([5] * 3, [2] * 3)
    assert outcomes == [False, False]


@pytest.mark.parametrize("keep", [lambda g: g, torch.Tensor.detach, lambda g: g[:], torch.Tensor.numpy])
def test_a_gradient_that_a_hook_has_kept_is_left_alone(keep, outcomes):
    x, kept = leaf(), []
    earlier, passed_on = x * 3, x + 1
    passed_on.register_hook(lambda g: kept.append(keep(g)))
    (earlier + passed_on * 2).backward(torch.ones(3))
    assert (x.grad.tolist(), kept[0].tolist()) == ([5] * 3, [2] * 3)


def test_the_users_array_is_left_alone(outcomes):
    array = np.ones(3, np.float32)

    class Lending(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, g):
            return torch.from_numpy(array)

    x = leaf()
    (x * 3 + Lending.apply(x)).backward(torch.ones(3))
    assert (x.grad.tolist(), array.tolist()) == ([4] * 3, [1] * 3)
