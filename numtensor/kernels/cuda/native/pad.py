"""pad and its transpose. Rows are cut into packs where the output's addresses are aligned, and a thread makes two.

A pack that lies inside costs a load and a store. Only those at a border work out each element by itself, and
they do so while the loads of the others are in flight.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import element_type, from_word, index_type, load, registers, word
from numtensor.kernels.cuda.native.packs import reader, writer
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import divider, finder
from numtensor.kernels.cuda.runtime.abi import THREADS, WIDE, pack_length

# Words of a dim of pad. PERIOD is a divisor, or 0 for a mode that shows LOW before the input and HIGH after it.
# A periodic mode mirrors about LOW in the second part of each period. A table of dims ends with a 0.
PADDED, STRIDE, BEFORE, SIZE, PERIOD, PHASE, LOW, HIGH, DIM_BYTES = 0, 3, 4, 5, 6, 9, 10, 11, 96
# Words of a span of unpad: which elements show in it, where the first does, and how often. A table ends with a 0.
LENGTH, FIRST, OFFSET, STEP, REPEATS, APART, SPAN_BYTES = 0, 1, 2, 3, 4, 5, 48


def _inside_writer(element: Any, length: int) -> Any:
    """Stores those of a thread's two packs that lie inside."""
    size = np.dtype(element).itemsize
    write = writer(element, length)

    @inline
    def write_inside(
        row: int, near: Any, first: int, first_inside: bool, far: Any, second: int, second_inside: bool
    ) -> None:
        if first_inside:
            write(near, row + first * size, 0, length)
        if second_inside:
            write(far, row + second * size, 0, length)

    return write_inside


def pad(size: int, index: str) -> Any:
    element = element_type(size)
    Index = index_type(index)
    length = WIDE // size
    divide = divider(index)
    read = reader(element, length)
    write = writer(element, length)
    write_inside = _inside_writer(element, length)

    @inline
    def shown(position: int, dim: int) -> int:
        """The element that a position in a padded dim shows, or -1 for the fill value."""
        j, n = Index(position - word(dim, BEFORE)), Index(word(dim, SIZE))
        if (j >= 0) & (j < n):
            return j
        if not word(dim, PERIOD):
            return Index(word(dim, LOW if j < 0 else HIGH))
        shifted = Index(position + word(dim, PHASE))
        j = divide(shifted, word(dim, PERIOD), word(dim, PERIOD + 1), word(dim, PERIOD + 2))[1]
        return j if j < n else Index(word(dim, LOW) - j)

    def pad(
        count: int, threads: int, multiplier: int, shift: int, skew: int, width: int, low: int, high: int,
        before: int, stride: int, dims: int, out: int, source: int, fill_bits: int,
    ) -> None:  # fmt: skip
        """A row has `threads` threads. Its columns from `low` to `high` show the input in its own place."""
        near, far, border = registers(element, length), registers(element, length), registers(element, length)
        fill = from_word(element, fill_bits)
        item = grid_thread()
        while item < count:
            row, pack = divide(Index(item), threads, multiplier, shift)
            start = Index(row * width)
            offset = Index(0)
            shows_input = True
            dim = dims + DIM_BYTES
            while word(dim, PADDED):
                row, position = divide(row, word(dim, PADDED), word(dim, PADDED + 1), word(dim, PADDED + 2))
                j = shown(position, dim)
                shows_input &= j >= 0
                offset = Index(offset + j * word(dim, STRIDE))
                dim += DIM_BYTES
            line, target = source + offset * size, out + start * size
            first = Index(pack * length - (start & skew))
            second = Index(first + threads * length)
            first_inside = shows_input & (first >= Index(low)) & (first <= Index(high - length))
            second_inside = shows_input & (second >= Index(low)) & (second <= Index(high - length))
            if first_inside:
                read(near, 0, line + Index((first - before) * stride) * size, stride, length, fill)
            if second_inside:
                read(far, 0, line + Index((second - before) * stride) * size, stride, length, fill)

            column, last = second if first_inside else first, first if second_inside else second
            while (column <= last) & (column < Index(width)):
                for k in range(length):
                    j = shown(max(Index(column + k), Index(0)), dims)
                    border[k] = load(element, line + Index(j * stride) * size) if shows_input & (j >= 0) else fill
                write(border, target + column * size, column, Index(width))
                column = Index(column + threads * length)

            write_inside(target, near, first, first_inside, far, second, second_inside)
            item += grid_threads()

    return pad


def unpad(name: str, index: str) -> Any:
    element = element_type(name)
    Index = index_type(index)
    size = np.dtype(element).itemsize
    length = pack_length(size)
    divide = divider(index)
    find = finder(3, index)
    read = reader(element, length)
    write = writer(element, length)
    write_inside = _inside_writer(element, length)

    @inline
    def add_row(totals: Any, line: int, column: int, span: int) -> None:
        while word(span, LENGTH):
            along, room = Index(column - word(span, FIRST)), Index(word(span, LENGTH))
            start, step = Index(word(span, OFFSET)), Index(word(span, STEP))
            left = Index(word(span, REPEATS) if (along > -length) & (along < room) else 0)
            while left:
                for k in range(length):
                    if (Index(along + k) >= 0) & (Index(along + k) < room):
                        totals[k] += load(element, line + Index(start + (along + k) * step) * size)
                start, left = Index(start + word(span, APART)), Index(left - 1)
            span += SPAN_BYTES

    @inline
    def next_image(j: int, span: int, repeat: int) -> tuple[int, int, int]:
        """From this span and repeat on, the first that shows element j, and the offset there. The span is 0 if none."""
        while word(span, LENGTH):
            along = Index(j - word(span, FIRST))
            if (along >= 0) & (along < Index(word(span, LENGTH))) & (repeat < Index(word(span, REPEATS))):
                return span, repeat, Index(word(span, OFFSET) + along * word(span, STEP) + repeat * word(span, APART))
            span = span + SPAN_BYTES
            repeat = Index(0)
        return 0, Index(0), Index(0)

    def unpad(
        count: int, band_items: int, band_multiplier: int, band_shift: int, band: int, edges: int, left_edges: int,
        rows: int, threads: int, multiplier: int, shift: int, skew: int, width: int, walk: int, corner: int,
        stride_a: int, low_a: int, high_a: int, spans_a: int, stride_b: int, low_b: int, high_b: int, spans_b: int,
        stride: int, low: int, high: int, spans: int, out: int, source: int,
    ) -> None:  # fmt: skip
        """Folds the last dim and two others, a and b. From a dim's `low` to its `high`, an element has one image.

        A band of rows has first a thread for each of the `edges` packs of each row, and then `threads` for each row.
        """
        near, far, border = registers(element, length), registers(element, length), registers(element, length)
        totals = registers(np.float64, length)
        place = registers(Index, 3)
        item = grid_thread()
        while item < count:
            bands_before, own_item = divide(Index(item), band_items, band_multiplier, band_shift)
            takes_edge = own_item < Index(band * edges)
            if takes_edge:  # then a band has THREADS rows
                row, edge = Index(own_item % THREADS), Index(own_item // THREADS)
                pack = edge if edge < Index(left_edges) else Index(edge + 2 * threads - edges)
            else:
                row, pack = divide(Index(own_item - band * edges), threads, multiplier, shift)
            row = Index(row + bands_before * band)
            item += grid_threads()
            if row >= Index(rows):
                continue
            find(place, row, walk)
            start = Index(row * width)
            a = place[1]
            b = place[2]
            plane, target = source + place[0] * size, out + start * size
            alone = (a >= Index(low_a)) & (a < Index(high_a)) & (b >= Index(low_b)) & (b < Index(high_b))
            own = Index(corner + a * stride_a + b * stride_b)
            first = Index(pack * length - (start & skew))
            second = Index(first + threads * length)
            first_inside = alone & (first >= Index(low)) & (first <= Index(high - length))
            second_inside = alone & (second >= Index(low)) & (second <= Index(high - length))
            column, last = second if first_inside else first, first if second_inside else second
            if takes_edge:
                last = first if alone else Index(first - 1)
                first_inside = second_inside = False
            elif alone & (edges != 0):
                last = Index(column - 1)
            if first_inside:
                read(near, 0, plane + Index(own + first * stride) * size, stride, length, element(0))
            if second_inside:
                read(far, 0, plane + Index(own + second * stride) * size, stride, length, element(0))

            while (column <= last) & (column < Index(width)):
                for k in range(length):
                    totals[k] = 0.0
                span_a, repeat_a, offset_a = next_image(a, spans_a, Index(0))
                while span_a:
                    span_b, repeat_b, offset_b = next_image(b, spans_b, Index(0))
                    while span_b:
                        add_row(totals, plane + Index(offset_a + offset_b) * size, column, spans)
                        if alone:
                            break
                        span_b, repeat_b, offset_b = next_image(b, span_b, Index(repeat_b + 1))
                    if alone:
                        break
                    span_a, repeat_a, offset_a = next_image(a, span_a, Index(repeat_a + 1))
                for k in range(length):
                    border[k] = totals[k]
                write(border, target + column * size, column, Index(width))
                column = Index(column + threads * length)

            write_inside(target, near, first, first_inside, far, second, second_inside)

    return unpad
