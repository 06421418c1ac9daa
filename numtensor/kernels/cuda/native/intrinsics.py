"""What kernels do with raw memory and the simulator cannot run. Each is a stand-in, and the LLVM code for a GPU.

The stand-ins refuse what a GPU faults on or gets wrong: an address outside a tensor, a misaligned one, and an index
that does not fit its type. `kind` is a NumPy scalar type.
"""

from __future__ import annotations

import inspect
import struct
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.base.dtypes import dtype
from numtensor.kernels.cuda.native.target import simulated_shared_array
from numtensor.kernels.cuda.runtime.abi import SIMULATED, WIDE
from numtensor.kernels.cuda.runtime.simulator import IllegalAccess, place, span
from numtensor.kernels.formats import COMPUTED, ELEMENTWISE, kernel_dtype

I32, I64 = ir.IntType(32), ir.IntType(64)
GLOBAL_MEMORY, SHARED_MEMORY = 1, 3
_atomic = threading.Lock()
_unpack_word = struct.Struct("q").unpack_from


def _on_gpu(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Pairs a stand-in with `typer(*Numba types)`, which gives a signature and `emit(context, builder, *values)`."""

    def definition(typing: Any, *args: Any) -> Any:
        signature, emit = typer(*args)
        return (
            signature,
            lambda context, builder, _, values: emit(context, builder, *values) or context.get_dummy_value(),
        )

    def choose(stand_in: Callable[..., Any]) -> Any:
        names = ["typing", *inspect.signature(stand_in).parameters]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        definition.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return stand_in if SIMULATED else intrinsic(prefer_literal=True)(definition)

    return choose


def _pointer(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer(GLOBAL_MEMORY))


def _load(kind: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, at: Any) -> Any:
        return builder.load(_pointer(builder, at, context.get_value_type(kind.instance_type)))

    return kind.instance_type(kind, types.int64), emit


@_on_gpu(_load)
def load(kind: Any, address: int) -> Any:
    size = np.dtype(kind).itemsize
    return span(address, size, size).view(kind)[0]


def _store(kind: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, at: Any, value: Any) -> None:
        builder.store(value, _pointer(builder, at, value.type))

    return types.void(kind, types.int64, kind.instance_type), emit


@_on_gpu(_store)
def store(kind: Any, address: int, value: Any) -> None:
    size = np.dtype(kind).itemsize
    span(address, size, size).view(kind)[0] = np.asarray(value).astype(kind)


def _word(table: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, table: Any, number: Any) -> Any:
        return builder.load(builder.gep(_pointer(builder, table, I64), [number]))

    return types.int64(types.int64, types.int64), emit


@_on_gpu(_word)
def word(table: int, number: int) -> int:
    return _unpack_word(*place(table + 8 * number, 8, 8))[0]


def _lower(address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, at: Any, value: Any) -> None:
        builder.atomic_rmw("min", _pointer(builder, at, I64), value, "monotonic")

    return types.void(types.int64, types.int64), emit


@_on_gpu(_lower)
def lower_to(address: int, value: int) -> None:
    """An atomic minimum of a word."""
    with _atomic:
        store(np.int64, address, min(word(address, 0), value))


def _registers(kind: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_value_type(kind.instance_type)
        return builder.bitcast(
            cgutils.alloca_once(builder, ir.ArrayType(element, count.literal_value)), element.as_pointer()
        )

    return types.CPointer(kind.instance_type)(kind, count), emit


@_on_gpu(_registers)
def registers(kind: Any, count: int) -> Any:
    """A thread's own array of a constant length. It stays in registers if loops over it have constant bounds."""
    return (
        np.full(count * np.dtype(kind).itemsize, 0xFF, np.uint8).view(kind)
        if isinstance(kind, type)
        else [None] * count
    )


def _shared(kind: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_value_type(kind.instance_type)
        array_type = ir.ArrayType(element, count.literal_value)
        array = cgutils.add_global_variable(builder.module, array_type, "shared", addrspace=SHARED_MEMORY)
        array.linkage, array.initializer, array.align = "internal", ir.Constant(array_type, ir.Undefined), 16
        return builder.bitcast(builder.addrspacecast(array, array_type.as_pointer()), element.as_pointer())

    return types.CPointer(kind.instance_type)(kind, count), emit


@_on_gpu(_shared)
def shared(kind: Any, count: int) -> Any:
    """The block's array of a constant length. The simulator tells such arrays apart by line, so a kernel has one."""
    return simulated_shared_array(kind, count)


def _wide(loads: bool) -> Callable[..., Any]:
    def typer(values: Any, first: Any, count: Any, address: Any) -> Any:
        parts = 2 if isinstance(values.dtype, types.Complex) else 1
        length = count.literal_value * parts
        nbytes = count.literal_value * values.dtype.bitwidth // 8

        def emit(context: Any, builder: Any, array: Any, first: Any, _: Any, at: Any) -> None:
            if parts > 1:
                array, first = builder.gep(array, [first, I32(0)]), I64(0)
            # NVVM splits a vector of more than four elements, so narrow ones travel several to a 32-bit lane.
            element = array.type.pointee
            sharing = max(length // 4, 1)
            form = ir.VectorType(I32 if sharing > 1 else element, length // sharing)
            pointer = _pointer(builder, at, form)
            vector = builder.load(pointer, align=nbytes) if loads else ir.Constant(form, None)
            for k in range(length):
                slot = builder.gep(array, [builder.add(first, I64(k))])
                lane = I32(k // sharing)
                value = builder.extract_element(vector, lane)
                shift = I32(k % sharing * values.dtype.bitwidth)
                if loads:
                    builder.store(builder.trunc(builder.lshr(value, shift), element) if sharing > 1 else value, slot)
                    continue
                new = builder.load(slot)
                if sharing > 1:
                    new = builder.or_(value, builder.shl(builder.zext(new, I32), shift))
                vector = builder.insert_element(vector, new, lane)
            if not loads:
                builder.store(vector, pointer, align=nbytes)

        return types.void(values, types.int64, count, types.int64), emit

    return typer


@_on_gpu(_wide(loads=True))
def load_wide(values: Any, first: int, count: int, address: int) -> None:
    """`count` elements into `values[first:]` with one instruction. The address is a multiple of their size."""
    nbytes = count * values.itemsize
    values[first : first + count] = span(address, nbytes, nbytes).view(values.dtype)


@_on_gpu(_wide(loads=False))
def store_wide(values: Any, first: int, count: int, address: int) -> None:
    nbytes = count * values.itemsize
    span(address, nbytes, nbytes).view(values.dtype)[:] = values[first : first + count]


def _from_word(kind: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, bits: Any) -> Any:
        number = context.get_value_type(kind.instance_type)
        if kind.instance_type == types.complex128:
            return builder.load(_pointer(builder, bits, number))
        if kind.instance_type == types.complex64:
            parts = (builder.trunc(builder.lshr(bits, I64(shift)), I32) for shift in (0, 32))
            return cgutils.pack_struct(builder, [builder.bitcast(each, ir.FloatType()) for each in parts])
        return builder.bitcast(builder.trunc(bits, ir.IntType(kind.instance_type.bitwidth)), number)

    return kind.instance_type(kind, types.int64), emit


@_on_gpu(_from_word)
def from_word(kind: Any, bits: int) -> Any:
    """The number that `program.bits` made a word of."""
    return load(kind, bits) if kind is np.complex128 else np.array([bits], np.int64).view(kind)[0]


def _quotient(kind: Any, *_: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, dividend: Any, multiplier: Any, shift: Any) -> Any:
        index = dividend.type
        name = "__nv_umulhi" if index.width == 32 else "__nv_umul64hi"
        high_half = cgutils.get_or_insert_function(builder.module, ir.FunctionType(index, [index, index]), name)
        return builder.lshr(builder.add(builder.call(high_half, [dividend, multiplier]), dividend), shift)

    index = kind.instance_type
    return index(kind, index, index, index), emit


@_on_gpu(_quotient)
def quotient(kind: Any, dividend: int, multiplier: int, shift: int) -> int:
    """Divides by the number for which `program.divisor` gave the multiplier and the shift."""
    if dividend < 0:
        raise OverflowError(f"the dividend {dividend} is negative")
    return ((kind(dividend) * (multiplier % (1 << kind.bits)) >> kind.bits) + int(dividend)) >> shift


class _Index:
    """Stands in for an integer type, and gives Python ints. It raises where a GPU would wrap round."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.limit = 1 << bits - 1

    def __call__(self, value: int) -> int:
        if not -self.limit <= value < self.limit:
            raise OverflowError(f"the index {value} does not fit in {self.bits} bits")
        return int(value)


def index_type(name: str) -> Any:
    return _Index(int(name[3:])) if SIMULATED else getattr(np, name)


def element_type(name: str | int, among: Collection[dtype] = COMPUTED) -> Any:
    """The scalar type for a dtype's name, or for elements of that many bytes that are only moved."""
    if isinstance(name, int):
        return np.complex128 if name == 16 else np.dtype(f"u{name}").type
    return kernel_dtype(name, among).storage.type


def accumulator_type(name: str) -> Any:
    return element_type(kernel_dtype(name, ELEMENTWISE).accumulator.name)


def type_and_size(name: str | int) -> tuple[Any, int]:
    return element_type(name), np.dtype(element_type(name)).itemsize


INT64 = index_type("int64")


def _viewed(kind: Any, memory: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, memory: Any, start: Any) -> Any:
        return builder.bitcast(builder.gep(memory, [start]), context.get_value_type(kind.instance_type).as_pointer())

    return types.CPointer(kind.instance_type)(kind, memory, types.int64), emit


@_on_gpu(_viewed)
def viewed(kind: Any, memory: Any, start: int) -> Any:
    """Shared bytes from `start` on as an array of `kind`, for a kernel that shares arrays of several types."""
    if start % WIDE:
        raise IllegalAccess(f"a view of shared memory starts at byte {start}, which is not a multiple of {WIDE}")
    return memory[start : len(memory) & -np.dtype(kind).itemsize].view(kind)


def _load_shared_wide(values: Any, first: Any, count: Any, array: Any, at: Any) -> Any:
    length = count.literal_value
    nbytes = length * values.dtype.bitwidth // 8

    def emit(context: Any, builder: Any, values: Any, first: Any, _: Any, array: Any, at: Any) -> None:
        form = ir.VectorType(array.type.pointee, length)
        vector = builder.load(builder.bitcast(builder.gep(array, [at]), form.as_pointer()), align=nbytes)
        for k in range(length):
            builder.store(builder.extract_element(vector, I32(k)), builder.gep(values, [builder.add(first, I64(k))]))

    return types.void(values, types.int64, count, array, types.int64), emit


@_on_gpu(_load_shared_wide)
def load_shared_wide(values: Any, first: int, count: int, array: Any, at: int) -> None:
    """Up to four elements from `array[at:]` in shared memory into `values[first:]`, with one instruction."""
    if at < 0 or at % count or at + count > len(array):
        raise IllegalAccess(f"{count} elements at {at} are misaligned, or outside a shared array of {len(array)}")
    values[first : first + count] = array[at : at + count]


def _opaque(value: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        move = ir.InlineAsm(ir.FunctionType(I64, [I64]), "mov.b64 $0, $1;", "=l,l", side_effect=True)
        return builder.call(move, [value])

    return types.int64(types.int64), emit


@_on_gpu(_opaque)
def opaque(value: int) -> int:
    """The same word, of which the optimiser knows nothing: it neither takes it apart nor uses it any earlier."""
    return value
