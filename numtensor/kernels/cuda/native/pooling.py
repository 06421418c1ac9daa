"""Pooling in three spatial dims. Places in an image count in 32 bits.

A thread takes one place in UNROLL neighbouring images. They share all the index arithmetic, and their loads are in
flight together. `dims` is a table with a row of words for each spatial dim, the outermost first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.abi import UNROLL
from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, index_type, load, registers, store, word
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import divider

# A row of the table. Each of the first three is followed by its multiplier and its shift.
# SPAN is from a window's first tap to its last. Taps from LOW to below HIGH count towards a mean.
SIZE, COUNT, STRIDE = 0, 3, 6
SPAN, PADDING, DILATION, LOW, HIGH, ROW_WORDS = range(9, 15)
ROW_BYTES = 8 * ROW_WORDS

Index, _divide, _divide_wide = index_type("int32"), divider("int32"), divider("int64")


@inline
def _get(dim: int, field: int) -> int:
    return Index(word(dim, field))


@inline
def _split(number: int, dim: int, field: int) -> tuple[int, int]:
    return _divide(Index(number), word(dim, field), word(dim, field + 1), word(dim, field + 2))


@inline
def _start(dim: int, window: int) -> int:
    return Index(window * _get(dim, STRIDE) - _get(dim, PADDING))


@inline
def _taps(dim: int, window: int) -> tuple[int, int, int]:
    """The start, stop and step of a window's taps inside the image."""
    start, step = _start(dim, window), _get(dim, DILATION)
    stop = min(Index(start + _get(dim, SPAN)), _get(dim, SIZE))
    before = max(Index(-start), Index(0))
    if step > 1:
        while start < 0:
            start = Index(start + step)
        return start, stop, step
    return Index(start + before), stop, step


@inline
def _counted(dim: int, window: int) -> int:
    start = _start(dim, window)
    return Index(min(Index(start + _get(dim, SPAN)), _get(dim, HIGH)) - max(start, _get(dim, LOW)))


@inline
def _windows(dim: int, place: int) -> tuple[int, int]:
    """The first and the last window that spans a place."""
    padded = Index(place + _get(dim, PADDING))
    first = _split(max(Index(padded - _get(dim, SPAN) + _get(dim, STRIDE)), Index(0)), dim, STRIDE)[0]
    return first, min(_split(padded, dim, STRIDE)[0], Index(_get(dim, COUNT) - 1))


@inline
def _bundle(starts: Any, bundle: int, images: int, length: int) -> None:
    """Where each of a thread's images starts in a tensor that has `length` elements for each. The last may repeat."""
    for k in range(UNROLL):
        starts[k] = min(bundle * UNROLL + k, images - 1) * length


def over_windows(op: str, name: str) -> Any:
    """For "argmax" the int32 place of each window's first maximum or NaN, and for "mean" its mean or its sum."""
    element, finds_place = element_type(name), op == "argmax"
    size, kept = np.dtype(name).itemsize, element if finds_place else np.float64

    def over_windows(
        count: int, windows: int, multiplier: int, shift: int, images: int, image: int, dims: int, divides: int,
        out: int, source: int,
    ) -> None:  # fmt: skip
        starts, totals, places = registers(INT64, UNROLL), registers(kept, UNROLL), registers(Index, UNROLL)
        depth, height, width = dims, dims + ROW_BYTES, dims + 2 * ROW_BYTES
        item = grid_thread()
        while item < count:
            bundle, window = _divide_wide(item, windows, multiplier, shift)
            line, column = _split(window, width, COUNT)
            layer, row = _split(line, height, COUNT)
            z, z_stop, z_step = _taps(depth, layer)
            y_start, y_stop, y_step = _taps(height, row)
            x_start, x_stop, x_step = _taps(width, column)
            rows, columns = _get(height, SIZE), _get(width, SIZE)
            _bundle(starts, bundle, images, image)
            for k in range(UNROLL):
                starts[k] = source + starts[k] * size
                totals[k] = -np.inf if finds_place else 0.0
                places[k] = Index((z * rows + y_start) * columns + x_start)
            while z < z_stop:
                y = y_start
                while y < y_stop:
                    origin = Index((z * rows + y) * columns)
                    place, stop = Index(origin + x_start), Index(origin + x_stop)
                    while place < stop:
                        for k in range(UNROLL):
                            value, old = load(element, starts[k] + place * size), totals[k]
                            if finds_place:
                                wins = (not value <= old) & (old == old)
                                totals[k] = value if wins else old
                                places[k] = place if wins else places[k]
                            else:
                                totals[k] = old + value
                        place = Index(place + x_step)
                    y = Index(y + y_step)
                z = Index(z + z_step)
            taps = _counted(depth, layer) * _counted(height, row) * _counted(width, column) if divides else 1
            for k in range(UNROLL):
                if bundle * UNROLL + k < images:
                    at = (bundle * UNROLL + k) * windows + window
                    if finds_place:
                        store(np.int32, out + 4 * at, places[k])
                    else:
                        store(element, out + at * size, element(totals[k]) / element(taps))
            item += grid_threads()

    return over_windows


def take(name: str) -> Any:
    """The element at each window's place."""
    element, size = element_type(name), np.dtype(name).itemsize

    def take(
        count: int, windows: int, multiplier: int, shift: int, images: int, image: int,
        out: int, source: int, places: int,
    ) -> None:  # fmt: skip
        starts, targets, values = registers(INT64, UNROLL), registers(INT64, UNROLL), registers(element, UNROLL)
        item = grid_thread()
        while item < count:
            bundle, window = _divide_wide(item, windows, multiplier, shift)
            _bundle(starts, bundle, images, image)
            _bundle(targets, bundle, images, windows)
            for k in range(UNROLL):
                place = INT64(load(np.int32, places + 4 * (targets[k] + window)))
                values[k] = load(element, source + (starts[k] + place) * size)
            for k in range(UNROLL):
                if bundle * UNROLL + k < images:
                    store(element, out + (targets[k] + window) * size, values[k])
            item += grid_threads()

    return take


def over_image(op: str, name: str) -> Any:
    """The transpose of "take" or of "mean". Each place gathers from the windows that span it, in their order."""
    element, size, has_places = element_type(name), np.dtype(name).itemsize, op == "take"

    def over_image(
        count: int, image: int, multiplier: int, shift: int, images: int, windows: int, dims: int, divides: int,
        out: int, source: int, places: int,
    ) -> None:  # fmt: skip
        starts, totals = registers(INT64, UNROLL), registers(element, UNROLL)
        depth, height, width = dims, dims + ROW_BYTES, dims + 2 * ROW_BYTES
        item = grid_thread()
        while item < count:
            bundle, place = _divide_wide(item, image, multiplier, shift)
            line, x = _split(place, width, SIZE)
            z, y = _split(line, height, SIZE)
            layer, last_layer = _windows(depth, z)
            first_row, last_row = _windows(height, y)
            first_column, last_column = _windows(width, x)
            rows, columns = _get(height, COUNT), _get(width, COUNT)
            _bundle(starts, bundle, images, windows)
            for k in range(UNROLL):
                totals[k] = 0
            while layer <= last_layer:
                row = first_row
                while row <= last_row:
                    origin, column = Index((layer * rows + row) * columns), first_column
                    while column <= last_column:
                        window = Index(origin + column)
                        taps = (
                            _counted(depth, layer) * _counted(height, row) * _counted(width, column) if divides else 1
                        )
                        for k in range(UNROLL):
                            value = load(element, source + (starts[k] + window) * size)
                            if has_places:
                                is_here = load(np.int32, places + 4 * (starts[k] + window)) == Index(place)
                                totals[k] += value if is_here else element(0)
                            else:
                                totals[k] += value / element(taps)
                        column = Index(column + 1)
                    row = Index(row + 1)
                layer = Index(layer + 1)
            for k in range(UNROLL):
                if bundle * UNROLL + k < images:
                    store(element, out + ((bundle * UNROLL + k) * image + place) * size, totals[k])
            item += grid_threads()

    return over_image
