"""Kernels that fill a contiguous output from each element's position."""

from __future__ import annotations

from typing import Any

import numtensor.kernels.scalar.random as draws
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, words


def iota() -> Any:
    def run(plan: int, args: int, start: int, stop: int) -> int:
        count = words(plan)[0]
        block = words(plan)[1]
        out = words(words(args)[0])
        for i in range(start * block, min(stop * block, count)):
            out[i] = i
        return 0

    return run


def random(distribution: str, name: str) -> Any:
    element = element_type(name)
    draw = getattr(draws, f"{distribution}_{name}")
    bits_at = draws.bits_at

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        count, block, low, choices = plan[0], plan[1], plan[2], plan[3]
        out = pointer(args[0], element)
        key = words(args[1])[0]
        position = words(args[2])[0]
        for i in range(start * block, min(stop * block, count)):
            out[i] = draw(bits_at(key, position + i), low, choices)
        return 0

    return run
