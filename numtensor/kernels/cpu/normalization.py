"""Plans for standardisation."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.dtypes import float64
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import abi, cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

BLOCK = 4096  # elements


def over_sets(name: str, tensors: Sequence[Layout], takes_eps: bool, sets: Ints, centres: bool) -> Run:
    """run(out, *tensors[, eps]) applies `native.normalization.<name>` to the shape `sets`, into a contiguous `out`."""
    (lead, outer, count, inner), first = sets, tensors[0]
    scalars = {len(tensors) + 1: float64} if takes_eps else {}
    per_block = ceil_div(BLOCK, outer * inner or 1)
    stages, places, scratch = staging.contiguous(tensors, len(tensors) + takes_eps + 1)
    plan = [lead * count, per_block, outer, count, inner, int(centres), *places]
    blocks = lead * ceil_div(count, abi.NORM_COLUMNS) if inner == 1 else ceil_div(lead * count, per_block)
    kernel = cache.address(f"normalization.{name}{'_of_columns' * (inner == 1)}", first.dtype.name)
    stages.append(Stage(kernel, plan, blocks, 3 * first.nbytes))
    return program(stages, scalars, scratch)
