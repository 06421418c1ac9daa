"""Writes kernels on explicit vectors along the rows of arrays, with the numbers of `lanes`.

As there, the functions that use it run once, when the kernel is built: arithmetic emits an instruction, the body of
`for i in code.range(n)` is emitted once inside a loop, and a value that a loop or a branch changes is a `Variable`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast, get_type_hints

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.lanes import Index, Mask, Real
from numtensor.kernels.cpu.native.vectors import I8, I32, I64, Vectors
from numtensor.kernels.cpu.native.workspace import allocate, free, workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY, WORKSPACE_BYTES
from numtensor.kernels.scalar.elementary import EXP, LN2, LOG

BIT = ir.IntType(1)


@cache
def _field_types(record: type) -> list[Any]:
    return list(get_type_hints(record).values())


class Word(Index):
    """An integer or an address. A comparison gives a `Truth`."""

    def _with(self, instruction: str, other: Any) -> Word:
        return Word(self.code, getattr(self.code.builder, instruction)(self.value, self.like(other).value))

    def __floordiv__(self, other: Any) -> Word:
        return self._with("udiv", other)

    def __mod__(self, other: Any) -> Word:
        return self._with("urem", other)

    def __lt__(self, other: Any) -> Truth:
        return Truth(self.code, self.code.builder.icmp_signed("<", self.value, self.like(other).value))

    def __gt__(self, other: Any) -> Truth:
        return Truth(self.code, self.code.builder.icmp_signed(">", self.value, self.like(other).value))

    def matches(self, other: Any) -> Truth:
        return Truth(self.code, self.code.builder.icmp_signed("==", self.value, self.like(other).value))

    def at_most(self, other: Any) -> Word:
        return (self < other).select(self, other)


class Truth(Mask):
    """A truth value that all lanes share."""

    def __or__(self, other: Truth) -> Truth:
        return Truth(self.code, self.code.builder.or_(self.value, other.value))

    def __invert__(self) -> Truth:
        return Truth(self.code, self.code.builder.not_(self.value))

    def select(self, a: Any, b: Any) -> Any:
        return type(a)(self.code, self.code.builder.select(self.value, a.value, a.like(b).value))


class Variable:
    def __init__(self, first: Any) -> None:
        self.first = first
        self.slot = cgutils.alloca_once(first.code.builder, first.value.type)
        self.value = first

    @property
    def value(self) -> Any:
        return type(self.first)(self.first.code, self.first.code.builder.load(self.slot))

    @value.setter
    def value(self, new: Any) -> None:
        self.first.code.builder.store(self.first.like(new).value, self.slot)


class Emitter:
    """Emits the work on one block. `memory` is the thread's own, and starts a cache line."""

    def __init__(self, builder: Any, name: str, lanes: int, *arguments: Any) -> None:
        self.builder = builder
        self.vectors = Vectors(builder, name, lanes)
        self.lanes = lanes
        self.itemsize = self.vectors.itemsize
        self.scalar_type = np.dtype(name).type
        self.untyped = cast(Any, self)  # the numbers of `lanes` use only what this class shares with its `Code`
        self.plan, self.args, self.memory, self.block = [Word(self.untyped, each) for each in arguments]

    # Numbers

    def real(self, number: Any) -> Real:
        return number if isinstance(number, Real) else Real(self.untyped, self.vectors.type(float(number)))

    def integer(self, number: Word | int) -> Word:
        return number if isinstance(number, Word) else Word(self.untyped, I64(number))

    def truth(self, holds: bool) -> Truth:
        return Truth(self.untyped, BIT(holds))

    def all_lanes(self) -> Mask:
        return Mask(self.untyped, ir.VectorType(BIT, self.lanes)(1))

    def first_lanes(self, count: Word) -> Mask:
        return Mask(self.untyped, self.vectors.first_lanes(count.value))

    def anywhere(self, mask: Mask) -> Truth:
        return Truth(self.untyped, mask.anywhere())

    def first_lane_of(self, mask: Mask) -> Word:
        bits = self.builder.zext(self.builder.bitcast(mask.value, ir.IntType(self.lanes)), I64)
        return Word(self.untyped, self.builder.cttz(bits, BIT(0)))

    def is_finite(self, x: Real) -> Mask:
        return Real(self.untyped, self.intrinsic("fabs", x.value)) < math.inf

    def intrinsic(self, name: str, value: Any) -> Any:
        return self.vectors._call(f"llvm.{name}.{self.vectors._suffix}", value.type, value)

    def across_lanes(self, x: Real, combine: Callable[[Real, Real], Real]) -> Real:
        """All lanes combined, in every lane."""
        for step in reversed(range(self.lanes.bit_length() - 1)):
            partners = ir.VectorType(I32, self.lanes)([lane ^ 1 << step for lane in range(self.lanes)])
            x = combine(x, Real(self.untyped, self.builder.shuffle_vector(x.value, x.value, partners)))
        return x

    def widened(self, x: Real) -> Real:
        return Real(self.untyped, self.builder.fpext(x.value, ir.VectorType(ir.DoubleType(), self.lanes)))

    def narrowed(self, x: Real) -> Real:
        return Real(self.untyped, self.builder.fptrunc(x.value, self.vectors.type))

    # Memory

    def padded_bytes(self, count: Word) -> Word:
        """Of the whole vectors that hold so many elements."""
        return (count + (self.lanes - 1)) // self.lanes * self.vectors.nbytes

    def prefetch(self, address: Word) -> None:
        self.vectors.prefetch(self.pointer(address, I8))

    def pointer(self, address: Word, pointee: Any) -> Any:
        return self.builder.inttoptr(address.value, pointee.as_pointer())

    def read(self, address: Word, pointee: Any) -> Any:
        return self.builder.load(self.pointer(address, pointee), align=1)

    def write(self, address: Word, value: Any) -> None:
        self.builder.store(value, self.pointer(address, value.type), align=1)

    def word(self, address: Word, position: Word | int = 0) -> Word:
        return Word(self.untyped, self.read(address + position * 8, I64))

    def record(self, kind: Any, address: Word) -> tuple[Any, Word]:
        """A named tuple of integers and of other such tuples, from consecutive words, and the address after them."""
        fields = []
        for field in _field_types(kind):
            value, address = self.record(field, address) if hasattr(field, "_fields") else self._next(address)
            fields.append(value)
        return kind(*fields), address

    def _next(self, address: Word) -> tuple[Word, Word]:
        return self.word(address), address + 8

    def load(self, address: Word, mask: Mask | None = None) -> Real:
        """Lanes outside the mask are zero, and touch no memory."""
        return Real(self.untyped, self.vectors.load(self.pointer(address, I8), mask and mask.value))

    def store(self, address: Word, x: Real, mask: Mask | None = None) -> None:
        self.vectors.store(self.pointer(address, I8), x.value, mask and mask.value)

    def load_integers(self, address: Word, element: Any, mask: Mask | None) -> Any:
        kind = ir.VectorType(element, self.lanes)
        if mask is None:
            return self.read(address, kind)
        operands = self.pointer(address, kind), I32(1), mask.value, kind(None)
        return self.vectors._call(f"llvm.masked.load.v{self.lanes}{element}.p0", kind, *operands)

    def load_bools(self, address: Word, mask: Mask | None) -> Mask:
        loaded = self.load_integers(address, I8, mask)
        return Mask(self.untyped, self.builder.icmp_unsigned("!=", loaded, loaded.type(None)))

    def gather(self, array: Word, indices: Any) -> Real:
        """`indices` is a vector of int64s."""
        gathered = self.vectors.zero
        for lane in map(I32, range(self.lanes)):
            address = array + Word(self.untyped, self.builder.extract_element(indices, lane)) * self.itemsize
            gathered = self.builder.insert_element(gathered, self.read(address, self.vectors.element), lane)
        return Real(self.untyped, gathered)

    def load_one(self, address: Word) -> Real:
        """One element, in every lane."""
        return Real(self.untyped, self.vectors.splat(self.read(address, self.vectors.element)))

    def store_one(self, address: Word, x: Real) -> None:
        self.write(address, self.builder.extract_element(x.value, I32(0)))

    # Control

    def range(self, *bounds: Word | int, step: int = 1) -> Iterator[Word]:
        start, stop = (self.integer(bound).value for bound in (0, *bounds)[-2:])
        with self.vectors.loop(start, stop, step) as index:
            yield Word(self.untyped, index)

    def vectors_in(self, count: Word) -> Iterator[tuple[Word, Mask | None]]:
        """The index of each vector's first element among `count`, and a mask for a last vector that is not full."""
        whole = count - count % self.lanes
        for index in self.range(whole, step=self.lanes):
            yield index, None
        with self.when(whole < count):
            yield whole, self.first_lanes(count - whole)

    @contextmanager
    def when(self, condition: Truth) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield

    def give_up(self, status: Word) -> None:
        self.builder.ret(status.value)

    def call(self, function: Word, *arguments: Word | int) -> None:
        signature = ir.FunctionType(I64, [I64] * len(arguments))
        self.builder.call(self.pointer(function, signature), [self.integer(each).value for each in arguments])

    # Functions. They have the polynomials of `scalar.elementary`, and are shorter since their domains are.

    def _polynomial(self, x: Real, coefficients: tuple[float, ...]) -> Real:
        total = self.real(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total * x + coefficient
        return total

    def bits(self, x: Real) -> Any:
        return self.builder.bitcast(x.value, ir.VectorType(ir.IntType(8 * self.itemsize), self.lanes))

    def _from_bits(self, bits: Any) -> Real:
        return Real(self.untyped, self.builder.bitcast(bits, self.vectors.type))

    def exp(self, x: Real, has_subnormals: bool) -> Real:
        """Of a number that is not positive. Without subnormals it gives 0 in their place."""
        limits = np.finfo(self.scalar_type)
        headroom = 2 * limits.nmant if has_subnormals else 0  # keeps the power of two a normal number
        vanishes = x < (limits.minexp - (limits.nmant + 2 if has_subnormals else -1)) * math.log(2)
        x = vanishes.select(0, x)  # Intel takes ten times as long over a real underflow
        rounder = 1.5 * 2.0**limits.nmant + limits.maxexp - 1 + headroom  # leaves the exponent in the sum's low bits
        rounded = x * (1 / math.log(2)) + rounder
        high, low = LN2[self.scalar_type]
        rest = x - (rounded - rounder) * high - (rounded - rounder) * low
        bits = self.bits(rounded)
        power = self._from_bits(self.builder.shl(bits, bits.type(limits.nmant)))
        result = self._polynomial(rest, (1.0, 1.0, *EXP[self.scalar_type])) * power
        return vanishes.select(0, result * 2.0**-headroom if has_subnormals else result)

    def log(self, x: Real) -> Real:
        """Of a finite number from 1 on, or of NaN."""
        builder = self.builder
        bits = self.bits(x)
        shift = bits.type(np.finfo(self.scalar_type).nmant)
        exponent = builder.lshr(builder.sub(bits, self.bits(self.real(math.sqrt(0.5)))), shift)
        mantissa = self._from_bits(builder.sub(bits, builder.shl(exponent, shift)))
        ratio = (mantissa - 1) / (mantissa + 1)
        square = ratio * ratio
        near_zero = ratio * 2 + ratio * square * self._polynomial(square, LOG[self.scalar_type])
        narrow = builder.trunc(exponent, ir.VectorType(I32, self.lanes))
        doublings = Real(self.untyped, builder.sitofp(narrow, self.vectors.type))
        high, low = LN2[self.scalar_type]
        return x.equals(x).select(doublings * high + (doublings * low + near_zero), x)


def _function(module: Any, name: str, count: int) -> Any:
    """Of so many words. It stays a call, since LLVM would optimise it again in each caller."""
    function = ir.Function(module, ir.FunctionType(I64, [I64] * count), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function


def subroutine(emit: Callable[..., Truth | None]) -> Callable[..., Truth]:
    """Decorates `emit(code, *words)`, so that a kernel has its code once, however often it is used."""

    def call(code: Emitter, *arguments: Word | int) -> Truth:
        values = [code.integer(each).value for each in (code.plan, code.args, code.memory, code.block, *arguments)]
        function = code.builder.module.globals.get(emit.__name__)
        if function is None:
            function = _function(code.builder.module, emit.__name__, len(values))
            builder = ir.IRBuilder(function.append_basic_block())
            inner = Emitter(builder, code.scalar_type.__name__, code.lanes, *function.args[:4])
            result = emit(inner, *(Word(inner.untyped, each) for each in function.args[4:]))
            builder.ret(I64(0) if result is None else builder.zext(result.value, I64))
        return Word(code.untyped, code.builder.call(function, values)) > 0

    return call


def kernel(emit: Callable[[Emitter], None], name: str, lanes: int) -> Any:
    """The kernel whose blocks `emit` writes. A plan starts with the workspace's key and the bytes of `memory`."""

    @intrinsic
    def one_block(typing: Any, plan: Any, args: Any, memory: Any, block: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function = _function(builder.module, "one_block", 4)
            inner = ir.IRBuilder(function.append_basic_block())
            emit(Emitter(inner, name, lanes, *function.args))
            inner.ret(I64(0))
            return builder.call(function, args)

        return int64(int64, int64, int64, int64), generate

    def run(plan: int, args: int, start: int, stop: int) -> int:
        nbytes = words(plan)[1]
        memory = allocate(nbytes + LINE) if nbytes > WORKSPACE_BYTES else workspace(words(plan)[0])
        if not memory:
            return NO_MEMORY
        status = 0
        while start < stop and not status:
            status = one_block(plan + 16, args, (memory + LINE - 1) & -LINE, start)
            start += 1
        if nbytes > WORKSPACE_BYTES:
            free(memory)
        return status

    return run
