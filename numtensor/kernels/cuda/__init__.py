"""The CUDA back end, with the planners of the CPU's. Its kernels are in `native`, and run on one stream."""

from numtensor.kernels.cuda import (
    copy,
    faults,
    fused,
    generate,
    linalg,
    matmul,
    memory,
    pad,
    pointwise,
    recording,
    reduce,
    replay,
    rows,
    runtime,
    transfer,
    update,
)

__all__ = [
    "copy",
    "faults",
    "fused",
    "generate",
    "linalg",
    "matmul",
    "memory",
    "pad",
    "pointwise",
    "recording",
    "reduce",
    "replay",
    "rows",
    "runtime",
    "transfer",
    "update",
]
