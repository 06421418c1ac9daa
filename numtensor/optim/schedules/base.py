"""The base of all schedulers: stepping, and resuming from a `state_dict`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import as_number, varies
from numtensor.optim.optimizer import Group, Optimizer
from numtensor.optim.resuming import RateHistory, histories


def _snapshot(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_rate(group: Group, rate: Any) -> None:
    """A tensor keeps its identity, unless it or the new rate is being learnt: then the history must go along."""
    is_learnt = any(isinstance(each, Tensor) and varies(each) for each in (group["lr"], rate))
    if isinstance(group["lr"], Tensor) and not is_learnt:
        with switched(grad_enabled=False):
            if isinstance(rate, Tensor) and rate.is_cuda:  # reading it would wait
                group["lr"].copy_(rate.reshape(()))
            else:
                group["lr"].fill_(float(rate))
    else:
        group["lr"] = _snapshot(rate)


def half_cosine(start: Any, end: Any, done: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * as_number("the length of a phase", done))) / 2


class LRScheduler:
    """The base class. A subclass defines `get_lr`, from `last_epoch` and from `base_lrs` or the groups' rates."""

    _is_initial = False  # true during the constructor's step
    _get_lr_called_within_step = False  # subclasses written for PyTorch read it, to warn of a direct `get_lr`

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, which needs 'initial_lr' in "
                    "each parameter group; load the optimiser's state_dict first"
                )
        self.base_lrs = [_snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        history = self._history()
        if history.are_loaded and history.before_constructors is None:
            history.before_constructors = self._rates()

    def _history(self) -> RateHistory:
        return histories.setdefault(self.optimizer, RateHistory())

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {what}")

    def _for_each_group(self, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
        self._attach(optimizer)
        count = len(optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} entries for {count} parameter groups")
        return values

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False
        self._history().scheduled = self._rates()  # a subclass's own `step` may have set them directly

    def _resumed_rates(self, closed_form: Callable[[], list[Any]] | None = None) -> list[Any]:
        """For a schedule that changes the present rate by factors, when it is made with a `last_epoch`.

        The optimiser may be new, or saved before or after the last step. Any other rate has had other changes too.
        """
        closed_form = closed_form or self._get_closed_form_lr
        on_schedule = closed_form()
        self.last_epoch -= 1
        one_earlier = closed_form()
        self.last_epoch += 1
        return [
            due if math.isclose(rate, first) or math.isclose(rate, earlier) else rate
            for rate, first, earlier, due in zip(self._rates(), self.base_lrs, one_earlier, on_schedule)
        ]

    def _rates(self) -> list[Any]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_rate(group, rate)
        self._last_lr = self._history().scheduled = self._rates()

    def _move_on(self, rates: Iterable[Any]) -> None:
        self._set_rates(rates)
        if not self._is_initial:
            self._history().are_loaded = False

    def get_lr(self) -> list[Any]:
        """The rates that `step` is about to set. To read the present ones, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def _get_closed_form_lr(self) -> list[Any]:
        return self.get_lr()

    def get_last_lr(self) -> list[Any]:
        """The rate that this scheduler last gave each group."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Advance by one epoch, or jump to `epoch`."""
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._move_on(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        """All attributes but the optimiser, whose own `state_dict` holds the present rates."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from what `state_dict` gave. The optimiser's state may be loaded earlier, later or not at all."""
        vars(self).update(state_dict)
        if rates := self._history().to_resume_at(self._rates(), state_dict.get("_last_lr")):
            self._resume_at(rates)

    def _resume_at(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_rate(group, rate)
        self._history().scheduled = self._rates()
