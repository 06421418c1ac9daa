"""Plans for separable linear maps. Small images go through all their axes while they are in the cache."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import abi, cache, workspace
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.cpu.runtime.resampling_plan import HEADER_WORDS, IN_WORKSPACE, RING_BYTES, TAP_WORDS, Step
from numtensor.kernels.cpu.tiling import registers, round_up
from numtensor.kernels.planning.resampling import Array, Axes, Axis

BLOCK_BYTES = 1 << 15
BETWEEN_BYTES = (abi.WORKSPACE_BYTES - RING_BYTES) // 2  # for each of two tensors between a block's steps
ENOUGH_BLOCKS = 4
MOST_TERMS = 256  # of one sum, which has the input's dtype
WIDEST_VECTOR = 64  # bytes
MOST_LANES = 16
OUT, SOURCE, SCRATCH = range(3)
_suited: WeakKeyDictionary[Axis, bool] = WeakKeyDictionary()


class _Stretch(NamedTuple):
    """One axis at work on each image, which it sees as (outer, size, inner)."""

    axis: Axis
    outer: int
    inner: int

    def units(self) -> int:
        return self.outer * (self.axis.count if self.inner > 1 else 1)

    def given(self) -> int:
        return self.outer * self.axis.size * self.inner

    def made(self) -> int:
        return self.outer * self.axis.count * self.inner


def _reading(axis: Axis, lanes: int) -> tuple[Array, int]:
    """For each vector of results, how many pixels must have been read; and how many of those must still be at hand."""
    groups = ceil_div(axis.count, lanes)
    needs, lowest = np.zeros(groups, np.int64), np.full(groups, axis.size)
    np.maximum.at(needs, axis.owners // lanes, axis.places + 1)
    np.minimum.at(lowest, axis.owners // lanes, axis.places)
    needs = np.maximum.accumulate(needs)
    return needs, max(int((needs + -needs % lanes - lowest).max()), lanes)


def _fits(axis: Axis) -> bool:
    is_short = np.diff(axis.ends, prepend=0).max() <= MOST_TERMS
    return bool(is_short) and _reading(axis, MOST_LANES)[1] * WIDEST_VECTOR <= RING_BYTES


def suits(axis: Axis) -> bool:
    """Whether the kernel takes it and its transpose. The answer is the same on every CPU."""
    if (answer := _suited.get(axis)) is None:
        answer = _suited[axis] = _fits(axis) and _fits(axis.transposed)
    return answer


def _stretches(image: Sequence[int], axes: Axes) -> list[_Stretch]:
    """The last dim costs the most, so it goes when the images are smallest."""
    sizes = list(image)
    used = [(dim, axis) for dim, axis in enumerate(axes) if axis is not None]
    used.sort(key=lambda pair: 0 if pair[0] == len(axes) - 1 else 1 if pair[1].count >= pair[1].size else -1)
    found = []
    for dim, axis in used:
        found.append(_Stretch(axis, math.prod(sizes[:dim]), math.prod(sizes[dim + 1 :])))
        sizes[dim] = axis.count
    return found


def _bits(values: Array, element: dtype) -> Array:
    """Words whose first bytes are the values."""
    words = np.zeros((len(values), 8 // element.itemsize), element.numpy)
    words[:, 0] = values
    return words.view(np.int64)[:, 0]


def _tables(stretch: _Stretch, element: dtype, lanes: int) -> tuple[list[Array], int]:
    """Those of a `Step`, and its `ring_pixels`."""
    axis = stretch.axis
    if stretch.inner > 1:
        needs, ring_pixels = np.zeros(0, np.int64), 0
        offsets = axis.places * (stretch.inner * element.itemsize)
    else:
        needs, kept = _reading(axis, lanes)
        ring_pixels = 1 << (kept - 1).bit_length()
        offsets = axis.places % ring_pixels * (lanes * element.itemsize)
    results = np.zeros((axis.count + 1, 2), np.int64)
    results[1:, 0] = axis.ends * (8 * TAP_WORDS)
    results[1:, 1] = _bits(axis.divisors, element)
    return [results, np.stack([offsets, _bits(axis.weights, element)], 1), needs], ring_pixels


def _stage(element: dtype, lanes: int, images: int, work: Sequence[tuple[_Stretch, int, Sequence[int]]]) -> Stage:
    """For each step its stretch, its units in a block, and the six words of its source and its target."""
    steps = []
    tables = b""
    first_table = 8 * (HEADER_WORDS + len(work) * len(Step._fields))
    for stretch, per_block, places in work:
        own, ring_pixels = _tables(stretch, element, lanes)
        starts = []
        for table in own:
            starts.append(first_table + len(tables))
            tables += table.tobytes()
        shape = stretch.axis.size, stretch.axis.count, stretch.inner
        steps.append(Step._make([*places, images * stretch.units(), per_block, *shape, *starts, ring_pixels]))
    plan = array("q", [workspace.KEY, len(steps), *flat(steps)])
    plan.frombytes(tables)
    nbytes = images * element.itemsize * sum(stretch.given() + stretch.made() for stretch, *_ in work)
    blocks = ceil_div(steps[0].units, steps[0].units_per_block)
    return Stage(cache.address("resampling.resample", element.name, lanes), plan, blocks, nbytes)


def _images_per_block(stretches: Sequence[_Stretch], images: int, itemsize: int, lanes: int) -> int:
    """For a block that takes its images through all steps, or 0 if they are too large or too few for that."""
    largest = itemsize * max(max(each.given(), each.made()) for each in stretches)
    between = itemsize * max([each.made() for each in stretches[:-1]], default=0)
    if not 0 < between <= BETWEEN_BYTES or (images < ENOUGH_BLOCKS and largest > BLOCK_BYTES):
        return 0
    count = max(BLOCK_BYTES // largest, 1)
    rows = min([each.outer for each in stretches if each.inner == 1], default=lanes)
    filling = round_up(count, lanes // math.gcd(rows, lanes))  # with so many, no lane is idle
    return filling if filling * largest <= min(4 * BLOCK_BYTES, BETWEEN_BYTES) else count


def resample(out: Layout, source: Layout, axes: Axes) -> Run:
    """run(out, source), into a contiguous `out`. There is at least one axis, and each `suits`."""
    if not out.numel:
        return program([])
    element, size = out.dtype, out.dtype.itemsize
    lanes = registers()[0] // size
    images = math.prod(source.shape[: -len(axes)])
    stretches = _stretches(source.shape[-len(axes) :], axes)
    stages, first, scratch = staging.contiguous([source], SCRATCH)
    per_block = _images_per_block(stretches, images, size, lanes)
    places = [(*first, 0)]
    for number, stretch in enumerate(stretches[:-1]):
        if per_block:
            places.append((IN_WORKSPACE, RING_BYTES + number % 2 * BETWEEN_BYTES, per_block * stretch.made() * size))
        else:
            places.append((SCRATCH, round_up(scratch, 64), 0))
            scratch = round_up(scratch, 64) + images * stretch.made() * size
    places.append((OUT, 0, 0))
    moves = [given + made for given, made in pairwise(places)]
    if per_block:
        work = [(each, per_block * each.units(), move) for each, move in zip(stretches, moves)]
        return program([*stages, _stage(element, lanes, images, work)], scratch=scratch)
    for stretch, move in zip(stretches, moves):
        units = ceil_div(BLOCK_BYTES * stretch.units(), size * max(stretch.given(), stretch.made()))
        stages.append(_stage(element, lanes, images, [(stretch, round_up(units, lanes), move)]))
    return program(stages, scratch=scratch)
