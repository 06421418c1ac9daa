"""The places of the maxima of sliding windows."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, stack, words, write

SPAN = 256  # windows of one line whose maxima so far are kept on the stack
SPAN_BYTES = 8 * SPAN


def window_argmax(name: str) -> Any:
    """A block is some lines of windows of contiguous volumes. Each tap is a pass along the line, with no branch."""
    element = float_type(name)
    size = element.bitwidth // 8

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        args = words(args_address)
        best = pointer(stack(SPAN_BYTES), element)
        lines, per_block = plan[2], plan[3]
        image, taps, counts = words(plan_address + 32), words(plan_address + 56), words(plan_address + 80)
        stride, padding, dilation = words(plan_address + 104), words(plan_address + 128), words(plan_address + 152)
        width = image[2]
        count = counts[2]
        step = stride[2]
        # For each tap along a line, the range of the windows that have it inside the image.
        inside = words(plan_address + 176)
        for line in range(start * per_block, min(stop * per_block, lines)):
            rest, row = divmod(line, counts[1])
            volume, layer = divmod(rest, counts[0])
            x = pointer(args[plan[0]] + plan[1] + volume * image[0] * image[1] * width * size, element)
            first = 0
            while first < count:
                places = words(args[0] + 8 * (line * count + first))
                length = min(SPAN, count - first)
                for i in range(length):
                    places[i] = -1
                for k0 in range(taps[0]):
                    z = layer * stride[0] + k0 * dilation[0] - padding[0]
                    for k1 in range(taps[1] if 0 <= z < image[0] else 0):
                        y = row * stride[1] + k1 * dilation[1] - padding[1]
                        for k2 in range(taps[2] if 0 <= y < image[1] else 0):
                            origin = (z * image[1] + y) * width + first * step + k2 * dilation[2] - padding[2]
                            for i in range(max(inside[2 * k2] - first, 0), min(inside[2 * k2 + 1] - first, length)):
                                value = read(x, origin + i * step)
                                old = best[i]
                                place = places[i]
                                wins = (place < 0) | ((not value <= old) & (old == old))
                                write(best, i, value if wins else old)
                                write(places, i, origin + i * step if wins else place)
                first += SPAN
        return 0

    return run
