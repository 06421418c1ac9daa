"""The schedule that follows a metric."""

from __future__ import annotations

import math
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import as_number
from numtensor.optim.optimizer import Optimizer
from numtensor.optim.schedules.base import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when the metric given to `step` has not improved for over `patience` epochs."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10, threshold: float = 1e-4,
        threshold_mode: str = "rel", cooldown: int = 0, min_lr: float | list[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self.min_lrs = self._for_each_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self._require(factor < 1, f"factor must be below 1, not {factor}")
        self._require(mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        self._require(
            threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}"
        )
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._history().scheduled = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether bad epochs go uncounted after a reduction."""
        return self.cooldown_counter > 0

    def _improves(self, metric: float) -> bool:
        change = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + change) if self.threshold_mode == "rel" else self.best + change
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Advance by one epoch, given that epoch's value of the metric."""
        metric, rates = float(metrics.item() if isinstance(metrics, Tensor) else metrics), self._rates()
        if len(self.min_lrs) != len(rates):  # a group was added
            floor = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = self._for_each_group(self.optimizer, "min_lr", floor)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = [max(as_number("lr", rate) * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
            rates = [new if as_number("lr", old) - new > self.eps else old for old, new in zip(rates, lowered)]
        self._move_on(rates)
