"""Schedules that are made of others."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from numtensor.optim.optimizer import Optimizer
from numtensor.optim.schedules.base import LRScheduler
from numtensor.optim.schedules.plateau import ReduceLROnPlateau


class _Combination(LRScheduler):
    _schedulers: list[LRScheduler]

    def _adopt(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        self._attach(optimizer)
        for each in schedulers:
            self._require(each.optimizer is optimizer, "all schedulers must belong to this optimiser")
            self._require(not isinstance(each, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric; step it yourself")
        self._schedulers = list(schedulers)

    def _rewind(self) -> None:
        for each in self._schedulers:
            if isinstance(each, _Combination):
                each._rewind()
            else:
                each.last_epoch -= 1

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved_states = state_dict["_schedulers"]
        count = len(self._schedulers)
        self._require(len(saved_states) == count, f"the state is of {len(saved_states)} schedulers, not of {count}")
        for scheduler, saved in zip(self._schedulers, saved_states):
            scheduler.load_state_dict(saved)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class SequentialLR(_Combination):
    """Runs `schedulers` one after another. At each epoch in `milestones` the next one starts from its epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        self._adopt(optimizer, schedulers)
        self._require(len(milestones) == len(schedulers) - 1, "give one milestone between each two schedulers")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)  # each constructor has moved them
        self._rewind()
        self._initial_step()
        if self.last_epoch:
            self.step(self.last_epoch)

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        own_epoch = self.last_epoch - (self._milestones[index - 1] if index else 0)
        self._schedulers[index].step(None if own_epoch and epoch is None else own_epoch)
        self._last_lr = self._schedulers[index].get_last_lr()


class ChainedScheduler(_Combination):
    """Steps all of `schedulers` with one call, in their order, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._require(len(schedulers) > 0, "give at least one scheduler")
        self._adopt(optimizer or schedulers[0].optimizer, schedulers)
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for each in self._schedulers:
            each._initial_step()
        self._last_lr = self._rates()

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:  # which is how a SequentialLR starts it
            self._restart()
        for _ in range(1 if epoch is None else epoch):
            for each in self._schedulers:
                each.step()
        self._last_lr = self._rates()

    def _restart(self) -> None:
        firsts = rates = [group["initial_lr"] for group in self.optimizer.param_groups]
        for each in self._schedulers:
            each.step(0)
            factors = [alone / first if first else 1.0 for alone, first in zip(self._rates(), firsts)]
            rates = [rate * factor for rate, factor in zip(rates, factors)]
        self._set_rates(rates)
