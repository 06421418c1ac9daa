"""Helpers for the tests that differentiate or batch a case."""

import numpy as np

import numtensor as torch
from tests.support.op_table.comparing import as_list


def floats(values):
    """Those that can have a gradient, so complex ones too."""
    return [x for x in as_list(values) if x.dtype.has_gradients]


def tracked(tensors):
    """Fresh leaves, of which the float ones require a gradient."""
    return [x.detach().clone().requires_grad_(x.dtype.has_gradients) for x in tensors]


def weights(like, seed=0):
    """Fixed values without a pattern, in the shape of `like`."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-1, 1, like.shape)
    if like.dtype.is_complex:
        values = values + 1j * rng.uniform(-1, 1, like.shape)
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def gradients(outputs, inputs, seeds=None, create_graph=False):
    """For each float input. It is zero where no output depends on it."""
    outputs, inputs = floats(outputs), floats(inputs)
    seeds = seeds or [weights(y, place) for place, y in enumerate(outputs)]
    live = [(y, seed) for y, seed in zip(outputs, seeds) if y.requires_grad]
    if not live or not inputs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, seeds = zip(*live)
    return list(torch.autograd.grad(outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True))


def looped(function, batches, in_dims, size):
    """What vmap means."""
    samples = [[x if dim is None else x.select(dim, i) for x, dim in zip(batches, in_dims)] for i in range(size)]
    return [torch.stack(parts) for parts in zip(*(as_list(function(*sample)) for sample in samples))]


def has_sizing_operand(case):
    """The op table marks each operand whose values set a shape."""
    return not all(each.is_batchable for each in case.operands)


def fits_in_place(case):
    """Whether the op has an in-place form, and this case's result is like its first argument."""
    if not case.op.in_place() or not case.operands or case.sample.args[0] is not case.operands[0]:
        return False
    first, result = case.arrays()[0], np.asarray(case.expected())
    return result.dtype == first.dtype and (result.shape == first.shape or case.op.is_view)


def in_place_on_a_copy(case):
    def function(first, *rest):
        target = first.clone()
        assert case(target, *rest, function=case.op.in_place()) is target
        return target

    return function
