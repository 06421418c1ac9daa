"""Schedules that follow a user's function of the epoch."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.optim.optimizer import Optimizer
from numtensor.optim.schedules.base import LRScheduler


def saved_attributes(function: Any) -> dict[str, Any] | None:
    """What a `state_dict` keeps of a user's function: nothing, or the attributes of a callable object."""
    if function is None or isinstance(function, (types.FunctionType, types.MethodType)):
        return None
    return dict(getattr(function, "__dict__", {}))


class _ByFunctions(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.lr_lambdas = self._for_each_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's state, without the functions. For a callable object, its attributes are saved."""
        return super().state_dict() | {"lr_lambdas": list(map(saved_attributes, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class LambdaLR(_ByFunctions):
    """The first rate times `lr_lambda(epoch)`. A list gives each group a function of its own."""

    def get_lr(self) -> list[Any]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunctions):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch. A list gives each group a function of its own."""

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._resumed_rates(self._products) if self.last_epoch else self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas)]

    def _products(self) -> list[Any]:
        epochs = range(1, self.last_epoch + 1)
        return [math.prod(map(factor, epochs), start=base) for base, factor in zip(self.base_lrs, self.lr_lambdas)]
