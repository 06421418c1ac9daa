"""Runs a list of programs with no Python between them."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.intrinsics import words
from numtensor.kernels.cpu.native.launcher import run_stages


def sequence() -> Any:
    """The first arguments are the step to start at, and scratch memory, which begins with room for a step's arguments.

    The plan is the number of steps, the bytes of that room, and where each step's words begin. Those are its program
    and its number of arguments, then a base and an offset for each. It returns 0, or 1 more than the index of a step
    that has no program or gave a status.
    """

    def run(plan_address: int, bases_address: int, start: int, stop: int) -> int:
        plan, bases = words(plan_address), words(bases_address)
        args = bases[1]
        for index in range(words(bases[0])[0], plan[0]):
            step = words(plan_address + 8 * plan[2 + index])
            if not step[0]:
                return index + 1
            for k in range(step[1]):
                words(args)[k] = bases[step[2 + 2 * k]] + step[3 + 2 * k]
            words(args)[step[1]] = args + plan[1]
            if run_stages(step[0], args):
                return index + 1
        return 0

    return run
