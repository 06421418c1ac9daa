"""What each thread has switched on, and the clock that orders nodes and writes."""

from __future__ import annotations

import itertools
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from numtensor.base.interrupts import AtomicBlock, temporarily_updated

if TYPE_CHECKING:
    from numtensor.core.hooks import GradAccessListener, ReadListener
    from numtensor.core.level import Level
    from numtensor.core.observers import Observer


class Overriding(NamedTuple):
    """Whose `__torch_function__` the thread's calls go to; see `core/overriding`."""

    modes: tuple[Any, ...] = ()  # outermost first
    asks_arguments: bool = True
    asks_modes: bool = True
    outer: Any = None  # what the end of the innermost block that disables them goes back to


class State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.autocast: Any = None  # or the `Modes` that `amp` has set, which are compared by value
        self.overriding = Overriding()
        self.default_device = "cpu"  # the name of its back end
        self.outer_devices: tuple[str, ...] = ()  # the default before each running `with device(...)`
        self.parametrization_cache: Any = None  # inside `parametrize.cached()`
        self.level: Level | None = None  # the innermost running transform
        # Levels that have ended, but whose tape a backward pass is on. Their tensors count as their inner values.
        self.levels_in_backward: tuple[Level, ...] = ()
        self.transposing = False  # the running backward pass will be differentiated by its cotangents
        self.spare: set[int] = set()  # the ids of tensors whose memory the running write may take; see `core/reuse.py`
        self.observers: tuple[Observer, ...] = ()
        self.on_read: ReadListener | None = None
        self.on_grad_access: GradAccessListener | None = None  # set while a hook runs


state = State()
tick = itertools.count(1).__next__


def switched(**settings: Any) -> AtomicBlock:
    """Sets fields of the thread's state for the length of a `with` block. Not even Ctrl-C leaves them set."""
    return temporarily_updated(state.__dict__, settings)


def is_inside_transform() -> bool:
    """For code that `compile` follows, which must not read the thread's state itself."""
    return state.level is not None


def is_staging() -> bool:
    """Whether the body of a branch or a loop is being traced, so that no op really runs."""
    return state.level is not None and any(level.is_symbolic for level in state.level.chain)
