"""Dense linear algebra. The work is in `matrices`, which most programs never need to load."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.formats import COMPLEX, FLOATS, require_kernel


def linalg(name: str, out: Layout, operands: Sequence[Layout], options: tuple[Any, ...]) -> Run:
    from numtensor.kernels.cpu.matrices import plans

    if name != "row_order":  # which takes integers
        require_kernel(operands[0].dtype, (*FLOATS, *COMPLEX))
    return plans.plan(name, out, operands, options)
