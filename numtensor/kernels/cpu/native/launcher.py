"""The function through which Python runs every kernel. CPython calls it directly, as a built-in."""

from __future__ import annotations

from typing import Any

from numba import float32, float64, int64, void

import numtensor.kernels.cpu.runtime.abi as abi
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.intrinsics import atomic_add, call, external, pointer, stack, words

as_integer = external("PyLong_AsLongLong", int64, 1)
as_size = external("PyLong_AsSsize_t", int64, 1)
as_float = external("PyFloat_AsDouble", float64, 1)
real_part = external("PyComplex_RealAsDouble", float64, 1)
imaginary_part = external("PyComplex_ImagAsDouble", float64, 1)
from_integer = external("PyLong_FromLongLong", int64, 1)
bytes_data = external("PyBytes_AsString", int64, 1)
error_occurred = external("PyErr_Occurred", int64, 0)
no_memory = external("PyErr_NoMemory", int64, 0)
release_gil = external("PyEval_SaveThread", int64, 0)
take_gil = external("PyEval_RestoreThread", void, 1)
allocate = external("PyMem_RawMalloc", int64, 1)
free = external("PyMem_RawFree", void, 1)

ARGS_ON_STACK = 64
ARGS_BYTES = 8 * ARGS_ON_STACK
NUMBERS_BYTES = 16 * abi.MAX_SCALARS


@inline
def run_stages(program: int, args: int) -> int:
    stage = program + 8 * abi.PROGRAM_WORDS
    for _ in range(words(program)[abi.STAGES]):
        fields = words(stage)
        if fields[abi.THREADED]:
            status = call(fields[abi.THREADED], (words(program)[abi.POOL], stage, args))
        else:
            status = call(fields[abi.KERNEL], (stage + 8 * abi.STAGE_WORDS, args, 0, fields[abi.BLOCKS]))
        if status:
            return status
        stage += 8 * fields[abi.LENGTH]
    return 0


@inline
def convert_operands(kinds: int, pairs: int, objects: int, count: int, args: int, numbers: int) -> None:
    """Fill `args` with an address for each Python object. A number is stored in `numbers`, and passed by address."""
    for i in range(count):
        item = words(objects)[i]
        kind = kinds & 3
        kinds >>= 2
        address = numbers + 16 * i
        if kind == abi.ADDRESS:
            address = as_size(item)
        elif kind == abi.INTEGER:
            words(address)[0] = as_integer(item)  # narrower integers read the low bytes
        elif pairs >> i & 1 and kind == abi.FLOAT32:
            pointer(address, float32)[0], pointer(address, float32)[1] = real_part(item), imaginary_part(item)
        elif pairs >> i & 1:
            pointer(address, float64)[0], pointer(address, float64)[1] = real_part(item), imaginary_part(item)
        elif kind == abi.FLOAT32:
            pointer(address, float32)[0] = as_float(item)
        else:
            pointer(address, float64)[0] = as_float(item)
        words(args)[i] = address


def launch() -> Any:
    def run(program_bytes: int, objects: int, count: int) -> int:
        program = bytes_data(program_bytes)
        header = words(program)
        args = stack(ARGS_BYTES)
        numbers = stack(NUMBERS_BYTES)
        heap = scratch = 0
        own_scratch = header[abi.SCRATCH] if header[abi.SCRATCH] <= abi.LAUNCHERS_SCRATCH else 0
        if count >= ARGS_ON_STACK or own_scratch:  # one block holds the addresses, and then the aligned scratch memory
            heap = args = allocate(8 * (count + 1) + 64 + own_scratch)
            if not heap:
                return no_memory()
            scratch = (heap + 8 * (count + 1) + 63) & -64
        convert_operands(header[abi.SCALARS], header[abi.COMPLEX_SCALARS], objects, count, args, numbers)
        words(args)[count] = scratch
        failed = error_occurred()
        status = 0
        if not failed:
            running = header[abi.RELEASES_GIL]  # the address of the count that `runtime.pausing` waits on, or 0
            thread = 0
            if running:
                atomic_add(running, 1)
                thread = release_gil()
            status = run_stages(program, args)
            if running:
                atomic_add(running, -1)
                take_gil(thread)
        if heap:
            free(heap)
        if status == abi.NO_MEMORY:
            return no_memory()
        return 0 if failed else from_integer(status)

    return run
