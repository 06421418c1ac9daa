"""Hooks for all modules at once. As in PyTorch, the names are in `nn.modules.module`.

A module's call tests nothing for them. While there are any, the class's `_compiled_call`, which every call tests
anyway, sends it the way of a module with hooks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numtensor.compilation.traits import GLOBAL_HOOKS
from numtensor.history.leaves import RemovableHandle
from numtensor.nn import hooks
from numtensor.nn.hooks import GLOBAL_TABLES, Hook
from numtensor.nn.module import Module

_global_forward_pre_hooks = GLOBAL_TABLES["_forward_pre_hooks"]
_global_forward_hooks = GLOBAL_TABLES["_forward_hooks"]
_global_backward_pre_hooks = GLOBAL_TABLES["_backward_pre_hooks"]
_global_backward_hooks = GLOBAL_TABLES["_backward_hooks"]


class _GlobalHandle(RemovableHandle):
    def remove(self) -> None:
        super().remove()
        _route_calls()


def _has_any_global_hook() -> bool:
    return any((_global_forward_pre_hooks, _global_forward_hooks, _global_backward_pre_hooks, _global_backward_hooks))


def _route_calls() -> None:
    Module._compiled_call = staticmethod(hooks.call) if _has_any_global_hook() else None


def _add(table: str, hook: Hook) -> RemovableHandle:
    handle = _GlobalHandle(GLOBAL_TABLES[table], GLOBAL_HOOKS)
    handle.id = hooks.register(GLOBAL_TABLES[table], hook, False).id
    GLOBAL_HOOKS[handle.id] = table
    _route_calls()
    return handle


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for all modules. It runs before their own hooks."""
    return _add("_forward_pre_hooks", Hook(hook))


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for all modules. It runs before their own hooks."""
    return _add("_forward_hooks", Hook(hook, with_kwargs, always_call))


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for all modules. It runs before their own hooks."""
    return _add("_backward_pre_hooks", Hook(hook))


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`Module.register_full_backward_hook` for all modules. It runs before their own hooks."""
    return _add("_backward_hooks", Hook(hook))


def register_module_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """`register_module_full_backward_hook`"""
    return register_module_full_backward_hook(hook)


def register_module_parameter_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, parameter)` when any module gets a parameter. What it returns takes its place."""
    return _add("_parameters", Hook(hook))


def register_module_buffer_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, buffer)` when any module gets a buffer. What it returns takes its place."""
    return _add("_buffers", Hook(hook))


def register_module_module_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, submodule)` when any module gets a submodule. What it returns takes its place."""
    return _add("_modules", Hook(hook))
