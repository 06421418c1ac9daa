"""Lets your own functions be overridden by `__torch_function__`, as numtensor's are, and tells about those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.base.namespaces import publish
from numtensor.core.overriding import protocol
from numtensor.core.overriding.switches import TorchFunctionMode
from numtensor.core.tensor import Tensor
from numtensor.operations.declaring.declaration import declared_so_far

__all__ = [
    "TorchFunctionMode", "get_default_nowrap_functions", "handle_torch_function", "has_torch_function",
    "has_torch_function_unary", "has_torch_function_variadic", "is_tensor_like", "is_tensor_method_or_property",
    "wrap_torch_function",
]  # fmt: skip


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or its class has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[Any], /) -> bool:
    """Whether one of the values, or a running mode, would take over a call."""
    return protocol.has_mode() or bool(protocol.overriders(relevant_args))


def has_torch_function_unary(value: Any, /) -> bool:
    """`has_torch_function` of one value."""
    return has_torch_function((value,))


def has_torch_function_variadic(*values: Any) -> bool:
    """`has_torch_function` of the arguments."""
    return has_torch_function(values)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Hands the call `public_api(*args, **kwargs)` to the running mode, or to the overrides of `relevant_args`."""
    handlers = protocol.overriders(relevant_args)
    result = protocol.hand_over(public_api, handlers, args, kwargs)
    if result is NotImplemented:
        raise protocol.unhandled(public_api, handlers)
    return result


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that makes a function overridable. `dispatcher` picks the relevant ones of its arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(call, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether an override's `func` is a member of Tensor. It is true for `numtensor.add`, which is `Tensor.add`."""
    member = func.__self__ if isinstance(getattr(func, "__self__", None), property) else func  # type: ignore[attr-defined]
    return any(member is each for each in (*vars(Tensor).values(), *declared_so_far("Tensor").values()))


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose results `Tensor.__torch_function__` leaves in their own class."""
    return {vars(Tensor)["grad"].__get__}


publish(__name__)
