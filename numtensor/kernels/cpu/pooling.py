"""Plans for max pooling."""

from __future__ import annotations

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.planning.windows import Windows

BLOCK = 2048  # windows


def window_argmax(out: Layout, source: Layout, windows: Windows) -> Run:
    """run(out, source) for up to three spatial dims."""
    if not out.numel:
        return program([])
    missing = 3 - len(windows.image)
    sizes = [(fill,) * missing + values for fill, values in zip((1, 1, 1, 1, 0, 1), windows)]
    width, taps, count, stride, padding, dilation = (values[-1] for values in windows)
    inside = [[ceil_div(edge + padding - tap * dilation, stride) for edge in (0, width)] for tap in range(taps)]
    lines = out.numel // count
    per_block = ceil_div(BLOCK, count)
    stages, place, scratch = staging.contiguous([source], 2)
    kernel = cache.address("pooling.window_argmax", source.dtype.name)
    plan = [*place, lines, per_block, *flat(sizes), *flat(inside)]
    return program([*stages, Stage(kernel, plan, ceil_div(lines, per_block), 8 * source.nbytes)], scratch=scratch)
