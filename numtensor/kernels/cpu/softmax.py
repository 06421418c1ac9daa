"""Plans for softmax and log_softmax."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, program

BLOCK_BYTES, MOST_ROWS = 8192, 256


def softmax(out: Layout, source: Layout, logarithmic: bool) -> Run:
    """run(out, source) along the last dim, into a contiguous `out`."""
    if not out.numel:
        return program([])
    name = out.dtype.name
    length = out.shape[-1]
    rows = out.numel // length
    per_block = min(ceil_div(BLOCK_BYTES, length * out.dtype.itemsize), MOST_ROWS)
    stages, place, scratch = staging.contiguous([source], 2)
    exp, log = (cache.address("pointwise.loop", function, 1, name, name) for function in ("exp", "log"))
    kernel = cache.address("softmax.rows", name, int(logarithmic), MOST_ROWS)
    stage = Stage(kernel, [*place, exp, log, length, rows, per_block], ceil_div(rows, per_block), 8 * out.nbytes)
    return program([*stages, stage], scratch=scratch)
