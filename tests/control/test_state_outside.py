"""A traced body runs once, whereas Python would run it never or many times. What is outside it must not show that."""

import itertools
import types

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from numtensor.func import functionalize, grad, scan
from numtensor.testing import assert_close

pytestmark = pytest.mark.usefixtures("fewer_kernels")


def scaled_thrice(factor, x):
    return scan(lambda y, _: (y * factor(), None), x, length=3)[0]


def never(effect, x):
    torch.cond(x > 100, lambda: [effect(), None][1], lambda: None)


def counting_in(holder, x):
    holder.count = 0

    def factor():
        holder.count += 1
        return holder.count

    return scaled_thrice(factor, x)


class Slotted:
    __slots__ = ("count",)


def counts_in_a_slot(x):
    return counting_in(Slotted(), x)


def counts_in_a_tensors_attribute(x):
    return counting_in(x * 1, x)


def counts_in_a_functions_attribute(x):
    return counting_in(lambda: None, x)


class Settings(dict):
    pass


def counts_in_a_dicts_attribute(x):
    return counting_in(Settings(), x)


def counts_in_an_array(x, size=200_000):
    counts = np.zeros(size)
    return scaled_thrice(lambda: float(np.add(counts[:1], 1, out=counts[:1])[0]), x)


def counts_in_a_huge_array(x):
    return counts_in_an_array(x, size=10_000_000)


def writes_through_numpy(x):
    factor = torch.tensor(2.0)
    never(lambda: factor.numpy().fill(0), x)
    return x * factor


def shares_memory_by_data(x):
    first, second = x * 1, x * 2
    torch.cond(x > 0, lambda: setattr(first, "data", second), lambda: None)
    second.add_(1)
    return first


def sets_the_default_dtype(x):
    default = torch.get_default_dtype()
    never(lambda: torch.set_default_dtype(torch.float16), x)
    return x * (torch.get_default_dtype() is default)


def advances_an_iterator_in_a_dict(x):
    sources = {"factors": iter([2, 3, 4])}
    return scaled_thrice(lambda: next(sources["factors"]), x)


def advances_an_iterator_by_its_method(x):
    return scaled_thrice(itertools.count(2).__next__, x)


def draws_from_numpy(x):
    generator = np.random.default_rng(0)
    return scaled_thrice(lambda: generator.random(), x)


def switches_a_modules_mode(x):
    dropout = nn.Dropout(1.0)
    never(dropout.eval, x)
    return dropout(x)


def switches_the_grad_mode(x):
    with torch.enable_grad():
        never(lambda: torch.set_grad_enabled(False), x)
        return x * torch.is_grad_enabled()


def freezes_a_leaf(x):
    w = x.clone().requires_grad_()
    never(lambda: w.requires_grad_(False), x)
    return x * w.requires_grad


def hooks_a_captured_tensor(x):
    w = x.clone().requires_grad_()
    never(lambda: w.register_hook(lambda g: g * 2), x)
    return torch.autograd.grad(w * x, w)[0]


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (counts_in_a_slot, "changes count"),
        (counts_in_a_tensors_attribute, "changes count"),
        (counts_in_a_functions_attribute, "changes count"),
        (counts_in_a_dicts_attribute, "changes count"),
        (counts_in_an_array, "changes counts"),
        (counts_in_a_huge_array, "64 MiB"),
        (writes_through_numpy, "runs eagerly"),
        (shares_memory_by_data, "share their memory"),
        (sets_the_default_dtype, "set_default_dtype"),
        (advances_an_iterator_in_a_dict, "iterator"),
        (advances_an_iterator_by_its_method, "iterator"),
        (draws_from_numpy, "random generator"),
        (switches_a_modules_mode, "changes training"),
        (switches_the_grad_mode, "switches the grad mode"),
        (freezes_a_leaf, "requires_grad_"),
        (hooks_a_captured_tensor, "register_hook"),
    ],
)
def test_a_body_with_a_python_effect_runs_in_python(f, reason):
    compiled = torch.compile(f)
    with pytest.warns(UserWarning, match=reason):
        for value in (1.0, 2.0):
            assert_close(compiled(torch.tensor(value)), f(torch.tensor(value)))


@pytest.mark.parametrize("make", [lambda: type("Counter", (), {}), lambda: types.ModuleType("counter")])
def test_a_branch_that_is_not_taken_leaves_a_class_and_a_module_alone(make):
    holder = make()
    holder.count = 0

    def count():
        holder.count += 1

    with pytest.warns(UserWarning, match="changes count"):
        torch.compile(never)(count, torch.tensor(1.0))
    assert holder.count == 0


def test_a_branch_that_is_not_taken_does_not_step_a_scheduler():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.step()
    with pytest.warns(UserWarning, match="cannot be traced"):
        torch.compile(never)(scheduler.step, torch.tensor(1.0))
    assert (scheduler.last_epoch, optimizer.param_groups[0]["lr"]) == (0, 1.0)


def test_a_weight_that_a_hook_sets_stays_usable():
    layer = nn.Linear(1, 1)
    name = "doubled"  # no code of the hook has it, as with spectral_norm
    layer.register_forward_pre_hook(lambda module, _: setattr(module, name, module.weight * 2))
    torch.compile(lambda x: scan(lambda y, _: (layer(y), None), x, length=2))(torch.ones(1))
    assert_close(layer.doubled, layer.weight * 2)


@pytest.mark.parametrize(
    "inside", [functionalize, grad, lambda f: lambda x: scaled_thrice(lambda: f(x), x)], ids=["pure", "grad", "scan"]
)
def test_a_replay_checks_that_an_argument_is_still_a_view_of_what_is_written(inside):
    def results(wrap):
        whole = torch.tensor([1.0, 2.0, 3.0])

        @wrap
        def f(part):
            def write_and_read(x):
                whole.add_(1)
                return x * part.sum()

            return inside(write_and_read)(torch.tensor(2.0))

        return [f(part) for part in (whole[:2], torch.ones(2), whole[1:], whole[:2])]

    assert_close(results(torch.compile), results(lambda f: f))
