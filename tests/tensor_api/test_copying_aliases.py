"""`deepcopy` and `pickle` keep together the tensors that share memory."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


both_copies = pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
EXPANDED = (5, 4)
VIEWS = [
    lambda x: x, lambda x: x[1], lambda x: x[:2, 1:], lambda x: x.T, lambda x: x[:, 2], lambda x: x[2, 3],
    lambda x: x.detach()[1:], lambda x: x[0].expand(EXPANDED), lambda x: x.flatten()[3:9].unfold(0, 3, 1),
    lambda x: x[:0],
]  # fmt: skip


def aliases(makers):
    x = torch.arange(12.0).view(3, 4).clone()
    return [make(x) for make in makers]


def after_writes(tensors):
    seen = [[x.tolist() for x in tensors]]
    for place, x in enumerate(tensors):
        if x.numel() and x.shape != EXPANDED:  # a copy of that one alone is dense
            x[(-1,) * x.ndim] = 100 + place
        seen.append([x.tolist() for x in tensors])
    return seen


@both_copies
def test_copies_behave_as_their_originals_in_any_order(duplicate):
    rng = np.random.default_rng(0)
    orders = [*itertools.product(VIEWS, repeat=2), *(rng.permutation(VIEWS) for _ in range(20))]
    for makers in orders:
        originals = aliases(makers)
        assert after_writes(duplicate(originals)) == after_writes(originals)


@both_copies
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1, 2), (1, 2, 0), (2, 4, 1, 0)])
def test_a_recorded_write_reaches_the_history_of_the_other_copies(duplicate, order):
    def slopes(tensors):
        a = torch.tensor(1.0, requires_grad=True)
        tensors[0] += a
        return [torch.autograd.grad(x.sum(), a, retain_graph=True)[0].item() for x in tensors]

    makers = [VIEWS[place] for place in order]
    assert slopes(duplicate(aliases(makers))) == slopes(aliases(makers))


@both_copies
def test_the_parts_of_a_flat_parameter_stay_its_parts(duplicate):
    module, flat = nn.Module(), torch.zeros(4)
    module.low, module.high = nn.Parameter(flat[:2]), nn.Parameter(flat[2:])
    module.register_buffer("flat", flat)
    other = duplicate(module)
    other.high.sum().backward()
    torch.optim.SGD(other.parameters(), lr=1.0).step()
    assert (other.flat.tolist(), flat.tolist()) == ([0, 0, -1, -1], [0] * 4)
    assert type(other.low) is nn.Parameter and other.low.is_leaf


def test_a_deep_copy_keeps_a_gradient_that_is_held_twice():
    x = torch.ones(2, requires_grad=True)
    x.sum().backward()
    other, grad = copy.deepcopy((x, x.grad))
    assert other.grad is grad is not x.grad


def test_deep_copies_stay_together_inside_transforms():
    def function(x, a):
        cache = x.detach().clone()
        keys, cache = copy.deepcopy((cache[:2], cache))
        keys += a
        return cache.sum()

    x, a = torch.arange(6.0).view(2, 3), torch.tensor(1.0)
    assert torch.vmap(function, (0, None))(x, a).tolist() == [5, 14]
    assert torch.func.grad(function, 1)(x[0], a).item() == 2
    assert torch.func.make_graph(function)(x[0], a)(x[1], a).item() == 14


def test_detached_aliases_stay_together_inside_vmap_and_other_samples_stay_apart():
    def function(row, column):
        own = row.clone()
        own, alias, row, column = copy.deepcopy((own, own.detach()[1:], row, column[:1]))
        alias.zero_()
        return own, row, column

    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    copies = torch.vmap(function, (0, 1))(x, x)
    assert [each.tolist() for each in copies] == [[[1, 0], [3, 0]], x.tolist(), [[1], [2]]]


def test_a_pickle_holds_only_the_elements_and_no_addresses():
    first, second = torch.zeros(1000, 100), torch.zeros(1000, 100)
    assert pickle.dumps([first[5], first[:, 0]]) == pickle.dumps([second[5], second[:, 0]])
    assert len(pickle.dumps([first[0], first[-1]])) < 2000


@both_copies
@pytest.mark.parametrize("step", [1, -1])
def test_sliding_windows_are_not_moved_again_and_again(duplicate, step):
    series = torch.arange(300.0)
    windows = [series[start : start + 4] for start in range(296)][::step]
    with torch.profiler.profile() as profile:
        copies = duplicate(windows)
    assert torch.stack(copies).equal(torch.stack(windows))
    assert sum(row.calls for row in profile.rows.values()) < 10 * len(windows)
