"""`torch.jit` as plain Python: what is scripted or traced stays as it is, and so gives what eager code gives."""

from __future__ import annotations

import builtins
import types
import typing
from collections.abc import Callable
from concurrent.futures import Future as _Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final, Generic, TypeVar

from numtensor.nn.module import Module

__all__ = [
    "Attribute", "Error", "Final", "Future", "RecursiveScriptModule", "ScriptFunction", "ScriptModule",
    "TopLevelTracedModule", "TracedModule", "TracerWarning", "annotate", "export", "fork", "freeze", "ignore",
    "interface", "is_scripting", "is_tracing", "isinstance", "optimize_for_inference", "optimized_execution", "script",
    "script_if_tracing", "script_method", "trace", "trace_module", "unused", "wait",
]  # fmt: skip

T = TypeVar("T")


class ScriptModule(Module):
    """A base class of older programs. `script` does not make instances of it."""


class RecursiveScriptModule(ScriptModule):
    """For `isinstance`."""


class TracedModule(ScriptModule):
    """For `isinstance`."""


class TopLevelTracedModule(TracedModule):
    """For `isinstance`."""


class ScriptFunction:
    """For `isinstance`."""


class TracerWarning(Warning):
    """For warning filters. It is never issued."""


class Error(Exception):
    """For `except`. Scripted code raises its own errors."""


def unchanged(target: T, /, *_: Any, **__: Any) -> T:
    """Returns the function, class or module that it is given."""
    return target


def script(obj: T, optimize: Any = None, _frames_up: int = 0, _rcb: Any = None, example_inputs: Any = None) -> T:
    """Returns `obj` itself. For speed, use `numtensor.compile`."""
    if not callable(obj) and not builtins.isinstance(obj, (dict, list)):
        raise TypeError(f"jit.script: expected a function, a class or a Module, got {type(obj).__name__}")
    return obj


def trace(func: T, example_inputs: Any = None, *_: Any, **__: Any) -> T:
    """Returns `func` itself, without calling it. So its branches and its training mode are not frozen."""
    if not callable(func):
        raise TypeError(f"jit.trace: expected a function or a Module, got {type(func).__name__}")
    return func


def trace_module(mod: T, inputs: Any, *_: Any, **__: Any) -> T:
    """Returns `mod` itself."""
    return trace(mod)


def ignore(drop: Any = False, **_: Any) -> Any:
    """A decorator, with or without arguments, that leaves its function as it is."""
    return drop if callable(drop) or builtins.isinstance(drop, (property, staticmethod, classmethod)) else unchanged


def marker(*_: Any, **__: Any) -> Callable[[T], T]:
    """Gives a decorator that leaves its function as it is."""
    return unchanged


export = freeze = interface = optimize_for_inference = script_if_tracing = script_method = unused = unchanged


def is_scripting() -> bool:
    """Always false."""
    return False


def is_tracing() -> bool:
    """Always false."""
    return False


def annotate(the_type: Any, the_value: T) -> T:
    """Returns the value."""
    return the_value


def Attribute(value: T, type: Any) -> T:
    """Returns the value, which is what the attribute of a scripted module gives."""
    return value


def optimized_execution(should_optimize: bool) -> AbstractContextManager[None]:
    """A block that changes nothing."""
    return nullcontext()


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which also takes types such as `list[Tensor]` and looks at the items."""
    container = typing.get_origin(target_type)
    parts = typing.get_args(target_type)
    if type(target_type) is tuple or container in (typing.Union, types.UnionType):
        return any(isinstance(obj, each) for each in parts or target_type)
    if target_type is Any:
        return True
    if not builtins.isinstance(obj, container or target_type):
        return False
    if not parts:
        return True
    if container is dict:
        return all(isinstance(key, parts[0]) and isinstance(value, parts[1]) for key, value in obj.items())
    if container is tuple and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(item, parts[0]) for item in obj)


class Future(_Future[T]):
    """A result that may not be there yet."""

    def wait(self) -> T:
        return self.result()

    value = wait


def fork(func: Callable[..., T], *args: Any, **kwargs: Any) -> Future[T]:
    """Calls `func` at once, as PyTorch does outside scripted code."""
    future = Future[T]()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future[T]) -> T:
    """The result of `fork`."""
    return future.wait()


class BroadcastingList(Generic[T]):
    """For annotations: a number, or a list of them."""
