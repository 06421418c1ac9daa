"""Plans for Fourier transforms. cuFFT computes them, on arrays that are packed with the transformed dims innermost."""

from __future__ import annotations

import math

from numtensor.base.layout import Ints, Layout, ordered
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.pointwise import pointwise
from numtensor.kernels.cuda.runtime import cufft, memory
from numtensor.kernels.cuda.runtime.program import nothing
from numtensor.kernels.planning.fourier import Transform


def _packed(like: Layout, dims: Ints) -> Layout:
    order = (*(dim for dim in range(like.ndim) if dim not in dims), *dims)
    return ordered(like.shape, order, like.dtype, like.device)


def _make_hermitian(bins: Layout, length: int) -> Run:
    """run(bins) zeroes the imaginary parts of the bins that are their own mirror images, which the CPU ignores."""
    count = length // 2 + 1
    floats = bins.resized((), bins.dtype.to_real())
    fill = copy(floats.restrided((bins.numel // count, 2 - length % 2), (2 * count, 2 * (count - 1))), None)
    return lambda address: fill(address + floats.dtype.itemsize, 0.0)


def _finish(out: Layout, result: Layout, scale: float) -> Run:
    """run(out, result) scales, and moves the elements to their places."""
    if scale == 1:
        return copy(out, result)
    real = out.dtype.to_real()
    multiply = pointwise("mul", out.in_parts(real), [result.in_parts(real), real])
    return lambda target, address: multiply(target, address, scale)


def _one_pass(out: Layout, source: Layout, transform: Transform) -> Run:
    kind, dims, scale = transform
    lengths = tuple((out if kind == "irfft" else source).shape[dim] for dim in dims)
    number = out.numel // math.prod(out.shape[dim] for dim in dims)
    batch = cufft.Batch(kind, lengths, number, out.dtype.to_complex())
    operand = _packed(source if kind == "rfft" else source.dense(batch.spectrum), dims)
    result = _packed(out, dims)
    pack = copy(operand, source) if operand.dtype is source.dtype else pointwise("cast", operand, [source])
    prepare = _make_hermitian(operand, lengths[-1]) if kind == "irfft" else nothing
    finish = _finish(out, result, scale)
    # cuFFT overwrites the source of an "irfft", so that is always a copy.
    reads_in_place = kind != "irfft" and operand.dtype is source.dtype and source.has_strides(operand.strides)
    writes_in_place = out.has_strides(result.strides)

    def run(target: int, address: int) -> None:
        if not reads_in_place or address % batch.spectrum.itemsize:
            packed = memory.allocate(operand.nbytes)
            pack(packed.address, address)
            prepare(packed.address)
            address = packed.address
        if writes_in_place:
            cufft.execute(batch, target, address)
            if scale != 1:
                finish(target, target)
        else:
            scratch = memory.allocate(result.nbytes)
            cufft.execute(batch, scratch.address, address)
            finish(target, scratch.address)

    return run


def _passes(whole: Transform) -> list[Transform]:
    """An "irfft" ends with a pass over one dim, since only there is it simple to make any source Hermitian."""
    if whole.kind != "irfft":
        return whole.passes(cufft.MOST_DIMS)
    first = Transform("ifft", whole.dims[:-1], 1.0).passes(cufft.MOST_DIMS) if whole.dims[:-1] else []
    return [*first, whole._replace(dims=whole.dims[-1:])]


def transform(out: Layout, source: Layout, whole: Transform) -> Run:
    """run(out, source), into a contiguous `out`. The source is left as it is."""
    if not out.numel:
        return nothing
    passes = _passes(whole)
    between = [_packed(source if whole.kind == "irfft" else out, each.dims) for each in passes[:-1]]
    *first, last = map(_one_pass, [*between, out], [source, *between], passes)

    def run(target: int, address: int) -> None:
        held = []
        for one_pass, layout in zip(first, between):
            held.append(memory.allocate(layout.nbytes))
            one_pass(held[-1].address, address)
            address = held[-1].address
            del held[:-1]
        last(target, address)

    return run
