"""What kernels need and Numba lacks: raw addresses, calls by address, stack memory, vector moves, atomics."""

from __future__ import annotations

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.kernels.cpu.native.vectors import hint_loop

I32, I64 = ir.IntType(32), ir.IntType(64)
LINE = 64  # bytes in a cache line
MOST_STACK_BYTES = 20 << 10  # for one function's buffers, since a thread may have only 128 KiB in all


def _to(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


@intrinsic
def pointer(typing: Any, address: Any, element: Any) -> Any:
    """A pointer to `element`s, indexed without bounds checks or wrap-around."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, element), generate


@intrinsic
def words(typing: Any, address: Any) -> Any:
    """A pointer to int64s: a plan, or a list of addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _to(builder, args[0], I64)

    return types.CPointer(types.int64)(types.int64), generate


def _input_scope(module: Any) -> Any:
    domain = module.add_metadata([ir.MetaDataString(module, "numtensor")])
    return module.add_metadata([module.add_metadata([ir.MetaDataString(module, "inputs"), domain])])


@intrinsic
def read(typing: Any, source: Any, index: Any) -> Any:
    """`source[index]`, with the promise that no `write` changes an element that is still to be read.

    LLVM then vectorises without its run-time overlap test, which an in-place op would fail.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], [args[1]]))
        value.set_metadata("alias.scope", _input_scope(builder.module))
        return value

    return source.dtype(source, types.int64), generate


@intrinsic
def write(typing: Any, target: Any, index: Any, value: Any) -> Any:
    """`target[index] = value`; the counterpart of `read`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        converted = context.cast(builder, args[2], value, target.dtype)
        builder.store(converted, builder.gep(args[0], [args[1]])).set_metadata("noalias", _input_scope(builder.module))

    return types.void(target, types.int64, value), generate


@intrinsic(prefer_literal=True)
def interleave(typing: Any, ways: Any) -> Any:
    """As the last statement of a loop: work on this many vectors at once, an instruction of each in turn."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def jump_back(start: Any) -> Any:
            del builder.branch
            return hint_loop(builder.branch(start), "interleave.count", I32(ways.literal_value))

        builder.branch = jump_back  # the hint goes on a jump that Numba has yet to write

    return types.void(ways), generate


@intrinsic(prefer_literal=True)
def stack(typing: Any, nbytes: Any) -> Any:
    """The address of a constant number of bytes on the stack, aligned to a cache line."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.function
        function.stack_bytes = getattr(function, "stack_bytes", 0) + nbytes.literal_value
        if function.stack_bytes > MOST_STACK_BYTES:
            raise ValueError(f"a kernel puts {function.stack_bytes} bytes on the stack; use the thread's workspace")
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(ir.IntType(8), nbytes.literal_value))
        memory.align = LINE
        return builder.ptrtoint(memory, I64)

    return types.int64(nbytes), generate


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call another native function with a tuple of ints."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        return builder.call(_to(builder, args[0], ir.FunctionType(I64, [I64] * len(values))), values)

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), generate


def external(name: str, result: Any, count: int) -> Any:
    """A function of the C library or of CPython that takes `count` words."""
    return types.ExternalFunction(name, result(*[types.int64] * count))


@intrinsic(prefer_literal=True)
def move(typing: Any, target: Any, source: Any, nbytes: Any) -> Any:
    """Copy a constant number of bytes as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(I32, nbytes.literal_value // 4)
        builder.store(builder.load(_to(builder, args[1], vector), align=1), _to(builder, args[0], vector), align=1)

    return types.void(types.int64, types.int64, nbytes), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, target: Any, value: Any, nbytes: Any) -> Any:
    """Fill a constant number of bytes with the bits of a number, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = nbytes.literal_value * 8 // value.bitwidth
        parts = cgutils.unpack_tuple(builder, args[1], 2) if isinstance(value, types.Complex) else [args[1]]
        vector = ir.VectorType(parts[0].type, lanes * len(parts))
        first = vector(ir.Undefined)
        for lane, part in enumerate(parts):
            first = builder.insert_element(first, part, I32(lane))
        filled = builder.shuffle_vector(first, first, ir.VectorType(I32, vector.count)([*range(len(parts))] * lanes))
        builder.store(filled, _to(builder, args[0], vector), align=1)

    return types.void(types.int64, value, nbytes), generate


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """A square of vectors, transposed in registers."""
    lanes = len(rows)
    half = len(rows) // 2
    masks = [ir.VectorType(I32, lanes)([first + i // 2 + i % 2 * lanes for i in range(lanes)]) for first in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        rows = [builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
    return rows


def transposer(itemsize: int, lanes: int) -> Any:
    """An intrinsic that transposes a square of `lanes` rows in registers."""

    @intrinsic
    def transpose(typing: Any, target: Any, target_step: Any, source: Any, source_step: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = ir.VectorType(ir.IntType(8 * itemsize), lanes)

            def row(start: Any, step: Any, index: int) -> Any:
                return _to(builder, builder.add(start, builder.mul(step, I64(index))), vector)

            rows = [builder.load(row(args[2], args[3], i), align=1) for i in range(lanes)]
            for i, value in enumerate(transposed(builder, rows)):
                builder.store(value, row(args[0], args[1], i), align=1)

        return types.void(*[types.int64] * 4), generate

    return transpose


@intrinsic
def add_any_order(typing: Any, a: Any, b: Any) -> Any:
    """A floating-point sum that LLVM may split over vector lanes. The split is fixed at compile time."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc"])

    return a(a, a), generate


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _to(builder, args[0], I64), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), generate

    return update


atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")


@intrinsic
def atomic_load(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_to(builder, args[0], I64), "seq_cst", 8)

    return types.int64(types.int64), generate


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the CPU that this loop only waits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        machine = platform.machine().lower()
        if machine in ("x86_64", "amd64"):
            hint = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, hint, "llvm.x86.sse2.pause"), [])
        elif machine in ("aarch64", "arm64"):
            hint = ir.FunctionType(ir.VoidType(), [I32])
            builder.call(cgutils.get_or_insert_function(builder.module, hint, "llvm.aarch64.isb"), [I32(15)])

    return types.void(), generate
