"""The uses of one linear layer share a product for its weight's gradient, which nothing else may notice."""

from functools import partial

import pytest

import numtensor as torch
from numtensor.history import shared_layers
from numtensor.nn import functional as F
from numtensor.testing import assert_close


def leaves(*shapes):
    torch.manual_seed(0)
    return [(torch.randn(shape, dtype=torch.float64) / 2).requires_grad_() for shape in shapes]


def spelt_out(x, weight, bias):
    return x @ weight.T + bias


def assert_same_gradients(program, inputs):
    assert_close(*(torch.autograd.grad(program(linear).sum(), inputs) for linear in (F.linear, spelt_out)))


def iterated(linear, x, weight, bias, uses):
    for _ in range(uses):
        x = x + linear(x, weight, bias).tanh()
    return x


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3)], ids=str)
@pytest.mark.parametrize(("uses", "products"), [(1, 0), (2, 1), (33, 1), (34, 2), (70, 3)])
def test_many_uses_share_a_product(shape, uses, products, monkeypatch):
    calls, original = [], shared_layers.parameter_gradients
    monkeypatch.setattr(shared_layers, "parameter_gradients", lambda *args: calls.append(1) or original(*args))
    inputs = leaves(shape, (3, 3), (3,))
    assert_same_gradients(lambda linear: iterated(linear, *inputs, uses), inputs)
    assert len(calls) == products


def test_uses_that_differ_in_rows_biases_and_history():
    inputs = x, weight, other_weight, bias, other_bias = leaves((4, 3), (3, 3), (3, 3), (3,), (3,))

    def program(linear):
        computed, h = weight * 2, x
        for _ in range(3):
            for w in weight, other_weight, computed:
                for b in bias, bias.detach(), other_bias:
                    h = linear(linear(h, w, b).tanh()[:3], w, b).tanh()[[0, 1, 2, 0]]
            h = h + linear(h.T.contiguous().T, weight, bias) + weight.sum()
        return h

    assert_same_gradients(program, inputs)
    assert_same_gradients(program, [weight])
    assert_same_gradients(program, [bias])


def test_a_hook_finds_the_whole_gradient_of_a_finished_layer():
    inputs = x, weight, bias = leaves((5, 3), (3, 3), (3,))
    want = torch.autograd.grad(iterated(spelt_out, *inputs, 5).sum(), [weight, bias])
    start, seen = x * 1, []
    start.register_hook(lambda g: seen.extend([weight.grad.clone(), bias.grad.clone()]))
    iterated(F.linear, start, weight, bias, 5).sum().backward()
    assert_close(seen, list(want))
    assert_close((weight.grad, bias.grad), want)


def test_an_input_may_be_overwritten_once_its_layer_has_run_backwards():
    inputs = x, weight, bias = leaves((5, 3), (3, 3), (3,))

    def overwrite(memory, g):
        memory.zero_()

    def program(linear):
        h = x
        for _ in range(4):
            given = h * 1
            given.register_hook(partial(overwrite, given.detach()))
            h = linear(given, weight, bias)
        return h

    assert_same_gradients(program, inputs)
