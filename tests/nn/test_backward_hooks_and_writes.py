"""A backward hook copies nothing, and a program that writes in place computes the same with it as without it."""

import functools

import pytest

import numtensor as torch
from numtensor import nn
from numtensor.testing import assert_close
from numtensor.utils.checkpoint import checkpoint


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def hooked(function, seen=None):
    module = Calling(function)
    module.register_full_backward_hook(lambda _, into, out: None if seen is None else seen.append((into, out)))
    return module


def test_a_module_gets_the_memory_that_the_one_before_it_made():
    net, inputs, outputs = nn.Sequential(nn.Linear(3, 4), nn.Unflatten(1, (2, 2)), nn.Tanh()), [], []
    for layer in net:
        layer.register_forward_hook(lambda _, args, result: inputs.append(args[0]) or outputs.append(result))
        layer.register_full_backward_hook(lambda *_: None)
    net(torch.ones(2, 3))
    assert [x.data_ptr() for x in inputs[1:]] == [y.data_ptr() for y in outputs[:-1]]


def input_is_read_after_an_in_place_module(x, wrap):
    return wrap(lambda v: v.mul_(v))(x) + x


def module_writes_to_a_part(x, wrap):
    return wrap(lambda v: v[1].mul_(3) * 1)(x[1:]) + x


def module_writes_by_indices(x, wrap):
    return wrap(lambda v: v.index_put_((torch.tensor([0, 2]),), v[1] * 2) * 1)(x) * x


def output_is_written(x, wrap):
    y = wrap(lambda v: v * v)(x)
    y[0] = y[1] * 2
    return y


def aliasing_output_is_written(x, wrap):
    wrap(lambda v: v[1:])(x).mul_(3)
    return x * x


def input_is_written_under_an_aliasing_output(x, wrap):
    y = wrap(lambda v: v[1:])(x)
    part = y[1:]
    x.mul_(x)
    return part * y


def one_tensor_is_given_twice(x, wrap):
    return wrap(lambda a, b: a.mul_(3) * b)(x, x)


def output_is_reshaped_in_place(x, wrap):
    wrap(lambda v: v)(x).unsqueeze_(0).mul_(3)
    return x * x


def output_is_written_inside_a_transform(x, wrap):
    y = wrap(lambda v: v)(x)
    return torch.vmap(lambda w: y.mul_(3).sum() * x * w)(torch.ones(2)) + x


def long_loop(x, wrap):
    module, y = wrap(lambda v: v.neg_()), x
    for _ in range(601):
        y = module(y)
    return x * y


WRITES_TO_INPUTS = [input_is_read_after_an_in_place_module, module_writes_to_a_part, module_writes_by_indices]
OTHERS = [
    output_is_written, aliasing_output_is_written, input_is_written_under_an_aliasing_output, one_tensor_is_given_twice,
    output_is_reshaped_in_place, output_is_written_inside_a_transform, long_loop,
]  # fmt: skip


def value_and_gradient(function):
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    value = function(x)
    return value, torch.autograd.grad(value, x)[0]


@pytest.mark.parametrize("program", WRITES_TO_INPUTS + OTHERS)
def test_a_hook_changes_neither_values_nor_gradients(program):
    want = value_and_gradient(lambda x: program(x * 2, Calling).sum())
    assert_close(value_and_gradient(lambda x: program(x * 2, hooked).sum()), want)


@pytest.mark.parametrize("program", WRITES_TO_INPUTS)
def test_a_write_reaches_the_caller_inside_a_transform(program):
    want = value_and_gradient(lambda x: program(x * 2, Calling).sum())
    got = torch.func.grad_and_value(lambda x: program(x * 2, hooked).sum())(torch.tensor([1.0, 2.0, 3.0]))
    assert_close(got[::-1], want)


@pytest.mark.filterwarnings("ignore:.*compile")
@pytest.mark.parametrize("program", [input_is_read_after_an_in_place_module, output_is_written])
@pytest.mark.parametrize("wrapped", [torch.compile, lambda f: functools.partial(checkpoint, f, use_reentrant=False)])
def test_a_hook_changes_nothing_under_an_observer(wrapped, program):
    want = value_and_gradient(lambda x: program(x * 2, Calling).sum())
    function = wrapped(lambda x: program(x * 2, hooked).sum())
    for _ in range(2):
        assert_close(value_and_gradient(function), want)


def test_the_hook_hears_of_the_elements_that_a_write_leaves():
    seen = []
    value_and_gradient(lambda x: output_is_written(x * 1, lambda f: hooked(f, seen)).sum())
    [((into,), (out,))] = seen
    assert (into.tolist(), out.tolist()) == ([0, 12, 6], [0, 3, 1])


def test_an_output_that_was_detached_in_place_leaves_the_history_of_the_input():
    x = torch.ones(2, requires_grad=True) * 2
    node = x.grad_fn
    hooked(lambda v: v)(x).detach_().add_(1)
    assert x.grad_fn is node


def test_an_in_place_module_gets_a_copy_of_a_leaf():
    x = torch.ones(2, requires_grad=True)
    hooked(lambda v: v.mul_(3))(x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1], [3, 3])
