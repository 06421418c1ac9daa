"""The `with` blocks that change which overrides a thread's calls go to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

from numtensor.core.overriding.diverting import divert_all, running_modes
from numtensor.core.overriding.protocol import Arguments, Keywords
from numtensor.core.state import state


class TorchFunctionMode:
    """In a `with` block on an instance of a subclass, its `__torch_function__` gets this thread's calls of all ops.

    It gets them before any argument does, and is switched off while it runs.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: tuple[type, ...], args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        divert_all()
        running_modes.append(id(self))
        state.overriding = state.overriding._replace(modes=(*state.overriding.modes, self))
        return self

    def __exit__(self, *_: object) -> None:
        state.overriding = state.overriding._replace(modes=state.overriding.modes[:-1])
        running_modes.remove(id(self))


class DisableTorchFunctionSubclass:
    """In its `with` block, ops take every subclass for a plain Tensor. Modes still apply."""

    _switches: ClassVar[dict[str, Any]] = {"asks_arguments": False}

    def __enter__(self) -> None:
        # One object may serve nested blocks and several threads, so the thread keeps what to go back to.
        state.overriding = state.overriding._replace(outer=state.overriding, **self._switches)

    def __exit__(self, *_: object) -> None:
        state.overriding = state.overriding.outer


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """In its `with` block, ops call no `__torch_function__`, not even that of a mode."""

    _switches: ClassVar[dict[str, Any]] = {"asks_arguments": False, "asks_modes": False}


def asks_arguments() -> bool:
    return state.overriding.asks_arguments
