"""Plans for pad and its transpose. Both are the same pieces: pad copies them out, unpad adds them back.

Thin borders on short rows would make pieces of a few elements each, so those go row by row instead.
"""

from __future__ import annotations

import itertools
import math

from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.copy import BLOCK_BYTES, copy_pieces, whole
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.planning.padding import Span, Widths, spans
from numtensor.kernels.planning.pieces import Piece

BY_ROWS_FROM = 1 << 14  # bytes from which a kernel for the widths is worth compiling
THIN, MOST_ROWS = 8, 1 << 14  # the widest border, and the rows in a plane
ROW_BYTES = range(16, 4096)


def _pieces(padded: Layout, plain: Layout, widths: Widths, mode: str) -> tuple[list[Piece], list[Ints]]:
    """The pieces that pad copies, the interior first, and the unpadded dims that lead each of them."""
    moving = [dim for dim, pair in enumerate(widths) if pair != (0, 0)]
    still = collapse((n, padded.strides[d], plain.strides[d]) for d, n in enumerate(plain.shape) if d not in moving)
    if still and still[0][0] < 8:  # threads share the first dim, so it should be a long one
        still.sort(key=lambda dim: -dim[0])
    pieces = []
    choice: tuple[Span, ...]
    for choice in itertools.product(*(spans(plain.shape[dim], *widths[dim], mode) for dim in moving)):
        dims = list(still)
        target = 0
        source = 0
        for dim, span in zip(moving, choice):
            to = padded.strides[dim]
            start = plain.strides[dim]
            dims += [(span.repeats, span.period * to, 0), (span.length, to, span.step * start)]
            target, source = target + span.target * to, source + span.source * start
        pieces.append(Piece(1, tuple(dims), target, source))
    return pieces, still


def _borders(out: Layout, shape: Ints, widths: Widths) -> list[Piece]:
    """The parts of a constant pad that hold the fill value."""
    pieces = []
    sizes = list(out.shape)
    corner = 0
    for dim, (before, _) in enumerate(widths):
        first = min(max(before, 0), out.shape[dim])
        last = max(min(before + shape[dim], out.shape[dim]), first)
        for start, stop in ((0, first), (last, out.shape[dim])):
            sizes[dim] = stop - start
            dims = tuple((size, stride, 0) for size, stride in zip(sizes, out.strides))
            pieces.append(Piece(2, dims, corner + start * out.strides[dim]))
        sizes[dim], corner = last - first, corner + first * out.strides[dim]
    return pieces


def _shown(size: int, before: int, after: int, mode: str) -> list[int | None]:
    """For each index of a padded dim, the index that it shows. None is the fill value."""
    shown: list[int | None] = [None] * (before + size + after)
    for span in spans(size, before, after, mode):
        for turn, i in itertools.product(range(span.repeats), range(span.length)):
            shown[span.target + turn * span.period + i] = span.source + i * span.step
    return shown


def _by_rows(out: Layout, source: Layout, widths: Widths, mode: str, folds: bool) -> Stage | None:
    """A stage of `native.pad`, if it suits. A plane is all dims from the first padded one, and has a table of rows."""
    if not (widths and any(widths[-1]) and out.nbytes >= BY_ROWS_FROM and source.numel and source.strides[-1] == 1):
        return None
    padded, plain = (source, out) if folds else (out, source)
    first = [any(pair) for pair in widths].index(True)
    size = out.dtype.itemsize
    length = plain.shape[-1]
    lead = collapse(zip(source.shape[:first], source.strides[:first])) or [(1, 0)]
    is_thin = all(0 <= width <= THIN for pair in widths for width in pair) and max(widths[-1]) < length
    if not is_thin or len(lead) > 1 or length * size not in ROW_BYTES or math.prod(padded.shape[first:-1]) > MOST_ROWS:
        return None

    offsets: list[list[int]] = [[0]]  # for each row of the output, those of the rows that it takes
    for dim in range(first, out.ndim - 1):
        shown = _shown(plain.shape[dim], *widths[dim], mode)
        stride = source.strides[dim] * size
        taken: list[list[int]] = [[] for _ in range(out.shape[dim])]
        for place, index in enumerate(shown):
            if index is not None:
                taken[index if folds else place].append((place if folds else index) * stride)
        offsets = [[a + b for a in outer for b in inner] for outer in offsets for inner in taken]
    if folds:
        table = [*itertools.accumulate(map(len, offsets), initial=len(offsets) + 1), *flat(offsets)]
    else:
        table = [each[0] if each else -1 for each in offsets]

    (before, after), columns = widths[-1], _shown(length, *widths[-1], mode)
    step = {"replicate": 0, "circular": 1}.get(mode, -1)
    if folds:
        kernel = cache.address("pad.fold_rows", out.dtype.name, before, after, step)
    else:
        kernel = cache.address("pad.pad_rows", size, before, after, step, int(mode == "constant"))
    rows = out.numel // out.shape[-1]
    per_block = ceil_div(BLOCK_BYTES // 2, out.shape[-1] * size)
    corners = columns[0] or 0, (after and columns[before + length]) or 0
    plan = [rows, per_block, len(offsets), lead[0][1] * size, length, *corners, *table]
    return Stage(kernel, plan, ceil_div(rows, per_block), padded.nbytes)


def pad(out: Layout, source: Layout, widths: Widths, mode: str) -> Run:
    """run(out, source, fill)"""
    if stage := _by_rows(out, source, widths, mode, folds=False):
        return program([stage], {2: out.dtype})
    pieces = _pieces(out, source, widths, mode)[0] if out.numel else []
    if mode == "constant":
        pieces += _borders(out, source.shape, widths)
    return program(copy_pieces(pieces, out.dtype), {2: out.dtype})


def unpad(out: Layout, padded: Layout, widths: Widths, mode: str) -> Run:
    """run(out, padded, 0). Each block owns a slab of the output, so no two threads add to one element."""
    if mode != "constant" and (stage := _by_rows(out, padded, widths, mode, folds=True)):
        return program([stage], {2: out.dtype})
    outward, still = _pieces(padded, out, widths, mode) if padded.numel else ([], [])
    crops = not outward or any(min(pair) < 0 for pair in widths)
    pieces = [
        Piece(1, tuple((n, start, to) for n, to, start in piece.dims), piece.source, piece.target, crops or i > 0)
        for i, piece in enumerate(outward)
    ]
    if crops:  # no piece covers the whole output
        stages = copy_pieces([whole(2, out, None)], out.dtype)
    elif not still:
        stages = copy_pieces([pieces.pop(0)], out.dtype)
    else:
        stages = []
    return program(stages + copy_pieces(pieces, out.dtype, shared=bool(still), serial=not still), {2: out.dtype})
