"""Calls. A followed function shows what it reads of its arguments. Any other uses them, but for a few known ones."""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import sys
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numtensor.compilation.reads import events, links, purity
from numtensor.compilation.reads.access import attributes, items, variables
from numtensor.compilation.reads.access.values import UNKNOWN, BoundMethod, among, expose, follow, use
from numtensor.compilation.reads.paths import AccessPath, CallMethod, Dot
from numtensor.compilation.reads.snapshot import Snapshot
from numtensor.compilation.traits import traits_of
from numtensor.interop.exchange import from_numpy
from numtensor.operations.creation import as_tensor

_BY_NAME = (getattr, hasattr, setattr, delattr, object.__getattribute__, object.__setattr__, object.__delattr__)
_COLLECTS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_SELF = AccessPath(Dot("__self__"))
_PARTIAL_FUNCTION = AccessPath(Dot("func"), label="$")
_PARTIAL_ARGS = AccessPath(Dot("args"))
_PARTIAL_KEYWORDS = AccessPath(Dot("keywords"))
_RECURSION_LIMIT = AccessPath(CallMethod("getrecursionlimit"))


class _Receiver(NamedTuple):
    """The followed function that gets a call's arguments as they are."""

    function: Callable[..., Any]
    bound: int  # so many other arguments come before them, such as `self`


def start(snapshot: Snapshot, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The compiled call itself. An argument that the function never reads is free to change."""
    receiver = _receiver_of(snapshot, func)
    if receiver is None:
        use(snapshot, args, kwargs)
        return
    snapshot.link(snapshot.args, links.LENGTH)
    snapshot.link(snapshot.kwargs, links.KEYS)
    for index, name in zip(range(len(args)), receiver.function.__code__.co_varnames[receiver.bound :]):
        snapshot.wait(snapshot.args, links.item_at(index), events.variable_read(name))
    for name in kwargs:
        snapshot.wait(snapshot.kwargs, links.item_at(name), events.variable_read(name))


def call(snapshot: Snapshot, frame: types.FrameType, callee: Any, args: list[Any]) -> Any:
    """Keyword arguments are among `args`. The functions that are treated here match only without them."""
    if type(callee) is BoundMethod and among(callee.function, (*_BY_NAME, dict.get)):
        args = [callee.owner, *args]
        callee = callee.function
    first = args[0] if args else UNKNOWN
    if among(callee, _BY_NAME) and len(args) > 1:
        return _by_name(snapshot, callee, *args)
    if callee is dict.get and len(args) > 1 and type(first) in (dict, OrderedDict):
        use(snapshot, *args[2:])
        return items.read(snapshot, first, args[1])
    if type(callee) is BoundMethod and callee.function is np.ndarray.item:
        return items.element(snapshot, callee.owner, args)
    if among(callee, (int, min, max)) and args and all(type(arg) in (int, float) for arg in args):
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # these are foreseen, as they make indices
            return callee(*args)
    if callee is isinstance and len(args) == 2:
        return _is_instance(snapshot, first, args[1])
    if callee is issubclass and len(args) == 2:
        return _is_instance(snapshot, use(snapshot, first), args[1])
    if callee is sys.getrecursionlimit:  # `inspect.signature` asks for it
        return snapshot.link(snapshot.fix(sys, "sys"), _RECURSION_LIMIT)
    if callee is globals:
        return snapshot.fix(frame.f_globals, "globals()").value
    if (callee is vars or callee is dir) and not args:
        snapshot.refuse(f"it calls {callee.__name__}() on its own variables")
    elif callee is super and frame.f_code.co_argcount:
        variables.read_local(snapshot, frame.f_code.co_varnames[0])
        use(snapshot, frame.f_locals.get(frame.f_code.co_varnames[0]))
    elif len(args) == 1 and first is not UNKNOWN and type(first) is not BoundMethod:
        return _with_one_argument(snapshot, callee, first)
    return _pass_on(snapshot, callee, args)


def _with_one_argument(snapshot: Snapshot, callee: Any, argument: Any) -> Any:
    if callee is len and type(argument) is np.ndarray and argument.ndim:
        return follow(snapshot, argument, links.LENGTH)
    if callee is len:
        return items.length(snapshot, argument)
    if (callee is from_numpy or callee is as_tensor) and snapshot.arrays.lend(argument):
        return UNKNOWN
    if purity.makes_seeded_generator(callee, argument):
        return UNKNOWN
    if callee is type:
        return type(argument)
    if callee is vars:
        return attributes.read(snapshot, argument, "__dict__")
    if callee is id or callee is hash:
        snapshot.pin(argument)
        return use(snapshot, argument) if callee is hash else UNKNOWN
    return _pass_on(snapshot, callee, [argument])


def _pass_on(snapshot: Snapshot, callee: Any, args: list[Any]) -> Any:
    is_followed = _receiver_of(snapshot, callee) is not None
    return use(snapshot, *(arg for arg in args if not is_followed or type(arg) is BoundMethod))


def _is_instance(snapshot: Snapshot, value: Any, classes: Any) -> Any:
    for kind in classes if type(classes) is tuple else (classes,):
        if issubclass(type(kind), abc.ABCMeta):
            snapshot.asks_abstract_classes = True
            if vars(kind).get("_is_protocol"):  # it asks which attributes there are
                use(snapshot, value)
    return UNKNOWN if type(classes) is type else use(snapshot, classes)


def _by_name(snapshot: Snapshot, function: Any, owner: Any, name: Any, *rest: Any) -> Any:
    use(snapshot, *rest)
    snapshot.asks_tensors |= owner is UNKNOWN
    if type(name) is not str:
        expose(snapshot, owner)
        return use(snapshot, owner)
    if function is getattr or function is hasattr:
        value = attributes.read(snapshot, owner, name)
        return value if function is getattr else UNKNOWN
    attributes.write(snapshot, owner, name)
    return attributes.read_unknown(snapshot, owner, name) if function is object.__getattribute__ else UNKNOWN


def _receiver_of(snapshot: Snapshot, callee: Any) -> _Receiver | None:
    """If there is none, the callee has been used."""
    kind = type(callee)
    if kind is functools.partial:
        return _receiver_of_partial(snapshot, callee)
    if kind is types.MethodType:
        callee = BoundMethod(follow(snapshot, callee, links.FUNCTION), follow(snapshot, callee, _SELF))
    elif not purity.is_native(kind) and not issubclass(kind, type) and kind is not BoundMethod:
        callee = _method_behind_instance(snapshot, callee)
    function = callee.function if type(callee) is BoundMethod else callee
    if purity.is_followed(function) and not function.__code__.co_flags & _COLLECTS_ARGUMENTS:
        return _Receiver(function, bound=int(type(callee) is BoundMethod))
    use(snapshot, callee)
    return None


def _receiver_of_partial(snapshot: Snapshot, partial: functools.partial[Any]) -> _Receiver | None:
    receiver = _receiver_of(snapshot, follow(snapshot, partial, _PARTIAL_FUNCTION))
    args = follow(snapshot, partial, _PARTIAL_ARGS)
    use(snapshot, follow(snapshot, partial, _PARTIAL_KEYWORDS))
    count = follow(snapshot, args, links.LENGTH)
    given = [items.entry(snapshot, args, links.item_at(index)) for index in range(count)]
    if receiver is None:
        use(snapshot, *given)
        return None
    return _Receiver(receiver.function, receiver.bound + count)


def _method_behind_instance(snapshot: Snapshot, instance: Any) -> Any:
    """What a call of the instance runs, or the instance itself if that cannot be followed."""
    special = attributes.member_of(snapshot, type(instance), "__call__")
    traits = traits_of(type(instance))
    if traits is not None and traits.call_target is not None and special is traits.base.__call__:
        use(snapshot, instance)
        if any(map(vars(instance).get, traits.call_target.unless)):
            return instance
        return attributes.read(snapshot, instance, traits.call_target.method)
    return BoundMethod(special, instance) if purity.is_followed(special) else instance
