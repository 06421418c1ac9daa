"""Jacobians and Hessians that compute a row when it is first asked for, as Paddle's do."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor.autograd.gradients import grad
from numtensor.base.layout import Size
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.history.leaves import variable
from numtensor.operations.creation import arange, tensor, zeros_like
from numtensor.operations.joining import cat, stack
from numtensor.primitives.pointwise import where
from numtensor.primitives.views import reshape
from numtensor.transforms.vmap import vmap


def _listed(op: str, what: str, value: Any) -> list[Tensor]:
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    if not items or not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{op}: {what} must be a tensor, or a list or tuple of tensors")
    return items


class Jacobian:
    """The Jacobian of `func(*xs)`, with all outputs and all inputs flattened and laid end to end.

    Its shape is (outputs, inputs). With `is_batched` it is (batch, outputs, inputs): dim 0 of every input and output
    then counts samples, which must not depend on each other. Indexing computes the rows that it needs, and keeps them.

    >>> import numtensor as torch
    >>> J = torch.autograd.Jacobian(lambda x: x * x, torch.tensor([1.0, 2.0, 3.0]))
    >>> J.shape, J[1].tolist()
    (numtensor.Size([3, 3]), [0.0, 4.0, 0.0])
    """

    def __init__(self, func: Callable[..., Any], xs: Any, is_batched: bool = False) -> None:
        name, self._lead = type(self).__name__, int(is_batched)
        with switched(grad_enabled=True):
            given = _listed(name, "xs", xs)
            self._xs = [variable(x) for x in given]
            ys = _listed(name, "the function's result", func(*self._xs))
            batches = {x._layout.shape[:1] for x in (*given, *ys)}
            if is_batched and (len(batches) > 1 or () in batches):
                raise RuntimeError(f"{name}: with is_batched, all inputs and outputs need one size in dim 0")
            self._y = self._outputs(self._flat(ys))
        self._rows: dict[int, Tensor] = {}
        self.shape = Size((*self._y.shape, sum(math.prod(x.shape[self._lead :]) for x in given)))

    def _outputs(self, y: Tensor) -> Tensor:
        return y

    def _flat(self, parts: Any) -> Tensor:
        return cat([reshape(x, (*x.shape[: self._lead], math.prod(x.shape[self._lead :]))) for x in parts], -1)

    def _pull_back(self, y: Tensor, asked: Tensor) -> Tensor:
        """The gradient of the sum of the `asked` elements. The others are dropped, so their slopes do not matter."""
        if not y.requires_grad:
            return self._flat([zeros_like(x) for x in self._xs])
        return self._flat(grad(where(asked, y, 0).sum(), self._xs, create_graph=True, materialize_grads=True))

    def __getitem__(self, index: Any) -> Tensor:
        parts = list(index) if isinstance(index, tuple) else [index]
        for place in [place for place, part in enumerate(parts) if part is ...][:1]:
            parts[place : place + 1] = [slice(None)] * (len(self.shape) - len(parts) + 1)
        if len(parts) > len(self.shape) or any(part is None or part is ... for part in parts):
            raise IndexError(f"{type(self).__name__}: give ints, slices or lists for the dims of {list(self.shape)}")
        parts += [slice(None)] * (len(self.shape) - len(parts))
        y, count = self._y, self.shape[-2]
        asked = np.arange(count)[parts[-2].tolist() if isinstance(parts[-2], Tensor) else parts[-2]]
        with switched(grad_enabled=True):
            if missing := sorted(set(asked.flat) - self._rows.keys()):
                rows = vmap(lambda row: self._pull_back(y, arange(count, device=y.device) == row), chunk_size=256)
                self._rows.update(zip(missing, rows(tensor(missing, device=y.device))))
        found = [self._rows[row] for row in asked.flat]
        block = stack(found, -2) if found else y.new_zeros(*self.shape[:-2], 0, self.shape[-1])
        parts[-2] = slice(None) if isinstance(parts[-2], slice) else np.arange(asked.size).reshape(asked.shape)
        return block[tuple(parts)]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {list(self.shape)}, {len(self._rows)} rows computed>"


class Hessian(Jacobian):
    """The `Jacobian` of the gradient of a function whose result is one number, or one for each sample."""

    def _outputs(self, y: Tensor) -> Tensor:
        if y.shape[-1] != 1:
            raise RuntimeError(f"Hessian: the function must give one number for each sample, not {y.shape[-1]}")
        return self._pull_back(y, tensor(True, device=y.device))
