"""Squares of vectors, for kernels that read channels_last and write planes."""

from __future__ import annotations

from numtensor.kernels.cpu.native.language.values import Value


def transposed(square: list[Value]) -> list[Value]:
    """Interleaving the two halves of the vectors, once for each bit of a lane's number, swaps rows and columns."""
    lanes = len(square)
    low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + lanes // 2 for lane in low]
    for _ in range(lanes.bit_length() - 1):
        square = [a.picked(half, b) for a, b in zip(square, square[lanes // 2 :]) for half in (low, high)]
    return square
