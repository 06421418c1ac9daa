"""Plans for pad and its transpose. Both are the same pieces: pad copies them out, unpad adds them back."""

from __future__ import annotations

import itertools

from numtensor.kernels.cpu.copy import Piece, mosaic, whole
from numtensor.kernels.cpu.program import Run, program
from numtensor.kernels.padding import Span, Widths, spans
from numtensor.layout import Ints, Layout, collapse


def _pieces(padded: Layout, plain: Layout, widths: Widths, mode: str) -> tuple[list[Piece], list[Ints]]:
    """The pieces that pad copies, the interior first, and the unpadded dims that lead each of them."""
    moving = [dim for dim, pair in enumerate(widths) if pair != (0, 0)]
    still = collapse((n, padded.strides[d], plain.strides[d]) for d, n in enumerate(plain.shape) if d not in moving)
    if still and still[0][0] < 8:  # threads share the first dim, so it should be a long one
        still.sort(key=lambda dim: -dim[0])
    pieces = []
    choice: tuple[Span, ...]
    for choice in itertools.product(*(spans(plain.shape[dim], *widths[dim], mode) for dim in moving)):
        dims, target, source = list(still), 0, 0
        for dim, span in zip(moving, choice):
            to, start = padded.strides[dim], plain.strides[dim]
            dims += [(span.repeats, span.period * to, 0), (span.length, to, span.step * start)]
            target, source = target + span.target * to, source + span.source * start
        pieces.append(Piece(1, tuple(dims), target, source))
    return pieces, still


def _borders(out: Layout, shape: Ints, widths: Widths) -> list[Piece]:
    """The parts of a constant pad that hold the fill value."""
    pieces, sizes, corner = [], list(out.shape), 0
    for dim, (before, _) in enumerate(widths):
        first = min(max(before, 0), out.shape[dim])
        last = max(min(before + shape[dim], out.shape[dim]), first)
        for start, stop in ((0, first), (last, out.shape[dim])):
            sizes[dim] = stop - start
            dims = tuple((size, stride, 0) for size, stride in zip(sizes, out.strides))
            pieces.append(Piece(2, dims, corner + start * out.strides[dim]))
        sizes[dim], corner = last - first, corner + first * out.strides[dim]
    return pieces


def pad(out: Layout, source: Layout, widths: Widths, mode: str) -> Run:
    """run(out, source, fill)"""
    pieces = _pieces(out, source, widths, mode)[0] if out.numel else []
    if mode == "constant":
        pieces += _borders(out, source.shape, widths)
    return program(mosaic(pieces, out.dtype), {2: out.dtype})


def unpad(out: Layout, padded: Layout, widths: Widths, mode: str) -> Run:
    """run(out, padded, 0). Each block owns a slab of the output, so no two threads add to one element."""
    outward, still = _pieces(padded, out, widths, mode) if padded.numel else ([], [])
    crops = not outward or any(min(pair) < 0 for pair in widths)
    pieces = [
        Piece(1, tuple((n, start, to) for n, to, start in piece.dims), piece.source, piece.target, crops or i > 0)
        for i, piece in enumerate(outward)
    ]
    if crops:  # no piece covers the whole output
        stages = mosaic([whole(2, out, None)], out.dtype)
    elif not still:
        stages = mosaic([pieces.pop(0)], out.dtype)
    else:
        stages = []
    return program(stages + mosaic(pieces, out.dtype, shared=bool(still), serial=not still), {2: out.dtype})
