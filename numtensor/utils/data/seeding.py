"""Seeds a worker's global generators for each epoch, so that a resumed run draws what an unbroken one does.

A generator that `worker_init_fn` or the dataset has seeded is the user's from then on, and is left alone.
"""

from __future__ import annotations

import functools
import pickle
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from numtensor.operations.random import default_generator


def _states() -> dict[str, Any]:
    return {
        "numtensor": default_generator._stream.place(),
        "random": random.getstate(),
        "numpy.random": pickle.dumps(np.random.get_state()),
    }


class EpochSeeder:
    """Only for a worker's own process, since it wraps `random.seed` and `numpy.random.seed` for good."""

    def __init__(self) -> None:
        self._seeded_by_user: set[str] = set()
        self._seedings = default_generator._seedings
        self._seed_python = self._watch(random)
        self._seed_numpy = self._watch(np.random)

    def _watch(self, module: ModuleType) -> Callable[[Any], None]:
        """Returns the module's plain `seed`. Between draws, its state would not tell a seeding from more draws."""
        plain: Callable[..., None] = module.seed

        @functools.wraps(plain)
        def seed(*args: Any, **kwargs: Any) -> None:
            self._seeded_by_user.add(module.__name__)
            plain(*args, **kwargs)

        vars(module)["seed"] = seed
        return plain

    def call_init(self, init: Callable[[int], None], number: int) -> None:
        before = _states()
        init(number)
        self._seeded_by_user.update(name for name, state in _states().items() if state != before[name])

    def start_epoch(self, seed: int) -> None:
        if default_generator._seedings != self._seedings:
            self._seeded_by_user.add("numtensor")
        if "numtensor" not in self._seeded_by_user:
            default_generator.manual_seed(seed)
            self._seedings = default_generator._seedings
        if "random" not in self._seeded_by_user:
            self._seed_python(seed)
        if "numpy.random" not in self._seeded_by_user:
            self._seed_numpy(divmod(seed, 2**32))
