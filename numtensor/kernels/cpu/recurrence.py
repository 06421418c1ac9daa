"""Plans for all the steps of a recurrent layer, and for their gradient.

Each *turn* of either is a matrix product with the weight, which is packed once, and a pointwise step. Threads take
different sequences through all turns, and so never wait for each other. But each then reads the whole weight. So one
that is too large for a core's cache is cut by units instead, and the threads meet after every turn. Neither way cuts a
sum, so the bits are the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.copy import copy_pieces, whole
from numtensor.kernels.cpu.runtime import abi, cache, threads
from numtensor.kernels.cpu.runtime.program import THREADED_WORK, Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import THREADED_CYCLES, evenly, lanes_of, registers, round_up, tile_kernel
from numtensor.kernels.planning.pieces import Piece
from numtensor.kernels.planning.recurrence import Recurrence

CACHED_WEIGHT_BYTES = 768 << 10
MOST_ROWS = 48  # of a block that runs through all turns
MOST_DEPTH = 512  # of one call of the micro-kernel
OUT, WEIGHT = 0, 3  # places among a program's addresses


class Stream(NamedTuple):
    """Where a turn finds a matrix with a row for each sequence. All but the place count bytes."""

    place: int
    start: int
    per_turn: int
    per_row: int


class Sweep:
    """What both directions share. The product gives `groups` sets of `units` columns, each a sum over `depth` terms."""

    def __init__(self, weight: Layout, batch: int, groups: int, depth: int, scratch_place: int, used: int) -> None:
        self.weight, self.batch, self.groups, self.depth = weight, batch, groups, depth
        self.scratch_place, self.scratch = scratch_place, used
        self.units = weight.shape[1]
        self.size = weight.dtype.itemsize
        self.lanes = lanes_of(weight.dtype)
        self.panel = min(self.units, self.lanes * len(registers()[1]))
        self.width = round_up(self.panel, self.lanes)  # of a packed panel
        self.group_length = ceil_div(self.units, self.panel) * depth * self.width
        self.packed = self.reserve(groups * self.group_length)

    def reserve(self, elements: int) -> int:
        """The offset of a new buffer in the scratch memory."""
        start = round_up(self.scratch, 64)
        self.scratch = start + elements * self.size
        return start

    def packing(self, group_stride: int, depth_stride: int, column_stride: int) -> list[Stage]:
        """Copies the weight, which has these strides, into panels whose columns are adjacent."""
        panels, extra = divmod(self.units, self.panel)
        panel_length = self.depth * self.width
        pieces = []
        for first, count, columns in ((0, panels, self.panel), (panels, 1, extra)):
            dims = (
                (self.groups, self.group_length, group_stride),
                (count, panel_length, self.panel * column_stride),
                (self.depth, self.width, depth_stride),
                (columns, 1, column_stride),
            )
            target = self.packed // self.size + first * panel_length
            pieces.append(Piece(WEIGHT, dims, target, first * self.panel * column_stride))
        return staging.copies(pieces, self.weight.dtype, self.scratch_place, self.scratch_place)

    def zeroing(self, start: int, count: int) -> list[Stage]:
        """Of the elements of the result that no turn writes."""
        zeros = Piece(self.scratch_place + 1, ((count, 1, 0),), start)
        return staging.copies([zeros], self.weight.dtype, OUT, self.scratch_place)

    def stage(self, step: int, steps: int, plane: int, streams: Sequence[Stream], is_backward: bool) -> Stage:
        """The streams are the product's left operand, then the step's own. The product writes the first of those."""
        element = self.weight.dtype
        turns = steps + is_backward
        cycles = turns * self.batch * self.groups * ceil_div(self.units, self.lanes) * (self.depth + 30)
        workers = threads.get_num_threads()
        if self.weight.nbytes > CACHED_WEIGHT_BYTES:
            turns_at_once, units = 1, self.panel
            cuts = ceil_div(workers, ceil_div(self.units, units))
            rows = evenly(self.batch, min(max(ceil_div(self.batch, cuts), 12), 4 * MOST_ROWS))
        else:
            turns_at_once, units = turns, self.units
            rows = evenly(self.batch, min(ceil_div(self.batch, workers), MOST_ROWS))
        blocks = ceil_div(self.batch, rows) * ceil_div(self.units, units)
        work = cycles * THREADED_WORK // THREADED_CYCLES
        pool = (cache.address("pool.spread"), threads.pool()) if work >= THREADED_WORK and blocks > 1 else (0, 0)

        plan = [streams[1].per_row, self.size, streams[0].per_row, self.size, self.size, self.width * self.size]
        plan += (step, steps, int(is_backward), self.size, self.batch, rows, self.units, units, plane)
        plan += (tile_kernel(element, self.panel), tile_kernel(element, self.units % self.panel or self.panel))
        plan += (self.panel, self.groups, self.depth, evenly(self.depth, MOST_DEPTH))
        plan += (self.scratch_place, self.packed, self.group_length * self.size, len(streams), *flat(streams))
        inner = [abi.STAGE_WORDS + len(plan), cache.address("recurrence.driver"), blocks, 0, *plan]
        outer = [*pool, turns, turns_at_once, self.scratch_place, *inner]
        return Stage(cache.address("recurrence.turns"), outer, 1, work)


def _along(place: int, start: int, matrix: int, per_row: int, indices: range) -> Stream:
    """A stream through matrices of `matrix` bytes each, which the turns take by these indices."""
    return Stream(place, start + indices[0] * matrix, indices.step * matrix, per_row)


def _moved(indices: range, by: int) -> range:
    return range(indices.start + by, indices.stop + by, indices.step)


def trace(out: Layout, operands: Sequence[Layout], recurrence: Recurrence) -> Run:
    """run(out, driven, bias, weight, initial), as `primitives.recurrence.sequences` describes them."""
    driven, bias, weight, initial = operands
    steps, batch, gates = driven.shape
    units, size, sizes, scratch = out.shape[3], out.dtype.itemsize, recurrence.sizes, 5
    plane = batch * units
    order = recurrence.order(steps)
    stages, (driven_place, driven_start, bias_place, bias_start), used = staging.contiguous([driven, bias], scratch)
    sweep = Sweep(weight, batch, sizes.gates, units, scratch, used)
    stages += sweep.packing(units * weight.strides[0], weight.strides[1], weight.strides[0])
    record = out.shape[1] * plane
    first = (order[0] + recurrence.before) * record
    stages += copy_pieces([whole(4, initial.resized(initial.shape), initial, first)], out.dtype)
    stages += sweep.zeroing(first + initial.numel, record - initial.numel)

    before = _along(OUT, 0, record * size, units * size, _moved(order, recurrence.before))
    after = _along(OUT, 0, record * size, units * size, _moved(order, recurrence.after))
    slopes = after._replace(start=after.start + initial.nbytes)
    fed_back = Stream(scratch, sweep.reserve(batch * gates), 0, gates * size)
    own_driven = _along(driven_place, driven_start, batch * gates * size, gates * size, order)
    streams = [before, fed_back, own_driven, Stream(bias_place, bias_start, 0, 0), before, after, slopes]
    step = cache.address("cells.forward", recurrence.cell, out.dtype.name, sweep.lanes, int(recurrence.keeps_slopes))
    return program([*stages, sweep.stage(step, steps, plane, streams, False)], scratch=sweep.scratch)


def states(out: Layout, operands: Sequence[Layout]) -> Run:
    """run(out, driven, bias, weight, initial, trace) copies the states out of the trace."""
    by_step, by_part, *inner = operands[4].strides
    return program(copy_pieces([Piece(5, tuple(zip(out.shape, out.strides, (by_part, by_step, *inner))))], out.dtype))


def backward(out: Layout, operands: Sequence[Layout], recurrence: Recurrence) -> Run:
    """run(out, g, trace, weight). The last matrix of `out` carries the state's gradient from turn to turn."""
    g, trace, weight = operands
    parts, count, batch, units = g.shape
    steps, row, size, scratch = count - 1, out.shape[2], out.dtype.itemsize, 4
    gates = weight.shape[0]
    plane = batch * units
    order = recurrence.order(steps)[::-1]
    stages, (g_place, g_start, trace_place, trace_start), used = staging.contiguous([g, trace], scratch)
    sweep = Sweep(weight, batch, 1, gates, scratch, used)
    stages += sweep.packing(0, *weight.strides)
    matrix = batch * row
    stages += sweep.zeroing(steps * matrix, matrix)
    dims = (parts, units, g.strides[0]), (batch, row, g.strides[2]), (units, 1, g.strides[3])
    stages += copy_pieces([Piece(1, dims, steps * matrix, (order[0] + recurrence.after) * g.strides[1])], out.dtype)

    carried = Stream(OUT, steps * matrix * size, 0, row * size)
    by_gates = _along(OUT, 0, matrix * size, row * size, order)
    by_last_fed_back = by_gates._replace(start=by_gates.start - by_gates.per_turn + (row - gates) * size)
    given = _along(g_place, g_start, plane * size, units * size, _moved(order, recurrence.before))
    given_last_part = given._replace(start=given.start + (parts - 1) * count * plane * size)
    first_slope = trace_start + parts * plane * size
    slopes = _along(trace_place, first_slope, trace.nbytes // count, units * size, _moved(order, recurrence.after))
    streams = [by_last_fed_back, carried, by_gates, slopes, given, given_last_part]
    step = cache.address("cells.backward", recurrence.cell, out.dtype.name)
    return program([*stages, sweep.stage(step, steps, plane, streams, True)], scratch=sweep.scratch)
