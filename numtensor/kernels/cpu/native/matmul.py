"""Matrix products."""

from __future__ import annotations

from typing import Any

import numba

from numtensor.kernels.cpu.native.intrinsics import pointer, words


def plain(name: str) -> Any:
    """A block is one row of the output."""
    logical = name == "bool"
    element = numba.uint8 if logical else getattr(numba, name)
    wide = numba.float64 if name.startswith("float") else numba.int64

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        out, a, b = pointer(args[0], element), pointer(args[1], element), pointer(args[2], element)
        n, k, a_step, b_step, b_column = plan[0], plan[1], plan[2], plan[3], plan[4]
        for row in range(start, stop):
            rest, i, j = row, 0, 0
            for at in range(6, 6 + 3 * plan[5], 3):
                rest, index = divmod(rest, plan[at])
                i += index * plan[at + 1]
                j += index * plan[at + 2]
            for column in range(n):
                total = wide(0)
                for p in range(k):
                    total += wide(a[i + p * a_step]) * wide(b[j + p * b_step + column * b_column])
                out[row * n + column] = wide(total != 0) if logical else total
        return 0

    return run
