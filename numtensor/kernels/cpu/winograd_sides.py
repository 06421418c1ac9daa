"""Where the tiles of a convolution lie in each of its tensors, and the words for `native.winograd_sides`.

A strided convolution is one with stride 1 whose channels are the image's *phases*: its pixels, sorted by their
offset in a stride. The gradient of the image is the convolution of the response with the mirrored weight.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numtensor.base.dtypes import float32
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.cpu.runtime import cache
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cpu.runtime.winograd_plan import Filters, Side, Tiles
from numtensor.kernels.cpu.tiling import evenly, lanes_of, round_up
from numtensor.kernels.cpu.winograd_blocks import AXES, A, Blocks, C, Product
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT, Windows

OUT = 0  # its place among the addresses
LINE, ITEM = 64, 4  # bytes
STRIP_PIXELS = 34  # in a row
STRIP_BYTES = 24 << 10  # enough for 10 such rows, and for what a mover writes past the last
FEWEST_CHANNELS = 16
TILES = {2: (3, 4, 5), 3: (2, 4), 5: (2,)}  # by the taps of a phase. More than 6 points would lose too many digits.
# Of c, a and b, by the role of the result.
ROLES = {RESPONSE: (RESPONSE, IMAGE, WEIGHT), IMAGE: (IMAGE, RESPONSE, WEIGHT), WEIGHT: (WEIGHT, IMAGE, RESPONSE)}


class Problem(NamedTuple):
    result: int
    layouts: Sequence[Layout]  # by role
    windows: Windows
    groups: int
    biased: bool = False

    def place(self, role: int) -> int:
        return OUT if role == self.result else 1 + role - (role > self.result)

    def channels(self, role: int) -> int:
        return self.layouts[role].shape[1] // self.groups

    def applies(self) -> bool:
        windows, weight = self.windows, self.layouts[WEIGHT]
        if len(windows.taps) != 2 or any(layout.dtype is not float32 for layout in self.layouts):
            return False
        if len(set(windows.taps)) > 1 or len(set(windows.stride)) > 1 or max(windows.dilation) > 1:
            return False
        has_flat_taps = weight.strides[2] == weight.strides[3] * windows.taps[1]
        is_wide = min(self.channels(IMAGE), self.channels(RESPONSE)) >= FEWEST_CHANNELS
        return (windows.taps[0], windows.stride[0]) in ((3, 1), (5, 1), (4, 2)) and has_flat_taps and is_wide

    def first_windows(self) -> Ints:
        """Of the mirrored convolution: those that reach the image's first pixels."""
        return tuple(width // self.windows.stride[0] for width in self.windows.padding)

    def tile_counts(self, tile: int) -> Ints:
        windows = self.windows
        counts = windows.counts
        if self.result == IMAGE:
            ends = [ceil_div(size + width, windows.stride[0]) for size, width in zip(windows.image, windows.padding)]
            counts = tuple(end - first for end, first in zip(ends, self.first_windows()))
        return tuple(ceil_div(count, tile) for count in counts)

    def origins(self, role: int) -> Ints:
        """The pixel at which the first tile begins, maybe outside the tensor."""
        windows, stride = self.windows, self.windows.stride[0]
        if self.result != IMAGE:
            return tuple(-width for width in windows.padding) if role == IMAGE else (0, 0)
        if role == IMAGE:
            return tuple(first * stride - width for first, width in zip(self.first_windows(), windows.padding))
        return tuple(first + 1 - windows.taps[0] // stride for first in self.first_windows())

    def products(self) -> Iterator[Product]:
        stride, lanes = self.windows.stride[0], lanes_of(float32)
        taps = self.windows.taps[0] // stride
        inputs, outputs = (round_up(self.channels(role), lanes) for role in (IMAGE, RESPONSE))
        for tile in TILES[taps]:
            down, across = self.tile_counts(tile)
            tiles = self.layouts[IMAGE].shape[0] * down * across
            sizes = {
                RESPONSE: (tiles, outputs, inputs),
                IMAGE: (tiles, inputs, outputs),
                WEIGHT: (inputs, outputs, tiles),
            }
            yield Product(self.result, tile, taps, stride, self.groups, sizes[self.result], across)


class Buffer(NamedTuple):
    """A matrix for each point, whose rows are a side's items. All in bytes."""

    item: int
    point: int
    size: int


def _odd_lines(nbytes: int) -> int:
    """A stride of an odd number of cache lines spreads its rows over all sets of the cache."""
    return round_up(nbytes, LINE) | LINE


def buffer_for(blocks: Blocks, operand: int) -> Buffer:
    product = blocks.product
    items, width = (blocks.sizes[axis] * product.phases[axis] for axis in AXES[operand])
    if operand == A and product.result == WEIGHT:
        items, width = width, items
    item = _odd_lines(width * ITEM) if width * ITEM > 256 else width * ITEM
    point = _odd_lines(items * item)
    return Buffer(item, point, product.points * point)


def _mover(pixel_stride: int, contracts: bool, pixels: int) -> int:
    lanes = lanes_of(float32)
    if pixel_stride != 1:
        return cache.address("copy.copier", ITEM)
    if contracts:
        return cache.address("winograd_passes.out_of_strip", lanes)
    return cache.address("winograd_passes.into_strip", lanes, min(lanes, pixels))


def side_of(problem: Problem, blocks: Blocks, operand: int) -> tuple[int, int, list[int]]:
    """The function that moves this tensor, the bytes from one of its groups to the next, and the function's words."""
    product, lanes, contracts = blocks.product, lanes_of(float32), operand == C
    role = ROLES[problem.result][operand]
    shape, strides = problem.layouts[role].shape, [stride * ITEM for stride in problem.layouts[role].strides]
    tile, taps, points = product.tile, product.taps, product.tile + product.taps - 1
    matrix = role if role == WEIGHT else IMAGE if operand == A else RESPONSE
    transform = cache.address(f"winograd_passes.{'contract' if contracts else 'expand'}", matrix, tile, taps, lanes)
    buffer = buffer_for(blocks, operand)
    if role == WEIGHT:
        is_mirrored = problem.result == IMAGE
        outputs, inputs = (problem.channels(RESPONSE), strides[0]), (problem.channels(IMAGE), strides[1])
        in_lanes, items = (inputs, outputs) if is_mirrored else (outputs, inputs)
        mover = _mover(strides[3] // ITEM, contracts, shape[2] * shape[3] if is_mirrored else lanes)
        run = 16 if shape[2] * shape[3] <= 16 else 8
        side = Side(mover, transform, points, taps, product.stride, buffer.point, buffer.item, *in_lanes, run)
        function = cache.address("winograd_sides.weight", lanes, STRIP_BYTES, int(contracts))
        return function, math.prod(outputs), [*side, *Filters(*items, strides[3], is_mirrored)]

    stride = product.stride if role == IMAGE else 1
    window = points if operand == A else tile
    down, across = problem.tile_counts(tile)
    run = evenly(across, (STRIP_PIXELS // stride - window) // tile + 1)
    mover, channels = _mover(strides[3] // ITEM, contracts, lanes), problem.channels(role)
    side = Side(mover, transform, points, window, stride, buffer.point, buffer.item, channels, strides[1], run)
    top, left = problem.origins(role)
    tiles = Tiles(tile, across, down, strides[0], shape[2], strides[2], top, shape[3], strides[3], left)
    function = cache.address("winograd_sides.image", lanes, STRIP_BYTES, int(contracts))
    return function, channels * strides[1], [*side, *tiles]
