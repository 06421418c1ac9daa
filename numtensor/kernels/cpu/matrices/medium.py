"""Plans for QR of real matrices that fit the second-level cache. Like those of `small`, they may give up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, program
from numtensor.kernels.cpu.tiling import lanes_of, round_up
from numtensor.kernels.formats import FLOATS
from numtensor.kernels.planning.factors import packing

PANEL = 8  # columns
FEWEST_ROWS = 32
MOST_BYTES = 1 << 20  # of the matrix, and of its Q


def plan(name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run | None:
    a = operands[0]
    if name != "qr" or a.dtype not in FLOATS or not a.numel or not out.is_contiguous:
        return None
    (rows, columns), q_columns, size = a.shape[-2:], options[0], a.dtype.itemsize
    if rows < FEWEST_ROWS or rows * max(columns, q_columns, PANEL) * size > MOST_BYTES:
        return None
    least, lanes = min(rows, columns), lanes_of(a.dtype)
    r, q = packing(name, rows, columns, q_columns)
    stages, place, scratch = staging.contiguous([a], 2)
    memory = ((PANEL + least) * round_up(rows, lanes) + least) * size
    words = [workspace.KEY, memory, rows, columns, q_columns, out.shape[-1], r.start, q.start, *place]
    kernel = cache.address("householder.qr", a.dtype.name, lanes, PANEL)
    stage = Stage(kernel, words, a.numel // (rows * columns), a.nbytes * (8 + least // 8))
    return program([*stages, stage], scratch=scratch)
