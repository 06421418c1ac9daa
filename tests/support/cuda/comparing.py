"""Runs a function on both devices and compares. Sizes in these tests follow the size of a block, which the simulator
shrinks, so that each test reaches the same plans there and on a GPU.
"""

import math

import numpy as np

import numtensor as torch
from numtensor.base import dtypes
from numtensor.base.layout import contiguous
from numtensor.core.tensor import allocate

FLOATS = (torch.float32, torch.float64)
ONE_OF_EACH_SIZE = (torch.uint8, torch.int16, torch.float32, torch.float64)
ALL = dtypes.ALL


def whole(*shape, dtype=torch.float32, low=-9, high=10, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    values = np.random.default_rng([seed, *shape]).integers(low, high, shape)
    return torch.tensor(values > 0 if dtype is torch.bool else values).to(dtype)


def numbered(*shape, dtype=torch.float32):
    """Elements that differ as far as the dtype allows, so that one in the wrong place shows."""
    return torch.tensor(np.arange(1, math.prod(shape) + 1).reshape(shape)).to(dtype)


def untouched(count, dtype=torch.uint8):
    """GPU memory that nothing has written. `empty` would fill it, which takes the simulator long."""
    return allocate(contiguous((count,), dtype, "cuda"))


def results(function, inputs, device):
    found = function(*(each.to(device, copy=True) for each in inputs))
    found = found if isinstance(found, (tuple, list)) else [found]
    assert all(each.device.type == device for each in found)
    on_host = [each.detach().cpu() for each in found]
    return [(each.float() if each.dtype is torch.bfloat16 else each).numpy() for each in on_host]


def same(function, *inputs, rtol=0.0):
    """Views are taken inside `function`, since a transfer packs them."""
    for got, want in zip(results(function, inputs, "cuda"), results(function, inputs, "cpu"), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if rtol:
            np.testing.assert_allclose(got, want, rtol=rtol)
        else:
            np.testing.assert_array_equal(got, want)


def with_gradient(function):
    """`function`, and the gradient of a sum of its result with whole weights."""

    def both(x):
        y = function(x.requires_grad_())
        return y, *torch.autograd.grad(y, x, whole(*y.shape, dtype=y.dtype, seed=1).to(x.device))

    return both
