"""Plans for pad and its transpose. In both, a thread gathers two aligned packs of a row of the output."""

from __future__ import annotations

import math

from numtensor.base.dtypes import Number
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div, flat
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import THREADS, WIDE, pack_length
from numtensor.kernels.cuda.runtime.program import bits, divisor, for_each, index_type, nothing, table, walk
from numtensor.kernels.planning.padding import Widths, spans

FOLDED_ABOVE_ROWS = 2  # padded dims that one pass of unpad folds, besides the last dim


def _dims(plain: Ints, strides: Ints, widths: Widths) -> list[Ints]:
    """Each dim as (size, stride, before, after), with neighbours that are not padded merged. There is at least one."""
    dims: list[Ints] = []
    still: list[Ints] = []
    for size, stride, pair in zip(plain, strides, widths):
        if pair == (0, 0):
            still.append((size, stride))
        else:
            dims += [(*dim, 0, 0) for dim in collapse(still)] + [(size, stride, *pair)]
            still = []
    return dims + [(*dim, 0, 0) for dim in collapse(still)] or [(1, 0, 0, 0)]


def _threads(width: int, length: int) -> tuple[int, int]:
    """The threads for a row, at two packs each, and the mask that gives the place of its start in an aligned pack."""
    skew = length - 1 if width % length else 0
    return ceil_div(width + skew, 2 * length), skew


def _dim_words(dim: Ints, mode: str, index: str) -> Ints:
    """See `native.pad`."""
    size, stride, before, after = dim
    if mode == "constant" or not size:
        border: Ints = (0, 0, 0, 0, -1, -1)
    elif mode == "replicate" or size == 1:
        border = (0, 0, 0, 0, 0, size - 1)
    else:
        period = {"circular": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
        border = (*divisor(period, index), -before % period, period - (mode == "symmetric"), 0)
    return *divisor(before + size + after, index), stride, before, size, *border


def pad(out: Layout, source: Layout, widths: Widths, mode: str) -> Run:
    """run(out, source, fill)"""
    if not out.numel:
        return nothing
    dims = _dims(source.shape, source.strides, widths)
    size, stride, before, after = dims[-1]
    width = before + size + after
    length = WIDE // out.dtype.itemsize
    threads, skew = _threads(width, length)
    count = out.numel // width * threads
    reaches = [abs(first) + abs(last) + 2 * n for n, _, first, last in dims if first or last]
    index = index_type(4 * count * length + max(reaches, default=0), source.span + sum(source.strides))
    words = flat(_dim_words(dim, mode, index) for dim in reversed(dims))
    launch = for_each(
        ("pad.pad", out.dtype.itemsize, index), count, *divisor(threads, index), skew, width, max(before, 0),
        min(before + size, width), before, stride, table(*words, 0),
    )  # fmt: skip
    return lambda target, address, fill: launch(target, address, bits(fill, out.dtype))


def _images(size: int, stride: int, before: int, after: int, mode: str) -> tuple[int, int, memory.DeviceBlock]:
    """A range of elements that show only in their own place, and the table of spans that say where all others show."""
    found = spans(size, before, after, mode)
    low = max(-before, 0)
    high = min(size, size + after)
    words: list[int] = []
    for number, (target, source, length, step, repeats, period) in enumerate(found):
        if not step:
            length, step, repeats, period = 1, 1, length, 1
        first = min(source, source + (length - 1) * step)
        start = target if step == 1 else target + length - 1
        words += (length, first, start * stride, step * stride, repeats, period * stride)
        if number and low < high:  # the first span is the interior; keep the longer side of each other one
            sides = (low, min(high, first)), (max(low, first + length), high)
            low, high = max(sides, key=lambda side: side[1] - side[0])
    return low, high, table(*words, 0)


def _edges(rows: int, threads: int, length: int, low: int, high: int) -> tuple[int, int, int]:
    """The rows in a band, and how many packs of a row have threads of their own: at its start, and in all.

    Folding a pack at an edge takes many loads in turn, for which the rest of a warp would wait. So where the edges are
    a small part of a row, whole blocks take them. Those come just before their band's others, to share the cache.
    """
    left = ceil_div(low, length)
    edges = left + 2 * threads - high // length
    return (THREADS, left, edges) if rows >= THREADS and 2 * edges <= threads else (1, 0, 0)


def _unpad_in_two_passes(out: Layout, padded: Layout, widths: Widths, mode: str, dim: int) -> Run:
    middle = padded.resized(out.shape[d] if d == dim else size for d, size in enumerate(padded.shape))
    first = unpad(middle, padded, tuple(pair if d == dim else (0, 0) for d, pair in enumerate(widths)), mode)
    second = unpad(out, middle, tuple((0, 0) if d == dim else pair for d, pair in enumerate(widths)), mode)

    def run(target: int, source: int, zero: Number) -> None:
        scratch = memory.allocate(middle.nbytes)
        first(scratch.address, source, zero)
        second(target, scratch.address, zero)

    return run


def unpad(out: Layout, padded: Layout, widths: Widths, mode: str) -> Run:
    """run(out, padded, 0). Each element sums its own images in a fixed order, so every run gives the same bits."""
    if not out.numel or not padded.numel:
        clear = copy(out, None)
        return lambda target, source, zero: clear(target, zero)
    if out.dtype.is_complex:
        part = out.dtype.to_real()
        return unpad(out.in_parts(part), padded.in_parts(part), (*widths, (0, 0)), mode)
    *outer, last = dims = _dims(out.shape, padded.strides, widths)
    moving = [place for place, dim in enumerate(outer) if dim[2:] != (0, 0)]
    if len(moving) > FOLDED_ABOVE_ROWS:
        return _unpad_in_two_passes(out, padded, widths, mode, [pair != (0, 0) for pair in widths].index(True))
    width, stride, before, after = last
    length = pack_length(out.dtype.itemsize)
    threads, skew = _threads(width, length)
    rows_in_all = math.prod(dim[0] for dim in outer)
    low, high, _ = _images(width, stride, before, after, mode)
    band, left_edges, edges = _edges(rows_in_all, threads, length, low + skew, high)
    count = rows_in_all * threads + ceil_div(rows_in_all, band) * band * edges
    index = index_type(4 * count * length, 2 * padded.span + sum((n + abs(first)) * step for n, step, first, _ in dims))
    # The walk gives a row's offset along the dims that are not padded, and its position in the two that are.
    moving += [-1] * (FOLDED_ABOVE_ROWS - len(moving))
    rows = [
        (n, 0 if place in moving else step, *(int(place == each) for each in moving))
        for place, (n, step, _, _) in enumerate(outer)
    ]
    folded = [outer[place] if place >= 0 else (1, 0, 0, 0) for place in moving] + [last]
    launch = for_each(
        ("pad.unpad", out.dtype.name, index), count, *divisor(band * (threads + edges), index), band, edges, left_edges,
        rows_in_all, *divisor(threads, index), skew, width, walk(rows, 3, index),
        sum(first * step for _, step, first, _ in folded),
        *(word for n, step, first, end in folded for word in (step, *_images(n, step, first, end, mode))),
    )  # fmt: skip
    return lambda target, source, zero: launch(target, source)
