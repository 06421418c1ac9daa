"""Switching the recording of gradients on and off."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, Self, cast, overload

from numtensor.base.interrupts import ReusableBlock
from numtensor.core.observers import F
from numtensor.core.state import state, switched


def is_grad_enabled() -> bool:
    """Whether this thread records ops for a backward pass."""
    return state.grad_enabled


def _in_mode(function: F, enabled: bool) -> F:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with switched(grad_enabled=enabled):
            return function(*args, **kwargs)

    @wraps(function)
    def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = function(*args, **kwargs)
        resume, message = steps.send, None
        while True:
            try:
                with switched(grad_enabled=enabled):
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = steps.send, (yield item)
            except BaseException as error:
                resume, message = steps.throw, error

    return cast(F, iterate if inspect.isgeneratorfunction(function) else call)


class _Mode(ReusableBlock):
    """A block or decorator that sets the grad mode to `_value`."""

    _owner = state
    _attribute = "grad_enabled"

    @overload
    def __new__(cls, /) -> Self: ...
    @overload
    def __new__(cls, function: Callable[..., Any], /) -> Any: ...
    def __new__(cls, function: Callable[..., Any] | None = None, /) -> Any:
        return super().__new__(cls) if function is None else _in_mode(function, cls._value)

    def __call__(self, function: F, /) -> F:
        return _in_mode(function, self._value)


class no_grad(_Mode):
    """A context manager or decorator that turns gradient recording off. The tangents of `jvp` still flow."""

    _value = False


class enable_grad(_Mode):
    """A context manager or decorator that turns gradient recording back on inside `no_grad`."""

    _value = True


class set_grad_enabled:
    """Turn gradient recording on or off. As a context manager or decorator, it restores the mode afterwards."""

    def __init__(self, mode: bool) -> None:
        self.mode, self._outer = bool(mode), state.grad_enabled
        state.grad_enabled = self.mode

    def __enter__(self) -> None:
        state.grad_enabled = self.mode

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = self._outer

    def __call__(self, function: F, /) -> F:
        state.grad_enabled = self._outer
        return _in_mode(function, self.mode)


class inference_mode(_Mode):
    """`no_grad` under PyTorch's newer name. The tensors made in it are ordinary ones, and free to use later."""

    _value = False

    @overload
    def __new__(cls, mode: bool = True) -> Self: ...
    @overload
    def __new__(cls, mode: Callable[..., Any]) -> Any: ...
    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        self._value = not mode
