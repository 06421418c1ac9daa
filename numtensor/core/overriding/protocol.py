"""Which arguments and modes are asked to handle a call, and in which order."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _pytorchs_tensor() -> type | None:
    """If PyTorch is loaded, which has a `__torch_function__` too. Under the runner, `torch` is numtensor."""
    kind = getattr(sys.modules["torch"], "Tensor", None) if "torch" in sys.modules else None
    return kind if isinstance(kind, type) and kind is not Tensor else None


def _is_pytorchs(func: Any) -> bool:
    if _pytorchs_tensor() is None:
        return False
    module = getattr(getattr(func, "__objclass__", func), "__module__", None)
    return str(module).partition(".")[0] == "torch"


def no_override(func: Callable[..., Any], types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
    """As the `__torch_function__` of a subclass, such as Parameter, it makes ops take that for a plain Tensor."""
    if _is_pytorchs(func):  # which would ask this tensor again, without end
        raise TypeError(
            f"{getattr(func, '__name__', func)}: a function of PyTorch got a tensor of numtensor. Call numtensor's "
            "function, or convert the tensor with torch.from_dlpack(x.detach())."
        )
    with switched(overriding=state.overriding._replace(asks_arguments=False)):
        return func(*args, **(kwargs or {}))


def overrides(kind: type) -> bool:
    """Whether ops hand their calls to the instances of this class."""
    return kind is not Tensor and getattr(kind, "__torch_function__", no_override) is not no_override


def searched(args: Arguments, kwargs: Keywords) -> Iterator[Any]:
    """The values that may take a call over: its arguments, and the items of those that are lists or tuples."""
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, (list, tuple)) and not overrides(type(arg)):
            yield from arg
        else:
            yield arg


def overriders(values: Iterable[Any]) -> list[Any]:
    """The first value of each class that overrides ops. They go from left to right, but a subclass before its base."""
    found: list[Any] = []
    if not state.overriding.asks_arguments:
        return found
    seen: set[type] = {Tensor}
    for value in values:
        if (kind := type(value)) not in seen:
            seen.add(kind)
            if overrides(kind):
                bases = [place for place, other in enumerate(found) if issubclass(kind, type(other))]
                found.insert(bases[0] if bases else len(found), value)
    return found


def has_mode() -> bool:
    switches = state.overriding
    return bool(switches.modes) and switches.asks_modes


def hand_over(func: Any, handlers: list[Any], args: Arguments, kwargs: Keywords) -> Any:
    """The answer of the innermost mode, or else of the first of the `overriders` that has one, or NotImplemented."""
    types = tuple(map(type, handlers))
    result = NotImplemented
    if has_mode():
        *outer, mode = state.overriding.modes
        with switched(overriding=state.overriding._replace(modes=tuple(outer))):  # so that it can call `func`
            result = mode.__torch_function__(func, types, args, kwargs)
    for handler in handlers:
        if result is not NotImplemented:
            break
        if (foreign := _pytorchs_tensor()) and isinstance(handler, foreign):  # it would call `func` again, without end
            raise TypeError(
                f"{getattr(func, '__name__', func)}: a function of numtensor got a tensor of PyTorch. "
                "Convert it with numtensor.from_dlpack(x.detach())."
            )
        result = handler.__torch_function__(func, types, args, kwargs)
    return result


def unhandled(func: Any, handlers: list[Any]) -> TypeError:
    asked = [*(state.overriding.modes[-1:] if has_mode() else ()), *handlers]
    return TypeError(
        f"{getattr(func, '__name__', func)}: no implementation found, since each __torch_function__ returned "
        f"NotImplemented: that of {', '.join(type(each).__name__ for each in asked)}"
    )
