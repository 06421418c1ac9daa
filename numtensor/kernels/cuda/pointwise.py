"""Plans for pointwise ops. One kernel serves all small layouts, and a large op gets a quicker one from `fused`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.runtime.program import ceil_div
from numtensor.kernels.cuda.fused import fused
from numtensor.kernels.cuda.runtime.abi import LARGE, TILE
from numtensor.kernels.cuda.runtime.program import bind, bits, nothing, walk
from numtensor.kernels.planning.fusion import Formula


def as_formula(name: str, out: Layout, operands: Sequence[Layout | dtype]) -> Formula:
    """One function as a fused kernel, whose first operand is the result."""
    numbered = dict(enumerate(operands, 1))
    types = [each if isinstance(each, dtype) else each.dtype for each in (out, *operands)]
    numbers = tuple(k for k, each in numbered.items() if isinstance(each, dtype))
    tensors = tuple(k for k in numbered if k not in numbers)
    statement = name, out.dtype.name, tuple(f"x{k}" for k in numbered)
    return Formula(tuple(each.name for each in types), numbers, tensors, (statement,), ((0, "t0"),))


def pointwise(name: str, out: Layout, operands: Sequence[Layout | dtype], cost: int = 1) -> Run:
    """run(out, *operands) applies `kernels.functions.scalar_function(name)`.

    An operand given as a dtype is passed as a number. `out` may be one of the operands.
    """
    if not out.numel:
        return nothing
    if out.numel >= LARGE:
        return fused(as_formula(name, out, operands), out, [out, *operands], cost)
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
