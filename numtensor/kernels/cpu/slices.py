"""Stages for a gather or a scatter whose index names whole slices, as in `x[rows]`, `embedding` and `index_add`."""

from __future__ import annotations

from typing import NamedTuple

from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div

LEAST_SLICE_BYTES = 16
LEAST_BYTES = 1 << 16  # a smaller job is not worth compiling these kernels for
BLOCK_BYTES = 1 << 15
BYTES_PER_SCAN = 128  # moving so much of a slice costs far more than looking at its index
MOST_SCANS = 16


class Slices(NamedTuple):
    """`samples` times `length` slices of `nbytes`. Strides are in bytes, for the result, the source and the index."""

    samples: int
    length: int
    nbytes: int
    strides: Ints  # along the indexed dim
    sample_strides: Ints

    def _stage(self, kernel: int, limit: int, share: int, shares: int) -> Stage:
        plan = [self.length, limit, self.nbytes, share, shares, *self.strides, *self.sample_strides]
        return Stage(kernel, plan, self.samples * shares, 2 * self.samples * self.length * self.nbytes)

    def taking(self, limit: int) -> Stage:
        """Its arguments are (out, source, index), and `limit` is the source's number of slices."""
        share = ceil_div(BLOCK_BYTES, self.nbytes)
        return self._stage(cache.address("indexing.take_slices"), limit, share, ceil_div(self.length, share))

    def putting(self, op: str, out: Layout, limit: int) -> Stage:
        """Its arguments are (out, base, index, source), and `limit` is the result's number of slices.

        Threads share out the result, so that none meets another. Each then has to look at every index.
        """
        wanted = min(self.nbytes // BYTES_PER_SCAN + 1, MOST_SCANS, ceil_div(MOST_SCANS, self.samples))
        share = max(ceil_div(limit, wanted), 1)
        kernel = cache.address("indexing.put_slices", op, out.dtype.name)
        return self._stage(kernel, limit, share, max(ceil_div(limit, share), 1))


def as_slices(out: Layout, source: Layout, index: Layout, dim: int) -> Slices | None:
    """If the index is constant over the dims after `dim`, and those are dense in the other two operands."""
    size = out.dtype.itemsize
    strides = zip(out.strides, source.strides, index.strides)
    dims = [(length, to * size, step * size, 8 * along) for length, (to, step, along) in zip(index.shape, strides)]
    outer, inner = collapse(dims[:dim]) or [(1, 0, 0, 0)], collapse(dims[dim + 1 :])
    if index.numel * size < LEAST_BYTES or len(outer) > 1 or len(inner) != 1:
        return None
    width, *steps = inner[0]
    if steps != [size, size, 0] or width * size < LEAST_SLICE_BYTES:
        return None
    return Slices(outer[0][0], index.shape[dim], width * size, dims[dim][1:], outer[0][1:])
