"""From an element's number to its offset in each operand, for any rank and strides, and with no division."""

from __future__ import annotations

from functools import cache
from typing import Any

from numtensor.kernels.cuda.native.intrinsics import index_type, quotient, registers, word
from numtensor.kernels.cuda.native.target import inline


@cache
def divider(index: str) -> Any:
    """`divide(n, *program.divisor(d))` is `divmod(n, d)`."""
    Index = index_type(index)

    @inline
    def divide(dividend: int, divisor: int, multiplier: int, shift: int) -> tuple[int, int]:
        times = quotient(Index, dividend, multiplier, shift)
        return times, Index(dividend - times * divisor)

    return divide


@cache
def locator(index: str, operands: int, count: int) -> Any:
    """`locate(offsets, numbers, walk)` sets `offsets[k * operands + j]` for element `numbers[k]` of operand j.

    `walk` is the table from `runtime.program.walk`. The numbers are used up.
    """
    Index = index_type(index)

    @inline
    def locate(offsets: Any, numbers: Any, walk: int) -> None:
        for k in range(count * operands):
            offsets[k] = Index(0)
        dim = walk + 8 * operands
        while word(dim, 0):  # a loop of known length would be unrolled, which costs more than it saves
            for k in range(count):
                rest = quotient(Index, numbers[k], word(dim, 1), word(dim, 2))
                position, numbers[k] = Index(numbers[k] - rest * word(dim, 0)), rest
                for j in range(operands):
                    offsets[k * operands + j] = Index(offsets[k * operands + j] + position * word(dim, 3 + j))
            dim += 8 * (3 + operands)
        for k in range(count):
            for j in range(operands):
                offsets[k * operands + j] = Index(offsets[k * operands + j] + numbers[k] * word(walk, j))

    return locate


@cache
def finder(operands: int, index: str = "int64") -> Any:
    """`find(offsets, number, walk)`, for one element."""
    Index = index_type(index)
    locate = locator(index, operands, 1)

    @inline
    def find(offsets: Any, number: int, walk: int) -> None:
        numbers = registers(Index, 1)
        numbers[0] = Index(number)
        locate(offsets, numbers, walk)

    return find


@inline
def row_of_tile(tile: int, table: int, rows: int, row_bytes: int) -> int:
    """In a table whose rows each start with the number of their first tile, the row to which `tile` belongs."""
    low = 0
    high = rows
    while high - low > 1:
        middle = (low + high) >> 1
        if word(table + middle * row_bytes, 0) <= tile:
            low = middle
        else:
            high = middle
    return low
