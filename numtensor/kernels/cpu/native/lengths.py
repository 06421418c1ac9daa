"""The 2-norm as a fold of `native.reduce`. Its totals are lengths, since their squares might not fit a float64."""

from __future__ import annotations

import math
from typing import Any

from numba import float64

import numtensor.kernels.cpu.native.folds as folds
import numtensor.kernels.cpu.native.reduce as reduce
from numtensor.kernels.cpu.native.build import inline
from numtensor.kernels.cpu.native.elements import float_type
from numtensor.kernels.cpu.native.intrinsics import add_any_order, pointer, read, stack, write
from numtensor.kernels.cpu.native.reduce import TOTALS_BYTES
from numtensor.kernels.formats import float_format, kernel_dtype
from numtensor.kernels.scalar.ranges import rescaling

_MODULES = {"folds": folds, "reduce": reduce}


def fold(kernel: str, name: str, *options: int) -> Any:
    """Sums squares with the fold `kernel`, and does again with care the few sums that overflowed or lost digits."""
    module, builder = kernel.split(".")
    add_squares = inline(getattr(_MODULES[module], builder)("squares", name, *options))
    element = float_type(name)
    size = element.bitwidth // 8
    least = float_format(name).large ** -2  # a smaller sum of squares has lost digits
    rescales = not kernel_dtype(name).has_wider_accumulator

    @inline
    def with_care(length: float, squares: float, src: int, count: int, step: int) -> float:
        factor = rescaling(math.sqrt(squares)) if rescales else 1.0
        total = (length * factor) * (length * factor)
        if step == size:
            for i in range(count):
                value = pointer(src, element)[i] * factor
                total = add_any_order(total, value * value)
        else:
            for i in range(count):
                value = pointer(src + i * step, element)[0] * factor
                total += value * value
        return math.sqrt(total) / factor

    def run(totals_address: int, src: int, kept: int, kept_step: int, count: int, step: int) -> int:
        squares_address = stack(TOTALS_BYTES)
        lengths, squares = pointer(totals_address, float64), pointer(squares_address, float64)
        for k in range(kept):
            squares[k] = lengths[k] * lengths[k]
        add_squares(squares_address, src, kept, kept_step, count, step)
        all_safe = True
        for k in range(kept):
            is_safe = (squares[k] >= least) & (squares[k] < math.inf)
            write(lengths, k, math.sqrt(read(squares, k)) if is_safe else lengths[k])
            all_safe &= is_safe
        for k in range(0 if all_safe else kept):
            if not least <= squares[k] < math.inf:
                lengths[k] = with_care(lengths[k], squares[k], src + k * kept_step, count, step)
        return 0

    return run
