"""Plans for everything that only moves elements: copy, fill, flip, cat, and writes into regions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.planning.pieces import Piece

BLOCK_BYTES = 1 << 15  # a block's pieces meet in the first-level cache
MAX_BLOCKS = 1 << 14
SPECIAL_BYTES = 1 << 16
INTERLEAVED_ROWS = 512  # in a block
STREAMED_ROW = 1 << 13  # bytes; the ends of a row go through the cache, and mixing the two kinds of store is slow
STREAMED_BYTES = 1 << 25  # an output of this size, with its source, does not stay in the last-level cache
Dims = tuple[Ints, ...]


class Conversion(NamedTuple):
    """A mover for all the pieces of a copy whose source has another kind of element."""

    mover: int
    source_size: int
    apart: int | None = None  # for a mover that makes one element of two: their distance in the source


def whole(operand: int, out: Layout, source: Layout | None, target: int = 0, adds: bool = False) -> Piece:
    """All of `source`, broadcast over `out`. None stands for a number."""
    strides = source.broadcast_strides(out.shape) if source else (0,) * out.ndim
    return Piece(operand, tuple(zip(out.shape, out.strides, strides)), target, 0, adds)


def _loops(dims: Sequence[Ints], shared: int) -> list[Ints]:
    """A piece's loop nest, from the outside in."""
    loops = collapse(sorted(dims[shared:], key=lambda dim: -abs(dim[1])))
    if len(loops) > 2 and loops[-1][2] > 1:  # a transposing copy wants both unit strides innermost
        loops[:-1] = sorted(loops[:-1], key=lambda dim: dim[2] == 1)
    return [*dims[:shared], *loops]


def _mover(element: dtype, adds: bool, row: Ints, whole_rows: bool, nbytes: int) -> int:
    """The function that moves a piece's boxes. A small copy is not worth compiling a special one for."""
    (length, to, step), size = row, element.itemsize
    if nbytes >= SPECIAL_BYTES and to == 1:
        if whole_rows and abs(step) <= 1 and 1 < length <= 8 and size <= 8 and not (adds and element.is_complex):
            return cache.address(
                "movers.short_rows", element.name if adds else f"uint{8 * size}", length, step, int(adds)
            )
        if not adds and step == 1 and nbytes >= STREAMED_BYTES and length * size >= STREAMED_ROW:
            return cache.address("movers.streamer")
        if not adds and step == -1 and length >= (lanes := min(16, 64 // size)):
            return cache.address("movers.reverser", size, lanes)
    return cache.address("copy.adder", element.name) if adds else cache.address("copy.copier", size)


@lru_cache(maxsize=4096)
def _shares(
    dims: Dims, shared: int, blocks: int, element: dtype, adds: bool, nbytes: int, conversion: Conversion | None
) -> Ints:
    """A piece as plan words: its mover, its cuts, the number of leading dims, the dim to cut, the number of the
    other dims, and all the dims."""
    loops = _loops(dims, shared)
    leading = []
    cuts = blocks
    while not shared and len(loops) > 1 + (loops[-1][2] > 1 if loops else 0) and cuts % loops[0][0] == 0:
        cuts //= loops[0][0]
        leading.append(loops.pop(0))
    loops = [(1, 0, 0)] * (3 - len(loops)) + loops
    if conversion and conversion.apart is not None:
        loops.insert(-2, (1, 0, conversion.apart))
    if shared:
        cut = loops.index(dims[0])
    else:
        roomy = [i for i, dim in enumerate(loops) if dim[0] >= cuts]
        cut = roomy[0] if roomy else max(range(len(loops)), key=lambda i: loops[i][0])
    whole_rows = cuts == 1 or cut < len(loops) - 1
    length, *steps = loops[-1]
    row = (length if whole_rows else length // cuts, *steps)
    mover, source_size, _ = conversion or (_mover(element, adds, row, whole_rows, nbytes), element.itemsize, None)
    words = flat((size, to * element.itemsize, start * source_size) for size, to, start in leading + loops)
    return (mover, cuts, len(leading), cut, len(loops), *words)


def copy_pieces(
    pieces: Iterable[Piece], element: dtype, *, shared: bool = False, serial: bool = False,
    conversion: Conversion | None = None,
) -> list[Stage]:  # fmt: skip
    """One stage for all the pieces.

    Pieces that overlap in the output need `serial`, or `shared`: their first dim is the same, and
    no two of its indices touch one element.
    """
    sized = [(piece, count) for piece in pieces if (count := math.prod(dim[0] for dim in piece.dims))]
    if not sized:
        return []
    size = element.itemsize
    nbytes = size * sum(count for _, count in sized)
    apart = min(count for _, count in sized) * size * 8 >= nbytes  # no piece is a thin border of another
    block_bytes = max(BLOCK_BYTES, 512 * len(sized), min(nbytes // 16, 4 * BLOCK_BYTES) if apart else 0)
    blocks = 1 if serial else min(ceil_div(nbytes, block_bytes), MAX_BLOCKS)
    largest = max(sized, key=lambda pair: pair[1])[0].dims
    if shared:
        blocks = min(blocks, largest[0][0])
    elif rows := [n for n, to, start in largest if start == 1 and to > 1 and any(d[1] == 1 < d[2] for d in largest)]:
        conflicts = rows[0] >= 512 and any(start == 1 and to * size % 1024 == 0 for _, to, start in largest)
        height = 128 if conflicts else 32  # enough for the copier's diagonal walk
        blocks = min(blocks, max(1, rows[0] // height, math.prod(d[0] for d in largest) // (height * rows[0] * 4096)))
    elif blocks > 1:  # a multiple of the leading dims, so that a block's share is one stretch of memory
        leading = 1
        for count, *_ in _loops(largest, 0)[:-1]:
            if leading * count > blocks:
                break
            leading *= count
        blocks -= blocks % leading
    plan = [len(sized)]
    volume = min(nbytes, STREAMED_BYTES - 1) if shared else nbytes  # what is added to must stay in the cache
    source_size = conversion.source_size if conversion else size
    for (operand, dims, target, source, adds), _ in sized:
        words = _shares(dims, shared, blocks, element, adds, volume, conversion)
        plan += (operand, target * size, source * source_size, *words)
    return [Stage(cache.address("copy.copy_pieces"), plan, blocks, nbytes * 2 // 3)]


def copy(out: Layout, source: Layout | None) -> Run:
    """run(out, source): broadcast a tensor of the same dtype, or a number, into `out`."""
    return program(copy_pieces([whole(1, out, source)], out.dtype), None if source else {1: out.dtype})


def flip(out: Layout, source: Layout, dims: Ints) -> Run:
    strides = [-stride if dim in dims else stride for dim, stride in enumerate(source.strides)]
    last = sum((source.shape[dim] - 1) * source.strides[dim] for dim in dims)
    return program(copy_pieces([Piece(1, tuple(zip(out.shape, out.strides, strides)), 0, last)], out.dtype))


def cat(out: Layout, parts: Sequence[Layout], dim: int) -> Run:
    columns = math.prod(out.shape[dim:])
    if out.nbytes >= SPECIAL_BYTES and len(parts) > 1 and all(x.is_contiguous and x.numel for x in (out, *parts)):
        size = out.dtype.itemsize
        rows = out.numel // columns
        if columns <= 8:
            kernel = cache.address("movers.interleave", size, min(16, 64 // size), *(x.numel // rows for x in parts))
            return program([Stage(kernel, (rows, INTERLEAVED_ROWS), rows // INTERLEAVED_ROWS, 2 * out.nbytes)])
        if columns == len(parts) and rows >= 64:
            kernel = cache.address("movers.parts_as_columns", size, 16 if columns >= 16 and size <= 4 else 8)
            block = min(rows, max(64, BLOCK_BYTES // (columns * size) // 16 * 16))
            return program([Stage(kernel, (rows, block, columns), rows // block, 2 * out.nbytes)])
    pieces = []
    start = 0
    for operand, part in enumerate(parts, 1):
        pieces.append(Piece(operand, tuple(zip(part.shape, out.strides, part.strides)), start * out.strides[dim]))
        start += part.shape[dim]
    return program(copy_pieces(pieces, out.dtype))


def put(out: Layout, base: Layout, value: Layout, region: Layout, offset: int) -> Run:
    """run(out, base, value): a copy of `base` that has `value` in one region."""
    return program(
        copy_pieces([whole(1, out, base)], out.dtype) + copy_pieces([whole(2, region, value, offset)], out.dtype)
    )


def assemble(out: Layout, values: Sequence[Layout], regions: Sequence[tuple[Layout, int]]) -> Run:
    """run(out, 0, *values): zeros, with each value added to its region."""
    stages = copy_pieces([whole(1, out, None)], out.dtype)
    pieces = [
        whole(operand, region, value, offset, adds=True)
        for operand, (value, (region, offset)) in enumerate(zip(values, regions), 2)
    ]
    if out.nbytes < 4 * BLOCK_BYTES:
        stages += copy_pieces(pieces, out.dtype, serial=True)
    else:
        for piece, (region, _) in zip(pieces, regions):
            stages += copy_pieces([piece], out.dtype, serial=region.repeats_elements())
    return program(stages, {1: out.dtype})


def accumulate(region: Layout, value: Layout) -> Run:
    """run(region, value): add in place. `region` may repeat elements."""
    return program(copy_pieces([whole(1, region, value, adds=True)], region.dtype, serial=region.repeats_elements()))
