"""Runs a convolution slice by slice, and the movers that its slices need."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

import numtensor.kernels.cpu.runtime.conv_abi as abi
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.endings import finish
from numtensor.kernels.cpu.native.intrinsics import LINE, call, stack, words
from numtensor.kernels.cpu.native.vectors import I32, I64, Vectors
from numtensor.kernels.cpu.native.workspace import allocate, free, workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

PLACES_BYTES = 8 * (abi.PLACES + 1)  # the last word is the zero


def runner() -> Any:
    """A block is one box of the result, and one share of the slices that add up to it.

    The plan has the words named below, a place and an offset for each address that moves, and then for each axis that
    is cut its number of pieces and where their records start. The axes of the depth come first. A piece's record is its
    term of the slice's kind, and the bytes by which it moves each address. The list of kinds says where the steps of
    each start. A step is its length, when it runs, the place that it writes to, a kernel, and that kernel's plan.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        key, copies_bytes, axes, slices, shares, kinds = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5]
        tables = workspace(key)
        heap = allocate(copies_bytes + LINE) if tables and copies_bytes > abi.COPIES_BYTES else -1
        if not tables or not heap:
            return NO_MEMORY
        for table in range(3):
            words(tables + table * abi.TABLE_BYTES)[0] = 0
        own_address = stack(PLACES_BYTES)
        own = words(own_address)
        own[abi.COPIES] = tables + 3 * abi.TABLE_BYTES if heap == -1 else (heap + LINE - 1) & -LINE
        own[abi.TABLES] = tables
        own[abi.ARGUMENTS] = args_address
        own[abi.ZERO] = own_address + 8 * abi.PLACES
        own[abi.PLACES] = 0
        for block in range(start, stop):
            share = divide(block, shares)[1]
            first = divide(slices * share, shares)[0]
            end = divide(slices * (share + 1), shares)[0]
            for index in range(first, end):
                for place in range(abi.MOVING):
                    own[abi.TENSORS + place] = args[plan[6 + 2 * place]] + plan[7 + 2 * place]
                kind = kinds
                rest = block * slices + index
                for axis in range(axes):
                    rest, piece = divide(rest, plan[abi.RUNNER_WORDS + 2 * axis])
                    record = plan[abi.RUNNER_WORDS + 2 * axis + 1] + piece * (1 + abi.MOVING)
                    kind += plan[record]
                    for place in range(abi.MOVING):
                        own[abi.TENSORS + place] += plan[record + 1 + place]
                own[abi.CONTINUES] = index - first
                step = plan[kind]
                while plan[step]:
                    when = plan[step + 1]
                    if when == abi.ALWAYS or index == (first if when == abi.IF_FIRST else end - 1):
                        own[abi.TARGET] = own[plan[step + 2]]
                        call(plan[step + 3], (plan_address + 8 * (step + 4), own_address, 0, 1))
                    step += plan[step]
        if heap != -1:
            free(heap)
        return 0

    return run


def finisher() -> Any:
    """A step that hands rows of its target to an ending. The plan is an offset, the rows' sizes, and that ending."""

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        finish(plan_address + 8 * 4, args[abi.ARGUMENTS], args[abi.TARGET] + plan[0], plan[1], plan[2], plan[3])
        return 0

    return run


def _mover(name: str, lanes: int, emit: Callable[..., None]) -> Any:
    """A mover, as `native.copy` defines them. `emit` writes the loops over the two inner dims."""

    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Vectors(builder, name, lanes)
            dst, src, n2, d2, s2, *inner = cgutils.unpack_tuple(builder, args[0])
            with v.loop(I64(0), n2) as k:
                emit(v, v.at(v.address(dst), k, d2), v.at(v.address(src), k, s2), s2, *inner)
            return I64(0)

        return int64(arguments), generate

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        return body((dst, src, n2, d2, s2, n1, d1, s1, n0, d0, s0))

    return run


def _transposed(v: Vectors, rows: list[Any]) -> list[Any]:
    """First the squares within each 16 bytes, then those parts as a whole. Each shuffle is one cheap instruction."""
    unit = 16 // v.itemsize
    parts = v.lanes // unit

    def shuffled(pairs: Any, masks: list[list[int]]) -> list[list[Any]]:
        return [[v.builder.shuffle_vector(*pair, ir.VectorType(I32, v.lanes)(x)) for x in masks] for pair in pairs]

    zips = [[i - i % unit + half + i % unit // 2 + i % 2 * v.lanes for i in range(v.lanes)] for half in (0, unit // 2)]
    unzips = [[(i // unit * 2 + odd) * unit + i % unit for i in range(v.lanes)] for odd in (0, 1)]
    squares = [rows[first : first + unit] for first in range(0, v.lanes, unit)]
    for _ in range(unit.bit_length() - 1):
        squares = [list(chain(*shuffled(zip(each, each[unit // 2 :]), zips))) for each in squares]
    columns = [list(each) for each in zip(*squares)]
    for _ in range(parts.bit_length() - 1):
        columns = [list(chain(*zip(*shuffled(zip(each[::2], each[1::2]), unzips)))) for each in columns]
    return list(chain(*zip(*columns)))


def transposer(name: str, lanes: int) -> Any:
    """Copies a box of any size whose target is dense along dim 0, and whose source is dense along dim 1."""

    def emit(v: Vectors, to: Any, start: Any, s2: Any, n1: Any, d1: Any, s1: Any, n0: Any, d0: Any, s0: Any) -> None:
        builder = v.builder

        def square(i: Any, j: Any, whole: bool) -> None:
            source, target = v.at(v.at(start, i, s0), j, v.itemsize), v.at(v.at(to, j, d1), i, v.itemsize)
            wide, high = builder.sub(n0, i), builder.sub(n1, j)
            reading, writing = (None, None) if whole else (v.first_lanes(high), v.first_lanes(wide))
            rows = []
            for row in range(lanes):  # past the last row, that one is read again
                rows.append(v.load(source, reading))
                v.prefetch(v.at(source, 2, s2))  # of a weight, each index of dim 2 starts a short run of its own
                has_more = builder.icmp_signed(">", wide, I64(row + 1))
                source = v.at(source, s0 if whole else builder.select(has_more, s0, I64(0)), 1)
            done = builder.append_basic_block()
            for row, value in enumerate(_transposed(v, rows)):
                v.store(target, value, writing)
                target = v.at(target, d1, 1)
                if not whole:
                    more = builder.append_basic_block()
                    builder.cbranch(builder.icmp_signed(">", high, I64(row + 1)), more, done)
                    builder.position_at_end(more)
            builder.branch(done)
            builder.position_at_end(done)

        # The side whose rows lie further apart is the one outside the cache. It is walked along its rows.
        by_source = builder.icmp_unsigned(">", s0, d1)
        outer_size, inner_size = builder.select(by_source, n0, n1), builder.select(by_source, n1, n0)
        with v.loop(I64(0), outer_size, lanes) as outer, v.loop(I64(0), inner_size, lanes) as inner:
            i, j = builder.select(by_source, outer, inner), builder.select(by_source, inner, outer)
            fits = [builder.icmp_signed("<=", builder.add(at, I64(lanes)), n) for at, n in ((i, n0), (j, n1))]
            with builder.if_else(builder.and_(*fits)) as branches:
                for whole, branch in zip((True, False), branches):
                    with branch:
                        square(i, j, whole)

    return _mover(name, lanes, emit)


def bias_adder(name: str, lanes: int) -> Any:
    """Adds to each dense row of the target one element of the source."""

    def emit(v: Vectors, to: Any, start: Any, s2: Any, n1: Any, d1: Any, s1: Any, n0: Any, d0: Any, s0: Any) -> None:
        with v.loop(I64(0), n1) as j:
            row, bias = v.at(to, j, d1), v.splat(v.scalar(v.at(start, j, s1)))

            def add(i: Any, step: int, mask: Any = None) -> None:
                address = v.at(row, i, v.itemsize)
                v.store(address, v.builder.fadd(v.load(address, mask), bias), mask)

            with v.loop(v.loops_by_steps(n0, [lanes], add), n0, lanes) as i:
                add(i, lanes, v.first_lanes(v.builder.sub(n0, i)))

    return _mover(name, lanes, emit)
