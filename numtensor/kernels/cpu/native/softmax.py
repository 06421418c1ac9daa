"""softmax and log_softmax of contiguous rows. A block stays in the cache for all its passes."""

from __future__ import annotations

from typing import Any

import numba
from numba import float64

from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, call, pointer, read, stack, words, write


def rows(name: str, logarithmic: int, most_rows: int) -> Any:
    """exp and log run over the whole block, through the pointwise loops, so that short rows vectorise too."""
    element = float_type(name)
    size = element.bitwidth // 8
    top = element.bitwidth - 1
    integer = getattr(numba, f"int{element.bitwidth}")
    magnitude = (1 << top) - 1
    row_bytes = most_rows * size

    @inline
    def ordered(bits: Any) -> Any:
        """A float's bits as an integer of the same order, and back. LLVM vectorises only the maximum of integers."""
        return integer(bits ^ ((bits >> top) & magnitude))

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        exp, log, length, total_rows, per_block = plan[2], plan[3], plan[4], plan[5], plan[6]
        peaks, sums, pair = stack(row_bytes), stack(row_bytes), stack(16)
        for block in range(start, stop):
            count = min(per_block, total_rows - block * per_block)
            skipped = block * per_block * length * size
            out, source = args[0] + skipped, args[plan[0]] + plan[1] + skipped
            for row in range(count):
                x = source + row * length * size
                y = pointer(out + row * length * size, element)
                highest = integer(-magnitude - 1)
                for i in range(length):
                    highest = max(highest, ordered(pointer(x, integer)[i]))
                pointer(peaks, integer)[row] = ordered(highest)
                peak = pointer(peaks, element)[row]
                for i in range(length):
                    write(y, i, read(pointer(x, element), i) - peak)
            words(pair)[0] = words(pair)[1] = out
            call(exp, (count * length, pair))
            for row in range(count):
                y = pointer(out + row * length * size, element)
                total = 0.0
                for i in range(length):
                    total = add_any_order(total, float64(y[i]))
                pointer(sums, element)[row] = total if logarithmic else 1 / total
            if logarithmic:
                words(pair)[0] = words(pair)[1] = sums
                call(log, (count, pair))
            for row in range(count):
                x = source + row * length * size
                y = pointer(out + row * length * size, element)
                peak = pointer(peaks, element)[row]
                scale = pointer(sums, element)[row]
                for i in range(length):
                    write(y, i, read(pointer(x, element), i) - peak - scale if logarithmic else y[i] * scale)
        return 0

    return run
