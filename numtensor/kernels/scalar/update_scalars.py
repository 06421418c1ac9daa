"""The 0-d state that some optimisers keep for each parameter, besides its count of steps.

Like `updates`, each formula is written once: it runs on floats, on tensors, and traced into the GPU's kernel. All is in
float64. From the old state and the group's settings, it gives the new state and the settings for `updates`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Values = Sequence[Any]


class Address(int):
    """Where a hyperparameter lies as a float64 on the GPU, for a kernel to read."""


class Arithmetic(NamedTuple):
    as_stored: Callable[[Any], Any]  # rounds to the state's dtype
    at_least: Callable[[Any, float], Any]


class Scalars(NamedTuple):
    names: tuple[str, ...]
    advance: Callable[[Values, Any, Any, Values, Arithmetic], tuple[Values, Values]]


def _nadam(old: Values, step: Any, lr: Any, settings: Values, on: Arithmetic) -> tuple[Values, Values]:
    beta1, beta2, eps, decay, _ = settings
    momentum = beta1 * (1.0 - 0.5 * 0.96 ** (step * decay))
    next_momentum = beta1 * (1.0 - 0.5 * 0.96 ** ((step + 1.0) * decay))
    product = on.as_stored(old[0] * on.as_stored(momentum))
    weights = (1.0 - momentum) / (1.0 - product), next_momentum / (1.0 - product * next_momentum)
    return [product], [beta1, beta2, eps, *weights]


def _asgd(old: Values, step: Any, lr: Any, settings: Values, on: Arithmetic) -> tuple[Values, Values]:
    """The state is for the next step: its rate, and its weight in the mean."""
    decay, power, start, _, _ = settings
    new = lr / (1.0 + decay * lr * step) ** power, 1.0 / on.at_least(step - start, 1.0)
    return new, [decay, *old, 0.0, 0.0]


BY_FORMULA = {"nadam": Scalars(("mu_product",), _nadam), "asgd": Scalars(("eta", "mu"), _asgd)}


def names_of(formula: str) -> tuple[str, ...]:
    return BY_FORMULA[formula].names if formula in BY_FORMULA else ()
