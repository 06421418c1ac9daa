"""The CPU back end. A planner takes layouts and returns `run(out, *operands)`, which takes addresses and numbers."""

from numtensor.kernels.cpu import (
    conv,
    copy,
    fused,
    generate,
    linalg,
    matmul,
    memory,
    normalization,
    pad,
    pointwise,
    pooling,
    reduce,
    replay,
    rows,
    softmax,
    update,
)

__all__ = [
    "conv",
    "copy",
    "fused",
    "generate",
    "linalg",
    "matmul",
    "memory",
    "normalization",
    "pad",
    "pointwise",
    "pooling",
    "reduce",
    "replay",
    "rows",
    "softmax",
    "update",
]
