"""Plans for matrix products: cuBLAS for floats, and a tiled kernel for integers and for the simulator."""

from __future__ import annotations

import math

from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime import blas, memory
from numtensor.kernels.cuda.runtime.abi import PATCH, SIDE
from numtensor.kernels.cuda.runtime.program import bind, divisor, nothing, walk

INT_LIMIT = 1 << 31  # of cuBLAS's sizes


def _batch(out: Layout, a: Layout, b: Layout) -> list[Ints]:
    """The leading dims, as (size, stride in a, stride in b)."""
    return collapse(zip(out.shape[:-2], a.broadcast_strides(a.shape), b.broadcast_strides(b.shape)))


def _leading(matrix: Layout) -> tuple[bool, int] | None:
    """Whether a matrix is stored by columns, and the distance between its lines. None if cuBLAS cannot read it."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    for flipped, lines, apart, length, step in (
        (False, rows, down, columns, across),
        (True, columns, across, rows, down),
    ):
        if (step == 1 or length == 1) and (lines == 1 or length <= apart < INT_LIMIT):
            return flipped, length if lines == 1 else apart
    return None


def _after_packing(out: Layout, a: Layout, b: Layout, left: bool, shape: Ints) -> Run:
    """Copies one operand, broadcast to `shape`, into contiguous memory first."""
    packed = a.resized(shape)
    pack = copy(packed, a if left else b)
    multiply = matmul(out, packed, b) if left else matmul(out, a, packed)

    def run(target: int, first: int, second: int) -> None:
        scratch = memory.allocate(packed.nbytes)
        pack(scratch.address, first if left else second)
        multiply(target, *((scratch.address, second) if left else (first, scratch.address)))

    return run


def _with_blas(gemm: Run, out: Layout, a: Layout, b: Layout) -> Run:
    form_a = _leading(a)
    form_b = _leading(b)
    batch = _batch(out, a, b)
    if form_a is None or form_b is None:
        return _after_packing(out, a, b, form_a is None, (a if form_a is None else b).shape)
    if len(batch) > 1:  # cuBLAS has one stride between matrices
        left = len(collapse(dim[:2] for dim in batch)) > 1
        return _after_packing(out, a, b, left, out.shape[:-2] + (a if left else b).shape[-2:])
    (count, a_stride, b_stride), (m, k), n = batch[0] if batch else (1, 0, 0), a.shape[-2:], b.shape[-1]
    (flip_a, lda), (flip_b, ldb) = form_a, form_b
    # Read by columns, a matrix is its transpose, and the transpose of a b is that of b times that of a.
    return lambda target, first, second: gemm(
        int(flip_b), int(flip_a), n, m, k, second, ldb, b_stride, first, lda, a_stride, target, n, m * n, count
    )


def matmul(out: Layout, a: Layout, b: Layout) -> Run:
    """run(out, a, b): (..., m, k) times (..., k, n) into a contiguous `out`. Batch dims of size 1 broadcast."""
    if not out.numel:
        return nothing
    (m, k), n, count = a.shape[-2:], b.shape[-1], math.prod(out.shape[:-2])
    if k and max(m, n, k, count) < INT_LIMIT and (gemm := blas.gemm(out.dtype)):
        return _with_blas(gemm, out, a, b)
    down, across = ceil_div(m, SIDE * PATCH), ceil_div(n, SIDE * PATCH)
    return bind(
        ("matmul.tiled", out.dtype.name), count * down * across, count * down * across, *divisor(across),
        *divisor(down), walk(_batch(out, a, b), 2), m, n, k, *a.strides[-2:], *b.strides[-2:],
    )  # fmt: skip
