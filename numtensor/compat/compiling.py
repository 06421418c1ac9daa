"""`torch.compiler` and `torch._dynamo`: how a library talks to `compile`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

from numtensor.base.interrupts import set_attribute, temporarily
from numtensor.compat.scripting import unchanged
from numtensor.compilation.compiled import forget_all_traces
from numtensor.compilation.tracing import CallTracer
from numtensor.compilation.traits import WRAPPED
from numtensor.core.state import state

__all__ = [
    "allow_in_graph", "assume_constant_result", "cudagraph_mark_step_begin", "disable", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "reset",
]  # fmt: skip


class _Disabled(threading.local):
    is_inside = False


_disabled = _Disabled()

# These help PyTorch's compiler past code that it cannot follow. Ours runs that code, and guards what it reads.
allow_in_graph = assume_constant_result = unchanged


def _tracer() -> CallTracer | None:
    return next((each for each in state.observers if isinstance(each, CallTracer)), None)


def is_compiling() -> bool:
    """Whether `compile` is tracing this call. It is false in a function that is marked with `disable`."""
    return _tracer() is not None and not _disabled.is_inside


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    """Always false."""
    return False


def graph_break() -> None:
    """Makes the compiled function that calls this run eagerly."""
    if tracer := _tracer():
        tracer.refuse("it calls graph_break()")


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A decorator for a function, class or module that is never replayed. A compiled caller runs eagerly as a whole."""
    if fn is None:
        return functools.partial(disable, recursive=recursive, reason=reason)
    if not callable(fn):
        raise TypeError(f"compiler.disable: expected a function, a class or a Module, got {type(fn).__name__}")
    method = "forward" if hasattr(fn, "forward") else "__call__" if isinstance(fn, type) else None
    if method is not None:  # it must stay the class or module that it is
        original = getattr(fn, method)
        if isinstance(original, MethodType):  # bound anew, or a deep copy would call this module with its weights
            setattr(fn, method, MethodType(disable(original.__func__, reason=reason), original.__self__))
        else:
            setattr(fn, method, disable(original, reason=reason))
        return fn
    name = getattr(fn, "__name__", type(fn).__name__)
    refusal = f"it calls {name}, which is marked with compiler.disable" + (f" ({reason})" if reason else "")

    @functools.wraps(fn)
    def run_eagerly(*args: Any, **kwargs: Any) -> Any:
        if (tracer := _tracer()) is None:
            return fn(*args, **kwargs)
        tracer.refuse(refusal)
        with temporarily(set_attribute(_disabled, "is_inside", True)):
            return fn(*args, **kwargs)

    return run_eagerly


def reset() -> None:
    """Makes every compiled function trace again."""
    forget_all_traces()


def cudagraph_mark_step_begin() -> None:
    """Does nothing, since a replay never overwrites the results of an earlier one."""


def mark_dynamic(t: Any, index: Any, **_: Any) -> None:
    """Does nothing: each shape has a trace of its own."""


def list_options() -> list[str]:
    """The `options` of `compile` that have an effect: none."""
    return []


def list_mode_options(mode: str | None = None, dynamic: bool | None = None) -> dict[str, Any]:
    """The `options` that a `mode` of `compile` stands for: none."""
    return {}


def is_compile_supported(device_type: str) -> bool:
    return device_type in ("cpu", "cuda")


class _CompiledModules(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return hasattr(type(value), WRAPPED)


class OptimizedModule(metaclass=_CompiledModules):
    """For `isinstance`, which is true of what `compile` makes of a Module."""
