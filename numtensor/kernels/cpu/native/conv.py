"""Convolution as a matrix product whose rows and depth are tables of offsets, so that no patch is ever copied.

A table has an entry for each index of some loops, with the byte offsets that it adds to c, a and b. The micro-kernel
computes `c[row + column] (+)= sum of a[row + step] * b[step + column]` over the steps of the depth.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.intrinsics import call, words
from numtensor.kernels.cpu.native.terms import terms_for
from numtensor.kernels.cpu.native.vectors import I64, Vectors
from numtensor.kernels.cpu.runtime.conv_abi import CONTINUES, COUNTERS, ENTRIES, ENTRY_BYTES, TABLE_BYTES, TABLES


@inline
def fill(table: int, walk: int, first: int, count: int) -> None:
    """Tabulate `count` indices from `first`. A walk ends in its loops, the innermost first: a size and 3 strides."""
    if words(table)[0] == walk and words(table)[1] == first:
        return
    words(table)[0], words(table)[1] = walk, first
    loops = words(walk + 24)
    counters = words(table + COUNTERS)
    entry = table + ENTRIES
    c = a = b = 0
    for at in range(words(walk)[2]):
        first, index = divide(first, loops[4 * at])
        counters[at] = index
        c, a, b = c + index * loops[4 * at + 1], a + index * loops[4 * at + 2], b + index * loops[4 * at + 3]
    size = loops[0]
    c_step = loops[1]
    a_step = loops[2]
    b_step = loops[3]
    index = counters[0]
    while count:
        words(entry)[0], words(entry)[1], words(entry)[2] = c, a, b
        c = c + c_step
        a = a + a_step
        b = b + b_step
        entry = entry + ENTRY_BYTES
        count = count - 1
        index = index + 1
        if index == size and count:
            c = c - size * c_step
            a = a - size * a_step
            b = b - size * b_step
            index = 0
            at = 1
            while counters[at] == loops[4 * at] - 1:
                back, counters[at] = counters[at], 0
                c, a, b = c - back * loops[4 * at + 1], a - back * loops[4 * at + 2], b - back * loops[4 * at + 3]
                at += 1
            counters[at] += 1
            c, a, b = c + loops[4 * at + 1], a + loops[4 * at + 2], b + loops[4 * at + 3]


def driver() -> Any:
    """One product, as a step of `native.conv_slices.runner`.

    The plan has a place and an offset for each of c, a and b, the words named below, and then a walk for each of the
    rows, the items and the depth: its length, a table's length, the number of loops, and the loops.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        c0, a0, b0 = args[plan[0]] + plan[1], args[plan[2]] + plan[3], args[plan[4]] + plan[5]
        inner, edge, columns, panel, panel_bytes, a_moves = plan[6], plan[7], plan[8], plan[9], plan[10], plan[11]
        adds = plan[12] | args[CONTINUES]
        row_walk = plan_address + 8 * 13
        item_walk = row_walk + 24 + 32 * words(row_walk)[2]
        depth_walk = item_walk + 24 + 32 * words(item_walk)[2]
        rows, items, depth = words(row_walk), words(item_walk), words(depth_walk)
        row_table = args[TABLES]
        item_table, depth_table = row_table + TABLE_BYTES, row_table + 2 * TABLE_BYTES
        row = 0
        while row < rows[0]:
            m = min(rows[1], rows[0] - row)
            fill(row_table, row_walk, row, m)
            step = 0
            while step < depth[0]:
                k = min(depth[1], depth[0] - step)
                fill(depth_table, depth_walk, step, k)
                item = 0
                while item < items[0]:
                    count = min(items[1], items[0] - item)
                    fill(item_table, item_walk, item, count)
                    item, entry = item + count, item_table + ENTRIES
                    while count:
                        c = c0 + words(entry)[0]
                        a = a0 + words(entry)[1]
                        b = b0 + words(entry)[2]
                        left = columns
                        while left > 0:
                            kernel = inner if left >= panel else edge
                            n = min(left, panel)
                            call(kernel, (c, a, b, m, n, k, adds | step, row_table + ENTRIES, depth_table + ENTRIES))
                            c = c + panel_bytes
                            a = a + a_moves
                            b = b + panel_bytes
                            left = left - panel
                        count = count - 1
                        entry = entry + ENTRY_BYTES
                step += k
            row += m
        return 0

    return run


def _bands(builder: Any, rows: Any, height: int) -> list[tuple[int, Any]]:
    """The heights of bands, and the row at which those of each end.

    A band of one row is slow. So a rest of 1, 2 or 5 rows joins the last whole band, to make bands of 4 and of 3.
    """
    rest = builder.urem(rows, I64(height))
    is_awkward = builder.trunc(builder.lshr(I64(0b100110), rest), ir.IntType(1))
    joins = builder.and_(is_awkward, builder.icmp_signed(">", rows, I64(height)))
    rest = builder.add(rest, builder.select(joins, I64(height), I64(0)))
    in_threes = builder.mul(builder.and_(builder.neg(rest), I64(3)), I64(3))
    fits = builder.icmp_signed("<=", in_threes, rest)
    in_ones = builder.select(fits, I64(0), builder.and_(rest, I64(3)))
    last = builder.sub(rows, in_ones)
    fours_end = builder.sub(last, builder.select(fits, in_threes, I64(0)))
    return [(height, builder.sub(rows, rest))] * (height > 4) + [(4, fours_end), (3, last), (1, rows)]


def tile(name: str, lanes: int, height: int, width: int, ragged: int, paired: int) -> Any:
    """Keeps `height` rows of `width` vectors of c in registers. Rows of c may overlap if it adds.

    With `ragged`, the columns may end inside the last vector. With `paired`, a has columns too.
    """

    def emit(v: Vectors, c: Any, a: Any, b: Any, m: Any, n: Any, k: Any, adds: Any, rows: Any, steps: Any) -> None:
        builder = v.builder
        masks = [None] * (width - 1) + [v.first_lanes(builder.sub(n, I64((width - 1) * lanes))) if ragged else None]

        def moved(address: Any, table: Any, index: Any, word: int) -> Any:
            return v.at(address, v.scalar(v.at(v.at(table, index, ENTRY_BYTES), word, 8), I64), 1)

        def vectors(address: Any) -> list[Any]:
            return [v.load(v.at(address, j, v.nbytes), mask) for j, mask in enumerate(masks)]

        def band(first: Any, count: int) -> None:
            sums = [[v.accumulator() for _ in masks] for _ in range(count)]
            own = v.at(rows, first, ENTRY_BYTES)
            starts = [moved(a, own, i, 1) for i in range(count)]
            with v.loop(I64(0), k) as p:
                ys = vectors(moved(b, steps, p, 2))
                for start, row in zip(starts, sums):
                    source = moved(start, steps, p, 1)
                    for slot, x, y in zip(row, vectors(source) if paired else [v.splat(v.scalar(source))] * width, ys):
                        v.accumulate(slot, x, y)
            with builder.if_else(builder.icmp_signed("!=", adds, I64(0))) as branches:
                for adding, branch in zip((True, False), branches):
                    with branch:
                        for i, row in enumerate(sums):
                            target = moved(c, own, i, 0)
                            values = [builder.load(slot) for slot in row]
                            values = list(map(builder.fadd, values, vectors(target))) if adding else values
                            for j, value in enumerate(values):
                                v.store(v.at(target, j, v.nbytes), value, masks[j])

        done = I64(0)
        for count, end in _bands(builder, m, height):
            with v.loop(done, end, count) as first:
                band(first, count)
            done = end

    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = terms_for(builder, name, lanes)
            c, a, b, m, n, k, adds, rows, steps = cgutils.unpack_tuple(builder, args[0])
            emit(v, v.address(c), v.address(a), v.address(b), m, n, k, adds, v.address(rows), v.address(steps))
            return I64(0)

        return int64(arguments), generate

    def run(c: int, a: int, b: int, m: int, n: int, k: int, adds: int, rows: int, steps: int) -> int:
        return body((c, a, b, m, n, k, adds, rows, steps))

    return run
