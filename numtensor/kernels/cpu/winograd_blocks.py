"""What a convolution by Winograd's method costs, and how it is cut into blocks.

At each point it is a product c = a @ b. For a weight's gradient the rows are the input channels and the depth is the
tiles. Otherwise the rows are the tiles and the depth is the channels that are summed over. The columns are the other
channels. The cuts depend on the sizes alone, so threads never change the bits.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numtensor.base.dtypes import float32
from numtensor.base.layout import Ints
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cpu.tiling import evenly, lanes_of
from numtensor.kernels.planning.windows import IMAGE, RESPONSE, WEIGHT

ROWS, COLUMNS, DEPTH = range(3)
C, A, B = range(3)
AXES = (ROWS, COLUMNS), (ROWS, DEPTH), (DEPTH, COLUMNS)  # of c, a and b
# A block of this size has about 600 KiB of buffers. Larger ones repeat fewer transforms, but overflow the cache.
TILES, CHANNELS, PANEL = 32, 32, 64
SHARED_BYTES = 2 << 20  # of an operand that is transformed once for all blocks
SHARES_BYTES = 8 << 20  # of the partial sums of a weight
LONGEST_SUM = 2048  # tiles that are added up in float32
WORK_A_BLOCK = 1 << 23
# Making one element at a point costs as much as this many multiply-adds.
IMAGE_TRANSFORM, WEIGHT_TRANSFORM = 16, 8


class Product(NamedTuple):
    result: int  # its role in the convolution
    tile: int
    taps: int  # in one phase
    stride: int
    groups: int
    sizes: Ints  # the rows, columns and depth, with channels rounded up to whole vectors
    across: int  # tiles in a row of an image

    @property
    def points(self) -> int:
        return (self.tile + self.taps - 1) ** 2

    @property
    def phases(self) -> Ints:
        """A stride makes each of the image's channels several, one for each offset of its pixels."""
        axis = {WEIGHT: ROWS, IMAGE: COLUMNS, RESPONSE: DEPTH}[self.result]
        return tuple(self.stride**2 if each == axis else 1 for each in range(3))

    def elements(self, axes: Ints) -> int:
        return self.groups * self.points * math.prod(self.sizes[axis] * self.phases[axis] for axis in axes)

    def work(self) -> int:
        """In multiply-adds."""
        weight = C if self.result == WEIGHT else B
        transforms = [WEIGHT_TRANSFORM if operand == weight else IMAGE_TRANSFORM for operand in (C, A, B)]
        return self.elements((ROWS, COLUMNS, DEPTH)) + sum(x * self.elements(axes) for x, axes in zip(transforms, AXES))


class Blocks(NamedTuple):
    product: Product
    sizes: Ints  # a block's rows and columns, and the chunk of the depth that it transforms at a time
    depth_shares: int = 1
    shared: Ints = ()  # which of a and b are transformed once, in a stage of their own

    @property
    def counts(self) -> Ints:
        return tuple(map(ceil_div, self.product.sizes, self.sizes))

    def with_sharing(self) -> Blocks:
        """A shared operand passes through the last-level cache, which pays only if many blocks need it."""
        uses = {A: self.counts[COLUMNS], B: self.counts[ROWS]}
        small = [operand for operand in uses if 4 * self.product.elements(AXES[operand]) <= SHARED_BYTES]
        return self._replace(shared=tuple(operand for operand in small if uses[operand] >= 4))


def _channels(product: Product, axis: int, limit: int) -> int:
    return evenly(product.sizes[axis], limit // product.phases[axis], lanes_of(float32))


def _tiles(count: int, across: int, limit: int) -> int:
    """Whole rows of tiles if they are short, and else whole bands of the micro-kernel."""
    return min(count, evenly(count, limit, across if across <= limit // 2 else 8))


def _for_image(product: Product) -> Blocks:
    tiles = product.sizes[ROWS]
    is_weight_small = 4 * product.elements(AXES[B]) <= SHARED_BYTES
    rows = _tiles(tiles, product.across, TILES if is_weight_small else 3 * TILES // 2 + 1)
    columns = _channels(product, COLUMNS, PANEL)
    blocks = product.groups * ceil_div(tiles, rows) * ceil_div(product.sizes[COLUMNS], columns)
    if blocks == 1 or blocks == 3:  # two threads would not get equal work
        columns = _channels(product, COLUMNS, columns * product.phases[COLUMNS] // 2)
    chosen = Blocks(product, (rows, columns, _channels(product, DEPTH, CHANNELS))).with_sharing()
    if B in chosen.shared:  # it then takes no room, so the chunk can be deeper
        return chosen._replace(sizes=(rows, columns, _channels(product, DEPTH, 2 * CHANNELS)))
    return chosen


def _for_weight(product: Product) -> Blocks:
    inputs, outputs, tiles = product.sizes
    columns = _channels(product, COLUMNS, PANEL)
    rows = _channels(product, ROWS, CHANNELS * PANEL // max(columns, CHANNELS))
    chosen = Blocks(product, (rows, columns, _tiles(tiles, product.across, TILES))).with_sharing()
    blocks = product.groups * chosen.counts[ROWS] * chosen.counts[COLUMNS]
    chunks = chosen.counts[DEPTH]
    weight_bytes = 4 * product.groups * inputs * outputs * (product.taps * product.stride) ** 2
    for_threads = ceil_div(min(max(product.work() // WORK_A_BLOCK, 2), 8), blocks)
    for_threads += for_threads * blocks % 2 * (blocks < 8)
    shares = max(1, min(max(for_threads, ceil_div(tiles, LONGEST_SUM)), chunks, SHARES_BYTES // weight_bytes))
    return chosen._replace(depth_shares=ceil_div(chunks, ceil_div(chunks, shares)))


def cut(product: Product) -> Blocks:
    return _for_weight(product) if product.result == WEIGHT else _for_image(product)
