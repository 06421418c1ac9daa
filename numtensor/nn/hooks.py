"""Calls a Module that has hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.leaves import RemovableHandle

if TYPE_CHECKING:
    from numtensor.nn.module import Module


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def register(table: dict[int, Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
    handle = RemovableHandle(table)
    while handle.id in table:  # an unpickled module has the ids of another process
        handle = RemovableHandle(table)
    table[handle.id] = hook
    if prepend:
        for key in list(table)[:-1]:
            table[key] = table.pop(key)
    return handle


def call(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending, output = list(module._forward_hooks.values()), None

    def run(hook: Hook) -> Any:
        return hook.function(module, args, kwargs, output) if hook.with_kwargs else hook.function(module, args, output)

    try:
        for hook in list(module._forward_pre_hooks.values()):
            args, kwargs = _prepared(hook, module, args, kwargs)
        output = module.forward(*args, **kwargs)
        pending = list(module._forward_hooks.values())
        while pending:
            result = run(pending.pop(0))
            output = output if result is None else result
    except Exception:
        for hook in pending:
            if hook.always_call:
                run(hook)
        raise
    return output


def _prepared(hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    result = hook.function(module, args, kwargs) if hook.with_kwargs else hook.function(module, args)
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"a pre-hook with_kwargs returns None or (args, kwargs), not {type(result).__name__}")
    return result
