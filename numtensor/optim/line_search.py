"""A search for a step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from numtensor.core.tensor import Tensor

DECREASE, CURVATURE = 1e-4, 0.9  # the shares of the first slope that the two conditions ask for
NARROWEST = 1e-9  # the least move of a parameter that is worth another trial
MARGIN = 0.1  # of a bracket: trials keep this far from its ends once they crowd there


class Trial(NamedTuple):
    """The objective at `length` times the direction. `slope` is its derivative along the direction."""

    length: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where the cubic through two trials is least in [low, high]; the middle if it has no minimum."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        near, far = (a, b) if a.length <= b.length else (b, a)
        best = far.length - (far.length - near.length) * (far.slope + root - bend) / (far.slope - near.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


def strong_wolfe(evaluate: Callable[[float], Trial], origin: Trial, length: float, reach: float, budget: int) -> Trial:
    """The best trial, after the one at `length` and at most `budget` more. `reach` is the direction's largest entry."""

    def decreases(trial: Trial) -> bool:  # false for NaN, so the search backs out of a region where the loss is none
        return trial.loss <= origin.loss + DECREASE * trial.length * origin.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -CURVATURE * origin.slope

    # Go further until a minimum lies between two trials.
    before, trial, spent = origin, evaluate(length), 0
    while spent < budget:
        if not decreases(trial) or (spent > 1 and trial.loss >= before.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        least = trial.length + 0.01 * (trial.length - before.length)
        before, trial = trial, evaluate(_cubic_minimum(before, trial, least, 10 * trial.length))
        spent += 1
    else:
        before = origin

    # Close in on it. `best` is the end of the bracket with the lower loss.
    best, other = (trial, before) if trial.loss < before.loss else (before, trial)
    was_crowded = False
    for _ in range(budget - spent):
        low, high = sorted((best.length, other.length))
        if (high - low) * reach < NARROWEST:
            break
        length, margin = _cubic_minimum(best, other, low, high), MARGIN * (high - low)
        crowded = min(high - length, length - low) < margin
        if crowded and (was_crowded or not low < length < high):
            length, crowded = high - margin if high - length < length - low else low + margin, False
        was_crowded, trial = crowded, evaluate(length)
        if not decreases(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best
