"""Plans for an optimiser's step on one parameter."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.dtypes import float64
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program
from numtensor.kernels.scalar.updates import SETTING_COUNT

BLOCK = 4096


def update(name: str, options: Sequence[str], param: Layout, used: Sequence[bool], step: Layout | None) -> Run:
    """run(param, grad, *state, step, lr, weight_decay, *settings) adds 1 to `step` and applies `scalar.updates`.

    The gradient and those of the three state tensors that are `used` have the dense layout `param`.
    """
    stages = [Stage(cache.address("update.count", step.dtype.name), ())] if step else []
    if param.numel:
        kernel = cache.address("update.loop", name, param.dtype.name, *map(int, used), *options)
        plan = (param.numel, BLOCK, step.dtype.itemsize if step else 0)
        stages.append(Stage(kernel, plan, ceil_div(param.numel, BLOCK), param.nbytes * (2 + 2 * sum(used))))
    return program(stages, dict.fromkeys(range(6, 8 + SETTING_COUNT), float64))
