"""Writes kernels in which each lane of a vector belongs to another matrix of a stack.

The functions that use this module read like scalar algorithms, but they run once, when the kernel is built. Arithmetic
on a `Real`, a `Complex` or an `Index` emits an instruction, and the body of `for i in code.range(n)` is emitted once,
inside a loop. So one text serves real and complex matrices, and compiles in a fraction of Numba's time. A value that a
loop changes must be a `Variable`.

Lanes cannot branch apart. Where a matrix has nothing to do, its lane gets an operation that changes nothing, so no
result depends on the other matrices of the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.vectors import I32, I64, Vectors
from numtensor.kernels.cpu.native.workspace import allocate, free
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

# A plan's words. Each stack then has five: its argument, and in bytes its offset and its three strides.
MEMORY, COUNT, ROWS, COLUMNS, OPTION, STACKS = range(6)


def _operator(instruction: str, *flags: str, is_reflected: bool = False) -> Any:
    def emit(self: Any, other: Any) -> Any:
        if isinstance(other, Complex):
            return NotImplemented
        operands = [self.value, self.like(other).value]
        if is_reflected:
            operands.reverse()
        return type(self)(self.code, getattr(self.code.builder, instruction)(*operands, flags=flags))

    return emit


class _Value:
    def __init__(self, code: Code, value: Any) -> None:
        self.code = code
        self.value = value

    def like(self, other: Any) -> Any:
        return other if isinstance(other, _Value) else type(self)(self.code, self.value.type(other))


class Index(_Value):
    """An integer that all lanes share."""

    __add__ = __radd__ = _operator("add", "nsw")
    __sub__ = _operator("sub", "nsw")
    __mul__ = __rmul__ = _operator("mul", "nsw")
    __or__ = _operator("or_")

    def equals(self, other: int) -> Any:
        return self.code.builder.icmp_signed("==", self.value, I64(other))

    def real(self) -> Real:
        vectors = self.code.vectors
        return Real(self.code, vectors.splat(self.code.builder.sitofp(self.value, vectors.element)))


class Mask(_Value):
    """A truth value for each lane."""

    __and__ = _operator("and_")

    def __invert__(self) -> Mask:
        return Mask(self.code, self.code.builder.not_(self.value))

    def anywhere(self) -> Any:
        bits = ir.IntType(self.value.type.count)
        return self.code.builder.icmp_unsigned("!=", self.code.builder.bitcast(self.value, bits), bits(0))

    def select(self, a: Any, b: Any) -> Any:
        """`a if self else b`"""
        if isinstance(a, Complex) or isinstance(b, Complex):
            return Complex(self.select(a.real, b.real), self.select(a.imag, b.imag))
        return Real(self.code, self.code.builder.select(self.value, self.code.real(a).value, self.code.real(b).value))


class Real(_Value):
    __add__ = __radd__ = _operator("fadd", "contract")
    __sub__ = _operator("fsub", "contract")
    __rsub__ = _operator("fsub", "contract", is_reflected=True)
    __mul__ = __rmul__ = _operator("fmul", "contract")
    __truediv__ = _operator("fdiv")
    __rtruediv__ = _operator("fdiv", is_reflected=True)
    imag = 0.0

    @property
    def real(self) -> Real:
        return self

    def __neg__(self) -> Real:
        return Real(self.code, self.code.builder.fneg(self.value))

    def __gt__(self, other: Any) -> Mask:
        return Mask(self.code, self.code.builder.fcmp_ordered(">", self.value, self.like(other).value))

    def __lt__(self, other: Any) -> Mask:
        return Mask(self.code, self.code.builder.fcmp_ordered("<", self.value, self.like(other).value))

    def equals(self, other: Any) -> Mask:
        return Mask(self.code, self.code.builder.fcmp_ordered("==", self.value, self.like(other).value))

    def maximum(self, other: Any) -> Real:
        return (self < other).select(other, self)

    def sqrt(self) -> Real:
        return Real(self.code, self.code.vectors.function("sqrt", self.value))

    def conj(self) -> Real:
        return self

    def size(self) -> Real:
        return Real(self.code, self.code.vectors.function("fabs", self.value))

    def squared(self) -> Real:
        return self * self

    def power_of_two(self) -> Real:
        """The largest one that is no greater, of a normal positive number."""
        builder = self.code.builder
        bits = ir.VectorType(ir.IntType(8 * self.code.vectors.itemsize), self.code.vectors.lanes)
        exponent_bits = builder.bitcast(self.value.type(np.inf), bits)
        return Real(
            self.code, builder.bitcast(builder.and_(builder.bitcast(self.value, bits), exponent_bits), self.value.type)
        )


class Complex:
    def __init__(self, real: Real, imag: Real) -> None:
        self.real = real
        self.imag = imag

    def __add__(self, other: Any) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real / other, self.imag / other)
        scaled = other / other.size()  # so that its square stays in range
        return self * (scaled.conj() / scaled.squared()) / other.size()

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def size(self) -> Real:
        """|real| + |imag|, which like LAPACK we take for the modulus where a factor of 1.5 does no harm."""
        return self.real.size() + self.imag.size()

    def squared(self) -> Real:
        """The square of the modulus."""
        return self.real.squared() + self.imag.squared()


class Variable:
    """A number that lives across the turns of a loop. A real one may be assigned to a complex one."""

    def __init__(self, code: Code, first: Any) -> None:
        self.code = code
        self.slots = [
            cgutils.alloca_once(code.builder, code.vectors.type) for _ in range(1 + isinstance(first, Complex))
        ]
        self.value = first

    @property
    def value(self) -> Any:
        return self.code.joined([self.code.builder.load(slot) for slot in self.slots])

    @value.setter
    def value(self, number: Any) -> None:
        for slot, part in zip(self.slots, self.code.parts(number)):
            self.code.builder.store(part, slot)


class Matrix:
    """A matrix for each lane, in the kernel's own memory. A vector is a matrix of one column."""

    def __init__(self, code: Code, rows: Index, columns: Index | int, is_real: bool = False) -> None:
        self.code = code
        self.part_count = 1 if is_real else code.part_count
        self.height = rows | 1  # with a power of two, a row's elements would evict each other from the cache
        self.start = code.used_vectors
        code.used_vectors += self.height * columns * self.part_count

    def _addresses(self, place: Any) -> list[Any]:
        row, column = place if isinstance(place, tuple) else (place, 0)
        first = self.start + (self.height * column + row) * self.part_count
        vectors = self.code.vectors
        return [vectors.at(self.code.memory, (first + part).value, vectors.nbytes) for part in range(self.part_count)]

    def __getitem__(self, place: Any) -> Any:
        return self.code.joined([self.code.vectors.load(address) for address in self._addresses(place)])

    def __setitem__(self, place: Any, number: Any) -> None:
        for address, part in zip(self._addresses(place), self.code.parts(number)):
            self.code.vectors.store(address, part)

    def exchange(self, where: Mask, first: Any, second: Any) -> None:
        a = self[first]
        b = self[second]
        self[first] = where.select(b, a)
        self[second] = where.select(a, b)


class Stack:
    """The lanes' matrices in an operand or in the result. A row's index may be a Real, and so differ by lane."""

    def __init__(self, code: Code, position: int) -> None:
        self.code = code
        argument, offset, step, self.row_step, self.column_step = (
            code.word(STACKS + 5 * position + k) for k in range(5)
        )
        start = code.word_of(code.args, argument) + offset
        splat = code.vectors.splat
        self.starts = code.builder.add(splat(start.value), code.builder.mul(code.items, splat(step.value)))

    def _addresses(self, place: Any) -> list[Any]:
        row, column = place if isinstance(place, tuple) else (place, 0)
        builder = self.code.builder
        vectors = self.code.vectors
        starts = self.starts
        if isinstance(row, Real):
            rows = builder.sext(builder.fptosi(row.value, ir.VectorType(I32, vectors.lanes)), starts.type)
            starts = builder.add(starts, builder.mul(rows, vectors.splat(self.row_step.value)))
            row = 0
        offset = self.row_step * row + self.column_step * column
        offsets = [offset + part * vectors.itemsize for part in range(self.code.part_count)]
        return [builder.add(starts, vectors.splat(each.value)) for each in offsets]

    def __getitem__(self, place: Any) -> Any:
        return self.code.joined([self.code.vectors.gather(addresses) for addresses in self._addresses(place)])

    def __setitem__(self, place: Any, number: Any) -> None:
        for addresses, part in zip(self._addresses(place), self.code.parts(number)):
            self.code.vectors.scatter(addresses, part)


class _Vectors(Vectors):
    """With what only these kernels need."""

    def function(self, name: str, value: Any) -> Any:
        return self._call(f"llvm.{name}.{self._suffix}", self.type, value)

    def _scattered(self, addresses: Any) -> tuple[Any, ...]:
        pointers = self.builder.inttoptr(addresses, ir.VectorType(self.element.as_pointer(), self.lanes))
        return pointers, I32(self.itemsize), ir.VectorType(ir.IntType(1), self.lanes)(1)

    def gather(self, addresses: Any) -> Any:
        name = f"llvm.masked.gather.{self._suffix}.v{self.lanes}p0"
        return self._call(name, self.type, *self._scattered(addresses), self.zero)

    def scatter(self, addresses: Any, value: Any) -> None:
        name = f"llvm.masked.scatter.{self._suffix}.v{self.lanes}p0"
        self._call(name, ir.VoidType(), value, *self._scattered(addresses))


class Code:
    """Emits the work on one group of matrices. Spare lanes of the last group repeat its last matrix."""

    def __init__(self, builder: Any, name: str, lanes: int, plan: Any, args: Any, memory: Any, group: Any) -> None:
        real = BY_NAME[name].to_real()
        self.builder = builder
        self.vectors = _Vectors(builder, real.name, lanes)
        self.limits = np.finfo(real.numpy)
        self.part_count = 2 if BY_NAME[name].is_complex else 1
        self.plan = self.vectors.address(plan)
        self.args = self.vectors.address(args)
        self.memory = self.vectors.address(memory)
        self.used_vectors = Index(self, I64(0))
        self.rows = self.word(ROWS)
        self.columns = self.word(COLUMNS)
        self.option = self.word(OPTION)
        first = self.vectors.splat(builder.mul(group, I64(lanes)))
        last = self.vectors.splat((self.word(COUNT) - 1).value)
        items = builder.add(first, first.type(list(range(lanes))))
        self.items = builder.select(builder.icmp_signed("<", items, last), items, last)

    def word_of(self, address: Any, position: Index | int) -> Index:
        offset = position if isinstance(position, int) else position.value
        return Index(self, self.vectors.scalar(self.vectors.at(address, offset, 8), I64))

    def word(self, position: int) -> Index:
        return self.word_of(self.plan, position)

    def real(self, number: Any) -> Real:
        return number if isinstance(number, Real) else Real(self, self.vectors.type(float(number)))

    def number(self, real: Any) -> Any:
        """As an element of the matrices."""
        return self.joined(self.parts(real)[: self.part_count])

    def parts(self, number: Any) -> list[Any]:
        return [self.real(number.real).value, self.real(number.imag).value]

    def joined(self, parts: list[Any]) -> Any:
        reals = [Real(self, part) for part in parts]
        return Complex(*reals) if len(reals) == 2 else reals[0]

    def range(self, *bounds: Index | int) -> Iterator[Index]:
        start, stop = (self.used_vectors.like(bound).value for bound in (0, *bounds)[-2:])
        with self.vectors.loop(start, stop) as index:
            yield Index(self, index)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self.builder.if_then(condition):
            yield

    def give_up(self, condition: Any) -> None:
        """End the kernel with a status. The planner then hands the whole stack to LAPACK."""
        with self.when(condition):
            self.builder.ret(I64(1))


def kernel(emit: Callable[[Code], None], name: str, lanes: int) -> Any:
    """The kernel whose blocks are groups of `lanes` matrices of the dtype `name`."""

    @intrinsic
    def one_group(typing: Any, plan: Any, args: Any, memory: Any, group: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function = ir.Function(builder.module, ir.FunctionType(I64, [I64] * 4), "one_group")
            function.linkage = "internal"
            function.attributes.add("noinline")  # Numba would optimise it again in each caller
            inner = ir.IRBuilder(function.append_basic_block())
            emit(Code(inner, name, lanes, *function.args))
            inner.ret(I64(0))
            return builder.call(function, args)

        return int64(int64, int64, int64, int64), generate

    def run(plan: int, args: int, start: int, stop: int) -> int:
        memory = allocate(words(plan)[MEMORY] + LINE)
        if not memory:
            return NO_MEMORY
        status = 0
        while start < stop and not status:
            status = one_group(plan, args, (memory + LINE - 1) & -LINE, start)
            start += 1
        free(memory)
        return status

    return run
