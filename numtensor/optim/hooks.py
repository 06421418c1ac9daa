"""Calls an optimiser's hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numtensor.history.leaves import RemovableHandle
from numtensor.nn.hooks import Hook, register

if TYPE_CHECKING:
    from numtensor.optim.optimizer import Optimizer


def add(optimizer: Optimizer, moment: str, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
    optimizer._hook_tables = optimizer._hook_tables or {}
    return register(optimizer._hook_tables.setdefault(moment, {}), Hook(hook), prepend)


def at(optimizer: Optimizer, moment: str) -> list[Callable[..., Any]]:
    return [hook.function for hook in (optimizer._hook_tables or {}).get(moment, {}).values()]


def through(optimizer: Optimizer, moment: str, state_dict: dict[str, Any]) -> dict[str, Any]:
    for hook in at(optimizer, moment):
        result = hook(optimizer, state_dict)
        state_dict = state_dict if result is None else result
    return state_dict


def around(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if self._hook_tables is None or type(self).step is not hooked:  # `super().step()` is no second step
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in at(self, "before_step"):
            if (changed := hook(self, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(f"a step pre-hook returns None or (args, kwargs), not {type(changed).__name__}")
                args, kwargs = changed
        loss = step(*args, **kwargs)
        for hook in at(self, "after_step"):
            hook(self, args, kwargs)
        return loss

    vars(hooked)["_hooked"] = hooked
    return hooked
