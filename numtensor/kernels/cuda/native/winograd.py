"""To and from the spectra of Winograd's method. A thread has one tile of one channel, all in registers.

Spectra are stored as [share, frequency, channel, tile], so that neighbouring threads have neighbouring addresses.
`items` is the walk from a thread's number to its tile, its channel's offset in the tensor, and its offset in the
spectra. `tiles` is the walk from a tile to its first element's offset, row and column, as if there were no padding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.abi import WIDE
from numtensor.kernels.cuda.native.intrinsics import INT64, load, registers, store, store_wide
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import finder
from numtensor.kernels.winograd import PATCH_SIDES, SIDE, matrix

Float, SIZE = np.float32, 4
FREQUENCIES = SIDE * SIDE


def _sandwich(factors: Any) -> Any:
    """`apply(out, square)` sets `out` to `factors @ square @ factors.T`. Squares are flat, by rows."""
    outer, inner = factors.shape

    def weighted(row: int, terms: list[str]) -> str:
        return " + ".join(f"Float({factor}) * {term}" for factor, term in zip(factors[row], terms) if factor)

    # As loops over a table of factors it would not be unrolled, and the squares would not stay in registers.
    lines = ["def apply(out, square):"]
    for i, j in np.ndindex(outer, inner):
        lines.append(f"half{i}{j} = {weighted(i, [f'square[{k * inner + j}]' for k in range(inner)])}")
    for i, j in np.ndindex(outer, outer):
        lines.append(f"out[{i * outer + j}] = {weighted(j, [f'half{i}{k}' for k in range(inner)])}")
    scope: dict[str, Any] = {"__name__": __name__, "Float": Float}
    exec("\n    ".join(lines), scope)
    return inline(scope["apply"])


def to_spectra(role: int) -> Any:
    """What lies outside the tensor counts as zero, and so do the tiles that fill up the last share."""
    side, area, find = PATCH_SIDES[role], PATCH_SIDES[role] ** 2, finder(3)
    transform = _sandwich(np.array(matrix(role)))

    def to_spectra(
        count: int, items: int, tiles: int, tile_count: int, frequency_bytes: int, height: int, width: int,
        down_bytes: int, across_bytes: int, top: int, left: int, first_tile: int, out: int, source: int,
    ) -> None:  # fmt: skip
        patch, spectrum = registers(Float, area), registers(Float, FREQUENCIES)
        own, place, item = registers(INT64, 3), registers(INT64, 3), grid_thread()
        while item < count:
            find(own, item, items)
            tile = first_tile + own[0]
            find(place, tile, tiles)
            row, column = place[1] - top, place[2] - left
            corner = source + (own[1] + place[0]) * SIZE - top * down_bytes - left * across_bytes
            for i in range(side):
                has_row = (tile < tile_count) & (row + i >= 0) & (row + i < height)
                for j in range(side):
                    is_inside = has_row & (column + j >= 0) & (column + j < width)
                    address = corner + i * down_bytes + j * across_bytes
                    patch[i * side + j] = load(Float, address) if is_inside else Float(0)
            transform(spectrum, patch)
            for k in range(FREQUENCIES):
                store(Float, out + own[2] * SIZE + k * frequency_bytes, spectrum[k])
            item += grid_threads()

    return to_spectra


def from_spectra(role: int) -> Any:
    """Writes a contiguous tensor, and sets the word at `spoiled` if a result is not finite."""
    side, area, find = PATCH_SIDES[role], PATCH_SIDES[role] ** 2, finder(3)
    transform, row_is_pack = _sandwich(np.array(matrix(role)).T), side * SIZE == WIDE
    pack = side if row_is_pack else 1

    def from_spectra(
        count: int, items: int, tiles: int, tile_count: int, frequency_bytes: int, height: int, width: int,
        first_tile: int, spoiled: int, out: int, source: int,
    ) -> None:  # fmt: skip
        patch, spectrum = registers(Float, area), registers(Float, FREQUENCIES)
        own, place, item = registers(INT64, 3), registers(INT64, 3), grid_thread()
        stores_packs = row_is_pack and (out | width * SIZE) & WIDE - 1 == 0
        while item < count:
            find(own, item, items)
            item += grid_threads()
            if first_tile + own[0] >= tile_count:
                continue
            for k in range(FREQUENCIES):
                spectrum[k] = load(Float, source + own[2] * SIZE + k * frequency_bytes)
            transform(patch, spectrum)
            find(place, first_tile + own[0], tiles)
            zero_if_finite = Float(0)
            for i in range(side):
                address = out + (own[1] + place[0] + i * width) * SIZE
                for j in range(side):
                    zero_if_finite += patch[i * side + j] * Float(0)
                    if not stores_packs and place[1] + i < height and place[2] + j < width:
                        store(Float, address + j * SIZE, patch[i * side + j])
                if stores_packs and place[1] + i < height:
                    store_wide(patch, i * side, pack, address)
            if zero_if_finite != Float(0):
                store(np.int64, spoiled, 1)

    return from_spectra
