"""The loops inside one block of a matrix product: which micro-kernels run, and which operands are packed for them."""

from __future__ import annotations

from typing import NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.tiling import (
    converter,
    evenly,
    lanes_of,
    registers,
    round_up,
    rows_in_registers,
    tile_kernel,
)
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS

A_BYTES = 96 << 10  # of the workspace, for the packed a


class Side(NamedTuple):
    """An operand, seen as `size` lines that run along the depth. Strides count elements."""

    operand: int
    size: int
    stride: int  # from line to line
    step: int  # along a line
    out_stride: int
    conjugated: bool


class Packing(NamedTuple):
    """A copy of part of an operand in the thread's workspace. Its strides count bytes."""

    mover: int
    stride: int
    step: int


class Loops(NamedTuple):
    """The driver takes a `chunk` of the depth, in it a `strip` of rows, and for those a `panel` of columns."""

    inner: int  # the micro-kernel for a whole panel
    edge: int  # and for the columns left over
    strip: int
    panel: int
    chunk: int
    packed_a: Packing | None
    packed_b: Packing | None
    panel_bytes: int
    column_cost: int  # how much more it costs to cut the columns into blocks than the rows


def dot_loops(element: dtype, a: Side, b: Side, k: int) -> Loops:
    size = element.itemsize
    lanes = lanes_of(element)
    panel = min(b.size, 16)
    kernel = cache.address("matmul.dots", element.name, lanes, rows_in_registers(element, 8))
    chunk = evenly(k, lanes * (64 if a.step != 1 or panel > 1 else 256), lanes)
    packed_a, packed_b = (
        Packing(cache.address("copy.copier", size), chunk * size, size) if side.step != 1 else None for side in (a, b)
    )
    strip = 16 if packed_a or b.size > panel else a.size
    return Loops(kernel, kernel, strip, panel, chunk, packed_a, packed_b, panel * chunk * size, 1)


def _tile(element: dtype, terms: str, columns: int) -> int:
    if element.is_exact:
        return cache.address("matmul.plain", element.itemsize, int(element.name == "bool"))
    return tile_kernel(element, columns, terms)


def _needs_converting(element: dtype, terms: str, side: Side) -> bool:
    """Neighbouring bfloat16s are a pair as they lie."""
    return side.step != 2 if terms == BFLOAT16_PAIRS else terms != element.name


def tile_loops(element: dtype, terms: str, a: Side, b: Side, k: int) -> Loops:
    """`terms` is what the micro-kernels read: the name of `element`, or what packing makes of 16-bit floats."""
    m, n, (nbytes, heights) = a.size, b.size, registers()
    size = element.itemsize if terms == element.name else element.compute.itemsize  # of a packed element
    lanes = lanes_of(element)
    panel = min(n, 512 // size if element.is_exact else lanes * len(heights))
    converts_a, converts_b = (_needs_converting(element, terms, side) for side in (a, b))
    # Walking down the depth in long steps defeats the caches, so an operand that is used often gets packed.
    far = n > panel and k * b.step * element.itemsize > 1 << 15
    pack_b = k > 0 and (terms != element.name or b.stride != 1 or (far and m >= 32))
    by_columns = a.stride == 1 < m
    pack_a = converts_a or (k > 16 and by_columns and a.step * size >= 1024 and n > 2 * lanes)
    if far and not pack_b:  # b is read once, a few whole rows at a time
        chunk = min(32, 2 * round_up(m, 4))
        column_cost = 32
    elif pack_a and by_columns:
        chunk, column_cost = 256, 16
    else:
        chunk = 512 if pack_b and n > panel and nbytes == 64 else 256
        column_cost = 4 if by_columns else 1
    chunk = evenly(k or 1, chunk)
    width = round_up(panel, lanes)

    def packing(converts: bool, stride: int, step: int) -> Packing:
        mover = converter(element.name, terms) if converts else cache.address("copy.copier", size)
        return Packing(mover, stride * size, step * size)

    strip = 24 if n > panel or pack_a else m
    packed_a = None
    if pack_a and by_columns:
        strip = min(96, A_BYTES // (256 * size))  # a wider one reads longer pieces of the far rows
        packed_a = packing(converts_a, 1, strip)
    elif pack_a:
        packed_a = packing(converts_a, round_up(chunk, lanes), 1)
    packed_b = packing(converts_b, 1, width) if pack_b else None
    kernels = _tile(element, terms, panel), _tile(element, terms, n % panel or panel)
    return Loops(*kernels, strip, panel, chunk, packed_a, packed_b, width * chunk * size, column_cost)
