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
from numtensor.kernels.scalar.update_scalars import Address


def update(name: str, options: Sequence[str], param: Layout, used: Sequence[bool], step: Layout | None) -> Run:
    """run(rows, lr, weight_decay, *settings) adds 1 to each step and applies `scalar.updates`.

    A row is a parameter's number of elements, and the addresses of it, its gradient, three state tensors, its step
    and its state of `scalar.update_scalars`. A number may be the `Address` of a float64.
    Parameters that can share a launch get the same `run`. They must not overlap.
    """
    return _update(name, tuple(options), param.dtype, tuple(map(int, used)), step.dtype.itemsize if step else 0)


@cache
def _update(name: str, options: tuple[str, ...], element: dtype, used: Ints, step_bytes: int) -> Run:
    coefficient_bytes = len(traced(name, options).coefficients) * element.compute.itemsize
    prepare = "update.prepare", name, element.compute.name, *options
    apply = "update.apply", name, element.name, *used, *options

    def run(rows: Sequence[Ints], *numbers: float | Address) -> None:
        words: list[int] = []
        tiles = 0
        for row in rows:
            words += (tiles, *row)
            tiles += ceil_div(row[0], TILE)
        shared = table(*words), memory.allocate(len(rows) * coefficient_bytes), faults.record()
        faults.rely_on_record()
        addressed = sum(1 << k for k, each in enumerate(numbers) if isinstance(each, Address))
        given = [each if isinstance(each, Address) else bits(each, float64) for each in numbers]
        for_each(prepare, len(rows), *shared, step_bytes, addressed)(*given)
        bind(apply, tiles, tiles, len(rows), *shared)()

    return run
