"""Calls a routine of LAPACK for each matrix of a stack. One kernel serves all routines, which take only pointers.

A plan is the words named below, and then three for each of the routine's arguments: where it lies, its offset there,
and its step from matrix to matrix.
"""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.intrinsics import LINE, call, stack, words
from numtensor.kernels.cpu.native.workspace import allocate, free
from numtensor.kernels.cpu.runtime.abi import NO_MEMORY

ROUTINE, SCRATCH_BYTES, ARGUMENT_COUNT, ARGUMENTS = range(4)
IN_PLAN, IN_SCRATCH = -1, -2  # any other place is one of the launcher's arguments


def each_matrix() -> Any:
    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        memory = allocate(plan[SCRATCH_BYTES] + LINE)
        if not memory:
            return NO_MEMORY
        scratch = (memory + LINE - 1) & -LINE
        p = words(stack(128))
        for k in range(16):
            p[k] = 0
        for item in range(start, stop):
            for k in range(plan[ARGUMENT_COUNT]):
                place = plan[ARGUMENTS + 3 * k]
                base = (
                    plan_address if place == IN_PLAN else scratch if place == IN_SCRATCH else words(args_address)[place]
                )
                p[k] = base + plan[ARGUMENTS + 3 * k + 1] + item * plan[ARGUMENTS + 3 * k + 2]
            # In C the caller removes the arguments, so a routine may get more than it takes.
            call(plan[ROUTINE], (p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7],
                                 p[8], p[9], p[10], p[11], p[12], p[13], p[14], p[15]))  # fmt: skip
        free(memory)
        return 0

    return run
