"""Plans for triangular systems."""

from __future__ import annotations

from functools import partial

from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.linalg import linalg
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program, wrapping
from numtensor.kernels.cpu.tiling import registers, tile_kernel

CACHE_LINE = 64  # bytes by which the kernel may move its scratch memory, to align it


def substitute(out: Layout, a: Layout, b: Layout, upper: bool, unit: bool) -> Run:
    """run(out, a, b) solves a @ out = b for a contiguous `out`. All three have the same leading dims."""
    if not out.numel:
        return program([])
    by_lapack = partial(linalg, "solve_triangular", out, (a, b), (upper, unit))
    if out.dtype.is_complex:
        return by_lapack()
    element, size, (n, columns) = out.dtype, out.dtype.itemsize, out.shape[-2:]
    vector_bytes, heights = registers()
    systems = out.numel // (n * columns)
    if columns == 1 or (columns == 2 and n >= 64):  # a tile would leave most of its lanes idle
        kernel = "by_columns"
        panel = 1
        tiles = (0, 0)
    else:
        kernel = "by_panels"
        panel = min(columns, len(heights) * vector_bytes // size)
        tiles = tile_kernel(element, panel), tile_kernel(element, columns % panel or panel)
    leading = collapse(zip(out.shape[:-2], a.strides, b.strides))
    plan = [
        n, columns, *(stride * size for stride in (*a.strides[-2:], *b.strides[-2:])), int(upper), int(unit),
        len(leading), panel, *tiles, *flat((count, a_step * size, b_step * size) for count, a_step, b_step in leading),
    ]  # fmt: skip
    blocks = systems * ceil_div(columns, panel)
    stage = Stage(cache.address(f"triangular.{kernel}", element.name), plan, blocks, out.nbytes * ceil_div(n, 16))
    launch = program([stage], scratch=blocks * n * panel * size + CACHE_LINE)

    def run(target: int, triangle: int, sides: int) -> None:
        if launch(target, triangle, sides):
            by_lapack()(target, triangle, sides)  # which finds the singular system, and raises

    return wrapping(launch, run)
