"""Stacks of matrices in the kernels of `language`, with another matrix in each lane of a vector.

The functions that use this module read like scalar algorithms, and one text serves real and complex matrices. Lanes
cannot branch apart. Where a matrix has nothing to do, its lane gets an operation that changes nothing, so no result
depends on the other matrices of the stack.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.cpu.native.intrinsics import LINE, words
from numtensor.kernels.cpu.native.language.code import Code, Settings
from numtensor.kernels.cpu.native.language.kernels import emitted
from numtensor.kernels.cpu.native.language.values import Value, joined, suffix_of
from numtensor.kernels.cpu.native.vectors import I32, I64
from numtensor.kernels.cpu.native.workspace import allocate, free
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

# A plan's words. Each stack then has five: its argument, and in bytes its offset and its three strides.
MEMORY, COUNT, ROWS, COLUMNS, OPTION, STACKS = range(6)


def power_of_two(x: Value) -> Value:
    """The largest one that is no greater, of a normal positive number."""
    return (x.bits() & x.code.real(math.inf).bits()).viewed_as(x.element)


class Group:
    """The matrices of a block. Spare lanes of the last group repeat its last matrix."""

    def __init__(self, code: Code, is_complex: bool) -> None:
        self.code = code
        self.limits = np.finfo(code.name)
        self.part_count = 2 if is_complex else 1
        self.plan, self.args, self.memory = map(code.array, (code.plan, code.args, code.memory))
        self.used_vectors = code.constant(0)
        self.rows, self.columns, self.option = map(self.word, (ROWS, COLUMNS, OPTION))
        first = (code.block * code.lanes).spread(code.lanes)
        last = (self.word(COUNT) - 1).spread(code.lanes)
        self.items = (first + code.counting(code.lanes, I64)).minimum(last)

    def word(self, position: int) -> Value:
        return self.code.read(self.code.within(self.plan, 8 * position))

    def parts(self, number: Any) -> list[Value]:
        """As an element of the matrices has them."""
        return [self.code.real(part) for part in (number.real, number.imag)[: self.part_count]]

    def number(self, real: Any) -> Any:
        """As an element of the matrices."""
        return joined(self.parts(real))

    def give_up(self, mask: Value) -> None:
        """End the kernel with a status if it holds in any lane. The planner then hands the whole stack to LAPACK."""
        with self.code.when(mask.anywhere()):
            self.code.finish(1)


class Matrix:
    """A matrix for each lane, in the kernel's own memory. A vector is a matrix of one column."""

    def __init__(self, group: Group, rows: Value, columns: Value | int, is_real: bool = False) -> None:
        self.group = group
        self.part_count = 1 if is_real else group.part_count
        self.height = rows | 1  # with a power of two, a row's elements would evict each other from the cache
        self.start = group.used_vectors
        group.used_vectors += self.height * columns * self.part_count

    def _addresses(self, place: Any) -> list[Value]:
        row, column = place if isinstance(place, tuple) else (place, 0)
        first = self.start + (self.height * column + row) * self.part_count
        code = self.group.code
        shift = (code.lanes * code.itemsize).bit_length() - 1  # a vector's bytes are a power of two
        return [code.within(self.group.memory, (first + part) << shift) for part in range(self.part_count)]

    def __getitem__(self, place: Any) -> Any:
        return joined([self.group.code.load(address) for address in self._addresses(place)])

    def __setitem__(self, place: Any, number: Any) -> None:
        for address, part in zip(self._addresses(place), self.group.parts(number)):
            self.group.code.store(address, part)

    def exchange(self, where: Value, first: Any, second: Any) -> None:
        a = self[first]
        b = self[second]
        self[first] = where.select(b, a)
        self[second] = where.select(a, b)


class Stack:
    """The lanes' matrices in an operand or in the result. A row's index may be a vector of floats."""

    def __init__(self, group: Group, position: int) -> None:
        self.group = group
        self.code = code = group.code
        argument, offset, step, self.row_step, self.column_step = (
            group.word(STACKS + 5 * position + k) for k in range(5)
        )
        start = code.read(code.within(group.args, argument << 3)) + offset
        self.starts = start.spread(code.lanes) + group.items * step

    def _addresses(self, place: Any) -> list[Value]:
        row, column = place if isinstance(place, tuple) else (place, 0)
        starts = self.starts
        if isinstance(row, Value) and row.lanes:
            starts += row.to(I32).to(I64) * self.row_step
            row = 0
        offset = self.row_step * row + self.column_step * column
        offsets = [offset + part * self.code.itemsize for part in range(self.group.part_count)]
        return [starts + each for each in offsets]

    def _scattered(self, addresses: Value) -> tuple[Any, ...]:
        """What LLVM's gather and scatter both take."""
        code = self.code
        pointers = code.builder.inttoptr(addresses.raw, ir.VectorType(code.element.as_pointer(), code.lanes))
        return pointers, I32(code.itemsize), code.all_lanes().raw

    def __getitem__(self, place: Any) -> Any:
        code, zero = self.code, self.code.real(0).raw
        name = f"llvm.masked.gather.{suffix_of(zero.type)}.v{code.lanes}p0"
        return joined([code.intrinsic(name, zero.type, *self._scattered(at), zero) for at in self._addresses(place)])

    def __setitem__(self, place: Any, number: Any) -> None:
        for addresses, part in zip(self._addresses(place), self.group.parts(number)):
            name = f"llvm.masked.scatter.{suffix_of(part.raw.type)}.v{part.lanes}p0"
            self.code.intrinsic(name, ir.VoidType(), part.raw, *self._scattered(addresses))


def over_groups(emit: Callable[[Group], None], name: str, lanes: int) -> Any:
    """The kernel whose blocks are groups of `lanes` matrices of the dtype `name`."""
    element = BY_NAME[name]
    settings = Settings(element.to_real().name, lanes, is_relaxed=True)
    one_group = emitted(lambda code: emit(Group(code, element.is_complex)), settings)

    def run(plan: int, args: int, start: int, stop: int) -> int:
        memory = allocate(words(plan)[MEMORY] + LINE)
        if not memory:
            return NO_MEMORY
        status = 0
        while start < stop and not status:
            status = one_group(plan, args, (memory + LINE - 1) & -LINE, start, stop)
            start += 1
        free(memory)
        return status

    return run
