"""Lists of indices: of triangles, of combinations, and of flat positions in a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import dtype
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.errors import OutOfMemoryError
from numtensor.operations.arguments.dims import as_int, as_ints
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.operations.indexing import repeated_positions, take
from numtensor.operations.joining import stack
from numtensor.operations.searching import coordinates
from numtensor.primitives.copies import cast, clone, full
from numtensor.primitives.indexing import gather, iota, wrapped_index
from numtensor.primitives.views import expand, narrow, reshape

_MOST_BITS = 63  # of a tensor's number of elements


def _ranges(starts: Tensor, stops: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """For `total` numbers, which are the ranges from `starts` to `stops` in turn: the range of each, and the number."""
    if total >> _MOST_BITS:
        raise OutOfMemoryError(f"{total} indices are more than any tensor can hold; ask for fewer")
    lengths = stops - starts
    owners = repeated_positions(lengths, total)
    return owners, iota(total, starts._layout.device) + gather(stops - lengths.cumsum(0), owners, 0)


def _lower_count(rows: int, columns: int, offset: int) -> int:
    """How many elements lie on or below a diagonal: an endless triangle, less its parts outside the matrix."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    side = rows + offset
    return triangle(side) - triangle(offset) - triangle(side - columns) + triangle(offset - columns)


def _triangle_indices(is_lower: bool, row: int, col: int, offset: int, dtype: dtype | None, device: Any) -> Tensor:
    rows, columns = as_int("row", row), as_int("col", col)
    if min(rows, columns) < 0:
        raise RuntimeError(f"row and col must not be negative, but are {rows} and {columns}")
    offset = min(max(as_int("offset", offset), -rows), columns)
    wanted = dtypes.int64 if dtype is None else dtypes.check("dtype", dtype)
    if not wanted.is_integer or max(rows, columns) - 1 > dtypes.limits(wanted)[1]:
        raise RuntimeError(f"{wanted.name} cannot hold the indices of a {rows} by {columns} matrix; use int64")
    place = devices.resolve(device)
    # Only the rows that have an element in the triangle are listed.
    if is_lower:
        total = _lower_count(rows, columns, offset)
        first = max(-offset, 0)
        listed = iota(rows - first if total else 0, place) + first
        stops = (listed + (offset + 1)).clamp_max(columns)
        owners, found = _ranges(full(listed._layout, 0), stops, total)
    else:
        total = rows * columns - _lower_count(rows, columns, offset - 1)
        first = 0
        listed = iota(min(rows, columns - offset) if total else 0, place)
        owners, found = _ranges((listed + offset).clamp_min(0), full(listed._layout, columns), total)
    return cast(stack([owners + first if first else owners, found]), wanted)


@op("numtensor", out=True)
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: dtype | None = None, device: Any = None) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps of a `row` by `col` matrix, in shape (2, count)."""
    return _triangle_indices(True, row, col, offset, dtype, device)


@op("numtensor", out=True)
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: dtype | None = None, device: Any = None) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps of a `row` by `col` matrix, in shape (2, count)."""
    return _triangle_indices(False, row, col, offset, dtype, device)


def _rising_rows(choices: int, length: int, device: str) -> Tensor:
    """All rows of `length` numbers below `choices` in which none is less than the one before, in order."""
    if min(choices - 1, length) > _MOST_BITS or math.comb(choices + length - 1, length) * length >> _MOST_BITS:
        raise OutOfMemoryError("there are more combinations than any tensor can hold; take fewer elements")
    last = iota(choices, device)
    result = full(last._layout.resized((math.comb(choices + length - 1, length), length)), 0)
    if choices == 1:
        return result
    # A tree: each level has the last numbers of all the rows' beginnings of one length, and the parent of each.
    levels = [(last, last)]
    for level in range(2, length + 1):
        parents, last = _ranges(last, full(last._layout, choices), math.comb(choices + level - 1, level))
        levels.append((parents, last))
    nodes = iota(len(result), device)
    for column, (parents, numbers) in reversed(list(enumerate(levels))):
        result[:, column] = gather(numbers, nodes, 0)
        nodes = gather(parents, nodes, 0)
    return result


@op("numtensor")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order of `itertools.combinations`."""
    size, r = len(require_rank("input", input, 1, 1)), as_int("r", r)
    if r < 0:
        raise RuntimeError(f"r must not be negative, but is {r}")
    # Without replacement, the k-th index less k is a choice with replacement among fewer.
    choices = size if with_replacement else size - r + 1
    if not r or choices < 1:
        nothing = narrow(input, 0, 0, 0)
        return clone(expand(reshape(nothing, (0, 1)), (0, r)) if r else nothing)
    indices = _rising_rows(choices, r, input._layout.device)
    return take(input, indices if with_replacement else indices + iota(r, input._layout.device))


@op("numtensor")
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For positions in a flattened tensor of `shape`, the index along each dim. A negative one counts from the end."""
    sizes = as_ints("shape", shape)
    if not indices._layout.dtype.is_integer:
        raise TypeError(f"indices must be an integer tensor, not {indices._layout.dtype.name}; use .long()")
    if min(sizes, default=0) < 0 or math.prod(sizes) >> _MOST_BITS:
        raise ValueError(f"no tensor can have shape {list(sizes)}")
    places = wrapped_index("unravel_index", cast(indices, dtypes.int64), math.prod(sizes))
    return tuple(coordinates(places, sizes))
