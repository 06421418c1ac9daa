"""PyTorch's switch for the threads of a backward pass."""

from __future__ import annotations

import threading
from functools import wraps
from typing import Any, cast

from numtensor.core.observers import F


class _Setting(threading.local):
    is_enabled = True


_setting = _Setting()


def is_multithreading_enabled() -> bool:
    """What `set_multithreading_enabled` has last set in this thread."""
    return _setting.is_enabled


class set_multithreading_enabled:
    """Allow or forbid a backward pass to run its rules and hooks on other threads. It never does, with either mode.

    As a context manager or decorator, it restores the mode afterwards.
    """

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_multithreading_enabled: mode must be a bool, not {type(mode).__name__}")
        self.mode = mode
        self._outer = _setting.is_enabled
        _setting.is_enabled = mode

    def __enter__(self) -> None:
        _setting.is_enabled = self.mode

    def __exit__(self, *_: object) -> None:
        _setting.is_enabled = self._outer

    def __call__(self, function: F, /) -> F:
        _setting.is_enabled = self._outer

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with set_multithreading_enabled(self.mode):
                return function(*args, **kwargs)

        return cast(F, call)
