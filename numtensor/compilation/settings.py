"""Settings: numbers in a dict that a replay takes as inputs, so that a schedule for them causes no new trace.

A Python number is normally a constant of the trace, and the guard demands the same value again. But where numtensor's
own code fetches a number, and does nothing with it but arithmetic, it can ask `as_input` for a 0-d tensor to use in its
place. Each replay then fills that tensor from the dict. This is sound only while no other code has read the number:
after `if group["lr"] < 1e-4:` in the traced function, `lr` is a constant like any other.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.core.observers import Observer
from numtensor.core.state import state
from numtensor.core.tensor import Tensor


class Setting(NamedTuple):
    table: dict[str, Any]
    key: str
    place: int | None  # in a sequence of numbers, if that is what the key gives
    # An input costs a little on each replay. Unless this is set, the number becomes one only once it has changed.
    changes_often: bool
    is_switch: bool  # other ops run if it is zero, so the guard still checks whether it is

    @property
    def value(self) -> Any:
        entry = self.table[self.key]
        return entry if self.place is None else entry[self.place]


class SettingsObserver(Observer):
    def input_for(self, setting: Setting, device: str) -> Tensor | None:
        """A float64 tensor that stands for the number, or None if that is to be a constant."""
        raise NotImplementedError


def as_input(setting: Setting, device: str) -> Tensor | None:
    """What a running trace wants to be used in place of the number, if anything."""
    for observer in state.observers:
        if isinstance(observer, SettingsObserver):
            return observer.input_for(setting, device)
    return None
