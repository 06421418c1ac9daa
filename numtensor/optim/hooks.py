"""Calls an optimiser's hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numtensor.compilation.traits import GLOBAL_HOOKS
from numtensor.history.leaves import RemovableHandle
from numtensor.nn.hooks import Hook, hooks_in, register

if TYPE_CHECKING:
    from numtensor.optim.optimizer import Optimizer

_global_optimizer_pre_hooks: dict[int, Any] = {}
_global_optimizer_post_hooks: dict[int, Any] = {}


def register_optimizer_step_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Optimizer.register_step_pre_hook` for all optimisers. It runs before their own hooks."""
    return add_global(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Optimizer.register_step_post_hook` for all optimisers. It runs after their own hooks."""
    return add_global(_global_optimizer_post_hooks, hook)


def add_global(table: dict[int, Any], hook: Callable[..., Any]) -> RemovableHandle:
    handle = register(table, Hook(hook), False)
    GLOBAL_HOOKS[handle.id] = "optimiser"
    handle.registries += (GLOBAL_HOOKS,)
    return handle


def global_hooks(table: dict[int, Any]) -> list[Callable[..., Any]]:
    """`compile` runs a function eagerly if that gets here."""
    return list(table.values())


def add(optimizer: Optimizer, moment: str, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
    optimizer._hook_tables = optimizer._hook_tables or {}
    return register(optimizer._hook_tables.setdefault(moment, {}), Hook(hook), prepend)


def at(optimizer: Optimizer, moment: str) -> list[Callable[..., Any]]:
    return [hook.function for hook in hooks_in((optimizer._hook_tables or {}).get(moment, {}))]


def through(optimizer: Optimizer, moment: str, state_dict: dict[str, Any]) -> dict[str, Any]:
    for hook in at(optimizer, moment):
        result = hook(optimizer, state_dict)
        state_dict = state_dict if result is None else result
    return state_dict


def around(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        has_global = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
        is_inherited = type(self).step is not hooked  # `super().step()` is no second step
        if (self._hook_tables is None and not has_global) or is_inherited:
            return step(self, *args, **kwargs)
        args = (self, *args)
        first = global_hooks(_global_optimizer_pre_hooks) if has_global else []
        for hook in first + at(self, "before_step"):
            if (changed := hook(self, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(f"a step pre-hook returns None or (args, kwargs), not {type(changed).__name__}")
                args, kwargs = changed
        loss = step(*args, **kwargs)
        last = global_hooks(_global_optimizer_post_hooks) if has_global else []
        for hook in at(self, "after_step") + last:
            hook(self, args, kwargs)
        return loss

    vars(hooked)["_hooked"] = hooked
    return hooked
