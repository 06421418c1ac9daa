"""Dual tensors."""

import weakref

import pytest

import numtensor as torch
from numtensor.autograd import forward_ad as ad
from numtensor.core.state import state
from tests.support import hook_programs as programs
from tests.support.hook_programs import leaf, plain


def tangent_of(function, x, direction):
    with ad.dual_level():
        return ad.unpack_dual(function(ad.make_dual(x, direction))).tangent


def cube(x):
    y = x * x
    y.mul_(x)
    return y


def test_a_functions_own_jvp_is_used():
    (level, primal, tangent, *none), after, y = plain(programs.duals_through_a_module_and_a_function(torch))
    assert (level, primal, tangent, none, after, y) == (0, [39, 117], [248, 686], [None, None], None, [39, 117])


def test_writes_carry_tangents_and_aliases_outlast_the_block():
    seen, outside, head, y = plain(programs.duals_through_writes(torch))
    assert seen == [[2, 8], [4, 8], [0, 2, 8], [0, 4, 8]]
    assert (outside, head, y) == ([0, 2, 8], [8, 9], [8, 9, 19])


def test_a_view_follows_the_history_of_its_base_after_the_block():
    x = leaf(torch)
    with ad.dual_level():
        y = ad.make_dual(x, torch.ones(3)) * 2
        head = y[:2]
    y.mul_(x)
    assert torch.autograd.grad(head.sum(), x)[0].tolist() == [4, 8, 0]


def test_forward_over_reverse_gives_the_hessian_times_the_tangent():
    assert plain(programs.forward_over_reverse(torch)) == [[3, 12, 27], [6, 0, 36]]


def test_reverse_over_forward_inside_and_after_the_block():
    by_x, by_hidden, by_direction = [16, 16, 40], [8, 8, 20], [8, 16, 24]
    found = plain(programs.reverse_over_forward(torch))
    assert found == [[by_x, by_hidden, by_direction], by_x, by_direction, by_hidden]


def test_a_hook_gets_the_whole_gradient_or_raises():
    seen = []
    with ad.dual_level():
        hidden = ad.make_dual(leaf(torch), torch.ones(3)) * 2
        hidden.register_hook(lambda g: seen.append(g.tolist()))
        y = hidden * hidden
        loss = (y + ad.unpack_dual(y).tangent).sum()
        with pytest.raises(RuntimeError, match="in two parts"):
            loss.backward(retain_graph=True)
    seen.clear()
    loss.backward()
    assert seen == [[8, 12, 16]]


def test_a_module_that_is_made_in_the_block_is_trained_through_the_tangent():
    with ad.dual_level():
        layer = programs.linear(torch)
        layer.bias.data.fill_(2.0)
        tangent = ad.unpack_dual(layer(ad.make_dual(torch.ones(3), torch.arange(3.0)))).tangent
        (inside,) = torch.autograd.grad(tangent.sum(), layer.weight, retain_graph=True)
    tangent.sum().backward()
    assert inside.tolist() == layer.weight.grad.tolist() == [[0, 1, 2]] * 2
    assert layer.weight.is_leaf and layer.bias.tolist() == [2, 2]


def test_a_training_step_in_the_block_reaches_the_parameters():
    layer = programs.linear(torch)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1.0)
    with ad.dual_level():
        y = layer(ad.make_dual(torch.ones(3), torch.arange(3.0)))
        (y + ad.unpack_dual(y).tangent).sum().backward()
        optimizer.step()
    assert plain([layer.weight, layer.bias]) == [[[-1, -1, -1], [2, 2, 2]], [0, 0]]


def test_with_transforms_outside_and_inside():
    x, ones = torch.tensor([1.0, 2.0, 3.0]), torch.ones(3)
    assert plain(programs.vmap_of_duals(torch)) == [[1, 4, 9], [4, 12, 24]]
    columns = torch.vmap(lambda direction: tangent_of(lambda x: x * x.sum(), x, direction))(torch.eye(3))
    assert columns.tolist() == [[7, 2, 3], [1, 8, 3], [1, 2, 9]]
    assert torch.func.grad(lambda x: tangent_of(cube, x, ones).sum())(x).tolist() == [6, 12, 18]
    assert torch.func.jvp(lambda x: tangent_of(cube, x, ones), (x,), (ones,))[1].tolist() == [6, 12, 18]
    assert tangent_of(torch.func.grad(lambda x: cube(x).sum()), x, ones).tolist() == [6, 12, 18]
    assert tangent_of(lambda x: tangent_of(cube, x, ones), x, ones).tolist() == [6, 12, 18]


def test_compiled_code_in_and_around_the_block():
    ones = torch.ones(3)
    around, inside = torch.compile(lambda x: tangent_of(cube, x, ones), fullgraph=True), torch.compile(cube)
    for x in (leaf(torch), leaf(torch, 2.0, 0.0, 1.0), leaf(torch, 3.0, 1.0, 1.0)):
        inside(x)
        assert around(x).tolist() == tangent_of(inside, x, ones).tolist() == (3 * x * x).tolist()
        assert torch.autograd.grad(around(x).sum(), x)[0].tolist() == (6 * x).tolist()


def test_a_dual_is_a_copy_and_its_tangent_ends_with_the_block():
    x, direction = torch.zeros(2), torch.ones(2)
    with ad.dual_level():
        dual = ad.make_dual(x, direction).add_(1)
        assert ad.unpack_dual(dual).tangent.tolist() == [1, 1]
        kept = weakref.ref(dual._tangent)
    assert plain([x, direction, dual]) == [[0, 0], [1, 1], [1, 1]]
    del direction
    assert kept() is None


@pytest.mark.parametrize(
    "write",
    [
        lambda x, direction, dual: x.zero_(),
        lambda x, direction, dual: direction[1].zero_(),
        lambda x, direction, dual: ad.unpack_dual(dual).primal.zero_(),
        lambda x, direction, dual: ad.unpack_dual(dual[:1]).tangent.data.zero_(),
        lambda x, direction, dual: torch.vmap(torch.Tensor.zero_)(direction),
    ],
)
def test_a_dual_that_has_missed_a_write_raises_when_it_is_used(write):
    x, direction = torch.ones(2), torch.ones(2)
    with ad.dual_level():
        dual = ad.make_dual(x[:], direction)
        view = dual[0]
        write(x, direction, dual)
        for use in (lambda: dual * dual, lambda: view * view, lambda: ad.unpack_dual(dual)):
            with pytest.raises(RuntimeError, match="has missed a write"):
                use()
    assert dual.tolist() == [1, 1]


def test_writes_that_no_dual_misses_are_allowed():
    states, direction, columns = torch.tensor([[2.0, 3.0], [0.0, 0.0]]), torch.zeros(2), []
    with ad.dual_level():
        for index in range(2):
            direction.zero_()[index] = 1
            dual = ad.make_dual(states[0], direction)
            states[1] = 5
            columns.append(ad.unpack_dual(dual * dual).tangent.mul_(0.5))
    assert plain(columns) == [[2, 0], [0, 3]]


def test_a_block_closes_the_levels_that_were_left_open_in_it():
    x = torch.zeros(2)
    with ad.dual_level() as number:
        assert (number, ad.enter_dual_level()) == (0, 1)
        x.add_(1)
    assert state.level is None and x.tolist() == [1, 1]


def test_bad_calls_raise_and_leave_no_level_open():
    x = torch.ones(2)
    with pytest.raises(RuntimeError, match="no dual level is open"):
        ad.make_dual(x, x)
    with pytest.raises(RuntimeError, match="no dual level is open"):
        ad.exit_dual_level()
    for error, message, call in [
        (ValueError, "float or complex", lambda: ad.make_dual(x.long(), x)),
        (TypeError, "expected a tensor", lambda: ad.make_dual(x, 1.0)),
        (RuntimeError, "cannot have the tangent", lambda: ad.make_dual(x, x[:1])),
        (RuntimeError, "already has a tangent", lambda: ad.make_dual(ad.make_dual(x, x), x)),
        (RuntimeError, "no dual level 1", lambda: ad.make_dual(x, x, level=1)),
        (RuntimeError, "belongs to a vmap", lambda: torch.vmap(ad.make_dual)(x, x)),
        (RuntimeError, "belongs to a vmap", lambda: torch.vmap(ad.unpack_dual)(ad.make_dual(x, x))),
        (RuntimeError, "vmap is still open", lambda: torch.vmap(lambda _: ad.exit_dual_level())(x)),
    ]:
        with pytest.raises(error, match=message), ad.dual_level():
            call()
        assert state.level is None
