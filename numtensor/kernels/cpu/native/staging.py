"""Lets a kernel that writes to a program's output write to its scratch memory instead."""

from __future__ import annotations

from typing import Any

from numtensor.kernels.cpu.native.intrinsics import call, stack, words


def redirect() -> Any:
    """The plan is a kernel, the place of its output, the place of the scratch memory, and the kernel's own plan.

    After the scratch memory, the kernel finds the address of a zero.
    """

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan = words(plan_address)
        args = words(args_address)
        own = stack(128)
        for place in range(1, plan[2] + 1):
            words(own)[place] = args[place]
        words(own)[0], words(own)[plan[2] + 1], words(own)[15] = args[plan[1]], own + 120, 0
        return call(plan[0], (plan_address + 24, own, start, stop))

    return run
