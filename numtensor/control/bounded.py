"""The constructs whose most steps are known in advance: a branch, and `scan`. The backward pass of each is its like."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from numtensor.autograd.custom import Tensors
from numtensor.base.layout import Layout
from numtensor.compilation.assembling import Assembler, Slot
from numtensor.control.backward import BackwardStep
from numtensor.control.eager import run_scan, run_when
from numtensor.control.emitting import LoopStep, Rows, block_of
from numtensor.control.levels import Gradients
from numtensor.control.loops import Loop
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.fusion import LateAddress
from numtensor.kernels.planning.routines import JumpIfEqual, JumpUnless, Label
from numtensor.primitives.copies import clone, full
from numtensor.primitives.views import zeros
from numtensor.transforms.steps import TracedTensor


class When(Loop):
    """One step if the first carry holds, and otherwise none. `cond` is two of these."""

    is_conditional = True
    repeats = False

    def __repr__(self) -> str:
        return f"when{self.body}"

    def in_python(self, operands: Sequence[Tensor]) -> list[Tensor]:
        return run_when(lambda: self.body(*operands), operands[: self.carries])

    def pulled_back(
        self, operands: Sequence[Tensor], history: Tensors, seeds: Gradients, wanted: Collection[int]
    ) -> Tensors:
        step = BackwardStep(self, seeds, wanted, repeats=False)
        condition = TracedTensor("taken", operands[0]._layout)
        body = replace(step.body, inputs=[condition, *step.body.inputs], outputs=[condition, *step.body.outputs])
        carries = [operands[0], *step.carries()]
        backward = When(self.op, body, len(carries), may_raise=False, is_masked=self.is_masked)
        return step.gradients(backward([*carries, *operands, *step.captured])[1:])

    def emit(self, assembler: Assembler, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        skipped, done = Label(), Label()
        assembler.add(JumpUnless(operands[0].address, skipped))
        block_of(assembler, self.body, operands, results).emit()
        assembler.jump(done)
        assembler.add(skipped)
        assembler.copy(results, operands)
        assembler.add(done)


@dataclass(eq=False, repr=False)
class Scan(Loop):
    length: int = 0
    reverse: bool = False

    def __repr__(self) -> str:
        return f"scan[{self.length}{', reverse' * self.reverse}]{self.body}"

    @property
    def layouts(self) -> list[Layout]:
        rows = [name.layout for name in self.body.outputs[self.carries :]]
        return [*super().layouts, *(row.resized((self.length, *row.shape)) for row in rows)]

    def in_python(self, operands: Sequence[Tensor]) -> list[Tensor]:
        carries = operands[: self.carries]
        if not self.length:
            return [*map(clone, carries), *(full(layout, 0) for layout in self.layouts[self.carries :])]
        sequences = operands[self.carries : self.first_constant]
        constants = operands[self.first_constant :]
        return run_scan(lambda *given: self.body(*given, *constants), carries, sequences, self.length, self.reverse)

    def _keeping(self, places: Collection[int]) -> Scan:
        """One whose steps also give these of the carries that they got."""
        kept = self.history_places()
        missing = [self.body.inputs[place] for place in range(self.carries) if place in places and place not in kept]
        return replace(self, body=replace(self.body, outputs=self.body.outputs + missing)) if missing else self

    def with_history(self) -> Scan:
        return self._keeping(self.body.inputs_behind_saved_values())

    def history_places(self) -> dict[int, int]:
        outputs = {name: place for place, name in enumerate(self.body.outputs) if place >= self.carries}
        return {place: outputs[name] for place, name in enumerate(self.body.inputs[: self.carries]) if name in outputs}

    def pulled_back(
        self, operands: Sequence[Tensor], history: Tensors, seeds: Gradients, wanted: Collection[int]
    ) -> Tensors:
        step = BackwardStep(self, seeds, wanted)
        if not step.result_places():
            return {}
        carries = step.carries()
        first = len(carries) + len(step.sequences())
        read = {place - first for place in step.body.inputs_read() if first <= place < first + self.carries}
        if not read <= history.keys():
            forward = self._keeping(read)
            results = forward(operands)
            history = {carry: results[place] for carry, place in forward.history_places().items()}
        earlier = [
            history[place] if place in read else zeros(layout.resized((self.length, *layout.shape)))
            for place, layout in enumerate(self.layouts[: self.carries])
        ]
        sequences = [*step.sequences(), *earlier, *operands[self.carries : self.first_constant]]
        backward = Scan(
            self.op, step.body, len(carries), False, len(sequences), length=self.length, reverse=not self.reverse
        )
        return step.gradients(backward([*carries, *sequences, *operands[self.first_constant :], *step.captured]))

    def emit(self, assembler: Assembler, operands: Sequence[Slot], results: Sequence[Slot]) -> None:
        if not self.length:
            return assembler.copy(results[: self.carries], operands)
        rows = Rows(assembler, operands[self.carries : self.first_constant], self.reverse)
        outputs = Rows(assembler, results[self.carries :], self.reverse)
        steps_left = assembler.register_with(LateAddress(0, self.length))
        constants = operands[self.first_constant :]
        step = LoopStep(assembler, self.body, operands[: self.carries], rows.slots, constants, outputs.slots)

        top, done = Label(), Label()
        assembler.add(top, JumpIfEqual(steps_left, 0, done))
        step.emit()
        rows.advance()
        outputs.advance()
        assembler.advance(steps_left, -1)
        assembler.jump(top)
        assembler.add(done)
        assembler.copy(results[: self.carries], step.carries)
