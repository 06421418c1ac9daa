"""Sums of a few rows at a time, as in the backward pass of `repeat`. Each is finished in registers."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.language.code import Code
from numtensor.kernels.cpu.native.language.kernels import kernel
from numtensor.kernels.cpu.native.language.values import F64, FLOAT_TYPES, Variable, bytes_of


def sums(name: str, lanes: int) -> Any:
    """From (outer, count, inner) to a contiguous (outer, inner), in float64. A block is a stretch of the result.

    A plan is the result's elements and those in a block, `count`, `inner`, and the source's two outer strides in bytes.
    """
    element = FLOAT_TYPES[name]
    size = bytes_of(element)

    def emit(code: Code) -> None:
        numel, per_block, count, inner, outer_step, step = code.words(code.plan, 6)
        out, source = code.words(code.args, 2)
        begin, end = code.start * per_block, (code.stop * per_block).minimum(numel)
        for row in code.range(begin // inner, (end + inner - 1) // inner):
            first = (begin - row * inner).maximum(0)
            for offset, mask in code.vectors((end - row * inner).minimum(inner) - first):
                start = source + row * outer_step + (first + offset) * size
                total = Variable(code.constant(0, F64, lanes))
                for term in code.range(count):
                    total.value += code.load(start + term * step, mask).to(F64)
                code.store(out + (row * inner + first + offset) * size, total.value.to(element), mask)

    return kernel(emit, name, lanes)
