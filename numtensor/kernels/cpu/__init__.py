"""The CPU back end. A planner takes layouts and returns `run(out, *operands)`, which takes addresses and numbers."""

from numtensor.kernels.cpu import conv, copy, generate, linalg, matmul, memory, pad, pointwise, reduce, rows, update

__all__ = ["conv", "copy", "generate", "linalg", "matmul", "memory", "pad", "pointwise", "reduce", "rows", "update"]
