"""A function under transforms, and the same without them, for `check_op` to compare."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor.autograd.gradients import grad
from numtensor.core.tensor import Tensor
from numtensor.operations.creation import tensor, zeros_like
from numtensor.operations.joining import stack
from numtensor.transforms import reverse
from numtensor.transforms.forward import jvp
from numtensor.transforms.functionalize import functionalize
from numtensor.transforms.vmap import vmap

TensorFunction = Callable[..., list[Tensor]]  # of tensors alone
SAMPLES = 3


def floats_among(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in tensors if x.dtype.has_gradients]


def perturbed(x: Tensor, sample: int) -> Tensor:
    """Other values, near enough to stay in the op's domain. Integers may be indices, and stay as they are."""
    return x if x.dtype.is_exact else x * (1 - sample / 64)


def _random_like(x: Tensor, seed: int) -> Tensor:
    return tensor(np.random.default_rng(seed).uniform(-1, 1, x.shape), dtype=x.dtype, device=x.device)


def _batches(tensors: Sequence[Tensor], dims: Sequence[int | None]) -> list[Tensor]:
    return [
        x if dim is None else stack([perturbed(x, k) for k in range(SAMPLES)], dim) for x, dim in zip(tensors, dims)
    ]


def vmapped(function: TensorFunction, dims: Sequence[int | None]) -> TensorFunction:
    """`function` under vmap, on a batch of perturbed copies of each tensor that has a dim."""
    return lambda *tensors: vmap(function, tuple(dims))(*_batches(tensors, dims))


def looped_over(function: TensorFunction, dims: Sequence[int | None]) -> TensorFunction:
    """The same as `vmapped`, by a loop."""

    def looped(*tensors: Tensor) -> list[Tensor]:
        rows = [
            function(*[x if dim is None else perturbed(x, k) for x, dim in zip(tensors, dims)]) for k in range(SAMPLES)
        ]
        return [stack(column) for column in zip(*rows)]

    return looped


def _of_floats(function: TensorFunction, tensors: Sequence[Tensor]) -> TensorFunction:
    """`function` from its float arguments to its float results. Its other arguments are those of `tensors`."""

    def partial(*floats: Tensor) -> list[Tensor]:
        supply = iter(floats)
        return floats_among(function(*[next(supply) if x.dtype.has_gradients else x for x in tensors]))

    return partial


def _loss(results: Sequence[Tensor]) -> Any:
    """It is curved, so that a linear op has higher derivatives to get wrong."""
    return sum((y.sin() * _random_like(y, seed)).sum() for seed, y in enumerate(results))


def derivative_by(name: str, function: TensorFunction) -> TensorFunction:
    """With "grad", the gradient of a loss of the results; with "jvp", their tangents along fixed directions."""

    def gradient(*tensors: Tensor) -> list[Tensor]:
        return reverse.grad(lambda floats: _loss(_of_floats(function, tensors)(*floats)))(floats_among(tensors))

    def tangent(*tensors: Tensor) -> list[Tensor]:
        floats = floats_among(tensors)
        directions = tuple(map(_random_like, floats, itertools.count()))
        return jvp(_of_floats(function, tensors), tuple(floats), directions)[1]

    return gradient if name == "grad" else tangent


def _eager_gradient(function: TensorFunction) -> TensorFunction:
    """The same as `derivative_by("grad", ...)`, with no transform."""

    def gradient(*tensors: Tensor) -> list[Tensor]:
        floats = [x.clone() if x.requires_grad else x.clone().requires_grad_() for x in floats_among(tensors)]
        loss = _loss(_of_floats(function, tensors)(*floats))
        if not loss.requires_grad:
            return list(map(zeros_like, floats))
        return list(grad(loss, floats, create_graph=True, materialize_grads=True))

    return gradient


def nested(names: Sequence[str], function: TensorFunction, count: int) -> tuple[TensorFunction, TensorFunction]:
    """`function` under these transforms; and the same with loops, eager autograd and no functionalize."""
    subject = plain = function
    for name in reversed(names):
        if name == "vmap":
            subject = vmapped(subject, [0] * count)
            plain = looped_over(plain, [0] * count)
        elif name == "functionalize":
            subject = functionalize(subject, remove="mutations_and_views")
        else:
            subject = derivative_by(name, subject)
            plain = _eager_gradient(plain) if name == "grad" else derivative_by(name, plain)
    return subject, plain
