"""Makes a routine of a construct: each body is simplified and fused like a whole call, and joined by jumps.

Nested constructs are written into the same routine, so no Python runs between their steps either.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.compilation.arena import arena_offsets
from numtensor.compilation.carrying import carry_in_place, plainer_if_whole, scatter_onto_totals
from numtensor.compilation.constructs import MOST_ALIGNMENT, Construct, Packed
from numtensor.compilation.executable import kernel_of
from numtensor.compilation.folding import compute, fold_constants
from numtensor.compilation.fusion import FusionGroup, grouped
from numtensor.compilation.program import LoweredOp, Lowering, Ref, Scalar, TraceBuffer
from numtensor.compilation.simplify import Simplifier, without_dead_ops
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.kernels.planning.fusion import LateAddress
from numtensor.kernels.planning.routines import Assign, Call, Instruction, JumpIfEqual, Label
from numtensor.transforms.steps import Step, TracedTensor

ARENA = 1  # the register of the memory that lasts for one run


class Slot(NamedTuple):
    """Where a tensor lies while a routine runs."""

    layout: Layout
    address: LateAddress


def _packed_in(op: LoweredOp) -> Packed | None:
    return op.plan.primitive if op.plan is not None and isinstance(op.plan.primitive, Packed) else None


def _must_wait_its_turn(op: LoweredOp) -> bool:
    """Whether it could raise or never end, and so must not run for a body that is never reached."""
    return op.may_raise or _packed_in(op) is not None


def _keep_from_folding(ops: list[LoweredOp], inputs: Collection[TraceBuffer]) -> None:
    varying = set(inputs)
    for op in ops:
        if any(ref.buffer in varying for ref in op.reads):
            varying.add(op.out.buffer)
        elif _must_wait_its_turn(op):
            op.out.buffer.is_written = True
            varying.add(op.out.buffer)


class Block:
    """A body's ops, and the slots of its inputs and outputs.

    The outputs from `first_unaligned` on are rows, which only a pointwise kernel may write.
    """

    def __init__(
        self, assembler: Assembler, steps: list[Step], inputs: dict[TracedTensor, Slot],
        outputs: Sequence[tuple[TracedTensor, Slot]], first_unaligned: int,
    ) -> None:  # fmt: skip
        self._assembler = assembler
        lowering = Lowering([])
        self._places = {lowering.new(name, is_input=True).buffer: slot.address for name, slot in inputs.items()}
        self._inputs = list(self._places)
        ops = list(map(plainer_if_whole, lowering.lower(steps)))
        results = []
        for number, (name, slot) in enumerate(outputs):
            buffer = TraceBuffer(f"y{number}", slot.layout)
            buffer.escapes = True
            buffer.is_written = number >= first_unaligned  # so no other op takes the copy's place
            results.append(Ref(buffer, slot.layout))
            ops.append(LoweredOp("cast", results[-1], [lowering.refs[name]]))
        _keep_from_folding(ops, self._places)

        simplifier = Simplifier(compute)
        ops = simplifier.simplified(ops)
        self._outputs = [simplifier.final(ref).buffer for ref in results]
        self._places |= {buffer: slot.address for buffer, (_, slot) in zip(self._outputs, outputs)}
        scatter_onto_totals(ops)
        ops = without_dead_ops(ops, set(self._outputs))
        fold_constants(ops)
        self._ops = [op for op in ops if not op.out.buffer.is_constant]

    def carry_in_place(self, place: int) -> bool:
        """Whether the output at this place can be, and now is, left in the slot of the input at this place."""
        return carry_in_place(self._ops, self._inputs[place], self._outputs[place])

    def emit_invariant_ops(self, first_invariant: int) -> None:
        """Ahead of a loop, what depends only on the inputs from this place on. `emit` then leaves that out."""
        invariant = set(self._inputs[first_invariant:])
        once = []
        for op in self._ops:
            out = op.out.buffer
            if out.escapes or out.is_input or _must_wait_its_turn(op):
                continue
            if all(ref.buffer in invariant or ref.buffer.is_constant for ref in op.reads):
                invariant.add(out)
                once.append(op)
        self._ops = [op for op in self._ops if op.out.buffer not in invariant]
        read = {ref.buffer for op in self._ops for ref in op.reads}
        lasting = [op.out.buffer for op in once if op.out.buffer in read]
        self._places |= {buffer: self._assembler.reserved(buffer.layout.nbytes) for buffer in lasting}
        self._emit(once, set(lasting))

    def emit(self) -> None:
        self._emit(self._ops, set(self._outputs))

    def _emit(self, ops: list[LoweredOp], needed: set[TraceBuffer]) -> None:
        assembler = self._assembler
        groups = grouped(ops, needed, fuses_sums=True)
        calls = [self._call(group) for group in groups]
        uses = [[arg.buffer for arg in args if type(arg) is Ref] for _, args in calls]
        for buffer in (buffer for buffers in uses for buffer in buffers):
            if buffer.is_constant and buffer.value is not None:
                assembler.constants.append(buffer.value)
                self._places[buffer] = LateAddress(0, buffer.value._address)
        offsets, nbytes = arena_offsets([[each for each in buffers if each not in self._places] for buffers in uses])
        start = assembler.reserved(nbytes).offset
        self._places |= {buffer: LateAddress(ARENA, start + offset) for buffer, offset in offsets.items()}

        for run, args in calls:
            if isinstance(run, Packed):
                block, *operands = args
                layouts = run.construct.layouts
                results = [Ref(block.buffer, layout, offset) for layout, offset in zip(layouts, run.offsets)]
                run.construct.emit(assembler, list(map(self._slot, operands)), list(map(self._slot, results)))
            else:
                nbytes = sum(arg.layout.nbytes for arg in args if type(arg) is Ref)
                assembler.add(Call(run, list(map(self._placed, args)), nbytes))

    def _call(self, group: FusionGroup) -> tuple[Any, list[Any]]:
        op = group.ops[0]
        if packed := _packed_in(op):
            return packed, [op.out, *op.args]
        return kernel_of(self._assembler.backend, group, raises_late=False)

    def _slot(self, ref: Ref) -> Slot:
        base, offset = self._places[ref.buffer]
        return Slot(ref.layout, LateAddress(base, offset + ref.offset))

    def _placed(self, arg: Any) -> Any:
        if type(arg) is Ref:
            return self._slot(arg).address
        return arg.value if type(arg) is Scalar else arg


class Assembler:
    """Collects the instructions of one routine, and hands out its registers and memory."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.backend = BACKENDS[device]
        self.instructions: list[Instruction] = []
        self.register_count = ARENA + 1
        self.arena_bytes = 0
        self.constants: list[Tensor] = []  # whose addresses are in the instructions

    def add(self, *instructions: Instruction) -> None:
        self.instructions += instructions

    def jump(self, target: Label) -> None:
        self.add(JumpIfEqual(0, 0, target))

    def new_register(self) -> int:
        """It is 0 when the routine starts."""
        self.register_count += 1
        return self.register_count - 1

    def register_with(self, value: LateAddress) -> int:
        register = self.new_register()
        self.add(Assign(register, value))
        return register

    def advance(self, register: int, step: int) -> None:
        self.add(Assign(register, LateAddress(register, step)))

    def reserved(self, nbytes: int) -> LateAddress:
        start = self.arena_bytes
        self.arena_bytes += nbytes + -nbytes % MOST_ALIGNMENT
        return LateAddress(ARENA, start)

    def copy(self, targets: Sequence[Slot], sources: Sequence[Slot]) -> None:
        for target, source in zip(targets, sources):
            if target.layout.numel:
                run = self.backend.copy.copy(target.layout, source.layout)
                self.add(Call(run, [target.address, source.address], 2 * target.layout.nbytes))


class ConstructKernel:
    """run(*results, *operands). Each run has an arena of its own, so runs neither overwrite nor wait for each other."""

    def __init__(self, construct: Construct, operands: Sequence[Layout]) -> None:
        assembler = Assembler(operands[0].device)
        slots = [Slot(layout, LateAddress(assembler.new_register(), 0)) for layout in (*construct.layouts, *operands)]
        count = len(construct.layouts)
        with switched(level=None, observers=(), grad_enabled=False):
            construct.emit(assembler, slots[count:], slots[:count])
        self._backend = assembler.backend
        self._routine = assembler.backend.replay.routine(assembler.instructions)
        self._arena_bytes = assembler.arena_bytes
        self._other_registers = [0] * (assembler.register_count - len(slots) - ARENA - 1)
        self._constants = assembler.constants

    def __call__(self, *addresses: int) -> None:
        self._backend.replay.leave_to_host()
        arena = self._backend.memory.allocate(self._arena_bytes)
        self._routine([0, arena.address, *addresses, *self._other_registers])
