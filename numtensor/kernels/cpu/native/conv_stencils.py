"""Convolution of few channels, plane by plane, with neighbouring pixels in the lanes and no copies.

A band is `BAND` rows of windows, one vector wide. For one column of the taps it loads each row of the source once, and
uses it for all the taps and windows that meet it. Masks stand in for the padding at the sides, and a line of zeros for
that above and below.

A stencil is `stencil(dense, source, weight, extra, geometry, first, end)`, for the rows of windows from `first` to
`end`. `dense` has an element for each window, and `geometry` points to the words of a `Geometry`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import float64, int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.endings import finish
from numtensor.kernels.cpu.native.intrinsics import LINE, call, pointer, stack, words
from numtensor.kernels.cpu.native.vectors import I32, I64, Vectors
from numtensor.kernels.cpu.runtime.conv_abi import BAND, LONGEST_REACH, MOST_TAPS, Geometry

PASS_WORDS = 3 + len(Geometry._fields)
ROWS_IN_A_SUM = 2048  # of vectors, after which a weight's sums go on in float64


class _Band(NamedTuple):
    """Emits the loads of one band, whose first window is in `row` and `column`."""

    v: Vectors
    geometry: Geometry
    zeros: Any
    stride: int
    row: Any
    column: Any

    def windows(self) -> Any:
        """How many lanes have a window."""
        left = self.v.builder.sub(self.geometry.columns, self.column)
        return _least(self.v, left, I64(self.v.lanes))

    def lines(self, plane: Any, count: int) -> list[Any]:
        """The address of the band's first tap in each row of the source that it reads."""
        v, builder, geometry = self.v, self.v.builder, self.geometry
        top = builder.add(builder.mul(self.row, I64(self.stride)), geometry.top)
        start = v.at(v.at(plane, top, geometry.source_row), self._left(), v.itemsize)
        _prefetch_ahead(v, start, geometry.source_row, BAND * self.stride, self.stride)
        inside = [builder.icmp_unsigned("<", builder.add(top, I64(i)), geometry.height) for i in range(count)]
        return [builder.select(has, v.at(start, i, geometry.source_row), self.zeros) for i, has in enumerate(inside)]

    def _left(self) -> Any:
        return self.v.builder.add(self.v.builder.mul(self.column, I64(self.stride)), self.geometry.left)

    def reader(self, tap: Any) -> Callable[[Any], Any]:
        """A function from one of the `lines` to what the windows find there in this column of their taps."""
        v, builder = self.v, self.v.builder
        shift = builder.mul(tap, self.geometry.gap)
        left = builder.add(self._left(), shift)
        end = _least(v, builder.sub(self.geometry.width, left), builder.mul(self.windows(), I64(self.stride)))
        masks = [_lanes_between(v, builder.neg(left), end, part * v.lanes) for part in range(self.stride)]

        def read(line: Any) -> Any:
            parts = [v.load(v.at(v.at(line, shift, v.itemsize), i, v.nbytes), mask) for i, mask in enumerate(masks)]
            return parts[0] if self.stride == 1 else _picked(v, parts, range(0, 2 * v.lanes, 2))

        return read


def _prefetch_ahead(v: Vectors, start: Any, step: Any, rows: int, vectors: int) -> None:
    """The same part of the band after the next. No CPU foresees a walk that goes down before it goes across."""
    for row in range(2 * rows, 3 * rows):
        for offset in range(0, vectors * v.nbytes, LINE):
            v.prefetch(v.at(v.at(start, row, step), offset, 1))


def _least(v: Vectors, a: Any, b: Any) -> Any:
    return v.builder.select(v.builder.icmp_signed("<", a, b), a, b)


def _lanes_between(v: Vectors, start: Any, end: Any, first: int) -> Any:
    """A mask for a vector whose lanes count from `first`."""
    below_start, below_end = (v.first_lanes(v.builder.sub(each, I64(first))) for each in (start, end))
    return v.builder.and_(v.builder.not_(below_start), below_end)


def _picked(v: Vectors, vectors: list[Any], lanes: Any) -> Any:
    return v.builder.shuffle_vector(vectors[0], vectors[-1], ir.VectorType(I32, v.lanes)(list(lanes)))


def _stencil(name: str, lanes: int, emit: Callable[..., None]) -> Any:
    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Vectors(builder, name, lanes)
            *addresses, geometry, first, end = cgutils.unpack_tuple(builder, args[0])
            line = ir.ArrayType(v.element, 2 * lanes + LONGEST_REACH)(None)
            zeros = builder.bitcast(cgutils.global_constant(builder, "zeros", line), v.address(first).type)
            emit(v, Geometry(*v.words(geometry, len(Geometry._fields))), zeros, *map(v.address, addresses), first, end)
            return I64(0)

        return int64(arguments), generate

    def run(dense: int, source: int, weight: int, extra: int, geometry: int, first: int, end: int) -> int:
        return body((dense, source, weight, extra, geometry, first, end))

    return run


def sliding(name: str, lanes: int, taps: int, stride: int, spread: int) -> Any:
    """A stencil with `taps` rows that writes every `spread`-th column of `dense`. `extra` points to the bias."""

    def emit(v: Vectors, g: Geometry, zeros: Any, out: Any, x: Any, w: Any, bias: Any, first: Any, end: Any) -> None:
        builder = v.builder
        with v.loop(first, end, BAND) as row, v.loop(I64(0), g.columns, lanes) as column:
            band = _Band(v, g, zeros, stride, row, column)
            sums = [v.accumulator() for _ in range(BAND)]
            with v.loop(I64(0), g.channels) as channel:
                lines = band.lines(v.at(x, channel, g.source_channel), (BAND - 1) * stride + taps)
                with v.loop(I64(0), g.taps) as tap:
                    read = band.reader(tap)
                    top = v.at(v.at(w, channel, g.weight_channel), tap, g.weight_column)
                    weights = [v.splat(v.scalar(v.at(top, k, g.weight_row))) for k in range(taps)]
                    for index, line in enumerate(lines):
                        value = read(line)
                        for i, slot in enumerate(sums):
                            if 0 <= index - i * stride < taps:
                                v.accumulate(slot, weights[index - i * stride], value)
            spreads = [[(part * lanes + lane) // spread for lane in range(lanes)] for part in range(spread)]
            own = ir.VectorType(ir.IntType(1), lanes)([lane % spread == 0 for lane in range(lanes)])
            masks = [builder.and_(_picked(v, [v.first_lanes(band.windows())], each), own) for each in spreads]
            corner = v.at(v.at(out, row, g.dense_row), column, spread * v.itemsize)
            _prefetch_ahead(v, corner, g.dense_row, BAND, spread)
            term = v.splat(v.scalar(bias))
            for i, slot in enumerate(sums):
                with builder.if_then(builder.icmp_signed("<", builder.add(row, I64(i)), end), likely=True):
                    target = v.at(corner, i, g.dense_row)
                    value = builder.fadd(builder.load(slot), term)
                    for part, (each, mask) in enumerate(zip(spreads, masks)):
                        v.store(v.at(target, part, v.nbytes), _picked(v, [value], each), mask)

    return _stencil(name, lanes, emit)


def correlating(name: str, lanes: int, taps: int, stride: int) -> Any:
    """A stencil that adds to `weight`, which has a vector of sums for each tap, column by column."""

    def emit(v: Vectors, g: Geometry, zeros: Any, y: Any, x: Any, w: Any, unused: Any, first: Any, end: Any) -> None:
        builder = v.builder

        def rows(offset: Any, count: int) -> None:
            row = builder.add(first, offset)
            with v.loop(I64(0), g.columns, lanes) as column:
                band = _Band(v, g, zeros, stride, row, column)
                start, mask = v.at(v.at(y, row, g.dense_row), column, v.itemsize), v.first_lanes(band.windows())
                _prefetch_ahead(v, start, g.dense_row, BAND, 1)
                factors = [v.load(v.at(start, i, g.dense_row), mask) for i in range(count)]
                lines = band.lines(x, (count - 1) * stride + taps)
                with v.loop(I64(0), g.taps) as tap:
                    read = band.reader(tap)
                    sums = [v.accumulator() for _ in range(taps)]
                    for index, line in enumerate(lines):
                        value = read(line)
                        for i, factor in enumerate(factors):
                            if 0 <= index - i * stride < taps:
                                v.accumulate(sums[index - i * stride], factor, value)
                    for k, slot in enumerate(sums):
                        address = v.at(v.at(w, tap, taps * v.nbytes), k, v.nbytes)
                        v.store(address, builder.fadd(v.load(address), builder.load(slot)))

        v.loops_by_steps(builder.sub(end, first), [BAND, 3, 1], rows)

    return _stencil(name, lanes, emit)


def planes() -> Any:
    """Runs `sliding` stencils. A block is a strip of rows in one plane of the result.

    The plan has the words named below, a zero to stand in for a bias, the passes over a strip, and an ending or 0.
    A pass is
    a stencil, its offsets in the plane and in the weight, and its geometry.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        source, weight, bias_step, strips, strip = args[plan[0]], args[plan[1]], plan[2], plan[3], plan[4]
        outputs, groups, plane_bytes, source_sample, source_group = plan[5], plan[6], plan[7], plan[8], plan[9]
        weight_group, weight_output, passes, strip_bytes, itemsize = plan[10], plan[11], plan[12], plan[13], plan[14]
        bias = args[3] if bias_step else plan_address + 8 * 15
        for block in range(start, stop):
            plane, first = divide(block, strips)
            sample, channel = divide(plane, groups * outputs)
            group, output = divide(channel, outputs)
            out = args[0] + plane * plane_bytes
            x = source + sample * source_sample + group * source_group
            w = weight + group * weight_group + output * weight_output
            offset = first * strip_bytes
            first *= strip
            at = 16
            while at < 16 + passes * PASS_WORDS:
                geometry = plan_address + 8 * (at + 3)
                end = min(first + strip, words(geometry)[0])
                call(
                    plan[at],
                    (out + plan[at + 1], x, w + plan[at + 2], bias + channel * bias_step, geometry, first, end),
                )
                at += PASS_WORDS
            if plan[at]:
                count, _ = divide(min(strip_bytes, plane_bytes - offset), itemsize)
                finish(plan_address + 8 * at, args_address, out + offset, 1, 0, count)
        return 0

    return run


def weights(name: str, lanes: int) -> Any:
    """Runs a `correlating` stencil. A block is one plane of the weight. The plan ends in the geometry."""
    element = float_type(name)
    vector_bytes = lanes * element.bitwidth // 8
    vectors_bytes = MOST_TAPS**2 * vector_bytes
    totals_bytes = MOST_TAPS**2 * 8

    @intrinsic
    def take_total(typing: Any, address: Any) -> Any:
        """The sum of a vector's lanes, which it sets to zero."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Vectors(builder, name, lanes)
            (total,) = v.totals([v.load(v.address(args[0]))])
            v.store(v.address(args[0]), v.zero)
            return total

        return element(int64), generate

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        stencil, samples, outputs, inputs, height, width, strip = (
            plan[0],
            plan[1],
            plan[2],
            plan[3],
            plan[4],
            plan[5],
            plan[6],
        )
        x_sample, x_group, x_channel, y_sample, y_channel = plan[7], plan[8], plan[9], plan[10], plan[11]
        geometry = plan_address + 8 * 12
        rows, columns = words(geometry)[0], words(geometry)[1]
        taps = height * width
        vectors = stack(vectors_bytes)
        sums, totals = pointer(vectors, element), pointer(stack(totals_bytes), float64)
        for i in range(taps * lanes):
            sums[i] = 0
        for block in range(start, stop):
            output, channel = divide(block, inputs)
            x = args[1] + divide(output, outputs)[0] * x_group + channel * x_channel
            y = args[2] + output * y_channel
            for tap in range(taps):
                totals[tap] = 0
            sample = first = added = 0
            while sample < samples:
                end = min(first + strip, rows)
                call(stencil, (y + sample * y_sample, x + sample * x_sample, vectors, 0, geometry, first, end))
                added += (end - first) * columns
                sample, first = (sample + 1, 0) if end == rows else (sample, end)
                if added >= ROWS_IN_A_SUM * lanes or sample == samples:
                    added = 0
                    for tap in range(taps):
                        totals[tap] += take_total(vectors + tap * vector_bytes)
            for tap in range(taps):
                column, row = divide(tap, height)
                pointer(args[0], element)[block * taps + row * width + column] = totals[tap]
        return 0

    return run
