"""Gives a module's tensors another dtype, device or memory format, for `Module.to` and its kin."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from numtensor.autograd.modes import no_grad
from numtensor.base import dtypes
from numtensor.base.memory_formats import RANKS
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.nn.uninitialized import is_lazy
from numtensor.operations.arguments.tensors import in_format

if TYPE_CHECKING:
    from numtensor.nn.module import Module

M = TypeVar("M", bound="Module")
Conversion = Callable[[Tensor], Tensor]


def asked_for(*args: Any, **kwargs: Any) -> Conversion:
    """By the arguments of `Module.to`."""
    device, dtype = kwargs.pop("device", None), kwargs.pop("dtype", None)
    wanted = kwargs.pop("memory_format", None)
    if unknown := set(kwargs) - {"non_blocking"}:
        raise TypeError(f"to: unknown arguments {sorted(unknown)}; it takes device, dtype and memory_format")
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, (str, int, devices.device)) and not isinstance(arg, bool):
            device = arg
        elif arg is not None and not isinstance(arg, bool):
            dtype = arg
    devices.resolve(device)
    if dtype is not None and dtypes.check("to", dtype).is_exact:
        raise TypeError(f"to: a module takes only float and complex dtypes, not {dtype}")

    def convert(x: Tensor) -> Tensor:
        x = x.to(device=device, dtype=None if x.dtype.is_exact else dtype)
        return in_format(x, wanted) if RANKS.get(wanted, x.ndim) == x.ndim else x

    return convert


def apply_to_tensors(self: M, fn: Conversion, recurse: bool = True) -> M:
    """Convert all tensors. Parameters keep their identity, so that an optimiser still holds them."""
    for _, child in self.named_children() if recurse else ():
        child._apply(fn)
    for parameter in self._parameters.values():
        if parameter is not None:
            with no_grad():
                value, grad = fn(parameter), parameter.grad if parameter.grad is None else fn(parameter.grad)
            if value is not parameter:
                parameter.data = value
                parameter.grad = grad
    self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.items() if buffer is not None})
    return self


def _convert_ahead(module: Module, convert: Conversion, done: dict[Tensor, Tensor]) -> None:
    if type(module)._apply is not apply_to_tensors:  # it may keep its tensors as they are
        return
    parameters = [each for each in module._parameters.values() if each is not None]
    with no_grad():
        done |= {x: convert(x) for each in parameters for x in (each, each.grad) if x is not None and x not in done}
    done |= {x: convert(x) for x in module._buffers.values() if x is not None and x not in done}
    if any(each.requires_grad and not done[each].dtype.has_gradients for each in parameters):
        raise RuntimeError("parameters that require a gradient must stay floats")
    for _, child in module.named_children():
        _convert_ahead(child, convert, done)


def with_floats_as(module: M, dtype: dtypes.dtype) -> M:
    return converted(module, lambda x: x.to(dtype) if x.dtype.is_real_float else x)


def converted(module: M, convert: Conversion) -> M:
    """`_apply`, once all is converted: a failure then changes nothing, and tied buffers stay tied."""
    done: dict[Tensor, Tensor] = {}
    _convert_ahead(module, lambda x: x if is_lazy(x) else convert(x), done)

    def result(x: Any) -> Tensor:
        if is_lazy(x):
            return x._convert(convert)
        return done[x] if x in done else done.setdefault(x, convert(x))

    return module._apply(result)
