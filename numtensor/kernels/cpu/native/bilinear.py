"""Bilinear `grid_sample` of contiguous images in one pass. Each lane has another position.

A plan is the channels, height, width and positions, the channels and positions of a block, whether to align corners,
and then the place and offset of the images and of the grid. A row has at least two pixels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import Value, suffix_of, type_of
from numtensor.kernels.cpu.native.vectors import I32, I64


class _Neighbours(NamedTuple):
    """Along one dim, the two pixels around each position."""

    first: Value
    weights: tuple[Value, Value]
    are_inside: tuple[Value, Value]


def _neighbours(coordinates: Value, size: Value, aligns: Value, pads_with_zeros: int) -> _Neighbours:
    code = coordinates.code
    scale = code.real(aligns.select(size - 1, size)) * 0.5
    places = (coordinates + 1) * scale - aligns.select(0, 0.5)
    margin = 2 if pads_with_zeros else 0  # further out, nothing changes
    places = places.maximum(-margin).minimum(code.real(size - 1 + margin))
    first = places.is_nan().select(0, places).to(I32)  # a NaN stays in the weights
    first = (first.to(code.element) > places).select(first - 1, first)
    fraction = places - first.to(code.element)
    are_inside = first.is_index_below(size.to(I32)), (first + 1).is_index_below(size.to(I32))
    return _Neighbours(first, (1 - fraction, fraction), are_inside)


def _gather(start: Value, offsets: Value) -> Value:
    """The words at a vector of offsets in bytes."""
    code, lanes = start.code, offsets.lanes
    kind = type_of(I64, lanes)
    addresses = code.builder.inttoptr((start + offsets.to(I64)).raw, type_of(I64.as_pointer(), lanes))
    name = f"llvm.masked.gather.{suffix_of(kind)}.v{lanes}p0"
    return code.intrinsic(name, kind, addresses, I32(1), code.all_lanes().raw, kind(None))


def _pairs(plane: Value, offsets: Value) -> tuple[Value, Value]:
    """The pixels at the offsets, and those to their right. Two float32s take one load."""
    code, words = plane.code, _gather(plane, offsets)
    if code.itemsize == 8:
        return words.viewed_as(code.element), _gather(plane + 8, offsets).viewed_as(code.element)
    return words.to(I32).viewed_as(code.element), (words >> 32).to(I32).viewed_as(code.element)


def sample(name: str, lanes: int, pads_with_zeros: int) -> Any:
    """Otherwise the border continues. The sums are those of `sampling.sample`, in its order."""

    def emit(code: Code) -> None:
        channels, height, width, positions, group, chunk, alignment, *operands = code.words(code.plan, 11)
        out, images, grid = code.read(code.args), code.operand(*operands[:2]), code.operand(*operands[2:])
        size, aligns = code.itemsize, alignment.differs(0)
        chunks, groups = (positions + chunk - 1) // chunk, (channels + group - 1) // group
        for block in code.blocks():
            image = block // chunks // groups
            first_channel = block // chunks % groups * group
            start = block % chunks * chunk
            for position in code.range(start, (start + chunk).minimum(positions), step=lanes):
                count = positions - position
                address = grid + (image * positions + position) * (2 * size)
                points = code.read(address, code.element, 2 * lanes, code.first_lanes(2 * count, 2 * lanes))
                x = _neighbours(points.picked(range(0, 2 * lanes, 2)), width, aligns, pads_with_zeros)
                y = _neighbours(points.picked(range(1, 2 * lanes, 2)), height, aligns, pads_with_zeros)
                column = x.first.maximum(0).minimum((width - 2).to(I32))  # of a pair that lies in the image
                rows = [(y.first + down).maximum(0).minimum((height - 1).to(I32)) for down in (0, 1)]
                pairs = [(row * width.to(I32) + column) * size for row in rows]
                for channel in code.range(first_channel, (first_channel + group).minimum(channels)):
                    plane = image * channels + channel
                    total = code.real(-0.0)
                    for down, offsets in enumerate(pairs):
                        left, right = _pairs(images + plane * height * width * size, offsets)
                        taps = (x.first > column).select(right, left), (x.first < column).select(left, right)
                        for across, pixels in enumerate(taps):
                            if pads_with_zeros:
                                pixels = (y.are_inside[down] & x.are_inside[across]).select(pixels, 0)
                            total = pixels.times_plus(y.weights[down] * x.weights[across], total)
                    code.store_each([out + (plane * positions + position) * size], [total], count)

    return kernel(emit, name, lanes)
