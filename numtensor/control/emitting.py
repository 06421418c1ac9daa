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
    assembler: Assembler, body: Body, inputs: Sequence[Slot], outputs: Sequence[Slot], rows: Sequence[Slot] = ()
) -> Block:
    """The body is staged again for the strides of the inputs, which decide where a view needs a copy."""
    exact, _ = stage("compile", body, *[slot.layout for slot in inputs])
    slots = dict(zip(exact.inputs, inputs, strict=True))
    return Block(assembler, exact.steps, slots, list(zip(exact.outputs, [*outputs, *rows], strict=True)), len(outputs))


class LoopStep:
    """One step of a loop, with its carries. Making it emits all that comes before the loop.

    Each carry has two blocks of memory. A step reads one and writes the other, and then they change places. One that
    the step changes in place stays where it is.
    """

    def __init__(
        self, assembler: Assembler, body: Body, first_carries: Sequence[Slot], rows: Sequence[Slot],
        constants: Sequence[Slot], outputs: Sequence[Slot] = (),
    ) -> None:  # fmt: skip
        self._assembler = assembler
        layouts = [slot.layout.resized(slot.layout.shape) for slot in first_carries]
        self.carries = [Slot(layout, LateAddress(assembler.new_register(), 0)) for layout in layouts]
        following = [Slot(layout, LateAddress(assembler.new_register(), 0)) for layout in layouts]
        self._block = block_of(assembler, body, [*self.carries, *rows, *constants], following, outputs)
        self._swapped = []
        for place, (old, new) in enumerate(zip(self.carries, following)):
            assembler.add(Assign(old.address.base, assembler.reserved(old.layout.nbytes)))
            if not self._block.carry_in_place(place):
                assembler.add(Assign(new.address.base, assembler.reserved(new.layout.nbytes)))
                self._swapped.append((old.address, new.address))
        assembler.copy(self.carries, first_carries)
        self._block.emit_invariant_ops(len(layouts) + len(rows))

    def emit(self) -> None:
        self._block.emit()
        for old, new in self._swapped:
            spare = self._assembler.register_with(old)
            self._assembler.add(Assign(old.base, new), Assign(new.base, LateAddress(spare, 0)))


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
    """Tensors from all steps so far, in memory that doubles when it is full. `top` is what was popped last."""

    def __init__(self, assembler: Assembler, layouts: Sequence[Layout]) -> None:
        self._assembler = assembler
        offsets, self._entry_bytes = side_by_side(layouts)
        # All start as 0, so the first push allocates. A nested loop finds the memory of its last run.
        self._bottom, self._free, self._end = (assembler.new_register() for _ in range(3))
        self.top = [Slot(layout, LateAddress(self._free, offset)) for layout, offset in zip(layouts, offsets)]

    def push(self, sources: Sequence[Slot]) -> None:
        assembler = self._assembler
        is_full, has_room = Label(), Label()
        assembler.add(JumpIfEqual(self._free, self._end, is_full))
        assembler.jump(has_room)
        assembler.add(is_full, InPython(self._grow), has_room)
        assembler.copy(self.top, sources)
        assembler.advance(self._free, self._entry_bytes)

    def pop_or_jump(self, if_empty: Label) -> None:
        self._assembler.add(JumpIfEqual(self._free, self._bottom, if_empty))
        self._assembler.advance(self._free, -self._entry_bytes)

    def _grow(self, registers: Registers, memory: Memory) -> None:
        used = registers[self._free] - registers[self._bottom]
        nbytes = 2 * used or max(FIRST_STACK_BYTES // self._entry_bytes, 1) * self._entry_bytes
        storage = self._assembler.backend.memory.allocate(nbytes)
        if used:
            words = contiguous((used // 8,), dtypes.int64, self._assembler.device)
            self._assembler.backend.copy.copy(words, words)(storage.address, registers[self._bottom])
        memory[self._bottom] = storage
        registers[self._bottom] = storage.address
        registers[self._free] = storage.address + used
        registers[self._end] = storage.address + nbytes
