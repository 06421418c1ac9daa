"""Plans for max and average pooling, and for their transposes. Results are contiguous, and places are int32."""

from __future__ import annotations

import math

from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import BUNDLE
from numtensor.kernels.cuda.runtime.program import divisor, for_each, nothing, table
from numtensor.kernels.cuda.sets import on_contiguous
from numtensor.kernels.planning.windows import Divisor, Windows

_MISSING_DIM = (1, 1, 1, 1, 0, 1)  # a value for each field of Windows


def _dims(windows: Windows, by: Divisor = Divisor.ONE) -> tuple[memory.DeviceBlock, bool]:
    """The table that `native.pooling` reads, and whether a window's sum is divided."""
    words: list[int] = []
    for size, taps, count, stride, padding, dilation in [_MISSING_DIM] * (3 - len(windows.image)) + [*zip(*windows)]:
        border = padding if by is Divisor.PADDED else 0
        words += (*divisor(size, "int32"), *divisor(count, "int32"), *divisor(stride, "int32"))
        words += ((taps - 1) * dilation + 1, padding, dilation, -border, size + border)
    return table(*words), by is not Divisor.ONE


def _over(kernel: tuple[str, ...], out: Layout, made: Ints, read: Ints, *words: int | memory.DeviceBlock) -> Run:
    """Binds a kernel that makes an image of the shape `made` from each of the shape `read`."""
    if not out.numel:
        return nothing
    length = math.prod(made)
    images = out.numel // length
    return for_each(kernel, ceil_div(images, BUNDLE) * length, *divisor(length), images, math.prod(read), *words)


def argmax(out: Layout, source: Layout, windows: Windows) -> Run:
    """run(out, source)"""
    kernel = ("pooling.over_windows", "argmax", source.dtype.name)
    return on_contiguous(_over(kernel, out, windows.counts, windows.image, *_dims(windows)), [source])


def take(out: Layout, source: Layout, places: Layout, windows: Windows) -> Run:
    """run(out, source, places), with places from `argmax`."""
    return on_contiguous(_over(("pooling.take", out.dtype.name), out, windows.counts, windows.image), [source, places])


def take_transposed(out: Layout, source: Layout, places: Layout, windows: Windows) -> Run:
    """run(out, source, places)"""
    kernel = ("pooling.over_image", "take", out.dtype.name)
    return on_contiguous(_over(kernel, out, windows.image, windows.counts, *_dims(windows)), [source, places])


def mean(out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run:
    """run(out, source), for windows without dilation."""
    kernel = ("pooling.over_windows", "mean", out.dtype.name)
    return on_contiguous(_over(kernel, out, windows.counts, windows.image, *_dims(windows, by)), [source])


def mean_transposed(out: Layout, source: Layout, windows: Windows, by: Divisor) -> Run:
    """run(out, source)"""
    kernel = ("pooling.over_image", "mean", out.dtype.name)
    launch = _over(kernel, out, windows.image, windows.counts, *_dims(windows, by))
    return on_contiguous(lambda target, values: launch(target, values, 0), [source])
