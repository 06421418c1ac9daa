"""Plans for an optimiser's step on many parameters at once.

A small launch counts each parameter's step and works out the coefficients that follow from it. One more updates the
elements of all parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from numtensor.base.dtypes import dtype, float64
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.runtime import faults, memory
from numtensor.kernels.cuda.runtime.abi import TILE
from numtensor.kernels.cuda.runtime.program import bind, bits, for_each, table
from numtensor.kernels.cuda.update_trace import traced


def update(name: str, options: Sequence[str], param: Layout, used: Sequence[bool], step: Layout | None) -> Run:
    """run(rows, lr, weight_decay, *settings) adds 1 to each step and applies `scalar.updates`.

    A row is a parameter's number of elements, and the addresses of it, its gradient, three state tensors and its step.
    Parameters that can share a launch get the same `run`. They must not overlap.
    """
    return _update(name, tuple(options), param.dtype, tuple(map(int, used)), step.dtype.itemsize if step else 0)


@cache
def _update(name: str, options: tuple[str, ...], element: dtype, used: Ints, step_bytes: int) -> Run:
    coefficient_bytes = len(traced(name, options).coefficients) * element.itemsize
    prepare = "update.prepare", name, element.name, *options
    apply = "update.apply", name, element.name, *used, *options

    def run(rows: Sequence[Ints], *numbers: float) -> None:
        words: list[int] = []
        tiles = 0
        for row in rows:
            words += (tiles, *row)
            tiles += ceil_div(row[0], TILE)
        shared = table(*words), memory.allocate(len(rows) * coefficient_bytes), faults.record()
        faults.rely_on_record()
        for_each(prepare, len(rows), *shared, step_bytes)(*[bits(number, float64) for number in numbers])
        bind(apply, tiles, tiles, len(rows), *shared)()

    return run
