"""Plans for matrix products: cuBLAS, and a tiled kernel for integers and for the simulator."""

from __future__ import annotations

import math

from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.pointwise import pointwise
from numtensor.kernels.cuda.runtime import blas, memory
from numtensor.kernels.cuda.runtime.abi import PATCH, SIDE
from numtensor.kernels.cuda.runtime.program import bind, divisor, nothing, walk
from numtensor.kernels.cuda.widening import in_float32

INT_LIMIT = 1 << 31  # of cuBLAS's sizes
Flags = tuple[bool, bool]  # one for each operand


def _batch(out: Layout, a: Layout, b: Layout) -> list[Ints]:
    """The leading dims, as (size, stride in a, stride in b)."""
    return collapse(zip(out.shape[:-2], a.broadcast_strides(a.shape), b.broadcast_strides(b.shape)))


def _form(matrix: Layout, conjugated: bool) -> tuple[blas.Operation, int] | None:
    """How cuBLAS gets a matrix's transpose from its memory, and the distance between its lines. None if it cannot."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    forms = [(blas.Operation.ADJOINT if conjugated else blas.Operation.TRANSPOSE, columns, across, rows, down)]
    if not conjugated:  # cuBLAS conjugates only what it transposes
        forms.insert(0, (blas.Operation.NONE, rows, down, columns, across))
    for operation, lines, apart, length, step in forms:
        if (step == 1 or length == 1) and (lines == 1 or length <= apart < INT_LIMIT):
            return operation, length if lines == 1 else apart
    return None


def _after_packing(out: Layout, a: Layout, b: Layout, conjugated: Flags, left: bool, shape: Ints = ()) -> Run:
    """Copies one operand into contiguous memory first: conjugated if it is read so, and broadcast to any `shape`."""
    source = a if left else b
    packed = a.resized(shape or source.shape)
    pack = pointwise("complex_conj", packed, [source]) if conjugated[0 if left else 1] else copy(packed, source)
    if left:
        multiply = matmul(out, packed, b, (False, conjugated[1]))
    else:
        multiply = matmul(out, a, packed, (conjugated[0], False))

    def run(target: int, first: int, second: int) -> None:
        scratch = memory.allocate(packed.nbytes)
        pack(scratch.address, first if left else second)
        multiply(target, *((scratch.address, second) if left else (first, scratch.address)))

    return run


def _with_blas(gemm: Run, out: Layout, a: Layout, b: Layout, conjugated: Flags) -> Run:
    form_a = _form(a, conjugated[0])
    form_b = _form(b, conjugated[1])
    batch = _batch(out, a, b)
    if form_a is None or form_b is None:
        return _after_packing(out, a, b, conjugated, form_a is None)
    if len(batch) > 1:  # cuBLAS has one stride between matrices
        left = len(collapse(dim[:2] for dim in batch)) > 1
        return _after_packing(out, a, b, conjugated, left, out.shape[:-2] + (a if left else b).shape[-2:])
    (count, a_stride, b_stride), (m, k), n = batch[0] if batch else (1, 0, 0), a.shape[-2:], b.shape[-1]
    (on_a, lda), (on_b, ldb) = form_a, form_b
    # Read by columns, a matrix is its transpose, and the transpose of a b is that of b times that of a.
    return lambda target, first, second: gemm(
        on_b, on_a, n, m, k, second, ldb, b_stride, first, lda, a_stride, target, n, m * n, count
    )


def matmul(out: Layout, a: Layout, b: Layout, conjugated: Flags = (False, False)) -> Run:
    """run(out, a, b): (..., m, k) times (..., k, n) into a contiguous `out`. Batch dims of size 1 broadcast.

    `conjugated` says which operands are read as their complex conjugates. For 16-bit floats `out` may be float32.
    """
    if not out.numel:
        return nothing
    (m, k), n, count = a.shape[-2:], b.shape[-1], math.prod(out.shape[:-2])
    if k and max(m, n, k, count) < INT_LIMIT and (gemm := blas.gemm(a.dtype, out.dtype)):
        return _with_blas(gemm, out, a, b, conjugated)
    if a.dtype.is_half:
        return in_float32(matmul, out, a, b)
    if any(conjugated):
        return _after_packing(out, a, b, conjugated, conjugated[0])
    down, across = ceil_div(m, SIDE * PATCH), ceil_div(n, SIDE * PATCH)
    return bind(
        ("matmul.tiled", out.dtype.name), count * down * across, count * down * across, *divisor(across),
        *divisor(down), walk(_batch(out, a, b), 2), m, n, k, *a.strides[-2:], *b.strides[-2:],
    )  # fmt: skip
