"""Movers, as `native.copy` defines them, between 16-bit floats and the 32-bit words on which products work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numtensor.base.dtypes import BY_NAME
from numtensor.kernels.cpu.native.intrinsics import transposed
from numtensor.kernels.cpu.native.terms import HalfTerms
from numtensor.kernels.cpu.native.vectors import I32
from numtensor.kernels.planning.pairs import BFLOAT16_PAIRS


def _statement(name: str, lanes: int, emit: Callable[..., None]) -> Any:
    """An intrinsic that takes a tuple of ints. `emit` gets the first two as addresses."""

    @intrinsic
    def statement(typing: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            v = HalfTerms(builder, name, lanes)
            to, start, *rest = cgutils.unpack_tuple(builder, args[0])
            emit(v, v.address(to), v.address(start), *rest)

        return types.void(arguments), generate

    return statement


def converter(source: str, target: str, lanes: int) -> Any:
    """Widens a 16-bit float to float32, rounds float32 to one, or makes BFLOAT16_PAIRS.

    For pairs the box has only two dims, and `s2` is the distance from the first element of a pair to the second.
    """
    narrows = source == "float32"
    name = target if narrows else source
    source_size = BY_NAME[source].itemsize
    target_size = 2 if narrows else 4

    def load(v: HalfTerms, address: Any, apart: Any, mask: Any = None) -> Any:
        if narrows:
            return v.load(address, mask)
        if target != BFLOAT16_PAIRS:
            return v.operand(address, 0, mask)
        first, second = (v.bits(each, mask) for each in (address, v.at(address, apart, 1)))
        words = ir.VectorType(I32, v.lanes)
        first, second = v.builder.zext(first, words), v.builder.zext(second, words)
        return v.builder.bitcast(v.builder.or_(first, v.builder.shl(second, words(16))), v.type)

    def store(v: HalfTerms, address: Any, value: Any, mask: Any = None) -> None:
        (v.store_rounded if narrows else v.store)(address, value, mask)

    def emit_vector(v: HalfTerms, to: Any, start: Any, apart: Any, count: Any = None) -> None:
        mask = None if count is None else v.first_lanes(count)
        store(v, to, load(v, start, apart, mask), mask)

    def emit_square(v: HalfTerms, to: Any, start: Any, apart: Any, to_step: Any, start_step: Any) -> None:
        rows = [load(v, v.at(start, i, start_step), apart) for i in range(lanes)]
        for i, row in enumerate(transposed(v.builder, rows)):
            store(v, v.at(to, i, to_step), row)

    one = _statement(name, 1, emit_vector)
    vector = _statement(name, lanes, emit_vector)
    square = _statement(name, lanes, emit_square)

    def run(dst: int, src: int, n2: int, d2: int, s2: int, n1: int, d1: int, s1: int, n0: int, d0: int, s0: int) -> int:
        while n2:
            if d0 == target_size and s0 == source_size:
                for j in range(n1):
                    to, start, left = dst + j * d1, src + j * s1, n0
                    while left >= lanes:
                        vector((to, start, s2))
                        to, start, left = to + lanes * target_size, start + lanes * source_size, left - lanes
                    if left:
                        vector((to, start, s2, left))
            elif d0 == target_size and s1 == source_size and n0 >= lanes and n1 >= lanes:
                for column in range(0, n0, lanes):
                    for row in range(0, n1, lanes):
                        i, j = min(column, n0 - lanes), min(row, n1 - lanes)  # the last squares overlap
                        square((dst + j * d1 + i * d0, src + j * s1 + i * s0, s2, d1, s0))
            else:
                for j in range(n1):
                    for i in range(n0):
                        one((dst + j * d1 + i * d0, src + j * s1 + i * s0, s2))
            dst, src, n2 = dst + d2, src + s2, n2 - 1
        return 0

    return run
