"""Plans for the gradients of `prod` and `cumprod`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

BLOCK = 4096  # elements of rows
COLUMNS = 512  # as many float64s as the kernels' `STATE_BYTES` hold


def backward(name: str, out: Layout, operands: Sequence[Layout], dim: int) -> Run:
    """run(out, g, x) for "prod" and run(out, g, x, result) for "cumprod", into a contiguous `out`."""
    if not out.numel:
        return program([])
    outer, count, inner = math.prod(out.shape[:dim]), out.shape[dim], math.prod(out.shape[dim + 1 :])
    tiles = ceil_div(inner, COLUMNS)
    tile = ceil_div(BLOCK, count) if inner == 1 else ceil_div(inner, tiles)
    blocks = ceil_div(outer, tile) if inner == 1 else outer * tiles
    stages, places, scratch = staging.contiguous(operands, len(operands) + 1)
    kernel = cache.address(f"products.{name}_backward", out.dtype.name)
    stages.append(Stage(kernel, [outer, count, inner, tile, tiles, *places], blocks, 4 * out.nbytes))
    return program(stages, scratch=scratch)
