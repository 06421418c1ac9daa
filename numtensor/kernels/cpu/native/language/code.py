"""A kernel's constants, memory and control flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from llvmlite import ir
from numba.core import cgutils

from numtensor.kernels.cpu.native.intrinsics import LINE
from numtensor.kernels.cpu.native.language.values import BIT, FLOAT_TYPES, Value, Variable, bytes_of, suffix_of, type_of
from numtensor.kernels.cpu.native.vectors import I8, I32, I64, hint_loop
from numtensor.kernels.host import host_has

ARGUMENTS = 5  # that each function has first: `plan`, `args`, `memory`, `start` and `stop`


def has_free_masks() -> bool:
    return host_has("avx512f")


@cache
def _field_types(record: type) -> list[Any]:
    return list(get_type_hints(record).values())


class Settings(NamedTuple):
    """If it `is_relaxed`, LLVM may fuse a product with a sum, vectorise loops, and assume that no index overflows."""

    name: str  # of the kernel's floats
    lanes: int  # of its vectors, unless it asks for others
    is_relaxed: bool


class Code:
    """Emits one function, which works on the blocks from `start` to `stop`."""

    def __init__(self, function: Any, settings: Settings) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.settings = settings
        self.name, self.lanes, self.is_relaxed = settings
        self.element = FLOAT_TYPES[self.name]
        self.itemsize = bytes_of(self.element)
        self.arguments = [Value(self, each) for each in function.args]
        self.plan, self.args, self.memory, self.start, self.stop = self.arguments[:ARGUMENTS]

    @property
    def block(self) -> Value:
        """Of a kernel that takes one at a time, the first."""
        return self.start

    def intrinsic(self, name: str, result: Any, *raws: Any) -> Value:
        """Calls one of LLVM's."""
        signature = ir.FunctionType(result, [each.type for each in raws])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Value(self, self.builder.call(function, raws))

    # Constants and masks

    def constant(self, number: Any, element: Any = I64, lanes: int = 0) -> Value:
        return Value(self, type_of(element, lanes)(number if isinstance(element, ir.IntType) else float(number)))

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def truth(self, holds: bool) -> Value:
        return self.constant(holds, BIT)

    def real(self, number: Any) -> Value:
        """As one of the kernel's vectors."""
        if isinstance(number, Value):
            return number.to(self.element).spread(self.lanes)
        return self.constant(number, self.element, self.lanes)

    def alike(self, *values: Any, lanes: int = 0) -> list[Value]:
        """Values and Python numbers in one type."""
        known = [each for each in values if isinstance(each, Value)]
        lanes, element = max(lanes, *(each.lanes for each in known)), known[0].element
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, element, lanes) for x in values]

    def counting(self, lanes: int, element: Any = I32) -> Value:
        """0, 1, 2, ..."""
        return Value(self, ir.VectorType(element, lanes)(list(range(lanes))))

    def all_lanes(self) -> Value:
        return self.constant(1, BIT, self.lanes)

    def lanes_below(self, count: Value, lanes: int = 0) -> Value:
        """`first_lanes`, for a count that surely fits into 32 bits."""
        return self.counting(lanes or self.lanes) < count.to(I32)

    def first_lanes(self, count: Value, lanes: int = 0) -> Value:
        return self.lanes_below(count.minimum(lanes or self.lanes), lanes)

    # Memory

    def _pointer(self, address: Value, kind: Any) -> Any:
        convert = self.builder.inttoptr if address.is_integer else self.builder.bitcast
        return convert(address.raw, kind.as_pointer())

    def array(self, address: Value) -> Value:
        """For `within`."""
        return Value(self, self._pointer(address, I8))

    def within(self, array: Value, offset: Value | int) -> Value:
        """An address that LLVM can tell from others in the same array, so that it keeps their values in registers."""
        return Value(self, self.builder.gep(array.raw, [self.integer(offset).raw]))

    def read(self, address: Value, element: Any = I64, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes outside the mask are zero, and touch no memory."""
        kind = type_of(element, lanes)
        pointer = self._pointer(address, kind)
        if mask is None:
            return Value(self, self.builder.load(pointer, align=1))
        return self.intrinsic(f"llvm.masked.load.{suffix_of(kind)}.p0", kind, pointer, I32(1), mask.raw, kind(None))

    def load(self, address: Value, mask: Value | None = None) -> Value:
        """Reads one of the kernel's vectors."""
        return self.read(address, self.element, self.lanes, mask)

    def load_one(self, address: Value) -> Value:
        """One of the kernel's floats, in every lane."""
        return self.read(address, self.element).spread(self.lanes)

    def gather(self, array: Value, indices: Value) -> Value:
        """The kernel's floats at a vector of int64s."""
        gathered = self.real(0).raw
        for lane in range(self.lanes):
            found = self.read(array + indices.lane(lane) * self.itemsize, self.element)
            gathered = self.builder.insert_element(gathered, found.raw, I32(lane))
        return Value(self, gathered)

    def store(self, address: Value, value: Value, mask: Value | None = None) -> None:
        pointer = self._pointer(address, value.raw.type)
        if mask is None:
            self.builder.store(value.raw, pointer, align=1)
        else:
            name = f"llvm.masked.store.{suffix_of(value.raw.type)}.p0"
            self.intrinsic(name, ir.VoidType(), value.raw, pointer, I32(1), mask.raw)

    def store_one(self, address: Value, vector: Value) -> None:
        self.store(address, vector.lane(0))

    def _masks_for(self, count: Value, lanes: int) -> Iterator[Value | None]:
        """Where masks cost time, whole vectors get code of their own."""
        for is_whole in (False,) if has_free_masks() else self.either(count >= lanes):
            yield None if is_whole else self.first_lanes(count, lanes)

    def load_each(self, addresses: Sequence[Value], count: Value) -> list[Value]:
        """The kernel's vectors, with at most `count` lanes of each."""
        found = [Variable(self.real(0)) for _ in addresses]
        for mask in self._masks_for(count, self.lanes):
            for variable, address in zip(found, addresses):
                variable.value = self.load(address, mask)
        return [variable.value for variable in found]

    def store_each(self, addresses: Sequence[Value], vectors: Sequence[Value], count: Value) -> None:
        """At most `count` lanes of each."""
        for mask in self._masks_for(count, vectors[0].lanes):
            for address, vector in zip(addresses, vectors):
                self.store(address, vector, mask)

    def prefetch(self, address: Value, level: int = 2) -> None:
        """Start to load a line into that level of the cache. Any address is safe."""
        self.intrinsic("llvm.prefetch.p0", ir.VoidType(), self._pointer(address, I8), I32(0), I32(4 - level), I32(1))

    def padded_bytes(self, count: Value) -> Value:
        """Of the whole vectors that hold so many elements."""
        return (count + (self.lanes - 1)) // self.lanes * (self.lanes * self.itemsize)

    def stack(self, nbytes: int) -> Value:
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(ir.ArrayType(I8, nbytes))
        memory.align = LINE
        return Value(self, self.builder.ptrtoint(memory, I64))

    # Plans and arguments

    def word(self, address: Value, position: Value | int = 0) -> Value:
        return self.read(address + position * 8)

    def words(self, address: Value, count: int) -> list[Value]:
        return [self.word(address, position) for position in range(count)]

    def record(self, kind: Any, address: Value) -> tuple[Any, Value]:
        """A named tuple of integers and of other such tuples, from consecutive words, and the address after them."""
        fields = []
        for field in _field_types(kind):
            is_record = hasattr(field, "_fields")
            value, address = self.record(field, address) if is_record else (self.read(address), address + 8)
            fields.append(value)
        return kind(*fields), address

    def operand(self, place: Value, offset: Value) -> Value:
        """The address at an offset from the argument at `place`, or 0 if that is negative."""
        return (place < 0).select(0, self.word(self.args, place.maximum(0)) + offset)

    # Control

    def range(self, *bounds: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """To a stop, or from a start to a stop. LLVM does not unroll it, which costs compile time and gains nothing."""
        builder = self.builder
        start, stop = (self.integer(bound) for bound in (0, *bounds)[-2:])
        is_entered = start < stop
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(is_entered.raw, body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(start.raw, before)
        yield Value(self, index)
        following = Value(self, builder.add(index, self.integer(step).raw, flags=["nsw"]))
        index.add_incoming(following.raw, builder.block)
        jump = builder.cbranch((following < stop).raw, body, after)
        hint_loop(jump, "unroll.disable" if self.is_relaxed else "disable_nonforced")
        builder.position_at_end(after)

    def blocks(self) -> Iterator[Value]:
        return self.range(self.start, self.stop)

    def vectors(self, count: Value) -> Iterator[tuple[Value, Value | None]]:
        """The first index of each vector of `count` items, and its mask. The body is emitted again for the last."""
        whole = count & -self.lanes
        for first in self.range(whole, step=self.lanes):
            yield first, None
        with self.when(whole < count):
            yield whole, self.lanes_below(count - whole)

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

    def finish(self, status: Value | int = 0) -> None:
        """Returns from the function. A status other than 0 ends the kernel."""
        self.builder.ret(self.integer(status).raw)

    def call(self, function: Value, *arguments: Value | int) -> None:
        """Runs the machine code at an address."""
        signature = ir.FunctionType(I64, [I64] * len(arguments))
        self.builder.call(self._pointer(function, signature), [self.integer(each).raw for each in arguments])
