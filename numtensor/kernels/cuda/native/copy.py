"""Strided copies. Each strided piece is cut into tiles, and a block moves a tile."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cuda.native.intrinsics import (
    element_type,
    from_word,
    index_type,
    load_wide,
    registers,
    store_wide,
    word,
)
from numtensor.kernels.cuda.native.target import block, blocks, thread
from numtensor.kernels.cuda.native.walk import locator, row_of_tile
from numtensor.kernels.cuda.runtime import abi
from numtensor.kernels.cuda.runtime.abi import THREADS, TILE, UNROLL

PIECE_BYTES = 8 * abi.PIECE_WORDS


def copy_pieces(unit: int, index: str) -> Any:
    """Moves `unit` bytes at a time. With `fills`, the first operand is the pattern to store."""
    element = element_type(min(unit, 8))
    Index = index_type(index)
    locate = locator(index, 2, UNROLL)
    length = max(unit // 8, 1)
    value_count, offset_count = UNROLL * length, UNROLL * 2

    def copy_pieces(
        tiles: int, pieces: int, table: int, fills: int, out: int, addresses: int,
        a0: int, a1: int, a2: int, a3: int, a4: int, a5: int, a6: int, a7: int,
    ) -> None:  # fmt: skip
        values = registers(element, value_count)
        numbers, offsets = registers(Index, UNROLL), registers(Index, offset_count)
        tile = block()
        while tile < tiles:
            piece = table + row_of_tile(tile, table, pieces, PIECE_BYTES) * PIECE_BYTES
            operand = word(piece, abi.OPERAND)
            count = Index(word(piece, abi.COUNT))
            source = word(addresses, operand) if addresses else (a0, a1, a2, a3, a4, a5, a6, a7)[operand]
            source, target = source + word(piece, abi.SOURCE) * unit, out + word(piece, abi.TARGET) * unit
            first = Index((tile - word(piece, abi.FIRST_TILE)) * TILE + thread())
            for k in range(UNROLL):
                numbers[k] = min(Index(first + k * THREADS), Index(count - 1))
            locate(offsets, numbers, table + 8 * word(piece, abi.WALK))
            if fills:
                for k in range(value_count):
                    values[k] = from_word(element, a0)
            else:
                for k in range(UNROLL):
                    load_wide(values, k * length, length, source + offsets[2 * k + 1] * unit)
            for k in range(UNROLL):
                if Index(first + k * THREADS) < count:
                    store_wide(values, k * length, length, target + offsets[2 * k] * unit)
            tile += blocks()

    return copy_pieces
