"""Binary searches in sorted rows. A thread takes one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import INT64, load, registers, store, type_and_size
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads
from numtensor.kernels.cuda.native.walk import finder
from numtensor.kernels.scalar.ordering import is_before_insertion


def search(name: str) -> Any:
    (element, size), find = type_and_size(name), finder(2)

    def search(
        count: int, walk: int, length: int, stride: int, right: int, out: int, sequences: int, values: int
    ) -> None:
        place = registers(INT64, 2)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            value = load(element, values + place[1] * size)
            low = 0
            candidates = length + 1
            while candidates > 1:
                half = candidates >> 1
                middle = load(element, sequences + (place[0] + (low + half - 1) * stride) * size)
                if is_before_insertion(middle, value, right != 0):
                    low += half
                candidates -= half
            store(np.int64, out + 8 * item, low)
            item += grid_threads()

    return search
