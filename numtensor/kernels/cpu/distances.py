"""Plans for distances of order 1 and 2 between the rows of two stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import lanes_of, registers
from numtensor.kernels.planning.distances import DEPTH, ROWS, Pairs, Place

FEW_LANES = 8  # for few points, whose time goes into transposing squares of that size
_CAREFUL = {"distances": "distances.mend_row", "gradient": "distances.pull_pairs"}


def _stage(name: str, order: int, a: Layout, b: Layout, places: Sequence[Place], *options: int) -> Stage:
    *stack, rows, depth = a.shape
    columns, lanes = b.shape[-2], lanes_of(a.dtype)
    if columns <= FEW_LANES:
        lanes = min(lanes, FEW_LANES)
    has_many_registers = len(registers()[1]) > 2
    vectors = 1 if columns <= lanes else 4 if has_many_registers else 2
    blocks = math.prod(stack) * ceil_div(columns, vectors * lanes)
    if name == "distances":
        height, blocks = 4, blocks * ceil_div(rows, ROWS)
    else:
        height = 3 if has_many_registers else 2
    careful = cache.address(_CAREFUL[name], a.dtype.name) if order == 2 else 0
    pairs = Pairs(rows, columns, depth, careful, *places)
    plan = [workspace.KEY, (DEPTH + ROWS) * vectors * lanes * a.dtype.itemsize, *pairs[:4], *flat(pairs[4:])]
    kernel = cache.address(f"distances.{name}", a.dtype.name, order, lanes, vectors, height, *options)
    return Stage(kernel, plan, blocks, math.prod(stack) * rows * columns * (depth + 8))


def _staged(operands: Sequence[Layout]) -> tuple[list[Stage], list[Place], int]:
    stages, words, scratch = staging.contiguous(operands, len(operands) + 1)
    return stages, list(map(Place, words[::2], words[1::2])), scratch


def distances(out: Layout, a: Layout, b: Layout, order: int) -> Run:
    """run(out, a, b) for (..., P, M) and (..., R, M), where M is not 0, into a contiguous (..., P, R)."""
    if not out.numel:
        return program([])
    stages, places, scratch = _staged([a, b])
    return program([*stages, _stage("distances", order, a, b, places)], scratch=scratch)


def gradient(out: Layout, operands: Sequence[Layout], position: int, order: int) -> Run:
    """run(out, g, distances, a, b) gives the contiguous gradient of a for position 0, and of b for 1."""
    if not out.numel:
        return program([])
    stages, (g, lengths, *points), scratch = _staged(operands)
    other = 1 - position
    places = points[other], points[position], g, lengths
    stages.append(_stage("gradient", order, operands[2 + other], operands[2 + position], places, other))
    return program(stages, scratch=scratch)
