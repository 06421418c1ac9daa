"""Hooks for all modules and for all optimisers."""

import pytest
from numtensor.nn.modules import module as everywhere

import numtensor as torch
from numtensor.optim.optimizer import register_optimizer_step_post_hook
from tests.support import hook_programs as programs
from tests.support.hook_programs import leaf, plain


def test_they_run_before_a_modules_own_hooks_until_they_are_removed():
    seen, count, grad, afterwards = plain(programs.global_module_hooks(torch))
    assert seen[:3] == [[[4, 8, 12]], [34, 106], [[[27, 45, 63]], [[9, 9]]]]
    assert (count, grad, afterwards) == (1, [108, 180, 252], [9, 27])
    assert torch.nn.Module._compiled_call is None


def test_registration_hooks_see_and_replace_members():
    assert plain(programs.global_registration_hooks(torch)) == [["weight", "bias", "0"], [1], [1]]


def test_those_of_optimisers_surround_their_own():
    assert programs.global_optimiser_hooks(torch) == [True, "after", False, "own before", "own after", "after"]


def test_always_call_runs_after_an_error():
    seen = []
    handle = everywhere.register_module_forward_hook(lambda *args: seen.append(args[2]), always_call=True)
    with handle, pytest.raises(NotImplementedError):
        torch.nn.Module()()
    assert seen == [None]


def test_a_table_holds_the_function_itself():
    layer = torch.nn.Identity()
    handle = layer.register_forward_hook(print)
    assert layer._forward_hooks == {handle.id: print}
    layer._forward_hooks[handle.id] = lambda module, args, out: out + 1
    assert layer(1) == 2


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_module_runs_them_and_is_replayed_again_afterwards(in_place):
    layer, x = programs.linear(torch), torch.ones(3)
    compiled = layer.compile() or layer if in_place else torch.compile(layer)
    found = [compiled(x).tolist() for _ in range(3)]
    with everywhere.register_module_forward_hook(lambda module, args, out: out + 1):
        found += [compiled(x).tolist() for _ in range(3)]
    found.append(compiled(x).tolist())
    assert found == [[4, 13]] * 3 + [[5, 14]] * 3 + [[4, 13]]
    assert (layer._compiled_call if in_place else compiled).explain().startswith("# traced")


@pytest.mark.filterwarnings("ignore:compile")
def test_a_compiled_step_runs_those_of_optimisers():
    seen, x = [], leaf(torch)
    x.grad = torch.ones(3)
    optimizer = torch.optim.SGD([x], lr=1.0)
    step = torch.compile(lambda: optimizer.step())
    for _ in range(3):
        step()
    with register_optimizer_step_post_hook(lambda *_: seen.append(1)):
        for _ in range(3):
            step()
    assert (len(seen), x.tolist()) == (3, [-5, -4, -3])
