"""Calls a Module that has hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.base.first_use import LazyModule
from numtensor.history.leaves import RemovableHandle

if TYPE_CHECKING:
    from numtensor.nn import backward_hooks
    from numtensor.nn.module import Module
else:
    backward_hooks = LazyModule("numtensor.nn.backward_hooks")  # it brings in `Function` and the transforms


class Hook(NamedTuple):
    """A table holds one without options as the bare function, since libraries read and fill the tables themselves."""

    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


# For all modules, by the name of a module's own table or registry. `nn/global_hooks.py` fills them.
GLOBAL_TABLES: dict[str, dict[int, Any]] = {
    name: {}
    for name in (
        "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks", "_parameters", "_buffers",
        "_modules",
    )
}  # fmt: skip


def hooks_in(table: dict[int, Any]) -> list[Hook]:
    return [each if type(each) is Hook else Hook(each) for each in table.values()]


def global_hooks(name: str) -> list[Hook]:
    """`compile` runs a function eagerly if that gets here."""
    return hooks_in(GLOBAL_TABLES[name])


def _hooks_for(module: Module, name: str) -> list[Hook]:
    own = hooks_in(getattr(module, name))
    return global_hooks(name) + own if GLOBAL_TABLES[name] else own


def on_registration(module: Module, registry: str, name: str, value: Any) -> Any:
    """What the global hooks make of a new parameter, buffer or submodule."""
    for hook in global_hooks(registry):
        result = hook.function(module, name, value)
        value = value if result is None else result
    return value


def register(table: dict[int, Any], hook: Hook, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"a hook must be callable, not {type(hook.function).__name__}")
    handle = RemovableHandle(table)
    while handle.id in table:  # an unpickled module has the ids of another process
        handle = RemovableHandle(table)
    table[handle.id] = hook if hook.with_kwargs or hook.always_call else hook.function
    if prepend:
        for key in list(table)[:-1]:
            table[key] = table.pop(key)
    return handle


def call(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending, output = _hooks_for(module, "_forward_hooks"), None

    def run(hook: Hook) -> Any:
        return hook.function(module, args, kwargs, output) if hook.with_kwargs else hook.function(module, args, output)

    try:
        for hook in _hooks_for(module, "_forward_pre_hooks"):
            args, kwargs = _prepared(hook, module, args, kwargs)
        before, after = _hooks_for(module, "_backward_pre_hooks"), _hooks_for(module, "_backward_hooks")
        watch = backward_hooks.BackwardHooks(module, before, after) if before or after else None
        output = module.forward(*(watch.entering(args) if watch else args), **kwargs)
        pending = _hooks_for(module, "_forward_hooks")
        while pending:
            result = run(pending.pop(0))
            output = output if result is None else result
    except Exception:
        for hook in pending:
            if hook.always_call:
                run(hook)
        raise
    return watch.leaving(output) if watch else output


def _prepared(hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    result = hook.function(module, args, kwargs) if hook.with_kwargs else hook.function(module, args)
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuntimeError(f"a pre-hook with_kwargs returns None or (args, kwargs), not {type(result).__name__}")
    return result
