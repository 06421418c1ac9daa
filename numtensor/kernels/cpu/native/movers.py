"""Movers, as `native.copy` defines them, for the kinds of box that large tensors spend their time in."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numba
from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import I32, I64, LINE, move, transposed, words
from numtensor.kernels.formats import NUMBERS, kernel_dtype


def _at(builder: Any, address: Any, offset: int, pointee: Any) -> Any:
    return builder.inttoptr(builder.add(address, I64(offset)), pointee.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))


@intrinsic
def stream_line(typing: Any, target: Any, source: Any) -> Any:
    """Write a whole cache line straight to memory, which spares reading its old content."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = ir.VectorType(I64, LINE // 8)
        value = builder.load(_at(builder, args[1], 0, line), align=1)
        store = builder.store(value, _at(builder, args[0], 0, line), align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.void(int64, int64), generate


@intrinsic
def fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), generate


def streamer() -> Any:
    """Copies long dense rows past the caches. Their two ends overlap the whole lines between them."""

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        last = n0 * d0 - LINE
        for k in range(n2):
            for j in range(n1):
                to, start = dst + k * d2 + j * d1, src + k * s2 + j * s1
                i = -to & (LINE - 1)
                if i:
                    move(to, start, LINE)
                while i <= last:
                    stream_line(to + i, start + i)
                    i += LINE
                if i - last < LINE:
                    move(to + last, start + last, LINE)
        fence()
        return 0

    return run


def short_rows(name: str, length: int, step: int, adds: int) -> Any:
    """Copies or adds rows of a constant length, as one vector each. The source's `step` is 1, 0 or -1 elements."""
    scalar = element_type(name, NUMBERS) if adds else getattr(numba, name)  # a copy names the unsigned type of its size
    size = scalar.bitwidth // 8

    @intrinsic
    def row(typing: Any, target: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element = context.get_value_type(scalar)
            lowest = min(0, step * (length - 1))
            given = _at(builder, args[1], lowest * size, ir.VectorType(element, length if step else 1))
            value = builder.load(given, align=1)
            value = _shuffle(builder, value, value, [i * step - lowest for i in range(length)])
            place = _at(builder, args[0], 0, value.type)
            if adds:
                add = builder.add if kernel_dtype(name).is_exact else builder.fadd
                value = add(builder.load(place, align=1), value)
            builder.store(value, place, align=1)

        return types.void(int64, int64), generate

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        for k in range(n2):
            to = dst + k * d2
            start = src + k * s2
            left = n1
            while left:
                row(to, start)
                to = to + d1
                start = start + s1
                left = left - 1
        return 0

    return run


def reverser(size: int, lanes: int) -> Any:
    """Copies rows of at least `lanes` that run backwards in the source. The last vector overlaps the one before it."""

    @intrinsic
    def mirror(typing: Any, target: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = ir.VectorType(ir.IntType(8 * size), lanes)
            value = builder.load(_at(builder, args[1], (1 - lanes) * size, vector), align=1)
            value = _shuffle(builder, value, value, list(reversed(range(lanes))))
            builder.store(value, _at(builder, args[0], 0, vector), align=1)

        return types.void(int64, int64), generate

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        last = (n0 - lanes) * size
        for k in range(n2):
            for j in range(n1):
                to, start = dst + k * d2 + j * d1, src + k * s2 + j * s1
                done = 0
                while done < last:
                    mirror(to + done, start - done)
                    done += lanes * size
                mirror(to + last, start - last)
        return 0

    return run


def interleave(size: int, lanes: int, *widths: int) -> Any:
    """A stage that joins dense matrices with a few columns each, side by side. It has at least `lanes` rows."""
    total = sum(widths)
    firsts = list(accumulate(widths, initial=0))
    # For each element of `lanes` rows of the output: its place among the same rows of all the parts.
    places = [
        first * lanes + row * width + column
        for row in range(lanes)
        for first, width in zip(firsts, widths)
        for column in range(width)
    ]

    @intrinsic
    def band(typing: Any, args: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = ir.VectorType(ir.IntType(8 * size), lanes)

            def vectors_of(operand: int, width: int) -> list[Any]:
                start = builder.load(_at(builder, values[0], 8 * operand, I64))
                start = builder.add(start, builder.mul(values[1], I64(width * size)))
                return [_at(builder, start, i * lanes * size, vector) for i in range(width)]

            given = [builder.load(at, align=1) for k, width in enumerate(widths, 1) for at in vectors_of(k, width)]
            for i, target in enumerate(vectors_of(0, total)):
                wanted = [divmod(place, lanes) for place in places[i * lanes : (i + 1) * lanes]]
                value = vector(None)
                for source in sorted({source for source, _ in wanted}):
                    picks = [lanes + lane if each == source else own for own, (each, lane) in enumerate(wanted)]
                    value = _shuffle(builder, value, given[source], picks)
                builder.store(value, target, align=1)

        return types.void(int64, int64), generate

    def run(plan: int, args: int, start: int, stop: int) -> int:
        rows, block = words(plan)[0], words(plan)[1]
        end = rows if (stop + 1) * block > rows else stop * block  # the last block takes what is left over
        for row in range(start * block, end, lanes):
            band(args, min(row, rows - lanes))
        return 0

    return run


def parts_as_columns(size: int, lanes: int) -> Any:
    """A stage that makes each part a column, by transposing squares. It has at least `lanes` rows and columns."""

    @intrinsic
    def square(typing: Any, target: Any, step: Any, parts: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = ir.VectorType(ir.IntType(8 * size), lanes)
            starts = [builder.add(builder.load(_at(builder, args[2], 8 * i, I64)), args[3]) for i in range(lanes)]
            rows = transposed(builder, [builder.load(_at(builder, start, 0, vector), align=1) for start in starts])
            for i, row in enumerate(rows):
                builder.store(row, _at(builder, builder.add(args[0], builder.mul(args[1], I64(i))), 0, vector), align=1)

        return types.void(int64, int64, int64, int64), generate

    def run(plan: int, args: int, start: int, stop: int) -> int:
        rows, block, columns = words(plan)[0], words(plan)[1], words(plan)[2]
        for first in range(start * block, stop * block, block):
            end = rows if first + 2 * block > rows else first + block  # the last block takes what is left over
            for column in range(0, columns, lanes):
                j = min(column, columns - lanes)
                for row in range(first, end, lanes):
                    i = min(row, end - lanes)
                    square(words(args)[0] + (i * columns + j) * size, columns * size, args + 8 * (1 + j), i * size)
        return 0

    return run
