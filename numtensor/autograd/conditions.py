"""Conditions under which a backward pass reaches a node. `reaching.py` says what they are for."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Literal

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import peek

# True, or plain 0-d bool tensors of which one must hold. Joining two of those runs no op.
Condition = Literal[True] | tuple[Tensor, ...]
ALWAYS: Literal[True] = True
NEVER: Condition = ()


def either(*conditions: Condition) -> Condition:
    flags: dict[Tensor, None] = {}
    for each in conditions:
        if each is ALWAYS:
            return ALWAYS
        flags |= dict.fromkeys(each)
    return tuple(flags)


def narrowed(condition: Condition, flag: Tensor) -> Condition:
    """Holds if both do."""
    if condition is ALWAYS:
        return (flag,)
    return (as_flag(condition) & flag,) if condition else NEVER


def as_flag(condition: Condition) -> Tensor:
    """For one that depends on values."""
    assert condition is not ALWAYS
    return reduce(or_, condition)


def holds(condition: Condition) -> bool:
    """For the present values. No observer hears of the read."""
    with switched(level=None, observers=()):
        return condition is ALWAYS or any(peek(flag)[0].item() for flag in condition)
