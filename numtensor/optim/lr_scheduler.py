"""Schedules that move the learning rate of each parameter group. Call `step()` after the optimiser's.

The step, multi-step, exponential, linear and cosine schedules change the present rate by a factor, so several of
them on one optimiser combine, and a rate that you set by hand carries on from there.
"""

from __future__ import annotations

import bisect
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numtensor.base.namespaces import publish
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.operations.arguments.scalars import as_number, varies
from numtensor.optim.optimizer import Group, Optimizer
from numtensor.optim.resuming import RateHistory, histories

__all__ = [
    "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR",
    "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


def _snapshot(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


def _set_rate(group: Group, rate: Any) -> None:
    """A tensor keeps its identity, unless it or the new rate is being learnt: then the history must go along."""
    is_learnt = any(isinstance(each, Tensor) and varies(each) for each in (group["lr"], rate))
    if isinstance(group["lr"], Tensor) and not is_learnt:
        with switched(grad_enabled=False):
            group["lr"].fill_(float(rate))
    else:
        group["lr"] = _snapshot(rate)


class LRScheduler:
    """The base class. A subclass defines `get_lr`, from `last_epoch` and from `base_lrs` or the groups' rates."""

    _is_initial = False  # true during the constructor's step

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

    def _resumed_rates(self) -> list[Any]:
        """For a schedule that changes the present rate by factors, when it is made with a `last_epoch`.

        The optimiser may be new, or saved before or after the last step. Any other rate has had other changes too.
        """
        on_schedule = self._get_closed_form_lr()
        self.last_epoch -= 1
        one_earlier = self._get_closed_form_lr()
        self.last_epoch += 1
        return [
            due if math.isclose(rate, first) or math.isclose(rate, earlier) else rate
            for rate, first, earlier, due in zip(self._rates(), self.base_lrs, one_earlier, on_schedule)
        ]

    def _rates(self) -> list[Any]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            _set_rate(group, rate)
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
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._move_on(self.get_lr() if epoch is None else self._get_closed_form_lr())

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
            _set_rate(group, rate)
        self._history().scheduled = self._rates()


_LRScheduler = LRScheduler  # the name that older scripts subclass


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`. A list gives each group a function of its own."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.lr_lambdas = self._for_each_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's state, without the functions. For a callable object, its attributes are saved."""
        functions = (types.FunctionType, types.MethodType)
        kept = [
            None if isinstance(each, functions) else dict(getattr(each, "__dict__", {})) for each in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs.

    >>> import numtensor as torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    >>> scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(5):
    ...     scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial and self.last_epoch:
            return self._resumed_rates()
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if is_due else rate for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self.gamma ** (self.last_epoch // self.step_size) for base in self.base_lrs]


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each epoch in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial and self.last_epoch:
            return self._resumed_rates()
        return [rate * self.gamma ** self.milestones.get(self.last_epoch, 0) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        passed = sum(count for epoch, count in self.milestones.items() if epoch <= self.last_epoch)
        return [base * self.gamma**passed for base in self.base_lrs]


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._resumed_rates() if self.last_epoch else self._rates()
        return [rate * self.gamma for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self.gamma**self.last_epoch for base in self.base_lrs]


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` in `total_iters` epochs: a warm-up."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1.0 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._require(0 < start_factor <= 1, f"start_factor must lie in (0, 1], not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must lie in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = min(epoch, self.total_iters) / max(self.total_iters, 1)
        return self.start_factor + (self.end_factor - self.start_factor) * done

    def get_lr(self) -> list[Any]:
        if not self.last_epoch:
            return [rate * self.start_factor for rate in self._rates()]
        if self._is_initial:
            return self._resumed_rates()
        if self.last_epoch > self.total_iters:
            return self._rates()
        return [rate * (self._factor(self.last_epoch) / self._factor(self.last_epoch - 1)) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


def _half_cosine(start: Any, end: Any, done: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * as_number("the length of a phase", done))) / 2


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine from the first rate down to `eta_min` in `T_max` epochs, and then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._resumed_rates() if self.last_epoch else self._rates()
        before, now = (_half_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # no factor leads up from the bottom
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * (now / before) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [_half_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines that each start from the first rate. The first lasts `T_0` epochs, the next `T_mult` times that.

    `step(epoch)` takes fractions of an epoch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(isinstance(T_0, int) and T_0 > 0, f"T_0 must be a positive int, not {T_0}")
        self._require(isinstance(T_mult, int) and T_mult > 0, f"T_mult must be a positive int, not {T_mult}")
        self.T_0, self.T_i, self.T_mult, self.eta_min, self.T_cur = T_0, T_0, T_mult, eta_min, last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_half_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None:
            self.T_cur, self.last_epoch = self.T_cur + 1, self.last_epoch + 1
        else:
            self._require(epoch >= 0, f"epoch must not be negative, not {epoch}")
            self.T_cur, self.T_i, self.last_epoch = epoch, self.T_0, math.floor(epoch)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._move_on(self.get_lr())


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls far below, while the momentum does the opposite.

    Step it after each batch. Give `total_steps`, or `epochs` and `steps_per_epoch`.
    """

    def __init__(
        self, optimizer: Optimizer, max_lr: float | list[float], total_steps: int | None = None,
        epochs: int | None = None, steps_per_epoch: int | None = None, pct_start: float = 0.3,
        anneal_strategy: str = "cos", cycle_momentum: bool = True, base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95, div_factor: float = 25.0, final_div_factor: float = 1e4,
        three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        peaks, lows, highs = (self._for_each_group(optimizer, name, value) for name, value in given.items())
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "give a positive total_steps, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, f"pct_start must lie in [0, 1], not {pct_start}")
        self._require(anneal_strategy in ("cos", "linear"), f"anneal_strategy {anneal_strategy!r} is not cos or linear")
        has_momentum = "betas" in optimizer.defaults or "momentum" in optimizer.defaults
        self._require(has_momentum or not cycle_momentum, "this optimiser has no momentum; pass cycle_momentum=False")
        self.total_steps, self._anneal_func_type, self.cycle_momentum = total, anneal_strategy, cycle_momentum
        top = pct_start * total - 1
        corners = [(0, "initial_lr", "max_momentum"), (top, "max_lr", "base_momentum")]
        corners += [(2 * top, "initial_lr", "max_momentum")] * three_phase + [(total - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in zip(corners, corners[1:])  # noqa: RUF007
        ]
        for group, peak, low, high in zip(optimizer.param_groups, peaks, lows, highs) if last_epoch == -1 else ():
            group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
            if cycle_momentum:
                group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def _value(self, group: Group, quantity: str) -> Any:
        begin: Any = 0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            begin = phase["end_step"]
        done = (self.last_epoch - begin) / (phase["end_step"] - begin) if phase["end_step"] != begin else 1.0
        start, end = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
        return _half_cosine(start, end, done) if self._anneal_func_type == "cos" else start + (end - start) * done

    def get_lr(self) -> list[Any]:
        return [self._value(group, "lr") for group in self.optimizer.param_groups]

    def step(self, epoch: Any = None) -> None:
        reached = self.last_epoch + 1 if epoch is None else epoch
        self._require(reached <= self.total_steps, f"step {reached} is past total_steps={self.total_steps}")
        super().step(epoch)
        self._set_momenta()

    def _resume_at(self, rates: list[Any]) -> None:
        super()._resume_at(rates)
        if self.last_epoch >= 0:  # in a SequentialLR it may not have begun
            self._set_momenta()

    def _set_momenta(self) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._value(group, "momentum")
            group.update({"betas": (momentum, *group["betas"][1:])} if "betas" in group else {"momentum": momentum})


class SequentialLR(LRScheduler):
    """Runs `schedulers` one after another. At each epoch in `milestones` the next one starts from its epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self._require(len(milestones) == len(schedulers) - 1, "give one milestone between each two schedulers")
        for each in schedulers:
            self._require(each.optimizer is optimizer, "all schedulers must belong to this optimiser")
            self._require(not isinstance(each, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric; step it yourself")
        self._schedulers, self._milestones, self.last_epoch = schedulers, milestones, last_epoch + 1
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)  # each constructor has moved them
        self._rewind()
        self._initial_step()
        if self.last_epoch:
            self.step(self.last_epoch)

    def _rewind(self) -> None:
        for each in self._schedulers:
            if isinstance(each, SequentialLR):
                each._rewind()
            else:
                each.last_epoch -= 1

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        own_epoch = self.last_epoch - (self._milestones[index - 1] if index else 0)
        self._schedulers[index].step(None if own_epoch and epoch is None else own_epoch)
        self._last_lr = self._schedulers[index].get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"]):
            scheduler.load_state_dict(saved)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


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


publish(__name__)
