"""How the micro-kernels of products read their operands and add up the terms, for each kind of element.

The loops of a micro-kernel are the same for all kinds. They hold `Sums`, and leave the arithmetic to a `Terms`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.cpu.native.vectors import I32, I64, Vectors
from numtensor.kernels.host import host_has
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS
from numtensor.kernels.scalar.halves import I16, INFINITY, MAGNITUDE, narrowed, widened

Sums = tuple[Any, ...]  # the accumulators for one vector of the result


class Terms(Vectors):
    """Floats, of which a vector holds `count`."""

    def __init__(self, builder: Any, name: str, count: int) -> None:
        super().__init__(builder, name, count)
        self.count = count
        self.operand_bytes = self.itemsize  # of an element of a or b

    def conjugate_by(self, flags: Any) -> None:
        """`flags` is the address of two words, which say whether a and b are read conjugated."""

    def first_elements(self, count: Any) -> Any:
        """A mask."""
        return self.first_lanes(count)

    def operand(self, address: Any, index: Any, mask: Any = None) -> Any:
        """The vector of b that is `index` vectors after `address`."""
        return self.load(self.at(address, index, self.count * self.operand_bytes), mask)

    def factors(self, address: Any, index: Any, mask: Any = None) -> Any:
        """The same for a."""
        return self.operand(address, index, mask)

    def factor(self, address: Any) -> Any:
        """One element of a, in all lanes."""
        return self.splat(self.scalar(address))

    def sums(self) -> Sums:
        return (self.accumulator(),)

    def add_products(self, sums: Sums, x: Any, y: Any) -> None:
        self.accumulate(sums[0], x, y)

    def result(self, *ways: Sums) -> Any:
        """A vector of c, from sums that each took a part of the depth."""
        return reduce(self.builder.fadd, [self.builder.load(sums[0]) for sums in ways])


class ComplexTerms(Terms):
    """A vector holds real and imaginary parts in turn, as memory does.

    One accumulator takes `re(a) * b` and another `im(a) * b`. So the inner loop is that of a real product with twice
    the rows, and has all four multiplications of the schoolbook formula. Only at the end are the two combined, as
    `first + i * second`, and conjugates cost nothing but signs there.
    """

    def __init__(self, builder: Any, name: str, count: int) -> None:
        super().__init__(builder, BY_NAME[name].to_real().name, 2 * count)
        self.count = count
        self.operand_bytes = 2 * self.itemsize

    def _picked(self, vector: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))

    def conjugate_by(self, flags: Any) -> None:
        builder = self.builder
        one = self.element(1)
        sign_a, sign_b = (
            builder.select(builder.icmp_signed("!=", flag, I64(0)), self.element(-1), one)
            for flag in self.words(flags, 2)
        )

        def in_turn(real: Any, imaginary: Any) -> Any:
            return self._picked(builder.insert_element(self.splat(real), imaginary, I32(1)), [0, 1] * self.count)

        self._signs = in_turn(one, sign_b), in_turn(builder.fneg(builder.fmul(sign_a, sign_b)), sign_a)

    def first_elements(self, count: Any) -> Any:
        return self.first_lanes(self.builder.add(count, count))

    def factors(self, address: Any, index: Any, mask: Any = None) -> Any:
        vector = self.operand(address, index, mask)
        return [self._picked(vector, [lane - lane % 2 + part for lane in range(self.lanes)]) for part in (0, 1)]

    def factor(self, address: Any) -> Any:
        return [self.splat(self.scalar(self.at(address, part, self.itemsize))) for part in (0, 1)]

    def sums(self) -> Sums:
        return self.accumulator(), self.accumulator()

    def add_products(self, sums: Sums, x: Any, y: Any) -> None:
        for slot, part in zip(sums, x):
            self.accumulate(slot, part, y)

    def result(self, *ways: Sums) -> Any:
        builder = self.builder
        first, second = (reduce(builder.fadd, map(builder.load, slots)) for slots in zip(*ways))
        second = self._picked(second, [lane ^ 1 for lane in range(self.lanes)])
        return builder.fadd(*map(builder.fmul, (first, second), self._signs))

    def totals(self, vectors: Sequence[Any]) -> list[Any]:
        """Each is a vector of two parts."""

        def folded(vector: Any) -> Any:
            half = vector.type.count // 2
            if half == 1:
                return vector
            return folded(self.builder.fadd(*(self._picked(vector, range(at, at + half)) for at in (0, half))))

        return [folded(vector) for vector in vectors]


class HalfTerms(Terms):
    """16-bit floats, which are widened as they are loaded. Sums, and c, are float32."""

    def __init__(self, builder: Any, name: str, count: int) -> None:
        super().__init__(builder, "float32", count)
        self.name = name
        self.operand_bytes = 2
        self._bits = ir.VectorType(I16, count)

    def bits(self, address: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.scalar(address, self._bits)
        source = self._typed(address, self._bits)
        return self._call(f"llvm.masked.load.v{self.count}i16.p0", self._bits, source, I32(1), mask, self._bits(None))

    def operand(self, address: Any, index: Any, mask: Any = None) -> Any:
        return widened(self.builder, self.bits(self.at(address, index, 2 * self.count), mask), self.name)

    def factor(self, address: Any) -> Any:
        return widened(self.builder, self.splat(self.scalar(address, I16)), self.name)

    def store_rounded(self, address: Any, value: Any, mask: Any = None) -> None:
        bits = narrowed(self.builder, value, self.name)
        if mask is None:
            self.store(address, bits)
        else:
            target = self._typed(address, self._bits)
            self._call(f"llvm.masked.store.v{self.count}i16.p0", ir.VoidType(), bits, target, I32(1), mask)


class _BFloat(ir.Type):
    """llvmlite lacks this type of LLVM's."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


class PairTerms(Terms):
    """BFLOAT16_PAIRS, which are moved as if they were float32s. One instruction adds the two products of a pair."""

    def __init__(self, builder: Any, count: int) -> None:
        super().__init__(builder, "float32", count)

    def accumulate(self, slot: Any, x: Any, y: Any) -> None:
        add = self._vdpbf16ps if host_has("avx512bf16") else self._emulated
        self.builder.store(add(self.builder.load(slot), x, y), slot)

    def _vdpbf16ps(self, total: Any, x: Any, y: Any) -> Any:
        halves = [self.builder.bitcast(each, ir.VectorType(_BFloat(), 2 * self.lanes)) for each in (x, y)]
        return self._call(f"llvm.x86.avx512bf16.dpbf16ps.{8 * self.nbytes}", self.type, total, *halves)

    def _emulated(self, total: Any, x: Any, y: Any) -> Any:
        """The same, so that any CPU can test the kernels: the high halves first, and all subnormal numbers as zeros."""
        builder = self.builder
        words = ir.VectorType(I32, self.lanes)

        def flushed(value: Any) -> Any:
            word = builder.bitcast(value, words)
            is_tiny = builder.icmp_unsigned("==", builder.and_(word, words(INFINITY)), words(0))
            return builder.bitcast(builder.select(is_tiny, builder.and_(word, words(~MAGNITUDE)), word), self.type)

        for half_of, operand in ((builder.and_, ~0xFFFF), (builder.shl, 16)):
            factors = [flushed(half_of(builder.bitcast(each, words), words(operand))) for each in (x, y)]
            total = flushed(self._call(f"llvm.fmuladd.{self._suffix}", self.type, *factors, total))
        return total


def terms_for(builder: Any, name: str, count: int) -> Terms:
    """For operands of the dtype `name` or for BFLOAT16_PAIRS, with `count` elements of the result in a vector."""
    if name == BFLOAT16_PAIRS:
        return PairTerms(builder, count)
    if BY_NAME[name].is_half:
        return HalfTerms(builder, name, count)
    return (ComplexTerms if BY_NAME[name].is_complex else Terms)(builder, name, count)
