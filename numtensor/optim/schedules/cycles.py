"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from numtensor.operations.arguments.scalars import as_number
from numtensor.optim.optimizer import Group, Optimizer
from numtensor.optim.schedules.base import LRScheduler, half_cosine, set_rate
from numtensor.optim.schedules.functions import saved_attributes


def _require_momentum(scheduler: LRScheduler) -> None:
    defaults = scheduler.optimizer.defaults
    has_momentum = "betas" in defaults or "momentum" in defaults
    scheduler._require(has_momentum, "this optimiser has no momentum; pass cycle_momentum=False")


def _set_momentum(group: Group, momentum: Any) -> None:
    group.update({"betas": (momentum, *group["betas"][1:])} if "betas" in group else {"momentum": momentum})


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
        return [half_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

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
        if cycle_momentum:
            _require_momentum(self)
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
        return half_cosine(start, end, done) if self._anneal_func_type == "cos" else start + (end - start) * done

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
            _set_momentum(group, self._value(group, "momentum"))


class CyclicLR(LRScheduler):
    """Goes up and down between `base_lr` and `max_lr` in straight lines, while the momentum does the opposite.

    Step it after each batch. The height stays in mode "triangular", halves with each cycle in "triangular2", and
    shrinks by `gamma` with each step in "exp_range". Or `scale_fn` scales it, given the number of the cycle or, with
    `scale_mode="iterations"`, of the step.
    """

    def __init__(
        self, optimizer: Optimizer, base_lr: float | list[float], max_lr: float | list[float], step_size_up: int = 2000,
        step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8, max_momentum: float | list[float] = 0.9, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        floors = self._for_each_group(optimizer, "base_lr", base_lr)
        self.max_lrs = self._for_each_group(optimizer, "max_lr", max_lr)
        down = step_size_up if step_size_down is None else step_size_down
        self._require(step_size_up > 0, f"step_size_up must be positive, not {step_size_up}")
        self._require(down >= 0, f"step_size_down must not be negative, not {down}")
        self._require(scale_mode in ("cycle", "iterations"), f"scale_mode {scale_mode!r} is not cycle or iterations")
        if scale_fn is None:
            is_known = mode in ("triangular", "triangular2", "exp_range")
            self._require(is_known, f"mode {mode!r} is not triangular, triangular2 or exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.total_size = as_number("step_size_up + step_size_down", step_size_up + down) * 1.0
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            _require_momentum(self)
            self.use_beta1 = "betas" in optimizer.defaults
            self.base_momentums = self._for_each_group(optimizer, "base_momentum", base_momentum)
            self.max_momentums = self._for_each_group(optimizer, "max_momentum", max_momentum)
        for index, group in enumerate(optimizer.param_groups) if last_epoch == -1 else ():
            set_rate(group, floors[index])
            if cycle_momentum:
                group.update(max_momentum=self.max_momentums[index], base_momentum=self.base_momentums[index])
        super().__init__(optimizer, last_epoch)
        self.base_lrs = floors  # an earlier scheduler may have left another "initial_lr"
        self._set_rates(self.get_lr())

    def scale_fn(self, x: float) -> float:
        """The share of the full height, for this cycle or step."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self.gamma**x
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def _height(self) -> float:
        finished, position = divmod(self.last_epoch, self.total_size)
        done, top = position / self.total_size, self.step_ratio
        height = done / top if done <= top else (1 - done) / (1 - top)
        return height * self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)

    def get_lr(self) -> list[Any]:
        height = self._height()
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def _move_on(self, rates: Iterable[Any]) -> None:
        super()._move_on(rates)
        self._set_momenta()

    def _resume_at(self, rates: list[Any]) -> None:
        super()._resume_at(rates)
        if self.last_epoch >= 0:  # in a SequentialLR it may not have begun
            self._set_momenta()

    def _set_momenta(self) -> None:
        if self.cycle_momentum:
            height = self._height()
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                _set_momentum(group, high - (high - low) * height)

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's state, without `scale_fn`. For a callable object, its attributes are saved."""
        return super().state_dict() | {"_scale_fn_custom": saved_attributes(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if attributes := state_dict["_scale_fn_custom"]:
            self._require(self._scale_fn_custom is not None, "this state has that of a scale_fn; pass the same one")
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
