"""Moves one value for each sample, from or to the place of its label among its scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.faults import report
from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, load, registers, store, word
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads
from numtensor.kernels.cuda.native.walk import finder


def move(name: str) -> Any:
    element = element_type(name)
    size = np.dtype(name).itemsize
    find = finder(3)

    def move(
        count: int, walk: int, classes: int, stride: int, ignored: int, negates: int, picks: int,
        site: int, out: int, source: int, labels: int,
    ) -> None:  # fmt: skip
        place = registers(INT64, 3)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            label = word(labels, place[2])
            sample = place[1] * size
            if label != ignored and 0 <= label < classes:
                score = (place[0] + label * stride) * size
                value = load(element, source + (score if picks else sample))
                store(element, out + (sample if picks else score), -value if negates else value)
            else:
                if label != ignored:
                    report(site, label)
                if picks:
                    store(element, out + sample, 0)
            item += grid_threads()

    return move
