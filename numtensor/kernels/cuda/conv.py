"""Plans for convolution and its two transposes: how the product of `conv_product` is cut into blocks.

The partition is the one that a model of an H100 finds cheapest. It depends on the layouts alone, so every run and every
GPU gives the same bits. Where tiles are too few, each block takes a share of the depth, and a sum joins the shares.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.conv_product import OTHER, Axis, ImplicitGemm, as_product
from numtensor.kernels.cuda.copy import copy
from numtensor.kernels.cuda.reduce import reduce
from numtensor.kernels.cuda.runtime import memory
from numtensor.kernels.cuda.runtime.abi import SIDE, SIMULATED, THREADS, UNROLL, WARP
from numtensor.kernels.cuda.runtime.program import bind, divisor, index_type, table, walk_words
from numtensor.kernels.cuda.widening import in_float32
from numtensor.kernels.planning.windows import IMAGE, Windows

SHARES_BYTES = 32 << 20  # of scratch memory, at most
MAX_SHARES = 255  # the sum would cut more of them into shares of its own
THIN_ROWS = 4
LONG_SIDE = min(2 * SIDE, THREADS // 2)  # threads in a row of a wide tile, which has at least two rows of them

# The model counts the cycles of one multiprocessor.
MULTIPROCESSORS = 2 if SIMULATED else 132
START_CYCLES = 5000  # that a block waits for its first operands and its last stores
LOAD_CYCLES = 500  # that a step waits for its operands, unless other blocks fill the time
STORES_PER_CYCLE = 8
THIN_STEP_CYCLES = 48 * UNROLL
JOIN_CYCLES = 6000  # for the launch that joins the shares
JOIN_BYTES_PER_CYCLE = 1000


class Tile(NamedTuple):
    """What a block makes, with which kernel, and at what cost."""

    kernel: str
    arguments: Ints  # of the kernel's builder, after the dtype and the index type
    rows: int
    columns: int
    step: int  # the depth that it takes at a time
    step_cycles: float
    resident: int  # blocks on a multiprocessor at once


def _patches(rows: int, columns: int, across: int, rounds: int, busy: float, resident: int) -> Tile:
    """Threads stand `across` to a row, with `rows` by `columns` results each. They multiply `busy` of the time."""
    step = rounds * THREADS // WARP
    cycles = 2 * rows * columns * step / busy  # a multiprocessor multiplies for half a block's threads in a cycle
    arguments = rows, columns, across, rounds, resident
    return Tile("conv.tiled", arguments, rows * THREADS // across, columns * across, step, cycles, resident)


def _thin(lanes: int) -> Tile:
    """A few rows, where `lanes` threads share the depth of each column."""
    return Tile("conv.thin", (THIN_ROWS,), THIN_ROWS, THREADS // lanes, UNROLL * lanes, THIN_STEP_CYCLES, resident=4)


SQUARE = _patches(8, 8, SIDE, rounds=1, busy=0.72, resident=2)  # 128 by 128
WIDE = _patches(8, 8, LONG_SIDE, rounds=1, busy=0.68, resident=2)  # 64 by 256
MEDIUM = _patches(4, 12, SIDE, rounds=1, busy=0.62, resident=2)  # 64 by 192, which 3 by 3 taps of 64 channels fill
LOW = _patches(4, 8, LONG_SIDE, rounds=1, busy=0.52, resident=2)  # 32 by 256
SMALL = _patches(4, 4, SIDE, rounds=2, busy=0.48, resident=3)  # 64 by 64
THIN = [_thin(lanes) for lanes in (1, 4, 16, 64) if lanes <= THREADS]


def tiles(element: dtypes.dtype, index: str) -> list[Tile]:
    """Large patches leave no registers for 64-bit numbers."""
    if element is dtypes.float32 and index == "int32":
        return [SQUARE, WIDE, MEDIUM, LOW, SMALL, *THIN]
    return [_patches(4, 4, SIDE, rounds=1, busy=0.3, resident=2), *THIN]


class Partition(NamedTuple):
    tile: Tile
    shares: int  # of the depth


def _writes_every_element(product: ImplicitGemm, out: Layout) -> bool:
    """Whether each element of the result is in some phase. A stride can step over pixels."""
    return product.groups * product.rows * sum(phase.columns.length for phase in product.phases) == out.numel


def partitions(product: ImplicitGemm, out: Layout) -> Iterator[tuple[float, Partition]]:
    """The partitions that are worth a look, each after its cost in cycles."""
    sizes = [(phase.columns.length, phase.depth.length) for phase in product.phases]
    deepest = sizes[0][1]
    most_shares = min(MAX_SHARES, SHARES_BYTES // out.nbytes) if _writes_every_element(product, out) else 1
    for tile in tiles(out.dtype, index_type(product.reach())):
        stacked = product.groups * ceil_div(product.rows, tile.rows)
        count = stacked * sum(ceil_div(columns, tile.columns) for columns, _ in sizes)
        mean_depth = stacked * sum(ceil_div(columns, tile.columns) * depth for columns, depth in sizes) // count
        # These numbers of shares just fill every multiprocessor k times.
        filling = (min(k * MULTIPROCESSORS // count, most_shares, deepest // tile.step) for k in range(1, 9))
        for shares in sorted({1, *filling} - {0}):
            turns = ceil_div(count * shares, MULTIPROCESSORS)
            steps = ceil_div(mean_depth, shares * tile.step)
            working = turns * (steps * tile.step_cycles + tile.rows * tile.columns / STORES_PER_CYCLE)
            waiting = ceil_div(turns, tile.resident) * START_CYCLES
            longest = ceil_div(deepest, shares * tile.step) * (tile.step_cycles + LOAD_CYCLES) + START_CYCLES
            joining = JOIN_CYCLES + shares * out.nbytes / JOIN_BYTES_PER_CYCLE if shares > 1 else 0
            yield max(working + waiting, longest) + joining, Partition(tile, shares)


def cheapest(product: ImplicitGemm, out: Layout) -> Partition:
    return min(partitions(product, out))[1]


def _axis_words(axis: Axis, share: int, index: str) -> list[int]:
    """What `native.conv_axes` reads. A block takes `share` of the axis."""
    return [axis.length, share, *axis.origin, *walk_words(axis.dims, 3, index)]


def _launch(product: ImplicitGemm, out: Layout, partition: Partition) -> Run:
    """run(out, windowed, plain), where `out` has room for a result from each share."""
    tile = partition.tile
    index = index_type(product.reach())
    axes: list[list[int]] = []
    for columns, depth in product.phases:
        share = ceil_div(depth.length, partition.shares * tile.step) * tile.step
        axes += _axis_words(columns, tile.columns, index), _axis_words(depth, share, index)
    axis_words = max(map(len, axes))
    words = table(*(word for axis in axes for word in axis + [0] * (axis_words - len(axis))))

    down = ceil_div(product.rows, tile.rows)
    across = ceil_div(max(phase.columns.length for phase in product.phases), tile.columns)
    count = down * across * product.groups * partition.shares * len(product.phases)
    plain_along_depth = product.phases[0].depth.step(OTHER) <= product.plain.row
    # The last word of a tiled kernel says how to load the plain operand, and that of a thin one how wide it is.
    arrangement = plain_along_depth if tile.kernel == "conv.tiled" else tile.columns.bit_length() - 1
    return bind(
        (tile.kernel, out.dtype.name, index, *tile.arguments), count, count,
        *divisor(down, index), *divisor(across, index), *divisor(product.groups, index),
        *divisor(partition.shares, index),
        words, axis_words, product.rows, product.bounds.last, product.bounds.signs,
        out.numel, *product.out, *product.plain, product.windowed_group, product.windowed_along_depth, arrangement,
    )  # fmt: skip


def planned(product: ImplicitGemm, out: Layout, partition: Partition) -> Run:
    """run(out, windowed, plain)"""
    launch = _launch(product, out, partition)
    if partition.shares > 1:
        shares = out.resized((partition.shares, out.numel))
        join = reduce("sum", out.resized((out.numel,)), shares, (0,))

        def in_shares(target: int, windowed: int, plain: int) -> None:
            scratch = memory.allocate(shares.nbytes)
            launch(scratch.address, windowed, plain)
            join(target, scratch.address)

        return in_shares
    if _writes_every_element(product, out):
        return launch
    fill = copy(out, None)

    def over_zeros(target: int, windowed: int, plain: int) -> None:
        fill(target, 0)
        launch(target, windowed, plain)

    return over_zeros


def convolve(result: int, out: Layout, first: Layout, second: Layout, windows: Windows, groups: int) -> Run:
    """run(out, first, second): the tensor with the role `result` from the other two, in the order of their roles."""
    if first.dtype.is_half:
        return in_float32(partial(convolve, result, windows=windows, groups=groups), out, first, second)
    is_empty = not (out.numel and first.numel and second.numel)
    product = None if is_empty else as_product(result, out, first, second, windows, groups)
    if product is None or not product.phases:
        fill = copy(out, None)
        return lambda target, *_: fill(target, 0)
    if product.reach() >= 1 << 62:
        raise RuntimeError(f"convolution: offsets overflow 64 bits in {windows}; use less padding, stride or dilation")
    run = planned(product, out, cheapest(product, out))
    if result == IMAGE:
        return lambda target, weight, response: run(target, response, weight)
    return run
