"""What the planner and the kernels of pairwise distances agree on."""

from __future__ import annotations

from typing import NamedTuple

ROWS = 256  # of a tile, a multiple of any count of lanes
DEPTH = 96  # coordinates in a panel, likewise


class Place(NamedTuple):
    """An address: so many bytes after an argument."""

    argument: int
    offset: int


class Pairs(NamedTuple):
    """A plan. Each matrix of `a` has `rows` points of `depth` coordinates, and each of `b` has `columns` points."""

    rows: int
    columns: int
    depth: int
    careful: int  # the kernel for pairs that are out of range
    a: Place
    b: Place
    g: Place = Place(0, 0)
    lengths: Place = Place(0, 0)
