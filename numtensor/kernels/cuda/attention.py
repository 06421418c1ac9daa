"""Plans for attention. Operands are in the order of `planning.attention`, and results are contiguous.

`attention_words` explains jobs. How the work is cut into them depends on the layouts alone, so every run gives the same
bits. Where they would be too few to fill a GPU, each takes a share of its sweep, and one more launch joins the shares.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda import attention_words as words
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import SIMULATED
from numtensor.kernels.cuda.runtime.program import bind, bits, divisor, for_each, nothing, table, walk
from numtensor.kernels.planning import attention as names
from numtensor.kernels.planning.attention import Wanted

SLAB_TILES = (1, 2)  # the widths of a slab for which there is a kernel
FEW_PAIRS = 4 if SIMULATED else 132  # of a tile of queries and a tile of keys: one for each multiprocessor of an H100
ENOUGH_JOBS = 4 * FEW_PAIRS
LEAST_TILES = 2 if SIMULATED else 4  # in a share
SLOW_MARGIN = 8  # how much larger the weights must be to make up for a slow kernel


def is_worthwhile(query: Layout, key: Layout, value: Layout, samples: int) -> bool:
    """Whether to use the kernels. If not, the weights take at most a fixed multiple of the operands' memory.

    With little work, in all the `samples` of a vmap, the kernels save launches. Otherwise they make ten products where
    cuBLAS makes six, so they are for weights that are larger than the operands and the result together. They fall
    further behind in float64, and where each slab of a wide head needs the scores anew.
    """
    (queries, width), (keys, value_width) = query.shape[-2:], value.shape[-2:]
    tile = words.tile_length(query.dtype.itemsize)
    is_wide = max(width, value_width) > SLAB_TILES[-1] * tile
    heads = samples * max(math.prod(each.shape[:-2]) for each in (query, key, value))
    if heads * ceil_div(queries, tile) * ceil_div(keys, tile) <= FEW_PAIRS and not is_wide:
        return True
    margin = SLOW_MARGIN if is_wide or query.dtype is dtypes.float64 else 1
    return min(queries, keys) >= tile and queries * keys > margin * (queries + keys) * (width + value_width)


def _dropout_words(p: float, element: dtypes.dtype) -> tuple[int, int]:
    """The hash below which a weight is dropped, and what the others are multiplied by."""
    return (0, 0) if p >= 1 else (int(p * 2.0**32), bits(1 / (1 - p), element))


class _Jobs(NamedTuple):
    """How many there are for each head, and what OUT moves by, in bytes."""

    owned_tiles: int
    slabs: int = 1
    shares: int = 1
    head_bytes: int = 0
    last_first: bool = False  # the longest jobs should start first, and causality makes those the last queries'


class _Planner:
    def __init__(self, element: dtypes.dtype, operands: Sequence[Any], lead: Ints, is_causal: bool) -> None:
        self.element, self.lead = element, lead
        self.heads = math.prod(lead)
        self.tensors = {place: each for place, each in enumerate(operands) if isinstance(each, Layout)}
        self.queries, self.width = operands[names.QUERY].shape[-2:]
        self.keys, self.value_width = operands[names.VALUE].shape[-2:]
        self.tile = words.tile_length(element.itemsize)
        self.query_tiles, self.key_tiles = ceil_div(self.queries, self.tile), ceil_div(self.keys, self.tile)
        self.is_causal = is_causal
        self.skips_tiles = is_causal or names.MASK in self.tensors
        self.flag_bytes = self.query_tiles + self.key_tiles  # of a head, like the next
        self.record_bytes = self.query_tiles * self.tile * words.RECORD_LENGTH * element.itemsize

    def slab_tiles(self, width: int) -> int:
        return SLAB_TILES[width > self.tile]

    def shares(self, jobs: int, swept_tiles: int) -> int:
        """For `jobs` in each head."""
        return max(1, min(ENOUGH_JOBS // (self.heads * jobs), swept_tiles // LEAST_TILES))

    def _mask_kind(self) -> int:
        if names.MASK not in self.tensors:
            return names.NO_MASK
        return names.BOOLS if self.tensors[names.MASK].dtype is dtypes.bool else names.BIASES

    def _table(self, settings: dict[int, int]) -> memory.DeviceBlock:
        settings = settings | {
            words.QUERIES: self.queries, words.KEYS: self.keys, words.QUERY_TILES: self.query_tiles,
            words.IS_CAUSAL: int(self.is_causal), words.MASK_KIND: self._mask_kind(),
        }  # fmt: skip
        for place, layout in self.tensors.items():
            (rows, width), (row_step, column_step) = layout.shape[-2:], layout.strides[-2:]
            matrix = rows, width, row_step if rows > 1 else 0, column_step if width > 1 else 0
            settings.update(enumerate(matrix, words.MATRICES + place * words.MATRIX_WORDS))
        return table(*(settings.get(number, 0) for number in range(words.LOCATED, words.WORDS)))

    def _walk(self, jobs: _Jobs) -> memory.DeviceBlock:
        """Jobs of one head are neighbours, so that they find its operands in the cache."""
        dims: list[tuple[int, dict[int, int]]] = []
        for dim, size in enumerate(self.lead):
            later = math.prod(self.lead[dim + 1 :])
            steps = {k: x.strides[dim] * x.dtype.itemsize for k, x in self.tensors.items() if x.shape[dim] > 1}
            steps[words.FLAGS] = later * self.flag_bytes
            steps[words.RECORDS] = later * self.record_bytes
            steps[words.OUT] = later * jobs.head_bytes
            dims.append((size, steps))
        dims.append((jobs.owned_tiles, {words.OWN: -1 if jobs.last_first else 1}))
        dims.append((jobs.shares, {words.SHARE: 1, words.OUT: self.heads * jobs.head_bytes}))
        dims.append((jobs.slabs, {words.SLAB: 1}))
        return walk([(size, *(steps.get(k, 0) for k in range(words.LOCATED))) for size, steps in dims], words.LOCATED)

    def launch(self, kernel: str, arguments: Ints, jobs: _Jobs, settings: dict[int, int]) -> Run:
        """run(*given, flags, records, out)"""
        count = self.heads * jobs.owned_tiles * jobs.shares * jobs.slabs
        fixed = self._table(settings | {words.SHARES: jobs.shares}), self._walk(jobs)
        first_owned = jobs.owned_tiles - 1 if jobs.last_first else 0
        return bind((kernel, self.element.name, *arguments), count, count, *fixed, first_owned)

    def survey(self) -> Run:
        tiles = self.query_tiles + (self.key_tiles if self.skips_tiles else 0)
        return self.launch("attention_survey.survey", (), _Jobs(tiles), {})


def _given(element: dtypes.dtype, operands: Sequence[Any]) -> Ints:
    """The words up to GAIN, from the addresses and numbers of a call."""
    *tensors, scale, p = operands[: names.TRACE]
    trace, gradient = operands[names.TRACE :] if len(operands) > names.GRADIENT else (0, 0)
    threshold, gain = _dropout_words(p, element)
    return (*tensors, bits(scale, element), threshold, trace, gradient, gain)


def _joined(launch: Run, join: Run, nbytes: int) -> Run:
    """`launch` writes its shares to scratch memory, and `join` writes to the last word."""

    def run(*given: int) -> None:
        shares = memory.allocate(nbytes)
        launch(*given[:-1], shares.address)
        join(given[-1], shares.address)

    return run


def _results(planner: _Planner, extra: int) -> Run:
    """Each row of the result has `extra` columns for its statistics."""
    element, columns = planner.element, planner.value_width
    slab_tiles = planner.slab_tiles(columns)
    slabs = ceil_div(columns, slab_tiles * planner.tile)
    shares = planner.shares(planner.query_tiles * slabs, planner.key_tiles)
    written_extra = words.SHARE_STATISTICS if shares > 1 else extra
    head_bytes = planner.queries * (columns + written_extra) * element.itemsize
    jobs = _Jobs(planner.query_tiles, slabs, shares, head_bytes, last_first=True)
    settings = {words.EXTRA: written_extra, words.SHRINK: bits(0.5 ** planner.keys.bit_length(), element)}
    launch = planner.launch("attention.forward", (slab_tiles,), jobs, settings)
    if shares == 1:
        return launch
    count, share_bytes = planner.heads * planner.queries * columns, planner.heads * head_bytes
    kernel = "attention_shares.join_results", element.name
    join = for_each(kernel, count, *divisor(columns), extra, share_bytes, shares * share_bytes)
    return _joined(launch, join, shares * share_bytes)


def forward(out: Layout, operands: Sequence[Any], is_causal: bool) -> Run:
    """run(out, *operands). If `out` has room for them, each row is followed by its statistics."""
    if not out.numel:
        return nothing
    element = out.dtype
    planner = _Planner(element, operands, out.shape[:-2], is_causal)
    attend = _results(planner, out.shape[-1] - planner.value_width)
    if not planner.skips_tiles:
        return lambda target, *values: attend(*_given(element, values), 0, 0, target)
    survey = planner.survey()

    def run(target: int, *values: Any) -> None:
        given, flags = _given(element, values), memory.allocate(planner.heads * planner.flag_bytes)
        survey(*given, flags.address, 0, 0)
        attend(*given, flags.address, 0, target)

    return run


def result(out: Layout, operands: Sequence[Any]) -> Run:
    """run(out, *operands) copies the result out of the trace."""
    trace = operands[names.TRACE]
    move = copy(out, trace.restrided(out.shape, trace.strides))
    return lambda target, *values: move(target, values[names.TRACE])


def _gradients(planner: _Planner, owns_keys: bool, width: int, value_width: int, pitch: int) -> Run:
    """Those of the queries, or those of the keys and then of the values. A width is 0 if that one is not wanted.

    In the result, heads are `pitch` elements apart.
    """
    element, size = planner.element, planner.element.itemsize
    rows, swept_tiles = (planner.keys, planner.query_tiles) if owns_keys else (planner.queries, planner.key_tiles)
    slab_tiles = planner.slab_tiles(max(planner.width, planner.value_width))  # one kernel for both launches
    first_slabs, value_slabs = (ceil_div(each, slab_tiles * planner.tile) for each in (width, value_width))
    owned_tiles, slabs = ceil_div(rows, planner.tile), first_slabs + value_slabs
    shares = planner.shares(owned_tiles * slabs, swept_tiles)
    length = rows * (width + value_width)
    jobs = _Jobs(owned_tiles, slabs, shares, (length if shares > 1 else pitch) * size, last_first=not owns_keys)
    settings = {words.OWNS_KEYS: int(owns_keys), words.FIRST_SLABS: first_slabs, words.VALUES_AT: rows * width * size}
    launch = planner.launch("attention.backward", (slab_tiles,), jobs, settings)
    if shares == 1:
        return launch
    count = planner.heads * length
    join = for_each(
        ("attention_shares.join_gradients", element.name), count, *divisor(length), pitch, shares * count * size
    )
    return _joined(launch, join, shares * count * size)


def backward(out: Layout, operands: Sequence[Any], is_causal: bool, wanted: Wanted) -> Run:
    """run(out, *operands). A row of `out` has one head's wanted gradients, end to end."""
    if not out.numel:
        return nothing
    element, pitch = out.dtype, out.shape[-1]
    planner = _Planner(element, operands, out.shape[:-1], is_causal)
    survey = planner.survey()
    by_queries = by_keys = nothing
    keys_at = 0
    if wanted.query:
        by_queries = _gradients(planner, False, planner.width, 0, pitch)
        keys_at = planner.queries * planner.width * element.itemsize
    if wanted.key or wanted.value:
        by_keys = _gradients(planner, True, planner.width * wanted.key, planner.value_width * wanted.value, pitch)

    def run(target: int, *values: Any) -> None:
        flags = memory.allocate(planner.heads * planner.flag_bytes)
        records = memory.allocate(planner.heads * planner.record_bytes)
        given = (*_given(element, values), flags.address, records.address)
        survey(*given, 0)
        by_queries(*given, target)
        by_keys(*given, target + keys_at)

    return run


def dropout_factors(out: Layout) -> Run:
    """run(out, seeds, p), for contiguous seeds: what each weight is multiplied by."""
    launch = for_each(("attention_dropout.factors", out.dtype.name), out.numel, *divisor(out.shape[-1]))
    return lambda target, seeds, p: launch(target, seeds, *_dropout_words(p, out.dtype))
