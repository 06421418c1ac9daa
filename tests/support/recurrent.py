"""Recurrent layers as functions of their input, state and weights."""

import numpy as np

import numtensor as torch
from numtensor import func, nn


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype=dtype)


def as_function(name, *args, steps=3, batch=2, dtype=torch.float64, **options):
    """A function of (input, *state, *weights) that gives all results as one vector, and arguments for it."""
    layer = getattr(nn, name)(*args, dtype=dtype, **options)
    x = normal(steps, batch, layer.input_size, dtype=dtype)
    *lead, width = layer.get_expected_hidden_size(x, None)
    state = [normal(*lead, size, seed=k, dtype=dtype) for k, size in enumerate((width, layer.hidden_size))]
    state = state if name == "LSTM" else state[:1]
    weights = {
        key: normal(*each.shape, seed=k, dtype=dtype) / layer.hidden_size**0.5
        for k, (key, each) in enumerate(layer.named_parameters())
    }

    def function(x, *rest):
        hx = rest[:2] if name == "LSTM" else rest[0]
        output, last = func.functional_call(layer, dict(zip(weights, rest[len(state) :])), (x, hx))
        return torch.cat([each.flatten() for each in (output, *(last if name == "LSTM" else [last]))])

    return function, [x, *state, *weights.values()]
