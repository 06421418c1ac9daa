"""What copies are made of, on both devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints


class Piece(NamedTuple):
    """A strided part of an operand that goes to the output. Each dim is (size, output stride, operand stride)."""

    operand: int
    dims: Sequence[Ints]  # a tuple on the CPU, whose planner caches by it
    target: int = 0  # the offset in the output
    source: int = 0  # the offset in the operand
    adds: bool = False  # to what the output holds; only the CPU's kernel can
