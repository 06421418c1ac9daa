"""An optimiser's step: parameter, gradient and state in one pass."""

from __future__ import annotations

from typing import Any

from numba import float32, float64

import numtensor.kernels.scalar.pointwise as scalar
import numtensor.kernels.scalar.updates as updates
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import pointer, read, words, write


def count(dtype: str) -> Any:
    T = float_type(dtype)

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        pointer(words(args_address)[5], T)[0] += T(1)
        return 0

    return run


def loop(name: str, dtype: str, uses_a: int, uses_b: int, uses_c: int, *options: str) -> Any:
    T = float_type(dtype)
    arithmetic = updates.Arithmetic(T, scalar.sqrt, scalar.sign, scalar.maximum, scalar.minimum, inline)
    update = updates.build(name, options, arithmetic)

    @inline
    def number(args: Any, position: int) -> float:
        return pointer(args[position], float64)[0]

    def run(plan_address: int, args_address: int, start: int, stop: int) -> int:
        plan, args = words(plan_address), words(args_address)
        numel, block, step_bytes = plan[0], plan[1], plan[2]
        param, grad = pointer(args[0], T), pointer(args[1], T)
        a, b, c = pointer(args[2], T), pointer(args[3], T), pointer(args[4], T)
        step = number(args, 5) if step_bytes == 8 else float64(pointer(args[5], float32)[0]) if step_bytes else 1.0
        lr, weight_decay = number(args, 6), number(args, 7)
        settings = number(args, 8), number(args, 9), number(args, 10), number(args, 11), number(args, 12)
        for i in range(start * block, min(stop * block, numel)):  # LLVM hoists what depends on no element
            old = read(a, i) if uses_a else T(0), read(b, i) if uses_b else T(0), read(c, i) if uses_c else T(0)
            p, new = update(read(param, i), read(grad, i), old, step, lr, weight_decay, settings)
            write(param, i, p)
            if uses_a:
                write(a, i, new[0])
            if uses_b:
                write(b, i, new[1])
            if uses_c:
                write(c, i, new[2])
        return 0

    return run
