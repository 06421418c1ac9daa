"""What the planners of products and convolutions share: the CPU's registers, and even cuts."""

from __future__ import annotations

from functools import cache as memoize

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.host import host_has

THREADED_CYCLES = 16_000  # from which a second thread pays
TOTAL_SPAN = 512  # elements in a block that adds up partial products


@memoize
def registers() -> tuple[int, Ints]:
    """A vector's bytes, and the heights of register tiles that are 1, 2, ... vectors wide."""
    if host_has("avx512f"):
        return 64, (8, 8, 8, 6)
    if host_has("avx") or host_has("avx2"):
        return 32, (8, 6)
    on_arm = cache.target_machine().triple.startswith(("aarch64", "arm64"))
    return 16, (8, 8, 8, 6) if on_arm else (8, 4)


def rows_in_registers(element: dtype, rows: int) -> int:
    """Where a micro-kernel for floats takes so many. A complex sum needs two registers."""
    return rows // 2 if element.is_complex else rows


def tile_kernel(element: dtype, columns: int) -> int:
    """The micro-kernel `native.matmul.tile` for this many columns of floats or complex numbers."""
    nbytes, heights = registers()
    lanes = nbytes // element.itemsize
    width = ceil_div(columns, lanes)
    ragged = nbytes == 64 or columns % lanes > 0  # AVX-512's masks are free, which halves the variants
    height = rows_in_registers(element, heights[width - 1])
    return cache.address("matmul.tile", element.name, lanes, height, width, int(ragged))


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def evenly(count: int, limit: int, unit: int = 1) -> int:
    """A multiple of `unit` that cuts `count` evenly into few parts, none above `limit` or one unit."""
    return round_up(ceil_div(count, ceil_div(count, max(unit, limit - limit % unit))), unit)
