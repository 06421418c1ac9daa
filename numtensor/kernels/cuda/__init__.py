"""The CUDA back end, with the planners of the CPU's. Its kernels are in `native`, and run on one stream."""

from numtensor.kernels.cuda import (
    copy,
    generate,
    linalg,
    matmul,
    memory,
    pad,
    pointwise,
    reduce,
    rows,
    runtime,
    transfer,
)

__all__ = [
    "copy",
    "generate",
    "linalg",
    "matmul",
    "memory",
    "pad",
    "pointwise",
    "reduce",
    "rows",
    "runtime",
    "transfer",
]
