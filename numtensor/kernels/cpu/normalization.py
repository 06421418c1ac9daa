"""Plans for the norm layers. Each is one kernel of `native.normalization`, with the steps that its operands ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.dtypes import dtype, float64
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu import staging
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.norm_plan import Operands, Sizes
from numtensor.kernels.cpu.runtime.program import Stage, ceil_div, flat, program
from numtensor.kernels.cpu.tiling import registers, round_up
from numtensor.kernels.planning.norms import Norm

STRIP_BYTES = 1 << 13  # of the input, so that a strip of it, of the gradient and of the result meet in the first cache
ROWS_ADDED = 64  # by a block into its row of channel sums, which have the input's dtype
FEWEST_ROWS_ADDED = 4  # so that those sums take at most half as much memory as the input
ENOUGH_BLOCKS = 8
COLUMN_VECTORS = 4  # side by side, so that a strip of columns reads whole cache lines
ABSENT = (-1, 0)
Place = tuple[int, int]  # of an argument, and an offset from it


class _Shape(NamedTuple):
    """As in `Sizes`."""

    lead: int
    outer: int
    sets: int  # of each lead
    groups: int
    members: int
    image: int
    centres: bool


def _without_weights(sets: Ints, centres: bool) -> _Shape:
    lead, outer, count, inner = sets
    if outer == 1:
        return _Shape(1, 1, lead * count, 1, 1, inner, centres)
    return _Shape(lead, outer, count, 1, 1, inner, centres)


def _with_weights(norm: Norm) -> _Shape:
    lead, outer, count, _ = norm.sets()
    return _Shape(lead, outer, count, norm.groups, norm.members, norm.image, norm.centres)


def _walk(shape: _Shape, has_weight: bool) -> str:
    if shape.image > 1:
        return "runs"
    return "columns" if shape.members == 1 and (shape.groups == shape.sets or not has_weight) else "rows"


def vector_lanes(element: dtype) -> int:
    return max(registers()[0], 32) // element.itemsize


def _sizes(shape: _Shape, walk: str, element: dtype, measures: bool) -> tuple[Sizes, int]:
    """With the lanes of the kernel's vectors."""
    if walk == "columns":
        is_narrow = shape.sets <= vector_lanes(element)
        lanes = per_strip = vector_lanes(element) if is_narrow else COLUMN_VECTORS * registers()[0] // element.itemsize
    else:
        lanes = vector_lanes(element)
        set_bytes = shape.outer * shape.members * shape.image * element.itemsize
        per_strip = min(max(STRIP_BYTES // set_bytes, 1), lanes)
    strips_per_lead = ceil_div(shape.sets, per_strip)
    strips_per_block = 1
    if walk == "rows":
        rows = min(max(shape.sets // shape.groups // ENOUGH_BLOCKS, FEWEST_ROWS_ADDED), ROWS_ADDED)
        strips_per_block = ceil_div(rows * shape.groups, per_strip)
    blocking = per_strip, strips_per_lead, shape.lead * strips_per_lead, strips_per_block
    return Sizes(*shape[1:6], *blocking, int(shape.centres), int(measures)), lanes


def _column_sums(element: dtype, rows: int, columns: int, moves: Sequence[tuple[Place, Place]]) -> Stage:
    lanes = vector_lanes(element)
    kernel = cache.address("normalization.column_sums", element.name, lanes)
    plan = [len(moves), rows, columns, *flat(source + target for source, target in moves)]
    return Stage(kernel, plan, ceil_div(columns, lanes), 2 * rows * columns * element.itemsize)


def _planned(job: str, shape: _Shape, arguments: str, tensors: Sequence[Layout], measures: bool = False) -> Run:
    """`arguments` names the run's own, as `Operands` does. `tensors` follow the first, with any strides.

    The first may also be "sums", which is the `bias_sums` and then the `weight_sums`.
    """
    names = arguments.split()
    element = tensors[0].dtype
    scalars = {place: float64 for place, name in enumerate(names) if name in ("eps", "momentum")}
    if not tensors[0].numel:  # nothing reads the moments of empty sets
        return program([], scalars)
    stages, staged, scratch = staging.contiguous(tensors, len(names))
    places = {name: (place, 0) for place, name in enumerate(names)}
    places.update(zip(names[1:], zip(staged[::2], staged[1::2])))
    channels = shape.groups * shape.members
    if "sums" in places:
        places.update(bias_sums=(0, 0), weight_sums=(0, channels * element.itemsize))

    walk = _walk(shape, "weight" in places)
    sizes, lanes = _sizes(shape, walk, element, measures)
    blocks = ceil_div(sizes.strips, sizes.strips_per_block)
    finish = []
    if "weight_sums" in places and (rows := blocks if walk == "rows" else shape.sets // shape.groups) > 1:
        moves = []
        for name in [each for each in ("bias_sums", "weight_sums") if each in places]:
            scratch = round_up(scratch, 64)
            moves.append(((len(names), scratch), places[name]))
            places[name] = moves[-1][0]
            scratch += rows * channels * element.itemsize
        finish = [_column_sums(element, rows, channels, moves)]

    kernel = cache.address("normalization.over_strips", job, walk, element.name, lanes)
    plan = [*sizes, *flat(places.get(name, ABSENT) for name in Operands._fields)]
    return program([*stages, Stage(kernel, plan, blocks, 3 * tensors[0].nbytes), *finish], scalars, scratch)


_OVER_SETS = {
    "moments": ("forward", "moments x"),
    "standardize": ("forward", "out x moments eps"),
    "standardize_backward": ("backward", "out g x moments eps"),
    "standardize_double_backward": ("double_backward", "out h g x moments eps"),
}


def over_sets(name: str, tensors: Sequence[Layout], takes_eps: bool, sets: Ints, centres: bool) -> Run:
    """run(out, *tensors[, eps]) applies the primitive of that name to the shape `sets`, into a contiguous `out`."""
    job, arguments = _OVER_SETS[name]
    return _planned(job, _without_weights(sets, centres), arguments, tensors, measures=not takes_eps)


def normalize(tensors: Sequence[Layout], norm: Norm) -> Run:
    return _planned("forward", _with_weights(norm), "out x moments weight bias eps", tensors)


def channel_sums(tensors: Sequence[Layout], norm: Norm) -> Run:
    return _planned("backward", _with_weights(norm), "sums g x moments eps", tensors)


def normalize_backward(tensors: Sequence[Layout], norm: Norm) -> Run:
    known = " known_sums" * (len(tensors) == 5)
    return _planned("backward", _with_weights(norm), "out g x moments weight eps" + known, tensors)


def forward(tensors: Sequence[Layout], norm: Norm, tracks: bool) -> Run:
    """run(out, x[, weight, bias], moments, eps[, running mean, running variance, momentum]) also writes the moments."""
    is_affine = len(tensors) > 1
    shape = _with_weights(norm) if is_affine else _without_weights(norm.sets(), norm.centres)
    arguments = "out x" + " weight bias" * is_affine + " moments eps" + " running_mean running_var momentum" * tracks
    return _planned("forward", shape, arguments, tensors, measures=True)


def backward(tensors: Sequence[Layout], norm: Norm) -> Run:
    """run(by x, g, x, moments, weight, eps, by weight, by bias)"""
    return _planned("backward", _with_weights(norm), "out g x moments weight eps weight_sums bias_sums", tensors)


def double_backward(tensors: Sequence[Layout], norm: Norm) -> Run:
    """run(by x, h, g, x, moments, weight, eps, by g, by weight)"""
    return _planned("double_backward", _with_weights(norm), "out h g x moments weight eps by_g weight_sums", tensors)


def by_running(tensors: Sequence[Layout], has_weight: bool, has_bias: bool) -> Run:
    """run(out, x, running mean, running variance[, weight][, bias], eps)"""
    samples, channels, *image = tensors[0].shape
    shape = _with_weights(Norm(samples, channels, 1, math.prod(image), pools_samples=True))
    arguments = "out x running_mean running_var" + " weight" * has_weight + " bias" * has_bias + " eps"
    return _planned("by_running", shape, arguments, tensors)
