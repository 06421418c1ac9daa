"""Plans for kernels that work row by row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Complain, Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import COMBINERS, THREADS, WARP
from numtensor.kernels.cuda.runtime.faults import checked
from numtensor.kernels.cuda.runtime.program import for_each, nothing, stored_as, walk

SERIAL = 4 * WARP  # elements of a row that one thread takes in turn
MANY_ROWS = THREADS * THREADS  # enough threads, however long the rows
RANKED = 2 * WARP  # the runs that the first pass of a sort makes


def _with(values: Sequence[int], dim: int, value: int) -> Ints:
    return (*values[:dim], value, *values[dim + 1 :])


def _rows(shape: Ints, dim: int, *operands: Layout | None) -> memory.DeviceBlock:
    """A walk over `shape` that gives the start of each operand's row along `dim`, and then the position in it."""
    strides = [_with(each.strides, dim, 0) if each else (0,) * len(shape) for each in operands]
    return walk(zip(shape, *strides, _with((0,) * len(shape), dim, 1)), len(operands) + 1)


def gather(out: Layout, source: Layout, index: Layout, dim: int, complain: Complain) -> Run:
    """run(out, source, index). `index` has the shape of `out`, and so has `source` apart from `dim`."""
    places = walk(zip(out.shape, _with(source.strides, dim, 0), index.strides), 2)
    kernel = ("rows.gather", out.dtype.itemsize)
    return checked(for_each(kernel, out.numel, places, source.shape[dim], source.strides[dim]), complain)


def scatter(
    op: str, out: Layout, base: Layout | None, index: Layout, source: Layout, dim: int, complain: Complain
) -> Run:
    """run(out, base, index, source), in the order of the indices. With no `base`, `out` keeps its other values.

    One thread owns each target, so there are no atomics. It takes a whole row, or one run of a sorted long row.
    """
    start = copy(out, base) if base else nothing
    length = index.shape[dim]
    shape = _with(index.shape, dim, min(length, 1))
    order = None
    sort = nothing
    if length > SERIAL and math.prod(shape) < MANY_ROWS:
        # An index that is expanded over other dims is sorted once.
        distinct = [
            size if stride or d == dim else 1 for d, (size, stride) in enumerate(zip(index.shape, index.strides))
        ]
        shape = index.shape
        order = index.resized(distinct)
        sort = argsort(order, index.restrided(distinct, index.strides), dim, False)
    seen = order.restrided(shape, order.broadcast_strides(shape)) if order else None
    launch = for_each(
        ("rows.scatter", stored_as(out.dtype)), math.prod(shape), _rows(shape, dim, out, index, source, seen),
        COMBINERS.index("amax" if (op, out.dtype) == ("sum", dtypes.bool) else op), length, out.shape[dim],
        out.strides[dim], index.strides[dim], source.strides[dim], seen.strides[dim] if seen else 0,
    )  # fmt: skip
    combine = checked(launch, complain)

    def run(target: int, old: int, indices: int, values: int) -> None:
        start(target, old)
        scratch = memory.allocate(order.nbytes if order else 0)
        sort(scratch.address, indices)
        combine(target, indices, values, scratch.address if order else 0)

    return run


def check_range(out: Layout, source: Layout, low: int, high: int, complain: Complain, waits: bool = False) -> Run:
    """run(out, source) for int64s that must lie in [low, high). Negative ones come out with `high` added."""
    places = walk(zip(source.shape, source.strides), 1)
    return checked(for_each(("rows.check_range",), out.numel, places, low, high), complain, waits)


require = partial(check_range, waits=True)


def arg_extreme(op: str, out: Layout, source: Layout, dim: int) -> Run:
    """run(out, source), where `out` has size 1 along `dim`. Each round leaves fewer candidates for a row."""
    rounds: list[tuple[Run, int]] = []
    candidates = None
    count = source.shape[dim]
    while not rounds or count > 1:
        left = ceil_div(count, SERIAL // 2)
        winners = out.resized(_with(out.shape, dim, left))
        launch = for_each(
            ("rows.arg_extreme", stored_as(source.dtype)), winners.numel, _rows(winners.shape, dim, source, candidates),
            op == "argmax", count, left, source.strides[dim], candidates.strides[dim] if candidates else 0,
        )  # fmt: skip
        rounds.append((launch, winners.nbytes))
        candidates, count = winners, left

    def run(target: int, values: int) -> None:
        previous = None
        for launch, nbytes in rounds[:-1]:
            scratch = memory.allocate(nbytes)
            launch(scratch.address, values, previous.address if previous else 0)
            previous = scratch
        rounds[-1][0](target, values, previous.address if previous else 0)

    return run


def _scan(op: str, out: Layout, factors: Layout | None, terms: Layout | None, dim: int) -> Run:
    """run(out, factors, terms), with 0 for the one that `op` lacks.

    The sums of a few long rows are cut into chunks: one launch sums each chunk, a scan of those sums gives the states,
    and a last launch starts each chunk from its state. Products are never cut, since a chunk's own product can
    overflow where the running one is small or zero.
    """
    if not out.numel:
        return nothing
    length = out.shape[dim]
    is_cut = op == "sum" and length > 4 * SERIAL and out.numel // length < MANY_ROWS
    chunk = SERIAL if is_cut else length
    wide = out.dtype.accumulator
    chunks = out.resized(_with(out.shape, dim, ceil_div(length, chunk)), wide)
    launch = for_each(
        ("rows.scan", op, stored_as(out.dtype)), chunks.numel, _rows(chunks.shape, dim, out, factors, terms), length,
        chunk, chunks.strides[dim], *(each.strides[dim] if each else 0 for each in (out, factors, terms)),
    )  # fmt: skip
    if not is_cut:
        return lambda target, a, b: launch(target, a, b, 0)
    join = _scan(op, chunks, None, chunks, dim)

    def run(target: int, a: int, b: int) -> None:
        sums, states = (memory.allocate(chunks.nbytes) for _ in range(2))
        launch(0, a, b, sums.address)
        join(states.address, 0, sums.address)
        launch(target, a, b, states.address)

    return run


def scan(op: str, out: Layout, source: Layout, dim: int) -> Run:
    run = _scan(op, out, source if op == "prod" else None, source if op == "sum" else None, dim)
    return lambda target, values: run(target, values, values)


def recurrence(out: Layout, factors: Layout, terms: Layout, dim: int) -> Run:
    """run(out, factors, terms): out[i] = factors[i] * out[i - 1] + terms[i]."""
    return _scan("recurrence", out, factors, terms, dim)


def argsort(out: Layout, source: Layout, dim: int, descending: bool) -> Run:
    """A stable merge sort. Each pass doubles the sorted runs, and moves them between the output and scratch memory."""
    length = out.shape[dim]
    widths = [0] + [RANKED << k for k in range((max(ceil_div(length, RANKED), 1) - 1).bit_length())]
    launch = for_each(
        ("rows.argsort", stored_as(source.dtype)), out.numel, _rows(out.shape, dim, out, source), length,
        out.strides[dim], source.strides[dim], descending, RANKED,
    )  # fmt: skip

    def run(target: int, values: int) -> None:
        scratch = memory.allocate(out.nbytes if len(widths) > 1 else 0)
        new, old = (target, scratch.address) if len(widths) % 2 else (scratch.address, target)
        for width in widths:
            launch(width, new, old, values)
            new, old = old, new

    return run


def search(out: Layout, rows: Layout, values: Layout, right: bool) -> Run:
    """run(out, rows, values): where each value belongs in its sorted row. The rows lie along the last dim."""
    places = walk(zip(out.shape, _with(rows.strides, out.ndim - 1, 0), values.strides), 2)
    return for_each(
        ("searching.search", stored_as(values.dtype)), out.numel, places, rows.shape[-1], rows.strides[-1], right
    )


def _sweeps(kernel: str, out: Layout, source: Layout, dim: int, group: int, option: int = 0) -> Run:
    """run(out, source) for a scan of `native.running`: launches up a tree with `group` branches, and down again."""
    length = out.shape[dim]

    def launch(apart: int, is_down: bool) -> Run:
        seen = length // apart
        shape = _with(out.shape, dim, ceil_div(seen, group) - is_down)  # nothing comes before the first group
        return for_each(
            (kernel, stored_as(source.dtype)), math.prod(shape), _rows(shape, dim, out, source), seen, group, apart,
            out.strides[dim], source.strides[dim], option, is_down,
        )  # fmt: skip

    spacings = [1]
    while length // spacings[-1] > group:
        spacings.append(spacings[-1] * group)
    launches = [launch(apart, False) for apart in spacings] + [launch(apart, True) for apart in spacings[-2::-1]]

    def run(target: int, values: int) -> None:
        for each in launches:
            each(target, values)

    return run


def running_arg_extreme(out: Layout, source: Layout, dim: int, largest: bool) -> Run:
    return _sweeps("running.arg_extreme", out, source, dim, WARP, largest)


def running_log_sum_exp(out: Layout, source: Layout, dim: int) -> Run:
    # The multiple of 2 pi in an imaginary part depends on the order of the sums, so one thread takes a complex row.
    return _sweeps("running.log_sum_exp", out, source, dim, max(out.shape[dim], 1) if out.dtype.is_complex else WARP)
