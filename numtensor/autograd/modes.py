"""Switching the recording of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, cast

from numtensor.core.state import F, state, switched


def is_grad_enabled() -> bool:
    """Whether this thread records ops for a backward pass."""
    return state.grad_enabled


def _in_mode(function: F, enabled: bool) -> F:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with switched(grad_enabled=enabled):
            return function(*args, **kwargs)

    @functools.wraps(function)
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


class _Mode:
    _enabled: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else _in_mode(function, cls._enabled)

    def __enter__(self) -> None:
        vars(self).setdefault("outer", []).append(state.grad_enabled)
        state.grad_enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = vars(self)["outer"].pop()

    def __call__(self, function: F) -> F:
        return _in_mode(function, self._enabled)


class no_grad(_Mode):
    """A block or decorator in which nothing is recorded for backward. Tangents of `jvp` still flow."""

    _enabled = False


class enable_grad(_Mode):
    """A block or decorator that records again inside `no_grad`."""

    _enabled = True


class set_grad_enabled:
    """Sets the mode at once. As a block or decorator, it restores the mode afterwards."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.outer = bool(mode), state.grad_enabled
        state.grad_enabled = self.mode

    def __enter__(self) -> None:
        state.grad_enabled = self.mode

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = self.outer

    def __call__(self, function: F) -> F:
        state.grad_enabled = self.outer
        return _in_mode(function, self.mode)


class inference_mode(_Mode):
    """`no_grad` under PyTorch's newer name. The tensors made in it are ordinary ones, and free to use later."""

    _enabled = False

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None)

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode
