"""Plans for matrix products."""

from __future__ import annotations

from numtensor.kernels.cpu import cache
from numtensor.kernels.cpu.program import Run, Stage, flat, program
from numtensor.layout import Layout, collapse


def matmul(out: Layout, a: Layout, b: Layout) -> Run:
    """run(out, a, b): (..., m, k) times (..., k, n) into a contiguous `out`. Batch dims of size 1 broadcast."""
    if not out.numel:
        return program([])
    size, (k, n) = out.dtype.itemsize, b.shape[-2:]
    a_strides, b_strides = a.broadcast_strides(a.shape), b.broadcast_strides(b.shape)
    rows = collapse(zip(out.shape[:-1], a_strides[:-1], (*b_strides[:-2], 0)))
    plan = [n, k, a_strides[-1], *b_strides[-2:], len(rows), *flat(reversed(rows))]
    return program([Stage(cache.address("matmul.plain", out.dtype.name), plan, out.numel // n, out.nbytes * k // size)])
