"""Plans for Fourier transforms. DUCC computes them, in blocks that our threads share.

Where the blocks are cut depends on the layouts alone, so the result has the same bits on any number of threads.
"""

from __future__ import annotations

import math

from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache, capacity, ducc
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program, wrapping
from numtensor.kernels.planning.fourier import Transform

OUT, SOURCE, SCRATCH = range(3)  # among a program's arguments
BLOCK_BYTES = 1 << 16  # of results. A call of DUCC costs as much as transforming 1 KiB.
LANES = 16  # DUCC transforms up to this many lines at once, each in a lane of its vectors
VECTOR_BYTES = 32  # DUCC's widest
LONG_LINE_BYTES = 1 << 12  # a block of such lines fills one vector. More would leave the cache, and threads idle.
CACHED_BYTES = 1 << 19  # a transform over several dims of this size stays in the cache from one dim to the next
SHARED_CACHE_BYTES = 1 << 22  # up to this size, the memory of a result is likely to be in the last level of cache
FEWEST_LARGE_BLOCKS = 8  # or threads would wait for the last one
BUFFERS_PER_LINE = 4  # DUCC's tables and buffers take at least this many times a line's bytes
WORK_PER_BYTE = 8


def _bytes_of_one(out: Layout, transform: Transform) -> int:
    return math.prod(out.shape[dim] for dim in transform.dims) * out.dtype.itemsize


def _transforms_per_block(out: Layout, source: Layout, transform: Transform) -> int:
    nbytes = _bytes_of_one(out, transform)
    if len(transform.dims) > 1:
        # The odd last lines of half spectra share a vector, so blocks are as large as the cache and the threads allow.
        is_plentiful = out.nbytes >= FEWEST_LARGE_BLOCKS * 4 * BLOCK_BYTES
        return ceil_div((4 if is_plentiful else 2) * BLOCK_BYTES, nbytes)
    (dim,) = transform.dims
    if nbytes >= LONG_LINE_BYTES and out.strides[dim] == source.strides[dim] == 1:
        lanes = VECTOR_BYTES // out.dtype.to_real().itemsize
        return lanes if lanes * nbytes <= CACHED_BYTES else 1
    return ceil_div(BLOCK_BYTES, nbytes * LANES) * LANES


def _bytes_to_prefetch(block: Layout, out: Layout) -> int:
    """All of a block that has no gaps and fits the cache, unless the whole result is small enough to be there."""
    pays = block.span == block.numel and block.nbytes <= CACHED_BYTES and out.nbytes > CACHED_BYTES // 2
    return block.nbytes if pays else 0


def _stage(transform: Transform, out: Layout, source: Layout, out_place: int, source_place: int) -> Stage:
    """A block takes whole inner batch dims, and a chunk of the next. The dims outside that are loops over blocks."""
    others = [dim for dim in range(out.ndim) if dim not in transform.dims]
    outer = collapse((out.shape[dim], source.strides[dim], out.strides[dim]) for dim in others)
    inner: list[tuple[int, ...]] = []
    room = _transforms_per_block(out, source, transform)
    shortfall = 0
    while outer and room > 1:
        size, source_stride, out_stride = outer.pop()
        inner.insert(0, (min(size, room), source_stride, out_stride))
        if size > room:
            outer.append((ceil_div(size, room), room * source_stride, room * out_stride))
            shortfall = -size % room
        room //= size

    def block_of(layout: Layout, column: int) -> Layout:
        shape = [each[0] for each in inner] + [layout.shape[dim] for dim in transform.dims]
        strides = [each[column] for each in inner] + [layout.strides[dim] for dim in transform.dims]
        return layout.restrided(shape, strides)

    arrays = block_of(source, 1), block_of(out, 2)
    rank = len(inner) + len(transform.dims)
    loops = [(count, a * source.dtype.itemsize, b * out.dtype.itemsize) for count, a, b in reversed(outer)]
    plan = [ducc.execute(), source_place, out_place, rank, len(transform.dims), len(loops), shortfall]
    is_near = len(transform.dims) > 1 and out.nbytes <= SHARED_CACHE_BYTES
    plan += [0 if is_near else _bytes_to_prefetch(block, out) for block in arrays]
    plan += ducc.options(transform, source.dtype, out.dtype)
    plan += range(len(inner), rank)
    plan += flat(ducc.array(block.shape, block.strides, block.dtype) for block in arrays)
    plan += flat(loops)
    blocks = math.prod(loop[0] for loop in loops)
    return Stage(cache.address("fourier.blocks"), plan, blocks, WORK_PER_BYTE * out.nbytes)


def transform(out: Layout, source: Layout, whole: Transform) -> Run:
    """run(out, source), into a contiguous `out`. The source is left as it is."""
    if not out.numel:
        return program([])
    capacity.require(out.nbytes + BUFFERS_PER_LINE * max(out.shape[dim] for dim in whole.dims) * out.dtype.itemsize)
    # Large transforms go dim by dim, so that the lines along each dim are shared among the threads.
    passes = [whole] if _bytes_of_one(out, whole) <= CACHED_BYTES else whole.passes(1)
    between = (source.resized(source.shape), SCRATCH) if whole.kind == "irfft" else (out, OUT)
    stops = [(source, SOURCE), *[between] * (len(passes) - 1), (out, OUT)]
    stages = [
        _stage(each, after, before, after_place, before_place)
        for each, (before, before_place), (after, after_place) in zip(passes, stops, stops[1:])
    ]
    launch = program(stages, scratch=sum(layout.nbytes for layout, place in set(stops) if place == SCRATCH))

    def run(target: int, address: int) -> None:
        if status := launch(target, address):
            raise RuntimeError(f"the FFT library failed with status {status}; try pip install '{ducc.REQUIREMENT}'")

    return wrapping(launch, run)
