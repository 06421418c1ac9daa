"""The CPU back end. A planner takes layouts and returns `run(out, *operands)`, which takes addresses and numbers."""

from numtensor.kernels.cpu import (
    conv,
    copy,
    fused,
    generate,
    linalg,
    matmul,
    normalization,
    pad,
    pointwise,
    pooling,
    reduce,
    replay,
    rows,
    softmax,
    triangular,
    update,
)
from numtensor.kernels.cpu.runtime import memory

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
    "triangular",
    "update",
]
