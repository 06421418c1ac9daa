"""Depthwise 2-d convolution of an image in channels_last. Each lane has another channel, and a block is one row.

A plan is the channels, of which there are at least as many as lanes, a `Dim` for the height and one for the width, and
the place and offset of the image, of the weight in the order (height, width, channels), and of the bias.
"""

from __future__ import annotations

import itertools
from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE
from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import Value, Variable
from numtensor.kernels.cpu.native.squares import transposed
from numtensor.kernels.cpu.runtime.pooling_plan import Dim


class _Convolver:
    def __init__(self, code: Code, windows: int, taps: int, stride: int, dilation: int, prefetches: int) -> None:
        self.code, self.windows, self.taps, self.prefetches = code, windows, taps, prefetches
        self.uses: dict[int, list[tuple[int, int]]] = {}  # for each pixel of a row, the windows and taps that read it
        for window, across in itertools.product(range(windows), range(taps)):
            self.uses.setdefault(window * stride + across * dilation, []).append((window, across))
        self.channels = code.read(code.plan)
        self.height, following = code.record(Dim, code.plan + 8)
        self.width, following = code.record(Dim, following)
        operands = code.words(following, 6)
        self.source, self.weight, self.bias = map(code.operand, operands[::2], operands[1::2])
        self.padding = code.stack(code.lanes * code.itemsize)
        code.store(self.padding, code.real(0))

    def sums(self, image: Value, row: Value, first: Value, channel: Value) -> list[Value]:
        """A vector of channels for each of some windows of a row, and zeros to fill the square."""
        code, height, width = self.code, self.height, self.width
        pixel_bytes, offset = self.channels * code.itemsize, channel * code.itemsize
        to_next_row = height.stride * width.size * pixel_bytes  # the CPU does not foresee these jumps
        bias = code.load(self.bias.equals(0).select(self.padding, self.bias + offset))
        totals = [Variable(bias) for _ in range(self.windows)]
        left, taps = first * width.stride - width.padding, self.taps
        for down in code.range(height.taps):
            y = row * height.stride - height.padding + down * height.dilation
            length = y.is_index_below(height.size).select(width.size, 0)
            start = self.source + ((image * height.size + y) * width.size + left) * pixel_bytes + offset
            row_of_weights = self.weight + down * taps * pixel_bytes + offset
            weights = [code.load(row_of_weights + across * pixel_bytes) for across in range(taps)]
            for gap, uses in sorted(self.uses.items()):
                address = start + gap * pixel_bytes
                pixel = code.load((left + gap).is_index_below(length).select(address, self.padding))
                for window, across in uses:
                    totals[window].value = pixel.times_plus(weights[across], totals[window].value)
                if self.prefetches:
                    code.prefetch(address + to_next_row)
        return [total.value for total in totals] + [code.real(0)] * (code.lanes - self.windows)


def channels_last(name: str, lanes: int, windows: int, taps: int, stride: int, dilation: int, prefetches: int) -> Any:
    """The result is contiguous, so each square of windows and channels is transposed.

    It takes so many `windows` at once. The taps, stride and dilation are those along the width.
    """

    def emit(code: Code) -> None:
        convolver, out = _Convolver(code, windows, taps, stride, dilation, prefetches), code.read(code.args)
        channels, rows, columns = convolver.channels, convolver.height.windows, convolver.width.windows
        plane_bytes = rows * columns * code.itemsize
        for block in code.blocks():
            image, row = block // rows, block % rows
            for first in code.range(columns, step=windows):
                for nominal in code.range(channels, step=lanes):
                    channel = nominal.minimum(channels - lanes)  # the last vector overlaps, and needs no mask
                    start = out + (image * channels + channel) * plane_bytes + (row * columns + first) * code.itemsize
                    addresses = [start + k * plane_bytes for k in range(lanes)]
                    code.store_each(addresses, transposed(convolver.sums(image, row, first, channel)), columns - first)
                    for address in addresses if prefetches else ():
                        code.prefetch(address + 2 * LINE)

    return kernel(emit, name, lanes)
