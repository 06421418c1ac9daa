"""A tiled matrix product, for integers and for the simulator, which has no cuBLAS."""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import INT64, element_type, load, registers, shared, store
from numtensor.kernels.cuda.native.target import barrier, block, blocks, inline, thread
from numtensor.kernels.cuda.native.walk import divider, finder
from numtensor.kernels.cuda.runtime.abi import PATCH, SIDE

LINES = SIDE * PATCH  # rows of a, and columns of b, in a tile. A panel is SIDE deep.
PITCH = LINES + 1  # spreads a panel's columns over the banks of shared memory
PANEL, PANELS = SIDE * PITCH, 2 * SIDE * PITCH
RESULTS = PATCH * PATCH
SIDE_BITS = SIDE.bit_length() - 1


def tiled(name: str) -> Any:
    element = element_type(name)
    size = np.dtype(element).itemsize
    divide = divider("int64")
    find = finder(2)
    add_product = inline((lambda total, a, b: total | a & b) if name == "bool" else (lambda total, a, b: total + a * b))

    @inline
    def stage(panels: Any, at: int, source: int, lines: int, stride: int, depth: int, step: int) -> None:
        """Copies a panel, with zeros beyond `lines` and `depth`. Neighbouring threads follow the shorter stride."""
        near = thread() & (SIDE - 1)
        far = thread() >> SIDE_BITS
        line, d = (far, near) if step < stride else (near, far)
        for _ in range(PATCH):
            inside = (line < lines) & (d < depth)
            value = load(element, source + (line * stride + d * step) * size) if inside else element(0)
            panels[at + d * PITCH + line] = value
            line += SIDE

    def tiled(
        tiles: int, across: int, across_multiplier: int, across_shift: int, down: int, down_multiplier: int,
        down_shift: int, walk: int, m: int, n: int, k: int, a_stride: int, a_step: int, b_step: int, b_stride: int,
        out: int, a: int, b: int,
    ) -> None:  # fmt: skip
        panels = shared(element, PANELS)
        totals = registers(element, RESULTS)
        place = registers(INT64, 2)
        x = thread() & (SIDE - 1)
        y = thread() >> SIDE_BITS
        tile = block()
        while tile < tiles:
            rest, left = divide(tile, across, across_multiplier, across_shift)
            matrix, top = divide(rest, down, down_multiplier, down_shift)
            top, left = top * LINES, left * LINES
            find(place, matrix, walk)
            rows, columns = a + (place[0] + top * a_stride) * size, b + (place[1] + left * b_stride) * size
            for i in range(RESULTS):
                totals[i] = 0
            done = 0
            while done < k:
                stage(panels, 0, rows + done * a_step * size, m - top, a_stride, k - done, a_step)
                stage(panels, PANEL, columns + done * b_step * size, n - left, b_stride, k - done, b_step)
                barrier()
                for d in range(SIDE):
                    for i in range(PATCH):
                        for j in range(PATCH):
                            first, second = panels[d * PITCH + y + i * SIDE], panels[PANEL + d * PITCH + x + j * SIDE]
                            totals[i * PATCH + j] = add_product(totals[i * PATCH + j], first, second)
                barrier()
                done += SIDE
            for i in range(PATCH):
                for j in range(PATCH):
                    row, column = top + y + i * SIDE, left + x + j * SIDE
                    if (row < m) & (column < n):
                        store(element, out + ((matrix * m + row) * n + column) * size, totals[i * PATCH + j])
            tile += blocks()

    return tiled
