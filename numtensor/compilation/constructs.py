"""What the compiler knows of control flow. The package `control` has the branches and loops themselves.

A *construct* is a branch or a loop whose body has been traced. It is a pure function of its operands, among which is
all that the body reads. A trace holds it as the single step `control_flow(construct, *operands)`. In a program it is
one op, whose kernel is a routine.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numtensor.base import dtypes
from numtensor.base.layout import Layout, contiguous
from numtensor.core.observers import effect
from numtensor.core.primitive import Primitive, Values
from numtensor.core.tensor import Tensor
from numtensor.kernels.backend import Backend, Run

if TYPE_CHECKING:
    from numtensor.compilation.assembling import Assembler, Slot

MOST_ALIGNMENT = 256


class Construct:
    may_raise: bool  # as for a primitive

    @property
    def layouts(self) -> list[Layout]:
        """Of the results, which are contiguous."""
        raise NotImplementedError

    def has_users_rules(self) -> bool:
        """Whether a derivative of it runs the code of a Function."""
        raise NotImplementedError

    def perform(self, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The results, with their derivatives, at the running level."""
        raise NotImplementedError

    def kernel(self, operands: Sequence[Layout]) -> Run:
        """run(*results, *operands)"""
        raise NotImplementedError

    def emit(self, assembler: Assembler, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        """Append the instructions that compute the results."""
        raise NotImplementedError


@effect
def control_flow(construct: Construct, *operands: Tensor) -> tuple[Tensor, ...]:
    """It changes no state. It is an effect since it has several results, and is to be reported as one step."""
    return construct.perform(operands)


def side_by_side(layouts: Sequence[Layout]) -> tuple[list[int], int]:
    """An offset for each of some dense tensors in one block, and its size. Blocks in a row stay aligned too."""
    offsets = []
    end = 0
    widest = 16
    for layout in layouts:
        alignment = min(max(1 << layout.nbytes.bit_length() >> 1, 16), MOST_ALIGNMENT)
        widest = max(widest, alignment)
        offsets.append(end + -end % alignment)
        end = offsets[-1] + layout.nbytes
    return offsets, end + -end % widest or widest


class Packed(Primitive):
    """A construct as an op with one result: a block of bytes, in which its results lie side by side."""

    differentiable = False

    def __init__(self, construct: Construct) -> None:
        self.name = type(construct).__name__.lower()
        self.plans = {}  # there is one for each construct, so it stays out of PRIMITIVES
        self.construct = construct
        self.may_raise = construct.may_raise
        self.offsets, self._nbytes = side_by_side(construct.layouts)

    def takes_halves(self, params: Any) -> bool:
        return True

    def layout(self, operands: Values, params: None) -> Layout:
        # With a byte to spare, no result that the caller gets can be taken for the whole block.
        return contiguous((self._nbytes + 1,), dtypes.uint8, operands[0].device)

    def kernel(self, backend: Backend, out: Layout, operands: Values, params: None) -> Run:
        run = self.construct.kernel(operands)
        offsets = self.offsets
        return lambda block, *addresses: run(*[block + offset for offset in offsets], *addresses)
