"""Plans for softmax, log_softmax and their derivatives."""

from __future__ import annotations

import math

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.runtime.program import nothing
from numtensor.kernels.cuda.sets import Dim, Schedule, on_contiguous


def _along(kernel: str, out: Layout, later: int) -> Run:
    dim = out.ndim - 1 - later
    before, after = math.prod(out.shape[:dim]), math.prod(out.shape[dim + 1 :])
    dims = [Dim(before, within=False), Dim(out.shape[dim], within=True), Dim(after, within=False)]
    return Schedule(kernel, out.dtype, dims).totalled(maps=True)


def softmax(out: Layout, source: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, source) along the dim that has `later` dims after it, into a contiguous `out`."""
    if not out.numel:
        return nothing
    launch = _along("softmax.forward", out, later)
    return on_contiguous(lambda target, x: launch(target, x, 0, logarithmic), [source])


def backward(out: Layout, g: Layout, y: Layout, logarithmic: bool, later: int) -> Run:
    """run(out, g, y) gives the gradient by the source of `softmax`, whose result was y."""
    if not out.numel:
        return nothing
    launch = _along("softmax.backward", out, later)
    return on_contiguous(lambda *addresses: launch(*addresses, logarithmic), [g, y])
