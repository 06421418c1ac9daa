"""The inner loops of Winograd's method. They work on *strips*, where each pixel is one vector of channels.

All have the arguments of a mover (`native.copy`): a target, a source, and three dims with a size and two strides each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.intrinsics import transposed
from numtensor.kernels.cpu.native.vectors import I64, Vectors
from numtensor.kernels.planning.winograd import to_points

HUGE = 2.0**30  # such a value probably marks missing data, and its rounding error would drown its neighbours


def _mover(lanes: int, emit: Callable[..., Any]) -> Any:
    """`emit(v, target, source, outer, middle, inner)` writes the loops, and returns the status."""

    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Vectors(builder, "float32", lanes)
            target, source, *dims = cgutils.unpack_tuple(builder, args[0])
            return emit(v, v.address(target), v.address(source), dims[:3], dims[3:6], dims[6:])

        return int64(arguments), generate

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        return body((dst, src, n2, d2, s2, n1, d1, s1, n0, d0, s0))

    return run


@contextmanager
def _along(v: Vectors, target: Any, source: Any, outer: Any, middle: Any, step: int = 1) -> Iterator[tuple[Any, ...]]:
    """Loops over two dims. It gives both addresses, and how many indices of the second dim are left."""
    with v.loop(I64(0), outer[0]) as i, v.loop(I64(0), middle[0], step) as j:
        to = v.at(v.at(target, i, outer[1]), j, middle[1])
        start = v.at(v.at(source, i, outer[2]), j, middle[2])
        yield to, start, v.builder.sub(middle[0], j)


def _combination(v: Vectors, factors: Sequence[Fraction], vectors: Sequence[Any]) -> Any:
    terms = sorted(((factor, x) for factor, x in zip(factors, vectors) if factor), key=lambda term: term[0] != 1)
    total = None
    for factor, x in terms:
        if factor == 1:
            total = x if total is None else v.builder.fadd(total, x)
        elif total is None:
            total = v.builder.fmul(v.type([float(factor)] * v.lanes), x)
        else:
            slot = cgutils.alloca_once_value(v.builder, total)
            v.accumulate(slot, v.type([float(factor)] * v.lanes), x)
            total = v.builder.load(slot)
    return total


def expand(role: int, tile: int, taps: int, lanes: int) -> Any:
    """Takes the vectors along dim 0 to the points."""
    matrix = to_points(role, tile, taps)

    def emit(v: Vectors, target: Any, source: Any, outer: Any, middle: Any, inner: Any) -> Any:
        _, target_step, source_step = inner
        with _along(v, target, source, outer, middle) as (to, start, _):
            given = [v.load(v.at(start, i, source_step)) for i in range(len(matrix[0]))]
            for i, row in enumerate(matrix):
                v.store(v.at(to, i, target_step), _combination(v, row, given))
        return I64(0)

    return _mover(lanes, emit)


def contract(role: int, tile: int, taps: int, lanes: int) -> Any:
    """The transpose of `expand`, plus a vector whose address stands in for the size of dim 0.

    Its status is 1 if a result is not finite, or is above about `HUGE`.
    """
    matrix = list(zip(*to_points(role, tile, taps)))

    def emit(v: Vectors, target: Any, source: Any, outer: Any, middle: Any, inner: Any) -> Any:
        builder, (address, target_step, source_step) = v.builder, inner
        addend = v.load(v.address(address))
        alarm = v.accumulator()
        with _along(v, target, source, outer, middle) as (to, start, _):
            given = [v.load(v.at(start, i, source_step)) for i in range(len(matrix[0]))]
            results = [_combination(v, row, given) for row in matrix]
            for i, result in enumerate(results):
                v.store(v.at(to, i, target_step), builder.fadd(result, addend))
            # Between them, the first and the last result take in every point.
            v.accumulate(alarm, builder.fadd(results[0], results[-1]), v.type([2.0**128 / HUGE] * lanes))
        broken = builder.fcmp_unordered("!=", builder.fmul(builder.load(alarm), v.zero), v.zero)
        bits = builder.bitcast(broken, ir.IntType(lanes))
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(0)), I64)

    return _mover(lanes, emit)


def _channel_offsets(v: Vectors, count: Any, stride: Any) -> list[Any]:
    """Lanes past the last channel repeat it."""
    builder = v.builder
    last = builder.sub(count, I64(1))
    indices = [builder.select(builder.icmp_signed("<", I64(i), last), I64(i), last) for i in range(v.lanes)]
    return [builder.mul(index, stride) for index in indices]


def into_strip(lanes: int, most_pixels: int) -> Any:
    """Dim 0 is the channels, and dim 1 the pixels, which are adjacent in the source.

    It moves `most_pixels` at a time, and writes zeros for those past the end of a row.
    """

    def emit(v: Vectors, target: Any, source: Any, rows: Any, pixels: Any, channels: Any) -> Any:
        offsets = _channel_offsets(v, channels[0], channels[2])
        next_box = v.builder.mul(rows[0], rows[2])
        with _along(v, target, source, rows, pixels, most_pixels) as (to, start, left):
            mask = v.first_lanes(left)
            lines = [v.at(start, offset, 1) for offset in offsets]
            for line in lines:
                v.prefetch(v.at(line, next_box, 1))  # the CPU does not follow so many streams by itself
            vectors = transposed(v.builder, [v.load(line, mask) for line in lines])
            for i, vector in enumerate(vectors[:most_pixels]):
                v.store(v.at(to, i, v.nbytes), vector)
        return I64(0)

    return _mover(lanes, emit)


def out_of_strip(lanes: int) -> Any:
    """The reverse of `into_strip`."""

    def emit(v: Vectors, target: Any, source: Any, rows: Any, pixels: Any, channels: Any) -> Any:
        offsets = _channel_offsets(v, channels[0], channels[1])
        next_box = v.builder.mul(rows[0], rows[1])
        with _along(v, target, source, rows, pixels, lanes) as (to, start, left):
            mask = v.first_lanes(left)
            vectors = transposed(v.builder, [v.load(v.at(start, i, v.nbytes)) for i in range(lanes)])
            for offset, vector in reversed(list(zip(offsets, vectors))):  # the last channel overwrites its repeats
                v.prefetch(v.at(v.at(to, offset, 1), next_box, 1))
                v.store(v.at(to, offset, 1), vector, mask)
        return I64(0)

    return _mover(lanes, emit)
