"""For each element of a tensor, the set of inputs that it depends on.

The sets are the rows of a sparse table, and an array in the tensor's shape has the row of each element. So a view or a
broadcast of the tensor is the same view of that array, and makes no set. Only unions make a new table.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from numtensor.base.layout import Ints
from numtensor.interop.exchange import Array
from numtensor.kernels.cpu.runtime import capacity

Table = Any  # a csr_array of bools with a column for each input. Its row 0 is empty.
EMPTY = 0
BYTES_PER_ENTRY = 100  # at the peak of colouring a pattern and laying out its entries


class TooDense(Exception):
    """So many entries would not fit in memory."""


class IndexSets(NamedTuple):
    ids: Array
    table: Table

    def at(self, ids: Array) -> IndexSets:
        """Other rows of the same table."""
        return IndexSets(np.asarray(ids), self.table)

    def reshaped(self, shape: Ints) -> IndexSets:
        return self.at(self.ids.reshape(shape))

    def broadcast(self, shape: Ints) -> IndexSets:
        return self if self.ids.shape == shape else self.at(np.broadcast_to(self.ids, shape))

    def sizes(self) -> Array:
        starts = self.table.indptr
        return np.asarray(starts[self.ids + 1] - starts[self.ids], np.int64)

    def rows(self) -> Table:
        """A table whose row i + 1 is the set of element i."""
        require_room(self.sizes().sum())
        return self.table[np.append(EMPTY, self.ids)]


def require_room(entries: Any) -> None:
    if not capacity.may_fit(int(entries) * BYTES_PER_ENTRY):
        raise TooDense(int(entries))


def _in_order(table: Table, shape: Ints) -> IndexSets:
    return IndexSets(np.arange(1, table.shape[0]).reshape(shape), table)


def _table(rows: Array, columns: Array, shape: Ints) -> Table:
    kind = np.int32 if max(shape) < 2**31 else np.int64
    return sparse.csr_array((np.ones(len(rows), bool), (rows.astype(kind), columns.astype(kind))), shape)


def of_inputs(shapes: Sequence[Ints]) -> list[IndexSets]:
    """Each element depends on itself. They are numbered through all the inputs."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    columns = np.arange(ends[-1])
    table = _table(columns + 1, columns, (len(columns) + 1, len(columns)))
    return [IndexSets((part + 1).reshape(shape), table) for part, shape in zip(np.split(columns, ends[:-1]), shapes)]


def _without_repeats(sets: IndexSets) -> IndexSets:
    """With size 1 along the dims that were broadcast."""
    return sets.at(sets.ids[(*(slice(None if stride else 1) for stride in sets.ids.strides), ...)])


def in_one_table(parts: Sequence[IndexSets]) -> list[IndexSets]:
    """The same sets, so that their ids can be mixed."""
    if all(part.table is parts[0].table for part in parts):
        return list(parts)
    # A few elements of a large tensor would otherwise bring all its sets along, in each turn of a loop.
    small = [part.ids.size < part.table.shape[0] // 2 for part in parts]
    parts = [_in_order(part.rows(), part.ids.shape) if is_small else part for part, is_small in zip(parts, small)]
    tables = {id(part.table): part.table for part in parts}
    starts = dict(zip(tables, np.cumsum([0, *(table.shape[0] for table in tables.values())])))
    joint = sparse.vstack(list(tables.values()), format="csr")
    return [IndexSets(np.where(part.ids == EMPTY, EMPTY, part.ids + starts[id(part.table)]), joint) for part in parts]


def union(parts: Sequence[IndexSets], shape: Ints) -> IndexSets:
    """Element by element. The parts broadcast to `shape`."""
    total, *others = map(_without_repeats, parts)
    for part in others:
        if part.table is total.table and np.array_equal(part.ids, total.ids):
            continue
        common = np.broadcast_shapes(total.ids.shape, part.ids.shape)
        total = _in_order(total.broadcast(common).rows() + part.broadcast(common).rows(), common)
    return total.broadcast(shape)


def collected(sets: IndexSets, targets: Array, shape: Ints) -> IndexSets:
    """Each set is added to the element at its flat place in `targets`, with which it broadcasts. -1 is no place."""
    ids, targets = np.broadcast_arrays(sets.ids, targets)
    counts = (ids != EMPTY) & (targets >= 0)
    links = _table(targets[counts] + 1, ids[counts], (math.prod(shape) + 1, sets.table.shape[0]))
    require_room(np.minimum(links @ np.diff(sets.table.indptr).astype(np.int64), sets.table.shape[1]).sum())
    return _in_order(links @ sets.table, shape)


def numbered(shape: Ints) -> Array:
    """The flat place of each element."""
    return np.arange(math.prod(shape)).reshape(shape)


def over_dims(sets: IndexSets, dims: Sequence[int]) -> IndexSets:
    """The unions along these dims, which keep size 1."""
    dims = [dim % sets.ids.ndim for dim in dims]

    def reduced(shape: Ints) -> Ints:
        return tuple(1 if dim in dims else size for dim, size in enumerate(shape))

    distinct = _without_repeats(sets)
    kept = reduced(distinct.ids.shape)
    if kept != distinct.ids.shape:
        distinct = collected(distinct, numbered(kept), kept)
    return distinct.broadcast(reduced(sets.ids.shape))


def over_all(sets: IndexSets) -> IndexSets:
    """The union of all, with no dims."""
    return over_dims(sets, range(sets.ids.ndim)).reshaped(())
