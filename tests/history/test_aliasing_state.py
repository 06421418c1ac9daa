"""The invariants that `core/aliases.py` states, on the examples that it gives."""

import weakref

import pytest

import numtensor as torch
from numtensor.core.state import state
from numtensor.func import functionalize, grad, vmap


def test_a_storage_starts_its_log_with_its_second_base():
    def f(x):
        y = x * 2
        y[1] = 5
        assert y._storage.log is None
        detached = y.detach()
        y[0] = 1
        assert len(y._storage.log.since(0)) == 1
        return detached.sum()

    assert functionalize(f)(torch.ones(2)).item() == 6


def test_a_loop_that_overwrites_one_buffer_keeps_one_entry():
    def f(x):
        for step in range(10):
            x[0] = step
        return len(state.level.log_of(x._storage).since(0))

    assert functionalize(f)(torch.ones(2)) == 1


def test_memory_from_outside_changes_only_when_the_level_ends():
    buffer = torch.zeros(2)
    memory = buffer.numpy()

    def f(x):
        buffer[0] = 1
        assert memory.tolist() == [0, 0]
        return (x * buffer).sum()

    assert grad(f)(torch.ones(2)).tolist() == [1, 0]
    assert memory.tolist() == [1, 0]


def test_a_level_that_has_ended_holds_no_tensor():
    levels, captured = [], [torch.zeros(2)]
    watched = weakref.ref(captured[0])

    def f():
        levels.append(state.level)
        captured.pop().add_(1)

    functionalize(f)()
    assert watched() is None


def test_a_write_to_a_view_inside_vmap_of_grad():
    def f(x):
        y = x * 2
        v = y[0]
        v.copy_(x[1] ** 2)
        return y.sum() + v

    assert vmap(grad(f))(torch.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[0, 10], [0, 18]]


def test_a_write_to_an_argument_that_backward_needs_is_named_and_still_reaches_the_caller():
    def f(x):
        y = x * x
        with torch.no_grad():
            x[1] = 0
        return y.sum()

    batch = torch.ones(3, 2)
    with pytest.raises(RuntimeError, match="inplace operation: setitem inside grad"):
        torch.vmap(torch.func.grad(f))(batch)
    assert batch.tolist() == [[1, 0]] * 3
