"""Sparse Jacobians of functions with cond, while_loop and scan, and inside those."""

import pytest

import numtensor as torch
from numtensor import func
from numtensor.testing import assert_close
from tests.support.sparse import assert_same_matrix, normal

INDEX = torch.tensor([1, 2, 0])


def branch(x):
    return torch.cond(x[0] > 0, lambda x: x.sqrt() * x.roll(1), lambda x: x.flip(0) ** 2, (x,))


def steps(x):
    return func.scan(lambda u, rate: (u + rate * u.roll(1) ** 2, ()), x, torch.tensor([0.1, 0.2]).double())[0]


def halvings(x):
    return torch.while_loop(lambda u: u.abs().sum() > 2, lambda u: (u.roll(1) / 2,), (x,))[0]


def indexed_branch(x):
    return torch.cond(x[0] > 0, lambda x: x[INDEX] ** 2, lambda x: x[:3] * 2, (x,))


def nested_branches(x):
    """An idle branch takes the logarithm of a negative number, and must not write."""
    y = x.clone()

    def positive(x):
        y.mul_(x.log())
        return torch.cond(x[3] > 0, torch.sin, torch.exp, (x.flip(0),))

    return torch.cond(x.min() > -0.01, positive, torch.cos, (x,)) + y


def branch_by_rows(x):
    return torch.vmap(branch)(x.reshape(2, 3))


INPUTS = [normal(6).abs(), -3 * normal(6, seed=1).abs(), normal(6, seed=2).abs() * torch.tensor([1, 1, 1, -1, -1, -1])]


def assert_right(jacobian, f):
    for x in INPUTS[:2] if f is branch else INPUTS:
        found = jacobian(x)
        assert_close(found.to_dense(), func.jacrev(f)(x).reshape(found.shape))
    return found


@pytest.mark.parametrize("f", [branch, nested_branches, steps, halvings, indexed_branch, branch_by_rows])
def test_eagerly(f):
    assert assert_right(func.sparse_jacobian(f), f).passes <= 3
    hessian = func.sparse_hessian(lambda x: f(x).sin().sum())
    for x in INPUTS[:2]:
        assert_same_matrix(hessian(x), func.hessian(lambda x: f(x).sin().sum())(x))


def test_a_batched_condition_gives_the_entries_of_both_branches():
    xs = torch.stack(INPUTS[:2])
    found = torch.vmap(func.sparse_jacobian(branch))(xs)
    assert_close(found.to_dense(), torch.stack([func.jacrev(branch)(x) for x in xs]))
    assert found.values.shape == (2, 16)


@pytest.mark.parametrize(("f", "entries"), [(branch, 16), (nested_branches, 12)])
def test_a_replay_keeps_the_pattern_tight(f, entries):
    compiled = torch.compile(func.sparse_jacobian(f), fullgraph=True)
    assert len(assert_right(compiled, f).values) == entries
    assert len(compiled._cases) == 1


@pytest.mark.parametrize("f", [halvings, indexed_branch])
def test_what_cannot_be_unrolled_runs_eagerly(f):
    with pytest.warns(UserWarning, match="must see which ops run"):
        assert assert_right(torch.compile(func.sparse_jacobian(f)), f).passes == 1


def iterated(f):
    jacobian = func.sparse_jacobian(f)
    return lambda x: func.scan(lambda x, _: (jacobian(x).to_dense() @ x, ()), x, torch.zeros(2))[0]


def test_it_runs_in_a_compiled_loop():
    function = iterated(lambda x: x.roll(1).sin())
    compiled = torch.compile(function, fullgraph=True)
    for seed in range(2):
        assert_close(compiled(normal(3, seed=seed)), function(normal(3, seed=seed)))


def test_a_loop_whose_pattern_relies_on_values_runs_eagerly():
    matrix = torch.eye(3).double()
    function = iterated(lambda x: (matrix @ x).sin())
    compiled = torch.compile(function)
    with pytest.warns(UserWarning, match="relies on a tensor's values"):
        compiled(normal(3))
    matrix[0, 2] = 1
    assert_close(compiled(normal(3)), function(normal(3)))
