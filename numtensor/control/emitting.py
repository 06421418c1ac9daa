"""The parts from which the routines of loops are put together."""

from __future__ import annotations

from collections.abc import Sequence

from numtensor.base import dtypes
from numtensor.base.layout import Layout, contiguous
from numtensor.compilation.assembling import Assembler, Block, Slot
from numtensor.compilation.constructs import side_by_side
from numtensor.control.bodies import Body
from numtensor.control.staging import stage
from numtensor.kernels.planning.fusion import LateAddress
from numtensor.kernels.planning.routines import Assign, InPython, JumpIfEqual, Label, Memory, Registers

FIRST_STACK_BYTES = 1 << 16


def block_of(
    assembler: Assembler, body: Body, varying: Sequence[Slot], invariant: Sequence[Slot], carries: Sequence[Slot],
    rows: Sequence[Slot] = (),
) -> Block:  # fmt: skip
    """The body on the inputs `varying` and `invariant`, with the outputs `carries` and `rows`.

    It is staged again for their strides, which decide where a view needs a copy.
    """
    inputs = [*varying, *invariant]
    exact, _ = stage("compile", body, *[slot.layout for slot in inputs])
    outputs = list(zip(exact.outputs, [*carries, *rows], strict=True))
    return Block(
        assembler, exact.steps, dict(zip(exact.inputs, inputs, strict=True)), outputs, len(varying), len(carries)
    )


def _slots(layouts: Sequence[Layout], register: int, start: int = 0) -> list[Slot]:
    offsets, _ = side_by_side(layouts)
    return [Slot(layout, LateAddress(register, start + offset)) for layout, offset in zip(layouts, offsets)]


class Carries:
    """Two blocks of memory. A step reads one and writes the other, and then they change places."""

    def __init__(self, assembler: Assembler, first: Sequence[Slot]) -> None:
        self._assembler = assembler
        layouts = [slot.layout.resized(slot.layout.shape) for slot in first]
        _, nbytes = side_by_side(layouts)
        self._registers = [assembler.register_with(assembler.reserved(nbytes)) for _ in range(2)]
        self.old, self.new = (_slots(layouts, register) for register in self._registers)
        assembler.copy(self.old, first)

    def swap(self) -> None:
        old, new = self._registers
        spare = self._assembler.register_with(LateAddress(old, 0))
        self._assembler.add(Assign(old, LateAddress(new, 0)), Assign(new, LateAddress(spare, 0)))


class Rows:
    """One row of each of some tensors, from the first or from the last."""

    def __init__(self, assembler: Assembler, tensors: Sequence[Slot], reverse: bool) -> None:
        self._assembler = assembler
        self.slots = []
        self._steps = {}
        for layout, (base, offset) in tensors:
            step = layout.strides[0] * layout.dtype.itemsize
            register = assembler.register_with(LateAddress(base, offset + reverse * (layout.shape[0] - 1) * step))
            self._steps[register] = -step if reverse else step
            self.slots.append(Slot(layout.restrided(layout.shape[1:], layout.strides[1:]), LateAddress(register, 0)))

    def advance(self) -> None:
        for register, step in self._steps.items():
            self._assembler.advance(register, step)


class Stack:
    """The carries of all steps so far, in memory that doubles when full. A step reads `top` and writes `above`."""

    def __init__(self, assembler: Assembler, layouts: Sequence[Layout]) -> None:
        self._assembler = assembler
        _, self._entry_bytes = side_by_side(layouts)
        self._bottom, self._top, self._last = (assembler.new_register() for _ in range(3))
        self.top = _slots(layouts, self._top)
        self.above = _slots(layouts, self._top, self._entry_bytes)

    def make_room(self) -> None:
        """For `above`, or at first for `top`. A nested loop finds the memory of its last run."""
        grow, done = Label(), Label()
        self._assembler.add(JumpIfEqual(self._top, self._last, grow))
        self._assembler.jump(done)
        self._assembler.add(grow, InPython(_Growth(self._assembler, self._entry_bytes, self._bottom)), done)

    def push(self) -> None:
        self._assembler.advance(self._top, self._entry_bytes)

    def pop_or_jump(self, if_at_bottom: Label) -> None:
        self._assembler.add(JumpIfEqual(self._top, self._bottom, if_at_bottom))
        self._assembler.advance(self._top, -self._entry_bytes)


class _Growth:
    """Moves a full stack to a block of twice the size. Its three registers are in a row."""

    def __init__(self, assembler: Assembler, entry_bytes: int, first_register: int) -> None:
        self._backend = assembler.backend
        self._device = assembler.device
        self._entry_bytes = entry_bytes
        self._first_register = first_register

    def __call__(self, registers: Registers, memory: Memory) -> None:
        bottom, top, last = range(self._first_register, self._first_register + 3)
        height = registers[top] - registers[bottom]
        used = height + self._entry_bytes
        nbytes = max(2 * used, FIRST_STACK_BYTES // self._entry_bytes * self._entry_bytes)
        storage = self._backend.memory.allocate(nbytes)
        if bottom in memory:
            words = contiguous((used // 8,), dtypes.int64, self._device)
            self._backend.copy.copy(words, words)(storage.address, registers[bottom])
        memory[bottom] = storage
        registers[bottom] = storage.address
        registers[top] = storage.address + height
        registers[last] = storage.address + nbytes - self._entry_bytes
