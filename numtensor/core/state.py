"""What each thread has switched on, and the clock that orders nodes and writes."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from numtensor.base.interrupts import Bracket, bracket

if TYPE_CHECKING:
    from numtensor.core.level import Level
    from numtensor.core.observers import Observer


class State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.level: Level | None = None  # the innermost running transform
        self.levels_in_backward: tuple[Level, ...] = ()  # finished levels whose backward pass is running
        self.transposing = False  # the running backward pass will be differentiated by its cotangents
        self.observers: tuple[Observer, ...] = ()
        self.on_read: Callable[[], None] | None = None  # called before float values go to Python or NumPy
        self.on_grad_access: Callable[[Any], None] | None = None  # in a hook: called before a `.grad` is read or set


state = State()
tick = itertools.count(1).__next__


def switched(**settings: Any) -> Bracket:
    """Sets fields of the thread's state for the length of a `with` block."""
    fields, before = state.__dict__, {}
    for name in settings:
        before[name] = fields[name]
    update = fields.update
    return bracket(partial(update, settings), partial(update, before))
