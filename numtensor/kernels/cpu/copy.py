"""Plans for everything that only moves elements: copy, fill, flip, cat, and writes into regions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from numtensor.dtypes import dtype
from numtensor.kernels.cpu import cache
from numtensor.kernels.cpu.program import Run, Stage, ceil_div, flat, program
from numtensor.layout import Ints, Layout, collapse

BLOCK_BYTES = 1 << 15  # a block's pieces meet in the first-level cache
MAX_BLOCKS = 1 << 14
Dims = tuple[Ints, ...]


class Piece(NamedTuple):
    """A strided part of an operand that goes to the output. Each dim is (size, output stride, operand stride)."""

    operand: int
    dims: Dims
    target: int = 0
    source: int = 0
    adds: bool = False


def whole(operand: int, out: Layout, source: Layout | None, target: int = 0, adds: bool = False) -> Piece:
    """All of `source`, broadcast over `out`. None stands for a number."""
    strides = source.broadcast_strides(out.shape) if source else (0,) * out.ndim
    return Piece(operand, tuple(zip(out.shape, out.strides, strides)), target, 0, adds)


@lru_cache(maxsize=4096)
def _loops(dims: Dims, shared: int, blocks: int, itemsize: int) -> Ints:
    """A piece's loop nest as plan words: the dim to cut, the number of dims, the dims."""
    loops = collapse(sorted(dims[shared:], key=lambda dim: -abs(dim[1])))
    if len(loops) > 2 and loops[-1][2] > 1:  # a transposing copy wants both unit strides innermost
        loops[:-1] = sorted(loops[:-1], key=lambda dim: dim[2] == 1)
    loops = [*dims[:shared], *loops]
    loops = [(1, 0, 0)] * (3 - len(loops)) + loops
    if shared:
        cut = loops.index(dims[0])
    else:
        roomy = [i for i, dim in enumerate(loops) if dim[0] >= blocks]
        cut = roomy[0] if roomy else max(range(len(loops)), key=lambda i: loops[i][0])
    return (cut, len(loops), *flat((size, to * itemsize, start * itemsize) for size, to, start in loops))


def mosaic(pieces: Iterable[Piece], element: dtype, *, shared: bool = False, serial: bool = False) -> list[Stage]:
    """One stage for all the pieces.

    Pieces that overlap in the output need `serial`, or `shared`: their first dim is the same, and
    no two of its indices touch one element.
    """
    sized = [(piece, count) for piece in pieces if (count := math.prod(dim[0] for dim in piece.dims))]
    if not sized:
        return []
    size = element.itemsize
    nbytes = size * sum(count for _, count in sized)
    blocks = 1 if serial else min(ceil_div(nbytes, max(BLOCK_BYTES, 512 * len(sized))), MAX_BLOCKS)
    largest = max(sized, key=lambda pair: pair[1])[0].dims
    if shared:
        blocks = min(blocks, largest[0][0])
    elif rows := [n for n, to, start in largest if start == 1 and to > 1 and any(d[1] == 1 < d[2] for d in largest)]:
        blocks = min(blocks, max(1, rows[0] // 32, math.prod(d[0] for d in largest) // (32 * rows[0] * 4096)))
    plan = [blocks, len(sized)]
    for (operand, dims, target, source, adds), _ in sized:
        mover = cache.address("copy.adder", element.name) if adds else cache.address("copy.copier", size)
        plan += (mover, operand, target * size, source * size, *_loops(dims, shared, blocks, size))
    return [Stage(cache.address("copy.mosaic"), plan, blocks, 2 * nbytes)]


def copy(out: Layout, source: Layout | None) -> Run:
    """run(out, source): broadcast a tensor of the same dtype, or a number, into `out`."""
    return program(mosaic([whole(1, out, source)], out.dtype), None if source else {1: out.dtype})


def flip(out: Layout, source: Layout, dims: Ints) -> Run:
    strides = [-stride if dim in dims else stride for dim, stride in enumerate(source.strides)]
    last = sum((source.shape[dim] - 1) * source.strides[dim] for dim in dims)
    return program(mosaic([Piece(1, tuple(zip(out.shape, out.strides, strides)), 0, last)], out.dtype))


def cat(out: Layout, parts: Sequence[Layout], dim: int) -> Run:
    pieces, start = [], 0
    for operand, part in enumerate(parts, 1):
        pieces.append(Piece(operand, tuple(zip(part.shape, out.strides, part.strides)), start * out.strides[dim]))
        start += part.shape[dim]
    return program(mosaic(pieces, out.dtype))


def put(out: Layout, base: Layout, value: Layout, region: Layout, offset: int) -> Run:
    """run(out, base, value): a copy of `base` that has `value` in one region."""
    return program(mosaic([whole(1, out, base)], out.dtype) + mosaic([whole(2, region, value, offset)], out.dtype))


def assemble(out: Layout, values: Sequence[Layout], regions: Sequence[tuple[Layout, int]]) -> Run:
    """run(out, 0, *values): zeros, with each value added to its region."""
    stages = mosaic([whole(1, out, None)], out.dtype)
    pieces = [
        whole(operand, region, value, offset, adds=True)
        for operand, (value, (region, offset)) in enumerate(zip(values, regions), 2)
    ]
    if out.nbytes < 4 * BLOCK_BYTES:
        stages += mosaic(pieces, out.dtype, serial=True)
    else:
        for piece, (region, _) in zip(pieces, regions):
            stages += mosaic([piece], out.dtype, serial=region.repeats_elements())
    return program(stages, {1: out.dtype})


def accumulate(region: Layout, value: Layout) -> Run:
    """run(region, value): add in place. `region` may repeat elements."""
    return program(mosaic([whole(1, region, value, adds=True)], region.dtype, serial=region.repeats_elements()))
