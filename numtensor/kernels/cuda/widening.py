"""Products of 16-bit floats for the kernels that read only float32."""

from __future__ import annotations

from collections.abc import Callable

from numtensor.base.layout import Layout, ordered
from numtensor.kernels.backend import Run
from numtensor.kernels.cuda.pointwise import pointwise
from numtensor.kernels.cuda.runtime import memory


def in_float32(planner: Callable[[Layout, Layout, Layout], Run], out: Layout, a: Layout, b: Layout) -> Run:
    """run(out, a, b): what `planner` makes of float32 copies, which last only as long as the call."""
    wide_out, wide_a, wide_b = (ordered(x.shape, x.order, x.dtype.compute, x.device) for x in (out, a, b))
    widen_a = pointwise("cast", wide_a, [a])
    widen_b = pointwise("cast", wide_b, [b])
    multiply = planner(wide_out, wide_a, wide_b)
    narrow = pointwise("cast", out, [wide_out]) if out.dtype.is_half else None

    def run(target: int, first: int, second: int) -> None:
        left, right = (memory.allocate(x.nbytes) for x in (wide_a, wide_b))
        widen_a(left.address, first)
        widen_b(right.address, second)
        if narrow is None:
            multiply(target, left.address, right.address)
            return
        sums = memory.allocate(wide_out.nbytes)
        multiply(sums.address, left.address, right.address)
        narrow(target, sums.address)

    return run
