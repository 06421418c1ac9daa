"""Pooling in three spatial dims. Places in an image count in 32 bits.

A thread takes one place in BUNDLE neighbouring images. They share all the index arithmetic, and their loads are in
flight together. `dims` is a table with a row of words for each spatial dim, the outermost first.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import element_type, index_type, load, registers, store, word
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import divider
from numtensor.kernels.cuda.runtime.abi import BUNDLE

# A row of the table. Each of the first three is followed by its multiplier and its shift.
# SPAN is from a window's first tap to its last. Taps from LOW to below HIGH count towards a mean.
SIZE, COUNT, STRIDE = 0, 3, 6
SPAN, PADDING, DILATION, LOW, HIGH, ROW_WORDS = range(9, 15)
ROW_BYTES = 8 * ROW_WORDS

Index = index_type("int32")
_divide = divider("int32")
_divide_wide = divider("int64")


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
    start = _start(dim, window)
    step = _get(dim, DILATION)
    stop = min(Index(start + _get(dim, SPAN)), _get(dim, SIZE))
    while (start < 0) & (step > 1):
        start = Index(start + step)
    return max(start, Index(0)), stop, step


@inline
def _counted(dim: int, window: int) -> int:
    start = _start(dim, window)
    return Index(min(Index(start + _get(dim, SPAN)), _get(dim, HIGH)) - max(start, _get(dim, LOW)))


@inline
def _divisor(dims: int, layer: int, row: int, column: int) -> int:
    return Index(_counted(dims, layer) * _counted(dims + ROW_BYTES, row) * _counted(dims + 2 * ROW_BYTES, column))


@inline
def _windows(dim: int, place: int) -> tuple[int, int]:
    """The first and the last window that spans a place."""
    padded = Index(place + _get(dim, PADDING))
    first = _split(max(Index(padded - _get(dim, SPAN) + _get(dim, STRIDE)), Index(0)), dim, STRIDE)[0]
    return first, min(_split(padded, dim, STRIDE)[0], Index(_get(dim, COUNT) - 1))


@inline
def _present(bundle: int, images: int) -> int:
    """How many images a bundle has. Only the last can have fewer than BUNDLE."""
    return Index(min(images - bundle * BUNDLE, BUNDLE))


@cache
def _movers(name: str) -> tuple[Any, Any]:
    """`move(values, tensor, bundle, present, length, place)` reads or writes one place in each image of a bundle."""
    element = element_type(name)
    size = np.dtype(name).itemsize

    @inline
    def read(values: Any, tensor: int, bundle: int, present: int, length: int, place: int) -> None:
        address = tensor + bundle * BUNDLE * length * size + place * size
        for k in range(BUNDLE):
            values[k] = load(element, address) if Index(k) < present else element(0)
            address += length * size

    @inline
    def write(values: Any, tensor: int, bundle: int, present: int, length: int, place: int) -> None:
        address = tensor + bundle * BUNDLE * length * size + place * size
        for k in range(BUNDLE):
            if Index(k) < present:
                store(element, address, values[k])
            address += length * size

    return read, write


def over_windows(op: str, name: str) -> Any:
    """For "argmax" the int32 place of each window's first maximum or NaN, and for "mean" its mean or its sum."""
    element = element_type(name)
    finds_place = op == "argmax"
    total_type, result_type = (element, np.int32) if finds_place else (np.float64, element)
    (read, _), (_, write) = _movers(name), _movers("int32" if finds_place else name)

    def over_windows(
        count: int, windows: int, multiplier: int, shift: int, images: int, image: int, dims: int, divides: int,
        out: int, source: int,
    ) -> None:  # fmt: skip
        values, totals = registers(element, BUNDLE), registers(total_type, BUNDLE)
        results = registers(result_type, BUNDLE)
        depth = dims
        height = dims + ROW_BYTES
        width = dims + 2 * ROW_BYTES
        item = grid_thread()
        while item < count:
            bundle, window = _divide_wide(item, windows, multiplier, shift)
            line, column = _split(window, width, COUNT)
            layer, row = _split(line, height, COUNT)
            z, z_stop, z_step = _taps(depth, layer)
            y_start, y_stop, y_step = _taps(height, row)
            x_start, x_stop, x_step = _taps(width, column)
            rows = _get(height, SIZE)
            columns = _get(width, SIZE)
            present = _present(bundle, images)
            for k in range(BUNDLE):
                totals[k] = -np.inf if finds_place else 0.0
                results[k] = Index((z * rows + y_start) * columns + x_start)
            while z < z_stop:
                y = y_start
                while y < y_stop:
                    origin = Index((z * rows + y) * columns)
                    place, stop = Index(origin + x_start), Index(origin + x_stop)
                    while place < stop:
                        read(values, source, bundle, present, image, place)
                        for k in range(BUNDLE):
                            if finds_place:
                                wins = (not values[k] <= totals[k]) & (totals[k] == totals[k])
                                totals[k] = values[k] if wins else totals[k]
                                results[k] = place if wins else results[k]
                            else:
                                totals[k] += values[k]
                        place = Index(place + x_step)
                    y = Index(y + y_step)
                z = Index(z + z_step)
            if not finds_place:
                taps = element(_divisor(dims, layer, row, column) if divides else 1)
                for k in range(BUNDLE):
                    results[k] = element(totals[k]) / taps
            write(results, out, bundle, present, windows, window)
            item += grid_threads()

    return over_windows


def take(name: str) -> Any:
    """The element at each window's place."""
    element = element_type(name)
    size = np.dtype(name).itemsize
    (read_places, _), (_, write) = _movers("int32"), _movers(name)

    def take(
        count: int, windows: int, multiplier: int, shift: int, images: int, image: int,
        out: int, source: int, places: int,
    ) -> None:  # fmt: skip
        values, chosen = registers(element, BUNDLE), registers(np.int32, BUNDLE)
        item = grid_thread()
        while item < count:
            bundle, window = _divide_wide(item, windows, multiplier, shift)
            present = _present(bundle, images)
            address = source + bundle * BUNDLE * image * size
            read_places(chosen, places, bundle, present, windows, window)
            for k in range(BUNDLE):
                if Index(k) < present:
                    values[k] = load(element, address + Index(chosen[k]) * size)
                address += image * size
            write(values, out, bundle, present, windows, window)
            item += grid_threads()

    return take


def over_image(op: str, name: str) -> Any:
    """The transpose of "take" or of "mean". Each place gathers from the windows that span it, in their order."""
    element = element_type(name)
    has_places = op == "take"
    (read, write), (read_places, _) = _movers(name), _movers("int32")

    def over_image(
        count: int, image: int, multiplier: int, shift: int, images: int, windows: int, dims: int, divides: int,
        out: int, source: int, places: int,
    ) -> None:  # fmt: skip
        values, totals, chosen = registers(element, BUNDLE), registers(element, BUNDLE), registers(np.int32, BUNDLE)
        depth = dims
        height = dims + ROW_BYTES
        width = dims + 2 * ROW_BYTES
        item = grid_thread()
        while item < count:
            bundle, place = _divide_wide(item, image, multiplier, shift)
            line, x = _split(place, width, SIZE)
            z, y = _split(line, height, SIZE)
            layer, last_layer = _windows(depth, z)
            first_row, last_row = _windows(height, y)
            first_column, last_column = _windows(width, x)
            rows = _get(height, COUNT)
            columns = _get(width, COUNT)
            present = _present(bundle, images)
            for k in range(BUNDLE):
                totals[k] = 0
            while layer <= last_layer:
                row = first_row
                while row <= last_row:
                    origin = Index((layer * rows + row) * columns)
                    column = first_column
                    while column <= last_column:
                        read(values, source, bundle, present, windows, Index(origin + column))
                        if has_places:
                            read_places(chosen, places, bundle, present, windows, Index(origin + column))
                            for k in range(BUNDLE):
                                totals[k] += values[k] if chosen[k] == Index(place) else element(0)
                        else:
                            share = element(1) / element(_divisor(dims, layer, row, column) if divides else 1)
                            for k in range(BUNDLE):
                                totals[k] += values[k] * share
                        column = Index(column + 1)
                    row = Index(row + 1)
                layer = Index(layer + 1)
            write(totals, out, bundle, present, image, place)
            item += grid_threads()

    return over_image
