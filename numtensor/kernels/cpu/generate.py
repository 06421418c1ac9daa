"""Plans for kernels with no tensor operand."""

from __future__ import annotations

from numtensor.base.dtypes import int64
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

BLOCK = 4096  # elements


def iota(out: Layout) -> Run:
    """run(out): 0, 1, 2, ... in int64."""
    return program([Stage(cache.address("generate.iota"), (out.numel, BLOCK), ceil_div(out.numel, BLOCK), out.nbytes)])


def random(distribution: str, out: Layout, low: int, high: int) -> Run:
    """run(out, key, position) for "uniform", "normal", or "integers" from `low` up to `high`."""
    kernel = cache.address("generate.random", distribution, out.dtype.name)
    choices = (high - low + 2**63) % 2**64 - 2**63
    stage = Stage(kernel, (out.numel, BLOCK, low, choices), ceil_div(out.numel, BLOCK), 16 * out.numel)
    return program([stage], {1: int64, 2: int64})
