"""Writes whole kernels in LLVM's own language, with explicit vectors and masks.

The functions that use this module read like loops, but they run once, when the kernel is built. Arithmetic on a `Value`
emits an instruction, and the body of `for i in code.range(0, n)` is emitted once, inside a loop. A value that a loop
changes must be a `Variable`. Such a kernel compiles in a fraction of Numba's time, and its short rows cost one masked
vector in place of a scalar tail. Addresses are integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import int64
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.vectors import I8, I32, I64, hint_loop
from numtensor.kernels.cpu.native.workspace import workspace
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY
from numtensor.kernels.host import host_has

F32, F64 = ir.FloatType(), ir.DoubleType()
FLOAT_TYPES = {"float32": F32, "float64": F64}


def bytes_of(element: Any) -> int:
    return element.width // 8 if isinstance(element, ir.IntType) else 4 if element == F32 else 8


def has_free_masks() -> bool:
    return host_has("avx512f")


def _suffix(kind: Any) -> str:
    """How LLVM's intrinsics spell a type."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _arithmetic(on_integers: str, on_floats: str = "", is_reflected: bool = False) -> Any:
    def emit(self: Value, other: Any) -> Value:
        a, b = self.code.alike(other, self) if is_reflected else self.code.alike(self, other)
        if a.is_integer:
            return Value(self.code, getattr(self.code.builder, on_integers)(a.raw, b.raw))
        return Value(self.code, getattr(self.code.builder, on_floats)(a.raw, b.raw))

    return emit


def _comparison(relation: str) -> Any:
    def emit(self: Value, other: Any) -> Value:
        a, b = self.code.alike(self, other)
        builder = self.code.builder
        return Value(self.code, (builder.icmp_signed if a.is_integer else builder.fcmp_ordered)(relation, a.raw, b.raw))

    return emit


class Value:
    """A number, a truth value, or a vector of either. Beside a vector, a single one stands for all lanes."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code = code
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element = raw.type.element if self.lanes else raw.type
        self.is_integer = isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", is_reflected=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", is_reflected=True)
    __floordiv__ = _arithmetic("udiv")  # of integers that are not negative
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a Value is only known when the kernel runs; use Code.when or Value.select")

    def __neg__(self) -> Value:
        return 0 - self if self.is_integer else Value(self.code, self.code.builder.fneg(self.raw))

    def __invert__(self) -> Value:
        return Value(self.code, self.code.builder.not_(self.raw))

    def __abs__(self) -> Value:
        return self._function("fabs")

    def _function(self, name: str, *others: Any) -> Value:
        operands = [each.raw for each in self.code.alike(self, *others)]
        kind = operands[0].type
        return Value(self.code, self.code.call(f"llvm.{name}.{_suffix(kind)}", kind, *operands))

    def sqrt(self) -> Value:
        return self._function("sqrt")

    def times_plus(self, factor: Any, term: Any) -> Value:
        """With one rounding, where the CPU can."""
        return self._function("fmuladd", factor, term)

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def is_index_below(self, size: Any) -> Value:
        """0 <= self < size"""
        a, b = self.code.alike(self, size)
        return Value(self.code, self.code.builder.icmp_unsigned("<", a.raw, b.raw))

    def select(self, a: Any, b: Any) -> Value:
        """`a if self else b`. One of the two is a Value."""
        a, b = self.code.alike(a, b, lanes=self.lanes)
        return Value(self.code, self.code.builder.select(self.raw, a.raw, b.raw))

    def minimum(self, other: Any) -> Value:
        return (self > other).select(other, self)

    def maximum(self, other: Any) -> Value:
        return (self < other).select(other, self)

    def to(self, element: Any) -> Value:
        """Converted to another integer or float. A float does not become an integer."""
        builder = self.code.builder
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        grows = bytes_of(element) > bytes_of(self.element)
        if isinstance(element, ir.IntType):
            convert = builder.sext if grows else builder.trunc
        elif self.is_integer:
            convert = builder.sitofp
        else:
            convert = builder.fpext if grows else builder.fptrunc
        return self if element == self.element else Value(self.code, convert(self.raw, kind))

    def spread(self, lanes: int) -> Value:
        """A single value in all lanes."""
        if self.lanes or not lanes:
            return self
        first = self.code.builder.insert_element(ir.VectorType(self.element, 1)(ir.Undefined), self.raw, I32(0))
        return Value(self.code, first).picked([0] * lanes)

    def picked(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """These lanes of itself and a vector that follows it."""
        indices = ir.VectorType(I32, len(lanes))(list(lanes))
        second = self if following is None else following
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, second.raw, indices))

    def lane(self, index: Value) -> Value:
        return Value(self.code, self.code.builder.extract_element(self.raw, index.raw))

    def folded(self, join: Callable[[Value, Value], Value]) -> Value:
        """All the lanes joined into one value, by halves."""
        if self.lanes == 1:
            return self.lane(self.code.constant(0))
        half = self.lanes // 2
        return join(self.picked(range(half)), self.picked(range(half, self.lanes))).folded(join)


class Variable:
    """A value that lives across branches, or across the turns of a loop."""

    def __init__(self, first: Value) -> None:
        self._first = first
        self._slot = cgutils.alloca_once(first.code.builder, first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._first.code, self._first.code.builder.load(self._slot))

    @value.setter
    def value(self, new: Any) -> None:
        code = self._first.code
        code.builder.store(code.alike(new, self._first)[0].raw, self._slot)


class Code:
    """Emits one kernel, which works on the blocks from `start` to `stop`."""

    def __init__(self, function: Any) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.plan, self.args, self.start, self.stop, self.workspace = (Value(self, each) for each in function.args)

    def call(self, name: str, result: Any, *raws: Any) -> Any:
        signature = ir.FunctionType(result, [each.type for each in raws])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), raws)

    def constant(self, number: Any, element: Any = I64, lanes: int = 0) -> Value:
        number = number if isinstance(element, ir.IntType) else float(number)
        return Value(self, element(number)).spread(lanes)

    def alike(self, *values: Any, lanes: int = 0) -> list[Value]:
        """Values and Python numbers in one type."""
        known = [each for each in values if isinstance(each, Value)]
        lanes = max(lanes, *(each.lanes for each in known))
        typed = [each if isinstance(each, Value) else self.constant(each, known[0].element) for each in values]
        return [each.spread(lanes) for each in typed]

    def counting(self, lanes: int, element: Any = I32) -> Value:
        """0, 1, 2, ..."""
        return Value(self, ir.VectorType(element, lanes)(list(range(lanes))))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        return self.counting(lanes) < count.minimum(lanes).to(I32)

    def _pointer(self, address: Value, kind: Any) -> Any:
        return self.builder.inttoptr(address.raw, kind.as_pointer())

    def load(self, address: Value, element: Any = I64, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes outside the mask are zero, and touch no memory."""
        kind = ir.VectorType(element, lanes) if lanes else element
        pointer = self._pointer(address, kind)
        if mask is None:
            return Value(self, self.builder.load(pointer, align=1))
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return Value(self, self.call(name, kind, pointer, I32(1), mask.raw, kind(None)))

    def store(self, address: Value, value: Value, mask: Value | None = None) -> None:
        pointer = self._pointer(address, value.raw.type)
        if mask is None:
            self.builder.store(value.raw, pointer, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.raw.type)}.p0"
            self.call(name, ir.VoidType(), value.raw, pointer, I32(1), mask.raw)

    def _masks_for(self, count: Value, lanes: int) -> Iterator[Value | None]:
        """Where masks cost time, whole vectors get code of their own."""
        for is_whole in (False,) if has_free_masks() else self.either(count >= lanes):
            yield None if is_whole else self.first_lanes(count, lanes)

    def load_each(self, addresses: Sequence[Value], element: Any, lanes: int, count: Value) -> list[Value]:
        """Vectors, with at most `count` lanes of each."""
        found = [Variable(self.constant(0, element, lanes)) for _ in addresses]
        for mask in self._masks_for(count, lanes):
            for variable, address in zip(found, addresses):
                variable.value = self.load(address, element, lanes, mask)
        return [variable.value for variable in found]

    def store_each(self, addresses: Sequence[Value], vectors: Sequence[Value], count: Value) -> None:
        """At most `count` lanes of each."""
        for mask in self._masks_for(count, vectors[0].lanes):
            for address, vector in zip(addresses, vectors):
                self.store(address, vector, mask)

    def prefetch(self, address: Value) -> None:
        """Start to load a cache line. Any address is safe."""
        self.call("llvm.prefetch.p0", ir.VoidType(), self._pointer(address, I8), I32(0), I32(2), I32(1))

    def words(self, address: Value, count: int) -> list[Value]:
        return [self.load(address + 8 * index) for index in range(count)]

    def operand(self, place: Value, offset: Value) -> Value:
        """The address at an offset from the argument at `place`, or 0 if that is negative."""
        return (place < 0).select(0, self.load(self.args + place.maximum(0) * 8) + offset)

    def stack(self, nbytes: int) -> Value:
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(ir.ArrayType(I8, nbytes))
        memory.align = LINE
        return Value(self, self.builder.ptrtoint(memory, I64))

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """A loop that LLVM neither unrolls nor vectorises, which would cost much compile time and gain nothing."""
        builder = self.builder
        start, stop, step, _ = self.alike(start, stop, step, self.start)
        is_entered = start < stop
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(is_entered.raw, body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(start.raw, before)
        yield Value(self, index)
        following = Value(self, builder.add(index, step.raw, flags=["nsw"]))
        index.add_incoming(following.raw, builder.block)
        hint_loop(builder.cbranch((following < stop).raw, body, after), "disable_nonforced")
        builder.position_at_end(after)

    def vectors(self, count: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """The first index of each vector of `count` items, and its mask. The body is emitted again for the last."""
        whole = count & -lanes
        for first in self.range(0, whole, lanes):
            yield first, None
        with self.when(whole < count):
            yield whole, self.first_lanes(count - whole, lanes)

    @contextmanager
    def when(self, condition: Value, is_costly: bool = False) -> Iterator[None]:
        """LLVM may run a short body in any case, and then choose, unless it is told that the body is costly."""
        with self.builder.if_then(condition.raw):
            if is_costly:
                self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
            yield

    def either(self, condition: Value) -> Iterator[bool]:
        """The body is emitted twice: for when the condition holds, and for when it does not."""
        with self.builder.if_else(condition.raw) as branches:
            for holds, branch in zip((True, False), branches):
                with branch:
                    yield holds

    def blocks(self) -> Iterator[Value]:
        return self.range(self.start, self.stop)


def _as_intrinsic(emit: Callable[[Code], None]) -> Any:
    @intrinsic
    def emitted(typing: Any, plan: Any, args: Any, start: Any, stop: Any, memory: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function = ir.Function(builder.module, ir.FunctionType(I64, [I64] * len(args)), "emitted")
            function.linkage = "internal"
            function.attributes.add("noinline")  # Numba would optimise it again in its caller
            code = Code(function)
            emit(code)
            code.builder.ret(I64(0))
            return builder.call(function, args)

        return int64(int64, int64, int64, int64, int64), generate

    return emitted


def kernel(emit: Callable[[Code], None]) -> Any:
    emitted = _as_intrinsic(emit)

    def run(plan: int, args: int, start: int, stop: int) -> int:
        return emitted(plan, args, start, stop, 0)

    return run


def kernel_with_workspace(emit: Callable[[Code], None]) -> Any:
    """Its plan starts with the workspace's key."""
    emitted = _as_intrinsic(emit)

    def run(plan: int, args: int, start: int, stop: int) -> int:
        memory = workspace(words(plan)[0])
        return emitted(plan, args, start, stop, memory) if memory else NO_MEMORY

    return run
