"""What each thread has switched on, and the clock that orders nodes and writes."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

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


state = State()
tick = itertools.count(1).__next__
# The observers of all threads. While there is one, ops take the general path, which reports to them.
observed: list[Observer] = []


class switched:
    """Sets fields of the thread's state for the length of a `with` block."""

    __slots__ = ("before", "settings")

    def __init__(self, **settings: Any) -> None:
        self.settings = settings

    def __enter__(self) -> None:
        fields = state.__dict__
        self.before = fields.copy()
        fields.update(self.settings)

    def __exit__(self, *_: object) -> None:
        fields = state.__dict__
        for name in self.settings:
            fields[name] = self.before[name]


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    observed.append(observer)
    try:
        with switched(observers=(*state.observers, observer)):
            yield
    finally:
        observed.remove(observer)


def effect(function: F) -> F:
    """Marks a function that reads or changes state which primitives do not see. Observers get it as one step."""

    @functools.wraps(function)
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
