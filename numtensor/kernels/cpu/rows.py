"""Plans for kernels that work row by row."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Ints, Layout, collapse, ordered
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cpu.copy import copy_pieces, whole
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program, wrapping
from numtensor.kernels.cpu.slices import as_slices
from numtensor.kernels.formats import FLOATS

BLOCK, STRIP = 4096, 64  # elements
STRIP_BYTES = 3 << 17
ROWS_AHEAD = 2
MOST_LOADED_AHEAD = 1 << 14  # bytes
BUCKETED_LENGTHS = range(64, 1 << 27)  # in longer rows, too many draws would share a slot
SAMPLED_LANES, MOST_SAMPLED_LANES = 64, 512


class Walk(NamedTuple):
    """Rows in order. A dim is its size, then each operand's stride in bytes. `starts` are their offsets."""

    outer: list[Ints]
    row: Ints
    starts: Ints

    def in_strips(self, width: int) -> list[Walk]:
        """The same elements, with rows cut to `width` and the cuts as the outermost dim."""
        (length, *steps), whole = self.row, self.row[0] // width
        ends = tuple(whole * width * step for step in steps)
        strips = Walk([(whole, *(width * step for step in steps)), *self.outer], (width, *steps), self.starts)
        return [strips, Walk(self.outer, (length % width, *steps), ends)]

    def stages(self, body: int, extras: Ints, places: Ints = (), together: int = 1, cost: int = 8) -> list[Stage]:
        """One thread does the rows that go `together`, in order. `cost` is the work for an element."""
        outer = self.outer or [(1,) + (0,) * len(self.starts)]
        count = len(self.starts)
        rows = math.prod(each[0] for each in outer)
        length = self.row[0]
        if not rows * length:
            return []
        per_block = together * ceil_div(8 * BLOCK, cost * together * length)
        plan = [body, count, len(outer), rows, per_block, *flat(zip(places or range(count), self.starts))]
        plan += (*flat(outer), *self.row, *extras)
        return [Stage(cache.address("rows.driver"), plan, ceil_div(rows, per_block), cost * rows * length)]


def walk(operands: Sequence[Layout], dim: int | None) -> Walk:
    """The rows along `dim`, or along the innermost dim, of operands that have the shape of the first."""
    shape = operands[0].shape
    starts = (0,) * len(operands)
    dims = [(size, *(each.strides[d] * each.dtype.itemsize for each in operands)) for d, size in enumerate(shape)]
    if dim is None:
        *outer, row = collapse(dims) or [(1, *starts)]
        return Walk(outer, row, starts)
    return Walk(collapse(dims[:dim] + dims[dim + 1 :]), dims[dim], starts)


def _along(body: int, operands: Sequence[Layout], dim: int, *extras: int, cost: int = 8) -> list[Stage]:
    return walk(operands, dim).stages(body, extras, cost=cost)


def _in_any_order(body: int, operands: Sequence[Layout], *extras: int) -> list[Stage]:
    rows = walk(operands, None)
    parts = rows.in_strips(BLOCK) if rows.row[0] > 4 * BLOCK else [rows]
    return [stage for part in parts for stage in part.stages(body, extras)]


def _pinned(layout: Layout, shape: Ints, dim: int) -> Layout:
    """`layout` seen under `shape`, standing still along `dim`."""
    return layout.restrided(shape, (0 if d == dim else stride for d, stride in enumerate(layout.strides)))


def checked(run: Run, complain: Complain) -> Run:
    def run_or_raise(*addresses: int) -> None:
        if culprit := run(*addresses):
            raise complain(ctypes.c_int64.from_address(culprit).value)

    return wrapping(run, run_or_raise)


def _adjacent_rows(out: Layout, source: Layout, dim: int) -> tuple[int, list[Layout]] | None:
    """If many rows along `dim` start at adjacent elements: how many, and the operands with only the first of them."""
    inner = collapse(list(zip(source.shape, source.strides, out.strides))[dim + 1 :])
    if source.numel < BLOCK or len(inner) != 1 or inner[0][1:] != (1, 1) or inner[0][0] < 16:
        return None
    return inner[0][0], [each.restrided(source.shape[: dim + 1], each.strides[: dim + 1]) for each in (out, source)]


def _cached_columns(height: int, itemsize: int) -> int:
    """The width of a strip that stays in the second-level cache while an index jumps up and down in it."""
    fitting = STRIP_BYTES // max(height * itemsize, 1) // STRIP * STRIP
    return min(max(fitting, STRIP), BLOCK)


def _lookahead(strips: Sequence[Walk], *operands: int) -> Ints:
    """For these operands, the bytes to a later row of a strip. The CPU does not foresee the jumps between its rows."""
    is_cut = len(strips) > 1 and strips[-1].outer and strips[0].row[0] < BLOCK
    return tuple(ROWS_AHEAD * strips[0].outer[-1][1 + operand] if is_cut else 0 for operand in operands)


def _next_source_row(rows: Walk, nbytes: int) -> Ints:
    """The distance to the next row in which the index jumps about, and its bytes, if it will reach most of them."""
    distance = rows.outer[-1][2] if rows.outer else 0
    return distance, nbytes if distance and nbytes <= min(MOST_LOADED_AHEAD, 32 * rows.row[0]) else 0


def gather(out: Layout, source: Layout, index: Layout, dim: int, complain: Complain) -> Run:
    """run(out, source, index). `index` has the shape of `out`, and so has `source` apart from `dim`."""
    limit, size = source.shape[dim], out.dtype.itemsize
    if slices := as_slices(out, source, index, dim):
        return checked(program([slices.taking(limit)]), complain)
    rows = walk((out, _pinned(source, out.shape, dim), index), None)
    length, _, source_step, index_step = rows.row
    width = _cached_columns(limit, size) if source_step and index_step else BLOCK
    body = cache.address("indexing.gather", size)
    parts = rows.in_strips(width) if length >= 2 * width else [rows]
    extras = (limit, source.strides[dim] * size, *_lookahead(parts, 0, 2), *_next_source_row(rows, limit * size))
    stages = [stage for part in parts for stage in part.stages(body, extras)]
    return checked(program(stages), complain)


def scatter(
    op: str, out: Layout, base: Layout | None, index: Layout, source: Layout, dim: int, complain: Complain
) -> Run:
    """run(out, base, index, source), in the order of the indices. With no `base`, `out` keeps its other values."""
    stages = copy_pieces([whole(1, out, base)], out.dtype) if base else []
    if not out.repeats_elements() and (slices := as_slices(out, source, index, dim)):
        return checked(program([*stages, slices.putting(op, out, out.shape[dim])]), complain)
    body = cache.address("indexing.scatter", op, out.dtype.name)
    operands = (_pinned(out, index.shape, dim), index, source)
    extras: Ints = (out.shape[dim], out.strides[dim] * out.dtype.itemsize)
    rows = walk(operands, None)
    group = index.numel if out.repeats_elements() else math.prod(index.shape[dim:])  # those that may meet in `out`
    length = rows.row[0]
    parts = [rows]
    if group == index.numel >= 8 * BLOCK and rows.row[1] and length >= 2 * STRIP and not out.repeats_elements():
        width = min(length // 4, _cached_columns(out.shape[dim], out.dtype.itemsize) if rows.row[2] else length)
        parts = rows.in_strips(max(STRIP, width // STRIP * STRIP))  # no two columns meet
    extras += _lookahead(parts, 1, 2)
    for part in parts:
        stages += part.stages(body, extras, (0, 2, 3), ceil_div(group, length or 1) or 1)
    return checked(program(stages), complain)


def check_range(out: Layout, source: Layout, low: int, high: int, complain: Complain) -> Run:
    """run(out, source) for int64s that must lie in [low, high). Negative ones come out with `high` added."""
    return checked(program(_in_any_order(cache.address("rows.check_range"), (out, source), low, high)), complain)


require = check_range  # on the CPU every check raises at once


def arg_extreme(op: str, out: Layout, source: Layout, dim: int) -> Run:
    """run(out, source), where `out` has size 1 along `dim`."""
    name = source.dtype.name
    out = _pinned(out, source.shape, dim)
    if found := _adjacent_rows(out, source, dim):
        width, operands = found
        body = cache.address("rows.arg_extreme_of_adjacent_rows", op, name)
        return program(_along(body, operands, dim, width, cost=8 * width))
    dense = source.dtype in FLOATS and source.strides[dim] == 1 and source.numel >= BLOCK
    body = cache.address("rows.arg_extreme_of_floats" if dense else "rows.arg_extreme", op, name)
    return program(_along(body, (out, source), dim))


def scan(op: str, out: Layout, source: Layout, dim: int) -> Run:
    if found := _adjacent_rows(out, source, dim):
        width, operands = found
        body = cache.address("rows.scan_of_adjacent_rows", op, out.dtype.name)
        return program(_along(body, operands, dim, width, cost=8 * width))
    return program(_along(cache.address("rows.scan", op, out.dtype.name), (out, source), dim))


def recurrence(out: Layout, factors: Layout, terms: Layout, dim: int) -> Run:
    """run(out, factors, terms): out[i] = factors[i] * out[i - 1] + terms[i]."""
    return program(_along(cache.address("rows.recurrence", out.dtype.name), (out, factors, terms), dim))


def argsort(out: Layout, source: Layout, dim: int, descending: bool) -> Run:
    by_radix = source.shape[dim] >= 16 * source.dtype.itemsize and source.numel >= BLOCK
    body = cache.address("sorting.radix_argsort" if by_radix else "sorting.argsort", source.dtype.name)
    return program(_along(body, (out, source, out), dim, descending, cost=64), scratch=out.nbytes)


def argsort_uniform(out: Layout, draws: Layout, dim: int) -> Run:
    length = draws.shape[dim]
    if length not in BUCKETED_LENGTHS or draws.strides[dim] != 1 or out.strides[dim] != 1:
        return argsort(out, draws, dim, False)
    body = cache.address("shuffling.argsort_uniform")
    stages = _along(body, (out, draws, out), dim, length.bit_length(), workspace.KEY, cost=32)
    return program(stages, scratch=out.nbytes)


def top(out: Layout, source: Layout, dim: int, descending: bool) -> Run:
    """The first places of `argsort`, as many as `out` has along `dim`."""
    count, step = out.shape[dim], source.strides[dim]
    lanes = ceil_div(2 * count, SAMPLED_LANES) * SAMPLED_LANES
    has_lanes = step == 1 and lanes <= min(source.shape[dim] // 2, MOST_SAMPLED_LANES)
    body = cache.address("sorting.top", source.dtype.name, int(descending))
    extras = (count, step, lanes if has_lanes else 0)
    return program(walk((source, out), dim).stages(body, extras, (1, 0)) if out.numel else [])


def select(out: Layout, source: Layout, ranks: Layout, dim: int) -> Run:
    """run(out, source, ranks): the places that `argsort` has at those ranks. They reach the kernel in `out`."""
    count = out.shape[dim]
    order = (*(each for each in range(source.ndim) if each != dim), dim)
    scratch = ordered(source.shape, order, source.dtype, source.device)
    rows = walk((source, out, scratch), dim)
    stages = rows.stages(
        cache.address("searching.select", source.dtype.name), (count,), (1, 0, 3), cost=32 * count or 1
    )
    return program([*copy_pieces([whole(2, out, ranks)], out.dtype), *stages], scratch=scratch.nbytes)


def search(out: Layout, rows: Layout, values: Layout, right: bool) -> Run:
    """run(out, rows, values): where each value belongs in its sorted row. The rows lie along the last dim."""
    operands = (out, _pinned(rows, out.shape, out.ndim - 1), values)
    body = cache.address("searching.search", values.dtype.name)
    return program(_in_any_order(body, operands, rows.shape[-1], rows.strides[-1], right))


def running_arg_extreme(out: Layout, source: Layout, dim: int, largest: bool) -> Run:
    return program(_along(cache.address("running.arg_extreme", source.dtype.name), (out, source), dim, largest))


def running_log_sum_exp(out: Layout, source: Layout, dim: int) -> Run:
    kernel = "running.complex_log_sum_exp" if out.dtype.is_complex else "running.log_sum_exp"
    return program(_along(cache.address(kernel, out.dtype.name), (out, source), dim, cost=64))
