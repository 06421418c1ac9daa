"""Helpers for those who write distributions, under PyTorch's names."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from numtensor.autograd.modes import enable_grad
from numtensor.base import dtypes
from numtensor.base.namespaces import publish
from numtensor.core.state import is_inside_transform
from numtensor.core.tensor import Tensor
from numtensor.operations.buffers import scalar_tensor
from numtensor.operations.index_lists import tril_indices
from numtensor.operations.random import randn
from numtensor.operations.views import broadcast_shapes
from numtensor.primitives.transfer import on_device_of

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits", "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]  # fmt: skip

euler_constant = 0.5772156649015329
_Value = TypeVar("_Value")


class lazy_property(Generic[_Value]):
    """A property that is computed when it is first read, with its history also under `no_grad`, and then kept.

    A value that is computed inside a transform is not kept, since it belongs to that one call.
    """

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped = wrapped
        self.__name__ = wrapped.__name__
        self.__doc__ = wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = self.wrapped(instance)
        if not is_inside_transform():
            setattr(instance, self.__name__, value)
        return value


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. A number takes the first tensor's device, and its dtype unless it would lose a fraction."""
    like = None
    for value in values:
        if not isinstance(value, (Tensor, numbers.Number)):
            raise ValueError(f"parameters must be tensors or numbers, not {type(value).__name__}; use numtensor.tensor")
        if like is None and isinstance(value, Tensor):
            like = value
    tensors = [value if isinstance(value, Tensor) else _number_like(value, like) for value in values]
    if on_gpu := [each for each in tensors if each.is_cuda]:
        tensors = [on_device_of(each, on_gpu[0]._layout) for each in tensors]
    shape = broadcast_shapes(*[each.shape for each in tensors])
    return tuple([each if each.shape == shape else each.expand(shape) for each in tensors])


def _number_like(number: float, like: Tensor | None) -> Tensor:
    if like is None:
        return scalar_tensor(number)
    fits = like.is_floating_point() or (isinstance(number, int) and like.dtype is dtypes.int64)
    return scalar_tensor(number, dtype=like.dtype if fits else None, device=like.device)


def _standard_normal(shape: Sequence[int], dtype: dtypes.dtype, device: Any) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """The sum over the last `dim` dims."""
    return value.sum(tuple(range(-dim, 0))) if dim else value


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities that stay one `eps` of their dtype away from 0 and 1."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log-odds if `is_binary`, or else from unnormalised logarithms along the last dim."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds of `clamp_probs(probs)` if `is_binary`, or else the logarithms. Either way they are finite."""
    inside = clamp_probs(probs)
    return inside.logit() if is_binary else inside.log()


def _places_in_triangle(side: int, diag: int, like: Tensor) -> Tensor:
    rows, columns = tril_indices(side, side, diag, device=like.device).unbind()
    return rows * side + columns


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements of square matrices on and below the diagonal `diag`, row by row."""
    side = mat.shape[-1]
    if mat.ndim < 2 or mat.shape[-2] != side or not -side <= diag < side:
        raise ValueError(f"expected square matrices that have a diagonal {diag}, got shape {list(mat.shape)}")
    return mat.flatten(-2).index_select(-1, _places_in_triangle(side, diag, mat))


def _side_of_triangle(count: int, diag: int) -> int:
    """Of the square matrix that has `count` elements on and below that diagonal."""
    if diag <= 0:
        rows = (math.isqrt(8 * count + 1) - 1) // 2
        side, found = rows - diag, rows * (rows + 1) // 2
    else:  # it is a triangle of `side + diag` rows, without a corner of `diag` rows at each of two tips
        rows = (math.isqrt(8 * (count + diag * (diag + 1)) + 1) - 1) // 2
        side, found = rows - diag, rows * (rows + 1) // 2 - diag * (diag + 1)
    if found != count or side <= diag:
        raise ValueError(f"no square matrix has {count} elements on and below the diagonal {diag}")
    return side


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above the diagonal `diag`."""
    side = _side_of_triangle(vec.shape[-1], diag)
    flat = vec.new_zeros((*vec.shape[:-1], side * side))
    return flat.index_copy(-1, _places_in_triangle(side, diag, vec), vec).unflatten(-1, (side, side))


publish(__name__)
