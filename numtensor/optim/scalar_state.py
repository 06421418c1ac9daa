"""Runs the formulas of `kernels.scalar.update_scalars` on one parameter's state."""

from __future__ import annotations

import ctypes
from typing import Any

from numtensor.base import dtypes
from numtensor.core.tensor import Tensor
from numtensor.history.mutation import STEP, write
from numtensor.kernels.scalar.update_scalars import BY_FORMULA, Arithmetic, Values
from numtensor.primitives.copies import cast, clone

_IN_FLOAT32 = Arithmetic(lambda x: ctypes.c_float(x).value, max)
_IN_FLOAT64 = Arithmetic(float, max)


def advance_as_floats(formula: str, own: dict[str, Any], step: float, lr: float, settings: Values) -> Values:
    """Updates the state, and returns the parameter's settings for this step."""
    names, advance = BY_FORMULA[formula]
    tensors = [own[name] for name in names]
    old = [each.item() for each in tensors]
    on = _IN_FLOAT32 if tensors[0]._layout.dtype is dtypes.float32 else _IN_FLOAT64
    new, settings = advance(old, step, lr, settings, on)
    for tensor, before, after in zip(tensors, old, new):
        if after != before:  # a write costs more than a small step, and ASGD's `mu` stays 1 until `t0`
            tensor.fill_(after)
    return settings


def advance_with_ops(formula: str, own: dict[str, Any], step: Tensor, lr: Any, settings: Values) -> Values:
    """The same, with the same bits, and without reading a value."""
    names, advance = BY_FORMULA[formula]
    stored = own[names[0]].dtype
    on = Arithmetic(lambda x: cast(cast(x, stored), dtypes.float64), Tensor.clamp_min)
    new, settings = advance([cast(clone(own[name]), dtypes.float64) for name in names], step, lr, settings, on)
    for name, value in zip(names, new):
        write(STEP, own[name], value)
    return settings
