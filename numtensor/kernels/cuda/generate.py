"""Plans for kernels with no tensor operand."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.runtime.program import for_each


def iota(out: Layout) -> Run:
    """run(out): 0, 1, 2, ... in int64."""
    return for_each(("generate.iota",), out.numel)


def random(distribution: str, out: Layout, low: int, high: int) -> Run:
    """run(out, key, position) for "uniform", "normal", or "integers" from `low` up to `high`."""
    choices = (high - low + 2**63) % 2**64 - 2**63
    return for_each(("generate.random", distribution, out.dtype.name), out.numel, low, choices)
