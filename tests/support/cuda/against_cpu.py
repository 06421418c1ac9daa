"""Compares the GPU's fused kernels for networks, and their rules, with what the CPU gives."""

import numpy as np

import numtensor as torch
from numtensor import func
from tests.support.op_table import assert_matches
from tests.support.op_table.calculus import gradients, tracked, weights


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype=dtype)


def agree(function, *tensors, tolerance=None):
    """Views are taken inside `function`, since a transfer packs them."""
    got, want = (function(*[x.to(device, copy=True) for x in tensors]) for device in ("cuda", "cpu"))
    assert_matches(got, want, tolerance=tolerance)


def with_gradients(function):
    def both(*tensors):
        inputs = tracked(tensors)
        y = function(*inputs)
        return [y, *gradients(y, inputs)]

    return both


def to_third_order(function):
    """The value and three gradients, each of a curved function of the last."""

    def derivatives(*tensors):
        inputs = tracked(tensors)
        found = last = [function(*inputs)]
        for order in (1, 2, 3):
            last = gradients([y.square() for y in last], inputs, create_graph=order < 3)
            found = found + last
        return found

    return derivatives


def transformed(function):
    """The gradient's tangent for each of two samples, which takes the tangent and batch rules of both directions."""

    def results(*tensors):
        def loss(*inputs):
            y = function(*inputs)
            return (y.square() * weights(y)).sum()

        gradient = func.grad(loss, tuple(range(len(tensors))))
        tangents = tuple(weights(x, seed=1) for x in tensors)

        def both(*inputs):
            values, slopes = func.jvp(func.functionalize(gradient), inputs, tangents)
            return (*values, *slopes)

        return list(torch.vmap(both)(*[torch.stack([x, weights(x, seed=2)]) for x in tensors]))

    return results


def compiled(function):
    """The results of a second call, which replays what the first traced, on other values."""

    def results(*tensors):
        step = torch.compile(with_gradients(function), fullgraph=True)
        step(*[x.flip(0) for x in tensors])
        return step(*tensors)

    return results


def names(launches):
    return [kernel[0] for kernel in launches]
