"""Kernels that fill a contiguous output from each element's position."""

from __future__ import annotations

from typing import Any

import numpy as np

import numtensor.kernels.scalar.random as draws
from numtensor.kernels.cuda.native.intrinsics import element_type, store
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads


def iota() -> Any:
    def iota(count: int, out: int) -> None:
        item = grid_thread()
        while item < count:
            store(np.int64, out + 8 * item, item)
            item += grid_threads()

    return iota


def random(distribution: str, name: str) -> Any:
    element = element_type(name)
    draw = getattr(draws, f"{distribution}_{name}")
    bits_at = draws.bits_at
    size = np.dtype(element).itemsize

    def random(count: int, low: int, choices: int, out: int, key: int, position: int) -> None:
        item = grid_thread()
        while item < count:
            bits = bits_at(np.int64(key), np.int64(position + item))
            store(element, out + item * size, draw(bits, np.int64(low), np.int64(choices)))
            item += grid_threads()

    return random
