"""Applies a fused kernel to a finished block of a product. `cpu.endings` explains when."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.counting import divide
from numtensor.kernels.cpu.native.intrinsics import call, stack, words
from numtensor.kernels.cpu.runtime.abi import FUSED_OPERANDS

LIST_BYTES = 8 * FUSED_OPERANDS
LONGEST_CALL = 2048  # elements; a body that looks for rare cases first reads its operands twice
STEPS = 6  # the word at which the operands' strides begin


@inline
def finish(ending: int, args: int, start: int, rows: int, row_bytes: int, columns: int) -> None:
    """For `rows` runs of `columns` adjacent elements of the result, of which the first lies at the address `start`."""
    call(words(ending)[0], (ending, args, start, rows, row_bytes, columns))


def apply(first_operand: int) -> Any:
    """An ending sees the result as three dims, which need not be the product's.

    Its words are this kernel, the fused body, the number of operands, the result's itemsize, the two inner sizes, and
    three strides for each operand, from the innermost.
    """

    def run(ending: int, args_address: int, start: int, rows: int, row_bytes: int, columns: int) -> int:
        plan, args = words(ending), words(args_address)
        addresses = stack(LIST_BYTES)
        first, _ = divide(start - args[0], plan[3])
        row_step, _ = divide(row_bytes, plan[3])
        if row_step == columns:
            columns *= rows
            rows = 1
        while rows:
            done = 0
            while done < columns:
                rest, i0 = divide(first + done, plan[4])
                i2, i1 = divide(rest, plan[5])
                k = 0
                while k < plan[2]:
                    steps = words(ending + 8 * (STEPS + 3 * k))
                    words(addresses)[k] = args[first_operand + k] + i0 * steps[0] + i1 * steps[1] + i2 * steps[2]
                    k += 1
                count = min(columns - done, plan[4] - i0, LONGEST_CALL)
                call(plan[1], (count, addresses))
                done += count
            first += row_step
            rows -= 1
        return 0

    return run
