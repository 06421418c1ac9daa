"""Blocks that Ctrl-C cannot leave half done.

Python raises KeyboardInterrupt wherever a function starts, a loop turns or a call returns. That includes the start of
an `__exit__` and the middle of a `finally`.
"""

from __future__ import annotations

import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")
Step = Callable[[], Any]
# Given a defaultdict, this calls its factory, ignores further arguments and returns "". It is an `__exit__` in C.
_EXIT = "{0[step]!s:.0}".format


class Bracket:
    """A `with` block, for one use, that two built-in calls open and close. No Python code runs in either."""

    __slots__ = ("__enter__", "__exit__")
    if TYPE_CHECKING:

        def __enter__(self) -> None: ...

        def __exit__(self, *_: object) -> None: ...


def bracket(opening: Step, closing: Step) -> Bracket:
    block: Any = Bracket()
    block.__enter__, block.__exit__ = opening, as_exit(closing)
    return block


def as_exit(closing: Step) -> Callable[..., Any]:
    """An `__exit__` for one use."""
    return partial(_EXIT, defaultdict(closing))


class prepared(property):
    """An `__enter__` or `__exit__` for a block that can be used again. Its getter returns the built-in call.

    A `with` statement runs both getters before it calls either result.
    """

    def __call__(self, block: Any, *args: Any) -> Any:  # ExitStack takes the method from the class
        return self.__get__(block)(*args)


def in_one_call(steps: Iterable[Step]) -> Step:
    """Several built-in calls as one, which returns None."""
    return partial(deque(maxlen=0).extend, map(call, steps))


def uninterrupted(function: Callable[..., T], *args: Any) -> T:
    """Ctrl-C takes effect once `function` has ended. Numba and half-run imports do not recover from it."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function(*args)
    pressed = []
    signal.signal(signal.SIGINT, lambda *arguments: pressed.append(arguments))
    try:
        return function(*args)
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(*pressed[0])
