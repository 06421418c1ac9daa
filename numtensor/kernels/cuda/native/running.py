"""Running extremes and running sums of exponentials, as scans in the output's own memory.

A launch sees every `apart`-th element of each row, in groups of `group`, and a thread takes one group. On the way up it
scans the group, and the groups' last elements are what the next launch sees. On the way down those last elements are
final, and a thread joins the one before its group to all the others in it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numtensor.kernels.cuda.native.intrinsics import INT64, accumulator_type, load, registers, store, type_and_size
from numtensor.kernels.cuda.native.pointwise import typed_function
from numtensor.kernels.cuda.native.target import grid_thread, grid_threads, inline
from numtensor.kernels.cuda.native.walk import finder
from numtensor.kernels.formats import kernel_dtype
from numtensor.kernels.scalar.ordering import takes_over
from numtensor.kernels.scalar.pointwise import logaddexp


def _sweep(result: str, source_size: int, start: Any, join: Any) -> Any:
    """`start(address, position)` is the result for one element alone. `join` gives that for two adjacent stretches."""
    (stored, size), find = type_and_size(result), finder(3)
    wide = accumulator_type(result)

    def sweep(
        count: int, walk: int, seen: int, group: int, apart: int, out_step: int, step: int, option: int,
        is_down: int, out: int, source: int,
    ) -> None:  # fmt: skip
        place = registers(INT64, 3)
        item = grid_thread()
        while item < count:
            find(place, item, walk)
            targets = out + place[0] * size
            row = source + place[1] * source_size
            first = (place[2] + is_down) * group
            state = wide(load(stored, targets + (first * apart - 1) * out_step * size)) if is_down else wide(0)
            for i in range(first, min(first + group - is_down, seen)):
                position = (i + 1) * apart - 1
                target = targets + position * out_step * size
                if is_down or apart > 1:
                    value = wide(load(stored, target))
                else:
                    value = wide(start(row + position * step * source_size, position))
                if is_down or i > first:
                    value = join(state, value, row, step, option)
                if not is_down:
                    state = value
                store(stored, target, value)
            item += grid_threads()

    return sweep


def arg_extreme(name: str) -> Any:
    """For each element, the last place of the extreme up to it."""
    element, size = type_and_size(name)

    @inline
    def join(earlier: int, later: int, row: int, step: int, largest: int) -> int:
        extreme = load(element, row + earlier * step * size)
        new = load(element, row + later * step * size)
        return later if takes_over(new, extreme, largest != 0) else earlier

    return _sweep("int64", size, inline(lambda address, position: np.int64(position)), join)


def log_sum_exp(name: str) -> Any:
    element, size = type_and_size(name)
    wide = kernel_dtype(name).accumulator
    add = typed_function("complex_logaddexp", wide.name, wide.name, wide.name) if wide.is_complex else logaddexp
    start = inline(lambda address, position: load(element, address))
    return _sweep(name, size, start, inline(lambda earlier, later, row, step, option: add(earlier, later)))
