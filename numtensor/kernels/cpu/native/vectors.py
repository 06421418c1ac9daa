"""Helpers that write LLVM IR on explicit vectors, for loops whose registers LLVM would not allocate well."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numtensor.kernels.formats import FLOATS, kernel_dtype

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


def hint_loop(jump: Any, name: str, *values: Any) -> Any:
    """Put one of LLVM's `llvm.loop` hints on the jump back to a loop's start."""
    module = jump.module
    hint = module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{name}"), *values])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, hint)  # a loop's metadata starts with itself
    jump.set_metadata("llvm.loop", node)
    return jump


class Vectors:
    """Emits code on vectors of `lanes` floats. Addresses are byte pointers with no alignment."""

    def __init__(self, builder: Any, name: str, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes
        self.itemsize = kernel_dtype(name, FLOATS).itemsize
        self.element = _ELEMENTS[name]
        self.nbytes = lanes * self.itemsize
        self.type = ir.VectorType(self.element, lanes)
        self.zero = self.type(None)
        self._indices = ir.VectorType(I32, lanes)
        self._suffix = f"v{lanes}f{8 * self.itemsize}"

    def _call(self, name: str, result: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [each.type for each in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def _typed(self, address: Any, pointee: Any) -> Any:
        return self.builder.bitcast(address, pointee.as_pointer())

    def address(self, word: Any) -> Any:
        return self.builder.inttoptr(word, I8.as_pointer())

    def at(self, address: Any, index: Any, stride: Any) -> Any:
        """`address + index * stride`; the last two may be Python ints."""
        factors = [I64(each) if isinstance(each, int) else each for each in (index, stride)]
        return self.builder.gep(address, [self.builder.mul(*factors)])

    def multiples(self, stride: Any, count: int) -> list[Any]:
        """0, `stride`, ..., hidden from LLVM, which would turn addresses that use them into a chain of additions."""
        hide = ir.InlineAsm(ir.FunctionType(I64, [I64]), "", "=r,0")
        products = [self.builder.mul(stride, I64(i)) for i in range(1, count)]
        return [I64(0), *(self.builder.call(hide, [each], attrs=("readnone", "nounwind")) for each in products)]

    def words(self, word: Any, count: int) -> list[Any]:
        return [self.scalar(self.at(self.address(word), i, 8), I64) for i in range(count)]

    def scalar(self, address: Any, pointee: Any = None) -> Any:
        return self.builder.load(self._typed(address, pointee or self.element), align=1)

    def splat(self, value: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, self.lanes)(ir.Undefined), value, I32(0))
        return self.builder.shuffle_vector(first, first, self._indices(None))

    def first_lanes(self, count: Any) -> Any:
        """A mask. Lanes outside a mask load as zero and touch no memory."""
        limit = self.splat(self.builder.trunc(count, I32))
        return self.builder.icmp_signed("<", self._indices(list(range(self.lanes))), limit)

    def load(self, address: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.scalar(address, self.type)
        source = self._typed(address, self.type)
        return self._call(f"llvm.masked.load.{self._suffix}.p0", self.type, source, I32(1), mask, self.zero)

    def store(self, address: Any, value: Any, mask: Any = None) -> None:
        target = self._typed(address, value.type)
        if mask is None:
            self.builder.store(value, target, align=1)
        else:
            self._call(f"llvm.masked.store.{self._suffix}.p0", ir.VoidType(), value, target, I32(1), mask)

    def prefetch(self, address: Any) -> None:
        """Start to load a cache line. Any address is safe."""
        self._call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    def accumulator(self) -> Any:
        slot = cgutils.alloca_once(self.builder, self.type)
        self.builder.store(self.zero, slot)
        return slot

    def accumulate(self, slot: Any, x: Any, y: Any) -> None:
        """`slot += x * y`, fused where the CPU can."""
        self.builder.store(self._call(f"llvm.fmuladd.{self._suffix}", self.type, x, y, self.builder.load(slot)), slot)

    def totals(self, vectors: Sequence[Any]) -> list[Any]:
        """The sum over the lanes of each vector. Their number is a power of two; they share the shuffles."""
        count = len(vectors)
        halves = [self._indices(list(range(first, 2 * self.lanes, 2))) for first in (0, 1)]
        for _ in range(self.lanes.bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2] or vectors)
            vectors = [self.builder.fadd(*(self.builder.shuffle_vector(*pair, h) for h in halves)) for pair in pairs]
        return [self.builder.extract_element(vectors[i // self.lanes], I32(i % self.lanes)) for i in range(count)]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """A loop that LLVM does not unroll, since that costs much compile time and gains nothing."""
        builder = self.builder
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", start, stop), body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = builder.add(index, I64(step), flags=["nsw"])
        index.add_incoming(following, builder.block)
        hint_loop(builder.cbranch(builder.icmp_signed("<", following, stop), body, after), "unroll.disable")
        builder.position_at_end(after)

    def loops_by_steps(self, count: Any, steps: Sequence[int], emit: Callable[[Any, int], None]) -> Any:
        """Walk `count` items with `emit(first, step)`, by each step while it fits. Returns how far that got."""
        done = I64(0)
        for step in steps:
            stop = self.builder.sub(count, self.builder.urem(self.builder.sub(count, done), I64(step)))
            with self.loop(done, stop, step) as first:
                emit(first, step)
            done = stop
        return done
