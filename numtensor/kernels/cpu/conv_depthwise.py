"""Plans for depthwise 2-d convolutions of images in channels_last, which other methods would first transpose."""

from __future__ import annotations

import math

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.pooling_plan import Dim
from numtensor.kernels.cpu.runtime.program import Stage, flat, program
from numtensor.kernels.cpu.tiling import lanes_of
from numtensor.kernels.formats import FLOATS
from numtensor.kernels.planning.windows import RESPONSE, Windows

BIAS, NO_BIAS = 3, -1  # its place among the addresses
MOST_TAPS = 15  # along the width, which the kernel unrolls
PREFETCHED_FROM = 4 << 20  # bytes of the image


def _permuted(layout: Layout, *order: int) -> Layout:
    return layout.restrided([layout.shape[dim] for dim in order], [layout.strides[dim] for dim in order])


def applies(result: int, out: Layout, image: Layout, windows: Windows, groups: int) -> bool:
    if result != RESPONSE or image.ndim != 4 or image.dtype not in FLOATS or out.dtype is not image.dtype:
        return False
    is_depthwise = groups == image.shape[1] == out.shape[1] >= lanes_of(image.dtype)
    is_channels_last = _permuted(image, 0, 2, 3, 1).is_contiguous and not image.is_contiguous
    return is_depthwise and is_channels_last and out.is_contiguous and windows.taps[1] <= MOST_TAPS


def convolve(out: Layout, image: Layout, weight: Layout, windows: Windows, biased: bool) -> Run:
    """run(out, image, weight[, bias])"""
    operands = _permuted(image, 0, 2, 3, 1), _permuted(weight, 1, 2, 3, 0)
    stages, places, scratch = staging.contiguous(operands, BIAS + biased)
    plan = [image.shape[1], *flat(map(Dim, *windows)), *places, BIAS if biased else NO_BIAS, 0]
    lanes, width = lanes_of(out.dtype), (windows.taps[1], windows.stride[1], windows.dilation[1])
    at_once = lanes if out.shape[3] > lanes // 2 else lanes // 2
    prefetches = int(image.nbytes > PREFETCHED_FROM)
    kernel = cache.address("depthwise.channels_last", out.dtype.name, lanes, at_once, *width, prefetches)
    work = image.nbytes + out.nbytes * math.prod(windows.taps) // 4
    return program([*stages, Stage(kernel, plan, out.shape[0] * out.shape[2], work)], scratch=scratch)
