"""The race's rows `sweep/`: each op of `sweep_ops.py` with its backward pass, so that no slow one goes unseen."""

import inspect
from functools import cache

import numpy as np

from . import networks
from .sweep_ops import FAMILIES, INPUTS, LAYERS
from .workloads import Workload

TARGET = 1


def _inputs_of(function):
    """As with pytest's fixtures, a parameter's name chooses its input. The first two are the library's namespaces."""
    return [INPUTS[name] for name in list(inspect.signature(function).parameters)[2:]]


def _as_leaf(x):
    return x.detach().requires_grad_() if x.is_floating_point() or x.is_complex() else x


@cache
def _seed(T, shape, dtype):
    """The gradient that arrives at a result. Ones would hide a wrong answer wherever the results sum to a constant."""
    return T.tensor(np.random.default_rng(5).standard_normal(shape)).to(dtype)


def _with_gradients(T, result, sources):
    if not result.requires_grad:
        return result
    wanted = [x for x in sources if x.requires_grad]
    gradients = T.autograd.grad(result, wanted, _seed(T, tuple(result.shape), result.dtype), allow_unused=True)
    return result, *[each for each in gradients if each is not None]


def _op_row(name, function, is_random):
    def step(T, *inputs):
        inputs = [_as_leaf(x) for x in inputs]
        return _with_gradients(T, function(T, T.nn.functional, *inputs), inputs)

    return Workload(name, TARGET, _inputs_of(function), step, is_random=is_random)


def _layer_row(name, make, function):
    @cache
    def layer_in(T, dtype):
        return networks.with_fixed_weights(T, make(T.nn), dtype)

    def step(T, *inputs):
        inputs = [_as_leaf(x) for x in inputs]
        layer = layer_in(T, inputs[0].dtype)
        return _with_gradients(T, function(T, layer, *inputs), [*inputs, *layer.parameters()])

    return Workload(name, TARGET, _inputs_of(function), step)


def build():
    rows = [
        _op_row(f"{family}/{name}", function, is_random=family == "random")
        for family, functions in FAMILIES.items()
        for name, function in functions.items()
    ]
    rows += [_layer_row(f"modules/{name}", *parts) for name, parts in LAYERS.items()]
    return {f"sweep/{row.name}": row for row in rows}
