"""Plans for attention. Operands are in the order of `planning.attention`, and results are contiguous."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.copy import copy_pieces, whole
from numtensor.kernels.cpu.runtime import cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import evenly, lanes_of, registers, round_up, tile_kernel
from numtensor.kernels.planning import attention as names
from numtensor.kernels.planning.attention import Buffers, Matrices, Matrix, Options, Product, Sizes, Wanted, Words

PANEL = 64  # queries
TILE = 64  # keys
ENOUGH_BLOCKS = 16  # the backward pass sums in an order that depends on its blocks, so they cannot follow the threads
LEAST_PANELS = 4  # in a block, which copies all its keys
LEAST_TILES = 8  # in a block of the backward pass, which turns all its queries
SMALL = 4096  # elements of the queries and of the keys, up to which the number of ops decides the time
LEAST_QUERIES = 8  # the kernel has a query in each lane, so fewer waste most of its work
_ABSENT = Matrix(0, 0, 0, 0)


def is_worthwhile(query: Layout, key: Layout, value: Layout, samples: int) -> bool:
    """While the weights are smaller than the operands, holding them is quicker than working them out twice.

    The `samples` of a vmap do not matter, since a small head costs this kernel little.
    """
    (queries, width), (keys, value_width) = query.shape[-2:], value.shape[-2:]
    has_large_weights = 2 * queries * keys >= (queries + keys) * (width + value_width)
    return (has_large_weights and queries >= LEAST_QUERIES) or max(query.numel, key.numel) <= SMALL


def _words(record: Any) -> Iterator[int]:
    for field in record:
        yield from _words(field) if isinstance(field, tuple) else (int(field),)


class _Planner:
    def __init__(self, out: Layout, operands: Sequence[Any], lead: Sequence[int]) -> None:
        self.element = out.dtype
        self.lanes = lanes_of(out.dtype)
        self.operands = operands
        self.lead = lead
        self.heads = math.prod(lead)
        queries, width = operands[names.QUERY].shape[-2:]
        keys, value_width = operands[names.VALUE].shape[-2:]
        self.sizes = Sizes(queries, keys, width, value_width, evenly(queries, PANEL, self.lanes), TILE, 1, 0)
        self.panels = ceil_div(queries, self.sizes.panel)
        self.tiles = ceil_div(keys, TILE)
        self.key_pitch = round_up(width, self.lanes)
        self.value_pitch = round_up(value_width, self.lanes)
        self.matrices = dict.fromkeys(Matrices._fields, _ABSENT)
        self.lead_strides = {name: [0] * len(lead) for name in Matrices._fields}
        for name in ("query", "key", "value", "mask", "seeds"):
            self.add_operand(name, getattr(names, name.upper()))

    def add_operand(self, name: str, position: int) -> None:
        if isinstance(self.operands[position], Layout):
            self.add(name, 1 + position, self.operands[position])

    def add(self, name: str, place: int, layout: Layout, offset: int = 0) -> None:
        size = layout.dtype.itemsize
        *lead, row, column = (stride * size if count > 1 else 0 for count, stride in zip(layout.shape, layout.strides))
        if place == 0:  # a result's rows are filled by their pitch
            row = layout.shape[-1] * size
        self.matrices[name] = Matrix(place, offset * size, row, column)
        self.lead_strides[name] = lead

    def product(self, columns: int, c_row: int, a_row: int, a_step: int, b_step: int) -> Product:
        """Strides count elements."""
        size = self.element.itemsize
        widest = len(registers()[1]) * self.lanes
        repeats, rest = divmod(columns, widest)
        inner = tile_kernel(self.element, widest) if repeats else 0
        edge = tile_kernel(self.element, rest) if rest else 0
        strides = [each * size for each in (c_row, 1, a_row, a_step, 1, b_step)]
        return Product._make([*strides, 0, 0, widest * size, 0, widest * size, inner, widest, repeats, edge, rest])

    def scores_product(self, pitch: int) -> Product:
        """A tile's rows times turned ones."""
        return self.product(self.sizes.panel, self.sizes.panel, pitch, 1, self.sizes.panel)

    def sums_product(self, pitch: int) -> Product:
        """The transpose of a tile's rows times its weights."""
        return self.product(self.sizes.panel, self.sizes.panel, 1, pitch, self.sizes.panel)

    def _buffers(self, tiles: int) -> tuple[Buffers, int]:
        panel, widest = self.sizes.panel, max(self.key_pitch, self.value_pitch)
        keys = min(tiles * TILE, self.sizes.keys)
        counts = Buffers(
            keys=keys * self.key_pitch, values=keys * self.value_pitch, query_rows=panel * self.key_pitch,
            gradient_rows=panel * self.value_pitch, rows=panel * max(widest, TILE),
            turned_queries=panel * self.key_pitch, turned_gradients=panel * self.value_pitch,
            turned_sums=panel * widest, weights=panel * TILE, slopes=panel * TILE, line=max(widest, TILE),
            peaks=panel, totals=panel, factors=panel, visible=panel, dots=panel, low_seeds=panel, high_seeds=panel,
        )  # fmt: skip
        *offsets, total = itertools.accumulate((count * self.element.itemsize for count in counts), initial=0)
        return Buffers._make(offsets), total

    def options(self, is_causal: bool, leaves_statistics: bool, wanted: Wanted) -> Options:
        mask = self.operands[names.MASK]
        kind = names.NO_MASK
        if isinstance(mask, Layout):
            kind = names.BOOLS if mask.dtype is dtypes.bool else names.BIASES
        return Options(is_causal, kind, isinstance(self.operands[names.SEEDS], Layout), leaves_statistics, wanted)

    def stage(self, name: str, products: list[Product], options: Options, shares: int, tiles: int, turn: int) -> Stage:
        sizes = self.sizes._replace(shares=shares, turn=turn)
        buffers, nbytes = self._buffers(tiles)
        dims = collapse(zip(self.lead, *self.lead_strides.values()))[::-1]
        words = Words(sizes, options, buffers, Matrices(**self.matrices), len(dims))
        plan = [workspace.KEY, nbytes, *_words((*products, words)), *flat(dims)]
        work = self.heads * sizes.queries * (sizes.keys + 16) * (sizes.width + sizes.value_width) * len(products) // 8
        return Stage(cache.address(f"attention.{name}", self.element.name, self.lanes), plan, self.heads * shares, work)


def _program(stages: list[Stage], out: Layout, operands: Sequence[Any]) -> Run:
    numbers = {1 + place: dtypes.int64 for place, each in enumerate(operands) if not isinstance(each, Layout)}
    return program(stages, numbers | {1 + names.SCALE: out.dtype, 1 + names.DROPOUT: dtypes.float64})


def forward(out: Layout, operands: Sequence[Any], is_causal: bool) -> Run:
    """run(out, *operands). If `out` has room for them, each row is followed by its statistics."""
    if not out.numel:
        return _program([], out, operands)
    planner = _Planner(out, operands, out.shape[:-2])
    planner.add("trace", 0, out)
    options = planner.options(is_causal, out.shape[-1] > planner.sizes.value_width, Wanted(False, False, False))
    products = [planner.scores_product(planner.key_pitch), planner.sums_product(planner.value_pitch)]
    shares = max(1, min(ceil_div(ENOUGH_BLOCKS, planner.heads), planner.panels // LEAST_PANELS))
    if planner.heads == 1:
        shares = max(shares, min(planner.panels, 2))
    return _program([planner.stage("forward", products, options, shares, planner.tiles, 0)], out, operands)


def result(out: Layout, operands: Sequence[Any]) -> Run:
    """run(out, *operands) copies the result out of the trace."""
    trace = operands[names.TRACE]
    piece = whole(1 + names.TRACE, out, trace.restrided(out.shape, trace.strides))
    return _program(copy_pieces([piece], out.dtype), out, operands)


def backward(out: Layout, operands: Sequence[Any], is_causal: bool, wanted: Wanted) -> Run:
    """run(out, *operands). A row of `out` has one head's wanted gradients, end to end."""
    if not out.numel:
        return _program([], out, operands)
    planner = _Planner(out, operands, out.shape[:-1])
    planner.add_operand("trace", names.TRACE)
    planner.add_operand("gradient", names.GRADIENT)
    offset = 0
    for name, operand, is_wanted in zip(("by_query", "by_key", "by_value"), operands, wanted):
        if is_wanted:
            rows, width = operand.shape[-2:]
            planner.add(name, 0, out.restrided((*out.shape[:-1], rows, width), (*out.strides[:-1], width, 1)), offset)
            offset += rows * width
    sizes = planner.sizes
    products = [
        planner.scores_product(planner.key_pitch),
        planner.sums_product(planner.key_pitch),
        planner.scores_product(planner.value_pitch),
        planner.product(sizes.width, sizes.width, sizes.panel, 1, planner.key_pitch),
        planner.product(sizes.value_width, sizes.value_width, sizes.panel, 1, planner.value_pitch),
    ]
    options = planner.options(is_causal, False, wanted)
    most = min(planner.panels // LEAST_PANELS, planner.tiles // LEAST_TILES)
    if planner.heads == 1:
        most = max(most, min(planner.panels // 2, planner.tiles // 2, 2))
    shares = max(1, min(ceil_div(ENOUGH_BLOCKS, planner.heads), most))
    tiles = ceil_div(planner.tiles, shares)
    stages = [planner.stage("backward", products, options, shares, tiles, turn) for turn in range(shares)]
    return _program(stages, out, operands)


def dropout_factors(out: Layout) -> Run:
    """run(out, seeds, p), for contiguous seeds: what each weight is multiplied by."""
    kernel = cache.address("attention_dropout.factors", out.dtype.name, lanes_of(out.dtype))
    length = out.shape[-1]
    return program([Stage(kernel, [workspace.KEY, 0, length], out.numel // length, out.nbytes)], {2: dtypes.float64})
