"""Sums and extremes of large float tensors, on explicit vectors. Each is a fold as `native.reduce` defines it.

A sum adds short runs in the element's compute type, and their results in float64. A float32 run can overflow where
the whole sum does not, so the driver folds again in float64 when it finds a total that is not finite.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import float64, int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.vectors import I32, I64, Vectors
from numtensor.kernels.formats import FLOATS, HALVES, kernel_dtype
from numtensor.kernels.scalar import halves

VECTOR_BYTES = 64  # on every CPU, so that all add in one order; LLVM splits what does not fit a register
RUN = 16  # elements that a lane adds before it is widened
WAYS = 4  # accumulators that hide the latency of an addition
BAND = 8  # short rows that share their shuffles
DOUBLE = ir.DoubleType()


class Folder(Vectors):
    def __init__(self, builder: Any, op: str, name: str) -> None:
        self.stored = kernel_dtype(name, (*FLOATS, *HALVES))
        super().__init__(builder, self.stored.compute.name, VECTOR_BYTES // self.stored.compute.itemsize)
        self.itemsize = self.stored.itemsize
        self.nbytes = self.lanes * self.itemsize
        self.squares = op == "squares"
        self.op = "sum" if self.squares else op
        self.identity = self.type([{"sum": 0.0, "amax": -float("inf"), "amin": float("inf")}[self.op]] * self.lanes)

    def load(self, address: Any, mask: Any = None) -> Any:
        if not self.stored.is_half:
            return super().load(address, mask)
        shorts = ir.VectorType(halves.I16, self.lanes)
        if mask is None:
            bits = self.scalar(address, shorts)
        else:
            source = self._typed(address, shorts)
            bits = self._call(f"llvm.masked.load.v{self.lanes}i16.p0", shorts, source, I32(1), mask, shorts(None))
        return halves.widened(self.builder, bits, self.stored.name)

    def combine(self, a: Any, b: Any) -> Any:
        builder = self.builder
        if self.op == "sum":
            return builder.fadd(a, b)
        extreme = builder.select(builder.fcmp_ordered(">" if self.op == "amax" else "<", a, b), a, b)
        return builder.select(builder.fcmp_unordered("uno", a, a), a, extreme)

    def slot(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def absorb(self, slot: Any, address: Any, mask: Any = None) -> None:
        value = self.load(address, mask)
        if self.squares:
            value = self.builder.fmul(value, value)
        if mask is not None and self.op != "sum":
            value = self.builder.select(mask, value, self.identity)
        self.builder.store(self.combine(value, self.builder.load(slot)), slot)

    def lanes_of(self, a: Any, b: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))

    def widened(self, vector: Any) -> Any:
        return self.builder.fpext(vector, ir.VectorType(DOUBLE, vector.type.count))

    def across(self, vector: Any) -> Any:
        """The fold over a vector's lanes."""
        while (half := vector.type.count // 2) > 0:
            vector = self.combine(*(self.lanes_of(vector, vector, range(i, i + half)) for i in (0, half)))
        return self.builder.extract_element(vector, I32(0))

    def smaller(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def along(self, rows: Sequence[Any], count: Any) -> list[Any]:
        """For each row, `count` adjacent elements folded into one vector. The rows are read side by side."""
        slots = [[self.slot(self.identity) for _ in range(WAYS)] for _ in rows]

        def advance(first: Any, _: int) -> None:
            for way in range(WAYS):
                for row, own in zip(rows, slots):
                    self.absorb(own[way], self.at(self.at(row, first, self.itemsize), way, self.nbytes))

        with self.loop(self.loops_by_steps(count, [WAYS * self.lanes], advance), count, self.lanes) as i:
            for row, own in zip(rows, slots):
                self.absorb(own[0], self.at(row, i, self.itemsize), self.first_lanes(self.builder.sub(count, i)))
        ways = [map(self.builder.load, own) for own in slots]
        return [self.combine(self.combine(a, b), self.combine(c, d)) for a, b, c, d in ways]

    def settle(self, totals: Any, first: Any, vector: Any) -> None:
        """Fold a vector into the totals from `first` on. They have room for a whole vector beyond the last one."""
        address = self.at(totals, first, 8)
        wide = self.widened(vector)
        self.store(address, self.combine(wide, self.scalar(address, wide.type)))


def _fold(op: str, name: str, emit: Callable[..., None]) -> Any:
    @intrinsic
    def body(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Folder(builder, op, name)
            totals, src, *rest = cgutils.unpack_tuple(builder, args[0])
            emit(v, v.address(totals), v.address(src), *rest)
            return I64(0)

        return int64(arguments), generate

    def run(totals: int, src: int, kept: int, kept_step: int, count: int, step: int) -> int:
        return body((totals, src, kept, kept_step, count, step))

    return run


def long_rows(op: str, name: str, streams: int) -> Any:
    """Reads `streams` runs, each a page long, side by side. Their number does not change the order of additions."""

    def emit(v: Folder, totals: Any, src: Any, kept: Any, kept_step: Any, count: Any, step: Any) -> None:
        builder = v.builder
        span = RUN * WAYS * v.lanes
        with v.loop(I64(0), kept) as k:
            total = v.slot(v.widened(v.identity))
            place = v.at(totals, k, 8)

            def add_runs(first: Any, length: Any, number: int) -> None:
                start = v.at(v.at(src, k, kept_step), first, v.itemsize)
                for run in v.along([v.at(start, i * span, v.itemsize) for i in range(number)], length):
                    builder.store(v.combine(v.widened(run), builder.load(total)), total)

            steps = [streams * span] if streams > 1 else []
            done = v.loops_by_steps(count, steps, lambda first, _: add_runs(first, I64(span), streams))
            with v.loop(done, count, span) as first:
                add_runs(first, v.smaller(builder.sub(count, first), I64(span)), 1)
            v.store(place, v.combine(v.across(builder.load(total)), v.scalar(place, DOUBLE)))

    return _fold(op, name, emit)


def short_rows(op: str, name: str) -> Any:
    """For rows of up to RUN vectors. The last band repeats its last row."""

    def emit(v: Folder, totals: Any, src: Any, kept: Any, kept_step: Any, count: Any, step: Any) -> None:
        builder = v.builder
        with v.loop(I64(0), kept, BAND) as k:
            last = builder.sub(kept, I64(1))
            rows = [v.at(src, v.smaller(builder.add(k, I64(i)), last), kept_step) for i in range(BAND)]
            slots = [v.slot(v.identity) for _ in rows]
            with v.loop(I64(0), count, v.lanes) as i:
                mask = v.first_lanes(builder.sub(count, i))
                for slot, row in zip(slots, rows):
                    v.absorb(slot, v.at(row, i, v.itemsize), mask)
            vectors = [builder.load(slot) for slot in slots]
            for _ in range(v.lanes.bit_length() - 1):
                pairs = zip(vectors[::2], vectors[1::2] or vectors)
                vectors = [v.combine(*(v.lanes_of(*pair, range(i, 2 * v.lanes, 2)) for i in (0, 1))) for pair in pairs]
            v.settle(totals, k, v.lanes_of(vectors[0], vectors[0], range(BAND)))

    return _fold(op, name, emit)


def columns(op: str, name: str) -> Any:
    """For outputs whose elements are adjacent in the source."""

    def emit(v: Folder, totals: Any, src: Any, kept: Any, kept_step: Any, count: Any, step: Any) -> None:
        builder = v.builder
        with v.loop(I64(0), count, RUN) as top:
            bottom = v.smaller(builder.add(top, I64(RUN)), count)

            def strip(first: Any, width: int, mask: Any = None) -> None:
                slots = [v.slot(v.identity) for _ in range(width // v.lanes)]
                with v.loop(top, bottom) as i:
                    for way, slot in enumerate(slots):
                        v.absorb(slot, v.at(v.at(v.at(src, i, step), first, v.itemsize), way, v.nbytes), mask)
                for way, slot in enumerate(slots):
                    v.settle(totals, builder.add(first, I64(way * v.lanes)), builder.load(slot))

            with v.loop(v.loops_by_steps(kept, [WAYS * v.lanes], strip), kept, v.lanes) as k:
                strip(k, v.lanes, v.first_lanes(builder.sub(kept, k)))

    return _fold(op, name, emit)


def extreme_finder(op: str, name: str) -> tuple[Any, Any]:
    """Intrinsics on adjacent elements: `extreme(row, count)` as a float64, and `place(row, count, extreme)`."""

    @intrinsic
    def extreme(typing: Any, row: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Folder(builder, op, name)
            return builder.fpext(v.across(v.along([v.address(args[0])], args[1])[0]), DOUBLE)

        return float64(int64, int64), generate

    @intrinsic
    def place(typing: Any, row: Any, count: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = Folder(builder, op, name)
            wanted = v.splat(builder.fptrunc(args[2], v.element))
            found = v.slot(I64(0))
            done = builder.append_basic_block()
            with v.loop(I64(0), args[1], v.lanes) as i:
                values = v.load(v.at(v.address(args[0]), i, v.itemsize), v.first_lanes(builder.sub(args[1], i)))
                nans = builder.fcmp_unordered("uno", values, values)  # if there is one, it is the extreme
                hits = builder.or_(builder.fcmp_ordered("==", values, wanted), nans)
                bits = builder.zext(builder.bitcast(hits, ir.IntType(v.lanes)), I64)
                with builder.if_then(builder.icmp_signed("!=", bits, I64(0))):
                    builder.store(builder.add(i, builder.cttz(bits, ir.IntType(1)(1))), found)
                    builder.branch(done)
            builder.branch(done)
            builder.position_at_end(done)
            return builder.load(found)

        return int64(int64, int64, float64), generate

    return extreme, place
