"""A tensor as another dtype, on another device, or as Python and NumPy values."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor import devices, dtypes
from numtensor.aliasing import has_derivatives, take_over
from numtensor.core.tensor import Tensor, new
from numtensor.errors import NotOneElementError
from numtensor.exchange import Array, from_numpy, read
from numtensor.kernels.cpu import capacity
from numtensor.leaves import is_leaf, requires_grad, requires_grad_
from numtensor.ops.arguments import converted, in_format, op
from numtensor.primitives import views
from numtensor.primitives.transfer import moved


@op
def to(
    self: Tensor, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False, copy: bool = False
) -> Tensor:
    """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`. It is this tensor itself if nothing changes."""
    flags = [arg for arg in args if isinstance(arg, bool)]
    for arg in args[: len(args) - len(flags)]:
        if isinstance(arg, Tensor):
            dtype, device = arg._layout.dtype, arg._layout.device
        elif isinstance(arg, (str, int, devices.device)):
            device = arg
        elif arg is not None:
            dtype = arg
    result = moved(converted(self, dtype), devices.resolve(device, self._layout.device))
    return views.clone(self) if result is self and (copy or flags[1:] == [True]) else result


def converter(name: str, dtype: Any) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return views.cast(self, dtypes.check(name, dtype))

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`to({dtype})`"
    return convert


def cpu(self: Tensor) -> Tensor:
    """`to("cpu")`"""
    return moved(self, "cpu")


@op
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """`to("cuda")`"""
    if devices.resolve("cuda" if device is None else device) != "cuda":
        raise RuntimeError(f"expected a CUDA device, got {device!r}; use to()")
    return moved(self, "cuda")


@op
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of `other`."""
    return moved(views.cast(self, other._layout.dtype), other._layout.device)


@op
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy in new memory, through which gradients flow."""
    return views.clone(input) if memory_format is None else in_format(input, memory_format, copy=True)


@op
def contiguous(self: Tensor, memory_format: Any = None) -> Tensor:
    """This tensor if its elements lie in row-major order, and otherwise such a copy."""
    if memory_format is not None:
        return in_format(self, memory_format)
    return self if self._layout.is_contiguous else views.packed(self)


@op
def detach(input: Tensor) -> Tensor:
    """The same memory with no history. No gradient or tangent flows through it."""
    return views.detach(input)


def one_value(x: Tensor, doing: str, remedy: str = "keep it a tensor, and return it from the mapped function") -> Any:
    if x._layout.numel != 1:
        raise NotOneElementError(
            f"{doing} needs a tensor with one element, not shape {list(x._layout.shape)}; "
            "reduce it first, as with any(), all() or sum()"
        )
    return read(x, doing, remedy).item()


def item(self: Tensor) -> dtypes.Number:
    """The one element, as a Python number."""
    return one_value(self, "item()")


def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    capacity.require(self._layout.numel * (32 if self._layout.dtype.is_floating_point else 8))  # as Python objects
    return read(self, "tolist()").tolist()


def numpy(self: Tensor, *, force: bool = False) -> Array:
    """An array that shares this tensor's memory. Inside a transform it is read-only."""
    if force:
        self = cpu(views.detach(self))
    if self._layout.device != "cpu":
        raise TypeError("numpy(): NumPy cannot read a tensor on the GPU; copy it to the host with tensor.cpu().numpy()")
    array = read(self, "numpy()", "use tensor ops, or put the NumPy code in an autograd.Function")
    if has_derivatives(self):
        raise RuntimeError("numpy(): no derivative can flow through NumPy; use tensor.detach().numpy()")
    return array


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(numpy(self), dtype, copy=copy)


def become(tensor: Tensor, value: Tensor) -> None:
    """Fill a bare handle, of Tensor or a subclass, so that it shares `value` and has no history."""
    take_over(tensor, views.detach(value))
    tensor._node = None


def _attributes(x: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(x).items() if not hasattr(Tensor, name)}


def _rebuilt(cls: type[Tensor], value: Tensor, wants_grad: bool) -> Tensor:
    tensor = new(cls)
    become(tensor, value)
    return requires_grad_(tensor, wants_grad)


def unpickle(cls: type[Tensor], array: Array, device: str, wants_grad: bool) -> Tensor:
    """Pickles refer to this function by its module and name, so neither may change."""
    return _rebuilt(cls, moved(from_numpy(array), devices.resolve(device)), wants_grad)


def pickled(self: Tensor) -> tuple[Any, ...]:
    return unpickle, (type(self), numpy(self, force=True), self._layout.device, requires_grad(self)), _attributes(self)


def shallow_copy(self: Tensor) -> Tensor:
    result = _rebuilt(type(self), self, requires_grad(self))
    vars(result).update(_attributes(self))
    return result


def deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not is_leaf(self):
        raise RuntimeError("deepcopy: this tensor has a history, which cannot be copied; use detach() or clone()")
    result = memo[id(self)] = _rebuilt(type(self), views.clone(views.detach(self)), requires_grad(self))
    vars(result).update(copy.deepcopy(_attributes(self), memo))
    result._grad = self._grad if self._grad is None else views.clone(views.detach(self._grad))
    return result
