"""Plans for fused kernels. The terms of a sum go to scratch memory, and the usual reduction adds them up.

Where a large frame has whole rows of packs, a thread works out the place of a pack and moves it with one instruction.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from numtensor.base.dtypes import BY_NAME, dtype
from numtensor.base.layout import Ints, Layout, collapse
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.reduce import reduce
from numtensor.kernels.cuda.runtime import faults, memory
from numtensor.kernels.cuda.runtime.abi import LARGE, THREADS, WIDE, fused_unroll, pack_length
from numtensor.kernels.cuda.runtime.program import bind, bits, index_type, walk
from numtensor.kernels.planning.fusion import Formula, Total

MOST_PACKED = 12  # operands, beyond which their packs would not fit in registers


def _longest_pack(dims: Sequence[Ints], layouts: Sequence[Layout]) -> int:
    """Along the innermost dim each operand must be dense, in aligned rows, or repeat one value."""
    length = pack_length(max(each.dtype.itemsize for each in layouts))
    *outer, (size, *steps) = dims
    strides = [dim[k] for dim in outer for k, step in enumerate(steps, 1) if step]
    is_whole = all(each % length == 0 for each in (size, *strides))
    return length if is_whole and set(steps) <= {0, 1} and len(layouts) <= MOST_PACKED else 1


def _launcher(formula: Formula, frame: Layout, layouts: dict[int, Layout], *flags: int) -> Run:
    """run(*words). The kernel for packs is used only if the addresses of that call are aligned."""
    walked = [layouts[k] for k in formula.walked]
    strides = [each.broadcast_strides(frame.shape) for each in walked]
    dims = collapse((frame.shape[dim], *(each[dim] for each in strides)) for dim in frame.order)
    *outer, (size, *steps) = dims or [(1, *[0] * len(walked))]
    index = index_type(frame.numel, *(each.span for each in walked))
    repeating = sum(1 << k for k, step in zip(formula.walked, steps) if not step)

    @cache
    def with_packs_of(length: int) -> Run:
        count = frame.numel // length
        tile = THREADS * fused_unroll(len(walked), length)
        places = walk([*outer, (size // length, *(step * length for step in steps))], len(walked), index)
        kernel = "fused.loop", formula.register(), length, index
        return bind(kernel, ceil_div(count, tile), count, places, repeating, *flags)

    length = _longest_pack(dims, walked) if frame.numel >= LARGE and index == "int32" else 1
    if length == 1:
        return with_packs_of(1)
    dense = [k for k, step in zip(formula.walked, steps) if step]

    def run(*words: int) -> None:
        alignment = 0
        for k in dense:
            alignment |= words[k]
        with_packs_of(1 if alignment % WIDE else length)(*words)

    return run


def fused(
    formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int, fault: int = 0
) -> Run:
    """run(*operands) over the shape of `frame`, in its order. An operand given as a dtype is passed as a number."""
    layouts: dict[int, Layout] = {}
    numbers: dict[int, dtype] = {}
    sums: dict[int, Run] = {}
    for k, each in enumerate(operands):
        if isinstance(each, dtype):
            numbers[k] = each
        elif isinstance(each, Total):
            element = BY_NAME[formula.operands[k]]
            layouts[k] = frame.dense(element)
            summed = tuple(dim for dim, size in enumerate(each.layout.shape) if size != frame.shape[dim])
            sums[k] = reduce("sum" if each.divisor == 1 else "mean", each.layout.dense(element), layouts[k], summed)
        else:
            layouts[k] = each
    launch = _launcher(formula, frame, layouts, sum(1 << k for k in numbers), fault)
    if not numbers and not sums:
        return launch

    def run(*values: Any) -> None:
        words = list(values)
        terms = {k: memory.allocate(layouts[k].nbytes) for k in sums}
        for k, element in numbers.items():
            words[k] = bits(values[k], element)
        for k, scratch in terms.items():
            words[k] = scratch.address
        launch(*words)
        for k, add_up in sums.items():
            add_up(values[k], words[k])

    return run


def guarded(formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run:
    """`fused`, which does nothing while a bad index waits to be raised."""
    launch = fused(formula, frame, operands, cost, faults.record().address)

    def run(*values: Any) -> None:
        faults.rely_on_record()
        launch(*values)

    return run
