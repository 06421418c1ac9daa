"""Plans for fused kernels. The terms of a sum go to scratch memory, and the usual reduction adds them up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.dtypes import BY_NAME, dtype
from numtensor.kernels.cpu.program import ceil_div
from numtensor.kernels.cuda import faults, memory
from numtensor.kernels.cuda.abi import THREADS, fused_unroll
from numtensor.kernels.cuda.program import Run, bind, bits, walk
from numtensor.kernels.cuda.reduce import reduce
from numtensor.kernels.fusion import Formula, Total
from numtensor.layout import Layout


def guarded(formula: Formula, frame: Layout, operands: Sequence[Layout | Total | dtype], cost: int) -> Run:
    """`fused`, which does nothing while a bad index waits to be raised."""
    return fused(formula, frame, operands, cost, faults.record().address)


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
    strides = [layouts[k].broadcast_strides(frame.shape) for k in formula.walked]
    dims = [(frame.shape[dim], *(each[dim] for each in strides)) for dim in frame.order]
    launch = bind(
        ("fused.loop", formula.register()), ceil_div(frame.numel, THREADS * fused_unroll(len(strides))), frame.numel,
        walk(dims, len(strides)), sum(1 << k for k in numbers), fault,
    )  # fmt: skip

    def run(*values: Any) -> None:
        words, terms = list(values), {k: memory.allocate(layouts[k].nbytes) for k in sums}
        for k, element in numbers.items():
            words[k] = bits(values[k], element)
        for k, scratch in terms.items():
            words[k] = scratch.address
        launch(*words)
        for k, add_up in sums.items():
            add_up(values[k], words[k])

    return run
