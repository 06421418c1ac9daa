"""Plans for pointwise ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.dtypes import dtype
from numtensor.kernels.cpu.program import ceil_div
from numtensor.kernels.cuda.abi import TILE
from numtensor.kernels.cuda.program import Run, bind, bits, nothing, walk
from numtensor.layout import Layout


def pointwise(name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run:
    """run(out, *operands) applies `kernels.functions.scalar_function(name)`.

    An operand given as a dtype is passed as a number. `out` may be one of the operands.
    """
    if not out.numel:
        return nothing
    numbers = [(k, each) for k, each in enumerate(operands) if isinstance(each, dtype)]
    types = [each if isinstance(each, dtype) else each.dtype for each in (out, *operands)]
    strides = [
        (0,) * out.ndim if isinstance(each, dtype) else each.broadcast_strides(out.shape) for each in (out, *operands)
    ]
    dims = [(out.shape[dim], *(each[dim] for each in strides)) for dim in out.order]
    kernel = ("pointwise.loop", name, *(each.name for each in types))
    launch = bind(kernel, ceil_div(out.numel, TILE), out.numel, walk(dims, len(types)), sum(1 << k for k, _ in numbers))
    if not numbers:
        return launch

    def run(target: int, *values: Any) -> None:
        words = list(values)
        for k, element in numbers:
            words[k] = bits(words[k], element)
        launch(target, *words)

    return run
