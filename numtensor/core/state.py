"""What each thread has switched on, and the clock that orders nodes and writes."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numtensor.base.interrupts import Bracket, bracket, in_one_call

if TYPE_CHECKING:
    from numtensor.core.level import Level

F = TypeVar("F", bound=Callable[..., Any])


class Observer:
    """Is told what its thread does, for as long as it is `observing`."""

    traces = False  # it records what runs, to run it again
    opens: tuple[Any, ...] = ()  # the effects that it would rather see the insides of

    def starts(self) -> None:
        """A kernel or an `effect` is about to run."""

    def ran(self, plan: Any, args: Sequence[Any], out: Any) -> None:
        """A primitive ran, at any level."""

    def failed(self) -> None:
        """A kernel raised."""

    def caused(self, effect: Callable[..., Any], args: Sequence[Any], out: Any) -> None:
        """An `effect` ran outside all transforms."""

    def borrowed(self, tensor: Any) -> None:
        """A tensor was made over a NumPy array."""

    def hyperparameter(self, group: dict[str, Any], name: str, index: int | None, device: str) -> Any:
        """A 0-d tensor for an optimiser to use in place of a number in its group, or None."""

    def attached(self, name: str, args: Sequence[Any], out: Any) -> None:
        """A result of a user's Function got its node."""

    def differentiated(self, node: Any, grads: Sequence[Any]) -> None:
        """The engine computed the gradients of a node's operands."""


class State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.level: Level | None = None  # the innermost running transform
        self.lowered: tuple[Level, ...] = ()  # finished levels whose backward pass is running
        self.transposing = False  # the running backward pass will be differentiated by its cotangents
        self.observers: tuple[Observer, ...] = ()
        self.on_read: Callable[[], None] | None = None  # called before float values go to Python or NumPy
        self.on_grad_access: Callable[[Any], None] | None = None  # in a hook: called before a `.grad` is read or set


state = State()
tick = itertools.count(1).__next__
# The observers of all threads. While there is one, ops take the general path, which reports to them.
observed: list[Observer] = []


def switched(**settings: Any) -> Bracket:
    """Sets fields of the thread's state for the length of a `with` block."""
    fields, before = state.__dict__, {}
    for name in settings:
        before[name] = fields[name]
    update = fields.update
    return bracket(partial(update, settings), partial(update, before))


def observing(observer: Observer) -> Bracket:
    """A `with` block in which `observer` is told what the thread does."""
    observe = partial(setattr, state, "observers")
    return bracket(
        in_one_call([partial(observed.append, observer), partial(observe, (*state.observers, observer))]),
        in_one_call([partial(observed.remove, observer), partial(observe, state.observers)]),
    )


def effect(function: F) -> F:
    """Marks a function that reads or changes state which primitives do not see. Observers get it as one step."""

    @wraps(function)
    def run(*args: Any) -> Any:
        if not observed or state.level is not None:
            return function(*args)
        observers = state.observers
        if observers and all(run in observer.opens for observer in observers):
            return function(*args)
        for observer in observers:
            observer.starts()
        with switched(observers=()):
            out = function(*args)
        for observer in observers:
            observer.caused(run, args, out)
        return out

    return cast(F, run)
