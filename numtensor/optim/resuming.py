"""Who set an optimiser's rates last, so that a schedule resumes in whichever order things are made and loaded.

A scheduler's constructor moves the rates to its epoch 0. That is right for a new schedule, and spoils rates that were
just loaded. Which of the two it was shows only later, if the scheduler's own state is loaded too.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any


@dataclass
class RateHistory:
    are_loaded: bool = False  # the optimiser's state was loaded, and no scheduler has stepped since
    before_constructors: list[Any] | None = None  # the loaded rates, if a scheduler was made after that
    scheduled: list[Any] | None = None  # as a scheduler last left them

    def to_resume_at(self, present: list[Any], saved: list[Any] | None) -> list[Any] | None:
        """The rates for a scheduler that has loaded its `saved` ones, or None if the present ones stand."""
        if present != self.scheduled:  # they were loaded or set by hand since
            return None
        # The optimiser's are better, since they include what other schedulers and the user did.
        return self.before_constructors if self.are_loaded else saved


# Not an attribute of the optimiser, which `compile` watches. A copy or a pickle takes it along under the key.
histories: weakref.WeakKeyDictionary[Any, RateHistory] = weakref.WeakKeyDictionary()
KEY_IN_COPIES = "_rate_history"
