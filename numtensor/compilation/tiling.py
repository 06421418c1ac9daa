"""Finds the runs of ops that can take a batch a tile at a time, so that their temporaries stay in a core's cache.

A network's forward and backward passes treat each point apart, except that a weight's gradient sums over the points.
Kernel by kernel, each layer's results would go out to memory and come back. Instead one thread takes a few rows through
all kernels of the run. A sum over the rows leaves a partial result for each tile, and those are added up afterwards.
The tiles depend on the layouts alone, so the number of threads never changes the bits.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from numtensor.compilation.fusion import REACH, FusionGroup
from numtensor.compilation.program import LoweredOp, Ref, TraceBuffer
from numtensor.compilation.rewriting import is_a
from numtensor.compilation.slicing import Cut, cuts, keeps_to_its_rows, outermost, row_step
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.primitives.indexing import GATHER
from numtensor.primitives.linalg import MATMUL

TILE_BYTES = 1 << 20  # of the results that are alive at once; a second-level cache has 1 or 2 MiB
MOST_WHOLE_BYTES = TILE_BYTES // 8  # of a weight or a partial result; a larger one pushes the tile out of the cache
MIN_TILES = 4
MIN_PRODUCTS = 2  # without matrix products between them, pointwise ops are fused anyway
MIN_ROWS_TRAFFIC = 4  # how many times more bytes a tile must move of its own rows than of weights and partial results
COUNTS_TRIED, STARTS_TRIED = 3, 4  # these bound the time of the search


class _Accesses:
    """The alias groups that some ops read and write."""

    def __init__(self) -> None:
        self.reads: set[TraceBuffer] = set()
        self.writes: set[TraceBuffer] = set()

    def add(self, op: FusionGroup) -> None:
        self.reads.update(op.reads)
        self.writes.update(op.writes)

    def must_precede(self, op: FusionGroup) -> bool:
        return not (self.writes.isdisjoint([*op.reads, *op.writes]) and self.reads.isdisjoint(op.writes))


class Split:
    """Ops sorted into a `run` that can be cut into `count` rows, and those that go `before` and `after` it."""

    def __init__(self, ops: list[LoweredOp], count: int) -> None:
        self.count = count
        self.before: list[LoweredOp] = []
        self.run: dict[LoweredOp, Cut] = {}
        self.after: list[LoweredOp] = []
        self.by_rows: set[TraceBuffer] = set()  # what the run makes
        self.partial: set[TraceBuffer] = set()
        of_run, of_after = _Accesses(), _Accesses()
        put_off = 0  # ops in a row
        for place, op in enumerate(ops):
            if put_off > REACH:
                self.after += ops[place:]
                break
            accesses = FusionGroup(op)
            must_wait = of_after.must_precede(accesses)
            if not must_wait and (cut := self._cut(op)):
                self.run[op] = cut
                (self.partial if cut.out is None else self.by_rows).add(op.out.buffer)
                of_run.add(accesses)
                put_off = 0
            elif must_wait or of_run.must_precede(accesses):
                self.after.append(op)
                of_after.add(accesses)
                put_off += 1
            else:
                self.before.append(op)

    def _cut(self, op: LoweredOp) -> Cut | None:
        if any(ref.buffer in self.partial for ref in op.reads):
            return Cut(None, (None, None)) if self._adds_partials(op) else None
        for cut in cuts(op, self.count):
            made = [
                (arg, dim) for arg, dim in zip(op.args, cut.args) if type(arg) is Ref and arg.buffer in self.by_rows
            ]
            if (made or cut.out is not None) and all(keeps_to_its_rows(*each, self.count) for each in made):
                return cut
        return None

    def _adds_partials(self, op: LoweredOp) -> bool:
        """A weight that is used several times has a sum of gradients, and each tile can add up its own."""
        buffer, layout, _ = op.out
        if op.name != "add" or op.plan is not None or buffer.alias_group.is_written:
            return False
        return all(type(x) is Ref and x.buffer in self.partial and x.layout.dtype is layout.dtype for x in op.args)

    def _most_alive(self) -> int:
        """Bytes, if the run were not cut."""
        last_read = {ref.buffer: place for place, op in enumerate(self.run) for ref in op.reads}
        changes = [0] * (len(self.run) + 1)
        for place, op in enumerate(self.run):
            if op.out.buffer in self.by_rows:
                changes[place] += op.out.layout.nbytes
                changes[last_read.get(op.out.buffer, place) + 1] -= op.out.layout.nbytes
        return max(itertools.accumulate(changes))

    def traffic(self) -> tuple[int, list[int]]:
        """The bytes that the run moves by rows, in all, and those of each operand that every tile moves whole."""
        by_rows, whole = 0, []
        for op, cut in self.run.items():
            for ref, dim in zip((op.out, *op.args), (cut.out, *cut.args)):
                if type(ref) is not Ref:
                    continue
                nbytes = min(ref.layout.nbytes, ref.buffer.layout.nbytes)
                if row_step(ref.layout, dim, self.count):
                    by_rows += nbytes
                elif not is_a(op, GATHER):  # a tile reads only some rows of that table
                    whole.append(nbytes)
        return by_rows, whole

    def rows_per_tile(self) -> int | None:
        """None if tiles would not pay."""
        tiles = ceil_div(self._most_alive(), TILE_BYTES)
        if not MIN_TILES <= tiles <= self.count or sum(map(_is_product, self.run)) < MIN_PRODUCTS:
            return None
        tiles += -tiles % MIN_TILES  # so that two or four threads get equal shares
        by_rows, whole = self.traffic()
        if max(whole, default=0) > MOST_WHOLE_BYTES or by_rows < MIN_ROWS_TRAFFIC * tiles * sum(whole):
            return None
        rows = ceil_div(self.count, tiles)
        return rows + rows % 2 if rows > 8 else rows  # a product takes nearly as long for one row as for two


class Tiled(NamedTuple):
    split: Split
    rows: int  # of each tile but the last, which may have fewer


Part = list[LoweredOp] | Tiled


def _is_product(op: LoweredOp) -> bool:
    return is_a(op, MATMUL)


def _likely_counts(ops: Iterable[LoweredOp]) -> list[int]:
    """The sizes of the outermost dims that hold the most bytes."""
    nbytes: Counter[int] = Counter()
    for op in ops:
        layout = op.out.layout
        if (dim := outermost(layout)) is not None and layout.shape[dim] >= MIN_TILES:
            nbytes[layout.shape[dim]] += layout.nbytes
    return [count for count, total in nbytes.most_common(COUNTS_TRIED) if total >= TILE_BYTES]


def _could_pay(ops: list[LoweredOp]) -> bool:
    is_large = sum(op.out.layout.nbytes for op in ops) > (MIN_TILES - 1) * TILE_BYTES
    return is_large and sum(map(_is_product, ops)) >= MIN_PRODUCTS


def _around_a_run(ops: list[LoweredOp]) -> list[Part] | None:
    """The ops before a run that pays, the run, and the ops after it."""
    start = 0
    for _ in range(STARTS_TRIED):
        rest = ops[start:]
        if not _could_pay(rest):
            break
        splits = [split for count in _likely_counts(rest) if (split := Split(rest, count)).run]
        if paying := [Tiled(split, rows) for split in splits if (rows := split.rows_per_tile())]:
            best = max(paying, key=lambda each: each.split.traffic()[0])
            return [ops[:start] + best.split.before, best, best.split.after]
        # A later run may pay. It starts at the earliest with an op that had to wait for one of these.
        start += min((rest.index(split.after[0]) for split in splits if split.after), default=len(rest))
    return None


def in_tiles(ops: list[LoweredOp]) -> list[Part]:
    """The same work, as lists of ops with tiled runs between them."""
    parts: list[Part] = []
    pending: list[Part] = [ops]
    while pending:
        part = pending.pop()
        if not isinstance(part, Tiled) and (pieces := _around_a_run(part)):
            pending += reversed(pieces)
        else:
            parts.append(part)
    return parts


def read_elsewhere(parts: list[Part]) -> set[TraceBuffer]:
    """The buffers that more than one part touches."""
    users: dict[TraceBuffer, set[int]] = defaultdict(set)
    for number, part in enumerate(parts):
        for op in part.split.run if isinstance(part, Tiled) else part:
            for ref in (op.out, *op.reads):
                users[ref.buffer].add(number)
    return {buffer for buffer, numbers in users.items() if len(numbers) > 1}
