"""Plans for reductions."""

from __future__ import annotations

import math
import struct

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout, collapse, contiguous
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import abi, cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program, wrapping
from numtensor.kernels.cpu.tiling import lanes_of
from numtensor.kernels.formats import ELEMENTWISE, FLOATS, require_kernel
from numtensor.kernels.host import host_cpu, host_has

BLOCK = 1 << 14  # elements
ENOUGH_BLOCKS = 32
MAX_SPLITS = 256
VECTOR_FOLDS_FROM = 1 << 13  # elements; a smaller float32 sum adds every one of them in float64
SHORT_ROW_BYTES = 1 << 10
STREAMS_FROM = 1 << 22  # bytes; less may sit in the L2 caches
FEW_ROWS = 8
FEW_ROWS_FROM = 1 << 16  # elements, from which their kernel is worth compiling
OUT, SOURCE, SCRATCH = range(3)


def _bits(number: dtypes.Number, floating: bool) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0] if floating else number)


def _streams(nbytes: int) -> int:
    """Pages to read side by side. Intel's prefetcher stops at each page's end, and four need AVX-512's registers."""
    is_intel = host_has("avx512f") and not host_cpu()[0].startswith("znver")
    return 4 if nbytes >= STREAMS_FROM and is_intel else 1


def _fold(kernel: str, op: str, source: Layout, *options: int) -> int:
    if op == "length":
        return cache.address("lengths.fold", kernel, source.dtype.name, *options)
    return cache.address(kernel, op, source.dtype.name, *options)


def _stages(op: str, out: Layout, source: Layout, dims: Ints, divisor: float | None, operand: int) -> list[Stage]:
    """One stage, or two with partial results in scratch memory when there are too few outputs to share out."""
    size, floating = source.dtype.itemsize, require_kernel(source.dtype, ELEMENTWISE).is_real_float
    kept_dims = [dim for dim in range(source.ndim) if dim not in dims]
    packed = dict(zip(kept_dims, source.resized(source.shape[dim] for dim in kept_dims).strides))
    *outer_kept, (kept, kept_step, target_step) = collapse(
        (source.shape[dim], source.strides[dim], packed[dim]) for dim in source.order if dim in packed
    ) or [(1, 0, 1)]
    *outer_reduced, (count, step) = collapse(
        (source.shape[dim], source.strides[dim]) for dim in source.order if dim in dims
    ) or [(1, 1)]

    rows = math.prod(dim[0] for dim in outer_reduced)
    on_vectors = floating and op in ("sum", "length", "amax", "amin") and source.numel >= VECTOR_FOLDS_FROM
    along_rows = step == 1 and (count >= (5 if on_vectors else 16) or kept == 1)
    tile = min(kept, abi.TILE_BYTES // 8, ceil_div(BLOCK, rows * count or 1) if along_rows else kept)
    chunk = BLOCK if along_rows else BLOCK // tile // 16 * 16
    chunks = ceil_div(count, chunk) or 1
    units = rows * chunks if count else 0
    tiles = math.prod(dim[0] for dim in outer_kept) * ceil_div(kept, tile)
    splits = 1
    if operand == SOURCE and tiles < ENOUGH_BLOCKS and source.numel >= 4 * BLOCK:
        splits = max(1, min(units, source.numel // (max(BLOCK, 128 * tile) * tiles), MAX_SPLITS // tiles))

    wide = source.dtype.accumulator
    stored = wide if splits > 1 else out.dtype
    ending = abi.STORE
    if divisor is not None and splits == 1:  # a divisor under 1 marks the second try of a mean, or an empty one
        ending = abi.DIVIDE_AND_REPORT if divisor >= 1 else abi.DIVIDE
    if step == 1 and kept_step == count and 2 <= count <= 4 and kept >= 256:
        fold = _fold("reduce.fold_short_rows", op, source, count)
    elif op == "prod" and along_rows and source.dtype in FLOATS and source.numel >= VECTOR_FOLDS_FROM:
        fold = cache.address("products.fold", source.dtype.name)
    else:
        fold = _fold("reduce.fold", op, source)
    careful_fold = fold
    if on_vectors and (along_rows or kept_step == 1):
        if along_rows and (count * size > SHORT_ROW_BYTES or tile <= 2):
            fold = _fold("folds.long_rows", op, source, _streams(source.nbytes))
        else:
            fold = _fold("folds.short_rows" if along_rows else "folds.columns", op, source)
        careful_fold = careful_fold if op == "sum" and source.dtype.has_wider_accumulator else fold
    low, high = dtypes.limits(source.dtype)
    plan = [
        fold, cache.address("reduce.finish", stored.name, ending),
        _bits({"prod": 1, "amax": low, "amin": high}.get(op, 0), floating), _bits(divisor or 0, True),
        SCRATCH if splits > 1 else OUT, operand, splits, out.numel * 8,
        tile, chunk, chunks, units, len(outer_kept), len(outer_reduced),
        kept, kept_step * size, target_step * stored.itemsize, count, step * size, careful_fold,
        *flat((n, start * size, to * stored.itemsize) for n, start, to in outer_kept),
        *flat((n, start * size) for n, start in outer_reduced),
    ]  # fmt: skip
    stages = [Stage(cache.address("reduce.driver"), plan, tiles * splits, source.nbytes)]
    if splits > 1:
        partials = contiguous((splits, out.numel), wide, "cpu")
        stages += _stages(op.removeprefix("shrunk_"), out, partials, (0,), divisor, SCRATCH)
    return stages


def _program(op: str, out: Layout, source: Layout, dims: Ints, divisor: float | None = None) -> Run:
    stages = _stages(op, out, source, dims, divisor, SOURCE) if out.numel else []
    return program(stages, scratch=8 * out.numel * stages[0].plan[6] if len(stages) > 1 else 0)


def _few_rows(out: Layout, source: Layout, dims: Ints) -> Stage | None:
    """A sum with many results of few terms each, where the general plan would spend its time on storing totals."""
    if source.dtype not in FLOATS or out.dtype is not source.dtype or source.numel < FEW_ROWS_FROM:
        return None
    summed = collapse((source.shape[dim], source.strides[dim]) for dim in source.order if dim in dims)
    kept = collapse((source.shape[dim], source.strides[dim]) for dim in range(source.ndim) if dim not in dims)
    if len(summed) != 1 or summed[0][0] > FEW_ROWS or len(kept) not in (1, 2) or kept[-1][1] != 1:
        return None
    (count, step), size = summed[0], source.dtype.itemsize
    per_block = BLOCK // FEW_ROWS
    plan = [out.numel, per_block, count, kept[-1][0], kept[0][1] * size, step * size]
    kernel = cache.address("few_rows.sums", source.dtype.name, lanes_of(source.dtype))
    return Stage(kernel, plan, ceil_div(out.numel, per_block), source.nbytes)


def reduce(op: str, out: Layout, source: Layout, dims: Ints) -> Run:
    """run(out, source) for sum, mean, prod, amax, amin and length, which is the 2-norm. `out` is contiguous."""
    if op == "sum" and (stage := _few_rows(out, source, dims)):
        return program([stage])
    if op != "mean":
        return _program(op, out, source, dims)
    count = math.prod(source.shape[dim] for dim in dims)
    run = _program("sum", out, source, dims, count)
    if source.dtype.has_wider_accumulator:
        return run

    def run_without_overflow(target: int, values: int) -> None:
        if run(target, values):
            _program("shrunk_sum", out, source, dims, count * 2.0**-64)(target, values)

    return wrapping(run, run_without_overflow)
