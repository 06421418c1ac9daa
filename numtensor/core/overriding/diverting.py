"""Makes the public functions look for overrides, once a program has any.

An override tells functions apart by identity, often with a table such as `{Tensor.__getitem__: ...}` that is older than
the first instance. So no function is replaced. Each keeps its object and gets new code, which passes a call with
ordinary arguments to a copy of the old function, and any other call to its `Diversion`.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from numtensor.base import dtypes, system
from numtensor.base.interrupts import uninterrupted
from numtensor.base.layout import Size
from numtensor.core.devices import device
from numtensor.core.overriding import protocol
from numtensor.core.overriding.protocol import Arguments, Keywords
from numtensor.core.tensor import Tensor

# Arguments of these classes need no search.
ORDINARY: set[type] = {Tensor, float, int, bool, complex, str, slice, type(None), type(...), Size, device, dtypes.dtype}
running_modes: list[Any] = []  # of all threads; `state.overriding` has those of this one

# These take any data, and so take a subclass for a plain tensor.
_FACTORIES = frozenset(("tensor", "as_tensor", "asarray", "full", "scalar_tensor"))
# Parts of numtensor, by the start of their modules' names. An override hears of an op, and not of the calls by which
# these carry it out or differentiate it. Other parts, such as layers, make their calls on the user's behalf.
_IMPLEMENTING = (
    "amp.casting.", "compilation.outputs.", "core.", "history.", "interop.", "nn.recurrence.", "operations.", "optim.",
    "primitives.", "serialization.", "tensor_api.", "userops.", "nn.functional.",
)  # fmt: skip
_COMPOSITES = ("nn.functional.multi_head.",)  # they lie in those parts, but are no ops themselves

# The new code. It names the closure's variables, since Python takes only code with as many of them as the old one had.
# Its globals are those of the old code too, so its Diversion is put in the place of a constant.
_PLACEHOLDER = "the diversion"
_TEMPLATE = """
def enclosing({cells}):
    def diverted({parameters}):
        {declare_cells}
        diversion = {placeholder!r}
        ordinary = diversion.ordinary
        {body}
    return diverted
"""
_FIXED_BODY = """
        if {all_ordinary} and not diversion.modes:
            return diversion.original({parameters})
        return diversion.call(({parameters},), {{}})
"""
_GENERAL_BODY = """
        for arg in (*args, *kwargs.values()) if kwargs else args:
            if type(arg) not in ordinary:
                return diversion.call(args, kwargs)
        if diversion.modes:
            return diversion.call(args, kwargs)
        return diversion.original(*args, **kwargs) if kwargs else diversion.original(*args)
"""

IsOperand = Callable[[Any], bool]
_waiting: list[tuple[Any, Any, IsOperand | None]] = []
DIVERSIONS: dict[Callable[..., Any], Diversion] = {}  # by the public function. It is empty until all are diverted.
_lock = threading.RLock()
system.hold_across_fork(_lock)


class Diversion:
    """What a diverted function does with a call that may be overridden."""

    __slots__ = ("is_factory", "is_operand", "modes", "ordinary", "original", "reported")

    def __init__(self, function: FunctionType, reported: Any, is_operand: IsOperand | None) -> None:
        self.original = _copy_of(function)
        self.reported = reported or function
        self.is_operand = is_operand
        self.is_factory = function.__name__ in _FACTORIES
        self.ordinary = ORDINARY
        self.modes = running_modes

    def call(self, args: Arguments, kwargs: Keywords) -> Any:
        if not running_modes and _are_ordinary((*args, *kwargs.values())):  # as for `cat([a, b])` and `x[0, 1]`
            return self.original(*args, **kwargs)
        handlers = self.handlers(args, kwargs)
        if (handlers or protocol.has_mode()) and _is_users(sys._getframe(1).f_back):
            return self.hand_over(handlers, args, kwargs)
        return self.original(*args, **kwargs)

    def handlers(self, args: Arguments, kwargs: Keywords) -> list[Any]:
        return [] if self.is_factory else protocol.overriders(protocol.searched(args, kwargs))

    def hand_over(self, handlers: list[Any], args: Arguments, kwargs: Keywords) -> Any:
        # An operator leaves what it does not know to the other operand's reflected method.
        if self.is_operand and not (self.is_operand(args[1]) or protocol.overrides(type(args[1]))):
            return NotImplemented
        result = protocol.hand_over(self.reported, handlers, args, kwargs)
        if result is NotImplemented and not self.is_operand:
            raise protocol.unhandled(self.reported, handlers)
        return result


def _are_ordinary(values: Arguments) -> bool:
    for value in values:
        kind = type(value)
        if kind not in ORDINARY and not ((kind is tuple or kind is list) and ORDINARY.issuperset(map(type, value))):
            return False
    return True


def overridable(function: Any, reported: Any = None, is_operand: IsOperand | None = None) -> None:
    """Lists a public function. Overrides are told of `reported` in its place. A binary operator gives `is_operand`."""
    _waiting.append((function, reported, is_operand))
    if DIVERSIONS:
        divert_all()


def divert_all() -> None:
    with _lock:
        if _waiting:
            uninterrupted(_divert_waiting)


def _divert_waiting() -> None:
    while _waiting:
        function, reported, is_operand = _waiting.pop(0)
        if function not in DIVERSIONS:  # one may have several names, of which the first counts
            DIVERSIONS[function] = _divert(function, reported, is_operand)


def _divert(function: FunctionType, reported: Any, is_operand: IsOperand | None) -> Diversion:
    diversion = Diversion(function, reported, is_operand)
    old = function.__code__
    is_fixed = old.co_argcount and not (
        function.__defaults__ or old.co_kwonlyargcount or old.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    )
    new = _template(old.co_varnames[: old.co_argcount] if is_fixed else None, old.co_freevars)
    vars(function).setdefault("__wrapped__", diversion.original)  # for `inspect.signature`
    function.__code__ = new.replace(
        co_consts=tuple(diversion if each == _PLACEHOLDER else each for each in new.co_consts),
        co_name=old.co_name,
        co_qualname=old.co_qualname,
    )
    return diversion


@functools.cache
def _template(names: tuple[str, ...] | None, cells: tuple[str, ...]) -> CodeType:
    """For a function with these parameters, or with None for any."""
    parameters = "*args, **kwargs" if names is None else ", ".join(names)
    all_ordinary = " and ".join(f"type({name}) in ordinary" for name in names or ())
    body = _GENERAL_BODY if names is None else _FIXED_BODY.format(all_ordinary=all_ordinary, parameters=parameters)
    listed = ", ".join(cells)
    source = _TEMPLATE.format(
        cells=listed, parameters=parameters, declare_cells=listed and f"nonlocal {listed}", placeholder=_PLACEHOLDER,
        body=body,
    )  # fmt: skip
    namespace: dict[str, Any] = {}
    # With a file name in the package, warnings pass over the frame. Tracebacks find its lines in the cache.
    path = f"{__file__.removesuffix('.py')}_generated_{_template.cache_info().currsize}.py"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), namespace)
    return namespace["enclosing"](*cells).__code__


def _copy_of(function: FunctionType) -> FunctionType:
    """It shares the closure, so `border.intercept` reaches both."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotations__ = function.__annotations__
    return copy


def _is_users(caller: FrameType | None) -> bool:
    if caller is None:
        return True
    package, _, part = f"{caller.f_globals.get('__name__')}.".partition(".")
    if package != "numtensor" or not caller.f_code.co_filename.endswith(".py"):  # as for a docstring's example
        return True
    return part.startswith(_COMPOSITES) or not part.startswith(_IMPLEMENTING)


def has_failed_for_tensor_like(args: Arguments, kwargs: Keywords) -> bool:
    """For a public function that cannot use its arguments. If this is true, it returns what `retry` does."""
    handlers = protocol.overriders(protocol.searched(args, kwargs))
    return not all(isinstance(each, Tensor) for each in handlers) and _is_users(sys._getframe(1).f_back)


def retry(function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    divert_all()
    diversion = DIVERSIONS[function]
    handlers = diversion.handlers(args, kwargs)
    return diversion.hand_over(handlers, args, kwargs) if handlers else diversion.original(*args, **kwargs)
