"""What copies are made of, on both devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints


class Piece(NamedTuple):
    """A strided part of an operand that goes to the output. Each dim is (size, output stride, operand stride)."""

    operand: int
    dims: Sequence[Ints]
    target: int = 0  # the offset in the output
    source: int = 0  # the offset in the operand
    adds: bool = False  # to what the output holds; only the CPU's kernel can

    def in_units(self, length: int) -> Piece:
        """The same piece with `length` neighbouring elements as one."""
        if length == 1:
            return self
        *outer, (size, target_stride, source_stride) = self.dims
        dims = [(n, a // length, b // length) for n, a, b in outer] + [(size // length, target_stride, source_stride)]
        return self._replace(dims=dims, target=self.target // length, source=self.source // length)
