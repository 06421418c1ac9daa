"""Kernels that fill a contiguous output from each element's position."""

from __future__ import annotations

from typing import Any

import numtensor.kernels.scalar.random as draws
from numtensor.kernels.cpu.native.elements import element_type
from numtensor.kernels.cpu.native.intrinsics import pointer, words


def iota() -> Any:
    def run(plan: int, args: int, start: int, stop: int) -> int:
        count, block, out = words(plan)[0], words(plan)[1], words(words(args)[0])
        for i in range(start * block, min(stop * block, count)):
            out[i] = i
        return 0

    return run


def random(distribution: str, name: str) -> Any:
    element, draw, bits_at = element_type(name), getattr(draws, f"{distribution}_{name}"), draws.bits_at

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        count, block, low, choices = plan[0], plan[1], plan[2], plan[3]
        out, key, position = pointer(args[0], element), words(args[1])[0], words(args[2])[0]
        for i in range(start * block, min(stop * block, count)):
            out[i] = draw(bits_at(key, position + i), low, choices)
        return 0

    return run
