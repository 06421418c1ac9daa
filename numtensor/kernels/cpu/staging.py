"""Copies into scratch memory, for kernels that need their operands in one layout."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.kernels.cpu.copy import Conversion, copy_pieces, whole
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import Stage
from numtensor.kernels.planning.pieces import Piece


def copies(
    pieces: Sequence[Piece], element: dtype, target: int, scratch: int, conversion: Conversion | None = None
) -> list[Stage]:
    """A copy of pieces into the address at the place `target`. The place after `scratch` is that of a zero."""
    return [
        stage._replace(kernel=cache.address("staging.redirect"), plan=[stage.kernel, target, scratch, *stage.plan])
        for stage in copy_pieces(pieces, element, conversion=conversion)
    ]


def contiguous(operands: Sequence[Layout], scratch: int) -> tuple[list[Stage], list[int], int]:
    """For the first operands: stages that copy those that are not contiguous, the place and the byte offset at which
    each then is, and the bytes of scratch memory that this takes. Wider dtypes must come first.
    """
    places: list[int] = []
    pieces: dict[dtype, list[Piece]] = {}
    used = 0
    for place, layout in enumerate(operands, 1):
        places += (place, 0) if layout.is_contiguous else (scratch, used)
        if not layout.is_contiguous:
            piece = whole(place, layout.resized(layout.shape), layout, used // layout.dtype.itemsize)
            pieces.setdefault(layout.dtype, []).append(piece)
            used += layout.nbytes
    return [stage for element in pieces for stage in copies(pieces[element], element, scratch, scratch)], places, used
