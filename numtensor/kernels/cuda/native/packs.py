"""A few elements of a row at once: with one wide instruction where they are whole and aligned, else one by one."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import load, load_wide, store, store_wide
from numtensor.kernels.cuda.native.target import inline


@cache
def reader(element: Any, length: int) -> Any:
    """`read(values, first, address, step, room, fill)` takes up to `room` elements, and gives `fill` for the rest."""
    size = np.dtype(element).itemsize

    @inline
    def read(values: Any, first: int, address: int, step: int, room: int, fill: Any) -> None:
        if (room >= length) & (step == 1) & (address & (size * length - 1) == 0):
            load_wide(values, first, length, address)
        else:
            for k in range(length):
                values[first + k] = load(element, address + k * size * step) if k < room else fill

    return read


@cache
def writer(element: Any, length: int) -> Any:
    """`write(values, address, column, width)` stores a pack that starts at `column`, as far as it lies in its row."""
    size = np.dtype(element).itemsize

    @inline
    def write(values: Any, address: int, column: int, width: int) -> None:
        if (column >= 0) & (column + length <= width) & (address & (size * length - 1) == 0):
            store_wide(values, 0, length, address)
        else:
            for k in range(length):
                if 0 <= column + k < width:
                    store(element, address + k * size, values[k])

    return write
