"""Plans for everything that only moves elements: copy, fill, flip, cat, and writes into regions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from numtensor.base.dtypes import Number, dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.pointwise import pointwise
from numtensor.kernels.cuda.reduce import reduce
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import INLINE_OPERANDS, PIECE_WORDS, TILE, WIDE
from numtensor.kernels.cuda.runtime.program import bind, bits, hold, index_type, nothing, upload, walk_words
from numtensor.kernels.planning.pieces import Piece

_PADDING = (0,) * INLINE_OPERANDS
_AFTER_FIRST = _PADDING[1:]


def _in_units(piece: Piece, length: int) -> Piece:
    """The same piece with `length` neighbouring elements as one."""
    if length == 1:
        return piece
    *outer, (size, to, start) = piece.dims
    dims = [(n, a // length, b // length) for n, a, b in outer] + [(size // length, to, start)]
    return Piece(piece.operand, dims, piece.target // length, piece.source // length)


def _unit_length(piece: Piece, fills: bool) -> int:
    """Any divisor of this number of neighbouring elements can move as one."""
    if not piece.dims or piece.dims[-1][1:] != (1, 0 if fills else 1):
        return 1
    strides = (stride for dim in piece.dims[:-1] for stride in dim[1:])
    return math.gcd(piece.dims[-1][0], piece.target, piece.source, *strides)


def _bound(pieces: Sequence[Piece], unit: int, fills: bool) -> Run:
    counts = [math.prod(dim[0] for dim in piece.dims) for piece in pieces]
    reaches = [sum((dim[0] - 1) * abs(dim[k]) for dim in piece.dims) for piece in pieces for k in (1, 2)]
    index = index_type(*counts, *reaches)
    headers: list[int] = []
    walks: list[int] = []
    tiles = 0
    for (operand, dims, target, source, _), count in zip(pieces, counts):
        headers += (tiles, operand, count, target, source, PIECE_WORDS * len(pieces) + len(walks))
        walks += walk_words(dims, 2, index)
        tiles += ceil_div(count, TILE)
    return bind(("copy.copy_pieces", unit, index), tiles, tiles, len(pieces), upload(headers + walks), fills)


def copy_pieces(pieces: Iterable[Piece], element: dtype, fills: bool = False) -> Run:
    """run(out, *operands) moves all the pieces in one launch. With `fills` the one operand is a number."""
    sized = [
        piece._replace(dims=collapse(sorted(piece.dims, key=lambda dim: -dim[1])))
        for piece in pieces
        if all(dim[0] for dim in piece.dims)
    ]
    if not sized:
        return nothing
    size = element.itemsize
    widest = math.gcd(WIDE, *(size * _unit_length(piece, fills) for piece in sized))

    @cache
    def with_unit(unit: int) -> Run:
        return _bound([_in_units(piece, unit // size) for piece in sized], unit, fills)

    listed = lru_cache(maxsize=2)(upload)  # a loop often has the same addresses, and an upload delays the launch
    element_mask = (1 << 8 * size) - 1
    repeats = ((1 << 64) - 1) // element_mask  # a factor that copies an element all over a word

    def fill(out: int, number: Number) -> None:
        pattern = (bits(number, element) & element_mask) * repeats
        if pattern >> 63:  # words are signed
            pattern -= 1 << 64
        alignment = out | widest
        with_unit(alignment & -alignment)(out, 0, pattern, *_AFTER_FIRST)

    def move(out: int, *operands: int) -> None:
        alignment = out | widest
        for address in operands:
            alignment |= address
        launch = with_unit(alignment & -alignment)
        if len(operands) <= INLINE_OPERANDS:
            launch(out, 0, *operands, *_PADDING[len(operands) :])
        else:
            addresses = listed(operands)
            hold(addresses)
            launch(out, addresses.address, *_PADDING)

    return fill if fills else move


def copy(out: Layout, source: Layout | None) -> Run:
    """run(out, source): broadcast a tensor of the same dtype, or a number, into `out`."""
    if source is None and out.dtype.itemsize > 8:  # no word holds the pattern
        return pointwise("cast", out, [out.dtype])
    strides = source.broadcast_strides(out.shape) if source else (0,) * out.ndim
    return copy_pieces([Piece(0, list(zip(out.shape, out.strides, strides)))], out.dtype, fills=source is None)


def flip(out: Layout, source: Layout, dims: Ints) -> Run:
    strides = [-stride if dim in dims else stride for dim, stride in enumerate(source.strides)]
    last = sum((source.shape[dim] - 1) * source.strides[dim] for dim in dims)
    return copy_pieces([Piece(0, list(zip(out.shape, out.strides, strides)), 0, last)], out.dtype)


def cat(out: Layout, parts: Sequence[Layout], dim: int) -> Run:
    pieces = []
    start = 0
    for operand, part in enumerate(parts):
        pieces.append(Piece(operand, list(zip(part.shape, out.strides, part.strides)), start * out.strides[dim]))
        start += part.shape[dim]
    return copy_pieces(pieces, out.dtype)


def put(out: Layout, base: Layout, value: Layout, region: Layout, offset: int) -> Run:
    """run(out, base, value): a copy of `base` that has `value` in one region."""
    copy_base, copy_value = copy(out, base), copy(region, value)

    def run(target: int, old: int, new: int) -> None:
        copy_base(target, old)
        copy_value(target + offset * out.dtype.itemsize, new)

    return run


def assemble(out: Layout, values: Sequence[Layout], regions: Sequence[tuple[Layout, int]]) -> Run:
    """run(out, 0, *values): zeros, with each value added to its region."""
    clear = copy(out, None)
    adder = cache(accumulate)
    steps = [(adder(region, value), offset * out.dtype.itemsize) for value, (region, offset) in zip(values, regions)]

    def run(target: int, zero: Number, *addresses: int) -> None:
        clear(target, zero)
        for (add, offset), address in zip(steps, addresses):
            add(target + offset, address)

    return run


def _overlapping_dims(region: Layout) -> list[int]:
    """A few short dims, without which no two indices of `region` name one element."""
    apart: list[int] = []
    taken = []
    for dim in sorted(range(region.ndim), key=lambda dim: -region.shape[dim]):
        reach = 0
        for stride, size in sorted((region.strides[each], region.shape[each]) for each in (*apart, dim)):
            if size > 1 and stride <= reach:
                taken.append(dim)
                break
            reach += (size - 1) * stride
        else:
            apart.append(dim)
    return taken


def _accumulate_summed(region: Layout, value: Layout, repeated: Ints) -> Run:
    totals = value.resized(1 if dim in repeated else size for dim, size in enumerate(value.shape))
    total = reduce("sum", totals, value, repeated)
    add = accumulate(region.restrided(totals.shape, region.strides), totals)

    def run(target: int, source: int) -> None:
        scratch = memory.allocate(totals.nbytes)
        total(scratch.address, source)
        add(target, scratch.address)

    return run


def accumulate(region: Layout, value: Layout) -> Run:
    """run(region, value): add in place. Where `region` repeats elements, launches take turns: there are no atomics."""
    if not region.numel:
        return nothing
    if region.dtype.is_complex and region.repeats_elements():  # reductions take only reals
        return accumulate(*(each.in_parts(region.dtype.to_real()) for each in (region, value)))
    value = value.restrided(region.shape, value.broadcast_strides(region.shape))
    if repeated := tuple(dim for dim, size in enumerate(region.shape) if size > 1 and not region.strides[dim]):
        return _accumulate_summed(region, value, repeated)
    turns = _overlapping_dims(region)
    size = region.dtype.itemsize
    shape = [1 if dim in turns else length for dim, length in enumerate(region.shape)]
    part = region.restrided(shape, region.strides)
    add = pointwise("add", part, (part, value.restrided(shape, value.strides)))
    offsets = [
        [size * sum(i * each.strides[dim] for i, dim in zip(place, turns)) for each in (region, value)]
        for place in itertools.product(*(range(region.shape[dim]) for dim in turns))
    ]

    def run(target: int, source: int) -> None:
        for to, start in offsets:
            add(target + to, target + to, source + start)

    return run
