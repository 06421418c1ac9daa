"""An *ending* is a fused kernel that a product applies to each finished block of its result, while that is in cache.

A planner that takes one copies `Ending.words` into the plan of its last kernel. That kernel calls
`native.endings.finish` exactly once for each element of the result, when it has its final value and nothing will read
it again. The ending may overwrite it. Blocks may be any rectangles, since an ending computes each element apart.

The program is then called as run(out, a, b, scratch, *operands of the ending). So a planner finds its scratch memory at
the usual place, but gets it from its caller.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numtensor.base.dtypes import BY_NAME, dtype
from numtensor.base.layout import Layout
from numtensor.kernels.backend import Run
from numtensor.kernels.cpu.fused import body_for, walked_dims
from numtensor.kernels.cpu.runtime import abi, cache
from numtensor.kernels.cpu.runtime.program import Stage, program
from numtensor.kernels.planning.fusion import Formula

FIRST_OPERAND = 4  # its place among the addresses
SHORTEST_ROW = 256  # each row costs a call


class Ended(NamedTuple):
    run: Run
    scratch: int  # bytes


class Ending(NamedTuple):
    words: list[int]
    scalars: dict[int, dtype]

    def program(self, stages: Sequence[Stage], scratch: int) -> Ended:
        return Ended(program(stages, self.scalars), scratch)


def ending(formula: Formula, result: Layout, operands: Sequence[Layout | dtype], cost: int) -> Ending | None:
    """`result` is the product's, as the formula sees it: dense, and of the shape that the operands broadcast to.

    None if the operands cannot be walked along with it in long rows.
    """
    dims = walked_dims(result, [None if isinstance(x, dtype) else x for x in operands])
    (_, *outer_steps), (rows, *row_steps), (columns, *steps) = dims[-3:]
    if len(dims) > 3 or columns < SHORTEST_ROW or FIRST_OPERAND + len(operands) > abi.MAX_SCALARS:
        return None
    if max(steps) > 1 or not all(steps[k] for k, _ in formula.stores):
        return None
    body = body_for(formula.with_uniform(k for k, step in enumerate(steps) if not step), cost)
    words = [cache.address("endings.apply", FIRST_OPERAND), body, len(operands), result.dtype.itemsize, columns, rows]
    for name, *own_steps in zip(formula.operands, steps, row_steps, outer_steps):
        words += [step * BY_NAME[name].itemsize for step in own_steps]
    return Ending(words, {k: x for k, x in enumerate(operands, FIRST_OPERAND) if isinstance(x, dtype)})
