"""What the planners of products and convolutions share: the CPU's registers, conversions, and even cuts."""

from __future__ import annotations

from functools import cache as memoize

from numtensor.base.dtypes import bfloat16, dtype
from numtensor.base.layout import Ints
from numtensor.kernels.cpu.copy import Conversion
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.host import host_cpu, host_has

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


def lanes_of(element: dtype) -> int:
    """How many sums of such elements a vector holds."""
    return registers()[0] // element.compute.itemsize


def multiplies_pairs(element: dtype) -> bool:
    """Whether dot products of two elements at a time are faster than widening them.

    AMD's cores start `vdpbf16ps` as often as a multiply-add, so it does twice the work. Intel's have it too, but take
    longer for it than for the two multiply-adds.
    """
    return element is bfloat16 and host_has("avx512bf16") and host_cpu()[0].startswith("znver")


def converter(source: str, target: str) -> int:
    """The mover `native.converters.converter`."""
    return cache.address("converters.converter", source, target, registers()[0] // 4)


def rounding(element: dtype) -> Conversion | None:
    """From the sums of a product to its result, if they differ."""
    if not element.is_half:
        return None
    return Conversion(converter(element.compute.name, element.name), element.compute.itemsize)


def rows_in_registers(element: dtype, rows: int) -> int:
    """Where a micro-kernel for floats takes so many. A complex sum needs two registers."""
    return rows // 2 if element.is_complex else rows


def tile_kernel(element: dtype, columns: int, terms: str | None = None) -> int:
    """The micro-kernel `native.matmul.tile` for this many columns. By default it reads the operands as they are."""
    nbytes, heights = registers()
    lanes = lanes_of(element)
    width = ceil_div(columns, lanes)
    ragged = nbytes == 64 or columns % lanes > 0  # AVX-512's masks are free, which halves the variants
    height = rows_in_registers(element, heights[width - 1])
    return cache.address("matmul.tile", terms or element.name, lanes, height, width, int(ragged))


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def evenly(count: int, limit: int, unit: int = 1) -> int:
    """A multiple of `unit` that cuts `count` evenly into few parts, none above `limit` or one unit."""
    return round_up(ceil_div(count, ceil_div(count, max(unit, limit - limit % unit))), unit)
