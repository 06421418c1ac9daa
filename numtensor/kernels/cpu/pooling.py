"""Plans for max pooling, in up to three spatial dims."""

from __future__ import annotations

import math

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.pooling_plan import Dim, Header
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import lanes_of
from numtensor.kernels.planning.windows import Windows

BLOCK = 8192  # elements of the input
WIDEST_STRIDE = 4  # at which picking a vector's lanes out of several pays
JOINING_COST = 8  # of the lanes that share a window, in taps
FEWEST_CHANNELS = 8  # for which channels_last is read as it is
UNWANTED = -1


def _kernel(source: Layout, windows: Windows) -> int:
    lanes = lanes_of(source.dtype)
    last = Dim(*(values[-1] for values in windows))
    if last.dilation > 1 and last.stride > WIDEST_STRIDE:
        return cache.address("pooling.within_windows", source.dtype.name, 1)
    across = ceil_div(last.windows, lanes) * last.taps
    within = last.windows * (ceil_div(last.taps, lanes) + JOINING_COST / math.prod(windows.taps[:-1]))
    if 1 <= last.stride <= WIDEST_STRIDE and (last.dilation > 1 or across <= within):
        return cache.address("pooling.across_windows", source.dtype.name, lanes, last.stride)
    return cache.address("pooling.within_windows", source.dtype.name, lanes)


def _last_channels(source: Layout, rank: int) -> int:
    """How many channels it has, if it is in channels_last and they are worth a vector. Otherwise 0."""
    dim = source.ndim - rank - 1
    if dim < 0 or source.is_contiguous or source.shape[dim] < FEWEST_CHANNELS:
        return 0
    order = (*range(dim), *range(dim + 1, source.ndim), dim)
    moved = source.restrided([source.shape[each] for each in order], [source.strides[each] for each in order])
    return source.shape[dim] if moved.is_contiguous else 0


def _search(source: Layout, windows: Windows, maxima: int, places: int) -> Run:
    """The source is argument 1, and the results have the given places."""
    if not source.numel:
        return program([])
    dims = [Dim(1, 1, 1, 1, 0, 1)] * (3 - len(windows.image)) + list(map(Dim, *windows))
    channels = _last_channels(source, len(windows.image))
    lines = source.numel // (channels or 1) // math.prod(windows.image) * math.prod(windows.counts[:-1])
    per_block = ceil_div(BLOCK * lines, source.numel)
    if channels:
        kernel = cache.address("pooling.across_channels", source.dtype.name, lanes_of(source.dtype))
        plan = [*flat([Header(1, 0, maxima, places, source.numel, lines, per_block), *dims]), channels]
        return program([Stage(kernel, plan, ceil_div(lines, per_block), 3 * source.nbytes)])
    stages, (place, offset), scratch = staging.contiguous([source], max(1, maxima, places) + 1)
    plan = flat([Header(place, offset, maxima, places, source.numel, lines, per_block), *dims])
    stages.append(Stage(_kernel(source, windows), plan, ceil_div(lines, per_block), 3 * source.nbytes))
    return program(stages, scratch=scratch)


def argmax(out: Layout, source: Layout, windows: Windows) -> Run:
    """run(places, source)"""
    return _search(source, windows, UNWANTED, 0)


def maxima(source: Layout, windows: Windows, with_places: bool) -> Run:
    """run(maxima, source[, places])"""
    return _search(source, windows, 0, 2 if with_places else UNWANTED)


def _by_places(out: Layout, source: Layout, places: Layout, windows: Windows, is_transposed: bool) -> Run:
    if not out.numel:
        return program([])
    pixels, count = math.prod(windows.image), math.prod(windows.counts)
    images = places.numel // count
    per_block = ceil_div(BLOCK, pixels)
    stages, operands, scratch = staging.contiguous([source, places], 3)
    kernel = cache.address("pooling.by_places", out.dtype.name, lanes_of(out.dtype), int(is_transposed))
    plan = [images, per_block, pixels, count, *operands]
    work = out.nbytes + source.nbytes + 2 * places.nbytes
    return program([*stages, Stage(kernel, plan, ceil_div(images, per_block), work)], scratch=scratch)


def take(out: Layout, source: Layout, places: Layout, windows: Windows) -> Run:
    return _by_places(out, source, places, windows, False)


def take_transposed(out: Layout, source: Layout, places: Layout, windows: Windows) -> Run:
    return _by_places(out, source, places, windows, True)
