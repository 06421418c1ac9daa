"""From a finished trace to a variant: its backward pass is traced, and both are lowered, simplified and fused."""

from __future__ import annotations

import functools
import math
from typing import Any

from numtensor.base.layout import Layout
from numtensor.compilation.backward import BackwardTrace, Derivatives, trace_backward
from numtensor.compilation.executable import Executable, ResultPlace
from numtensor.compilation.folding import compute, fold_constants
from numtensor.compilation.in_place import with_writes_in_place
from numtensor.compilation.input_aliasing import InputAliasing
from numtensor.compilation.outputs import Outputs
from numtensor.compilation.program import Lowering, Ref, TraceBuffer
from numtensor.compilation.reads.links import History
from numtensor.compilation.simplify import Simplifier, without_dead_ops
from numtensor.compilation.tracing import CallTracer, Untraceable
from numtensor.compilation.variant import Variant
from numtensor.core.sharing import Parts
from numtensor.transforms.steps import Step

ALWAYS_WATCHED_BYTES = 4 << 20  # of an input. A larger one may be a data set, of which the call reads a few rows.


def build_variant(tracer: CallTracer, results: Any, fuses_sums: bool) -> Variant:
    """Raises Untraceable, or has the tracer refuse, if no replay could do what the call did."""
    outputs = Outputs(tracer, results)
    steps = list(tracer.steps)
    backward = trace_backward(tracer, outputs)
    tracer.check()

    program = _CallProgram(tracer, steps, outputs, backward)
    program.check(outputs)
    program.simplify()
    device = program.device()
    if tracer.grads.ran_backward and any(each.history is History.HOOKED for each in tracer.inputs.values()):
        raise Untraceable("a tensor from outside has a hook or retain_grad")

    at_hand = [*program.inputs, *program.made]
    handed = {}
    for name, ref in program.handed.items():
        is_view = tracer.tensors[name]._base is not None or name in outputs.leaf_views
        handed[name] = ResultPlace.of(ref, at_hand, is_view)
    derivatives = None
    if outputs.differentiable:
        derivatives = _derivatives(program, steps, outputs, backward, fuses_sums)
    return Variant(
        steps=steps,
        inputs=program.input_names,
        setting_layouts=[name.layout for name in tracer.settings.inputs],
        written=program.written,
        alias_groups=program.alias_groups,
        aliasing=InputAliasing(tracer, outputs, program.written, program.inputs),
        draws=list(tracer.draws.by_step.values()),
        advances=tracer.draws.advances(),
        draws_in_turn=tracer.draws.are_in_turn,
        forward=Executable(program.forward, program.inputs, program.made, device, fuses_sums),
        may_catch=tracer.errors.may_be_caught,
        undone=[place for place, each in enumerate(tracer.inputs.values()) if tracer.errors.must_undo(each.storage)],
        outcomes=tracer.errors.outcomes,
        outputs=outputs,
        handed=handed,
        derivatives=derivatives,
        backward_runs_users_code=backward.runs_users_code,
    )


class _CallProgram:
    """The ops of a call and of its backward pass. They are simplified together, since the latter reads the former's."""

    made: list[TraceBuffer]  # once simplified: what the forward ops hand out, or leave for the backward ones
    read_by_backward: set[TraceBuffer]

    def __init__(self, tracer: CallTracer, steps: list[Step], outputs: Outputs, backward: BackwardTrace) -> None:
        lowering = Lowering(list(tracer.draws.by_step))
        self.input_names = [*tracer.inputs, *tracer.settings.inputs]
        self.inputs = [lowering.new(name, is_input=True).buffer for name in self.input_names]
        first_with_storage: dict[int, TraceBuffer] = {}
        for on_entry, buffer in zip(tracer.inputs.values(), self.inputs):
            buffer.alias_group = first_with_storage.setdefault(id(on_entry.storage), buffer)
        self.constants = tracer.constants()
        for name, value in self.constants.items():
            constant = lowering.new(name).buffer
            constant.is_constant = True
            constant.value = value
        self.seeds = [lowering.new(name, is_input=True).buffer for name in backward.seeds]

        self.forward = lowering.lower(steps)
        self.handed = {name: lowering.refs[name] for name in (*outputs.leaving, *outputs.new_data)}
        self.backward = lowering.lower(backward.steps)
        self.gradients = {place: lowering.refs[name] for place, name in backward.gradients.items()}
        self.masks = {place: lowering.refs[name] for place, name in backward.masks.items()}
        self.flags = {place: lowering.refs[name] for place, name in backward.flags.items()}
        self._constant_buffers = [lowering.refs[name].buffer for name in self.constants]

        for ref in (*self.handed.values(), *self.backward_results()):
            ref.buffer.escapes = True
        for ref in self.backward_reads():
            ref.buffer.is_saved = True
        self.written = [place for place, buffer in enumerate(self.inputs) if buffer.alias_group.is_written]
        self.alias_groups = [self.inputs.index(buffer.alias_group) for buffer in self.inputs]

    def backward_results(self) -> list[Ref]:
        return [*self.gradients.values(), *self.masks.values(), *self.flags.values()]

    def backward_reads(self) -> list[Ref]:
        return [ref for op in self.backward for ref in op.reads]

    def check(self, outputs: Outputs) -> None:
        if any(buffer.escapes or buffer.is_written for buffer in self._constant_buffers):
            raise Untraceable("it returns or writes to memory that it took from NumPy; copy it with numtensor.tensor")
        if not outputs.differentiable:
            return
        returns_view_of_input = any(self.handed[name].buffer.is_input for name in outputs.differentiable)
        writes_to_aliases = any(self.alias_groups.count(self.alias_groups[place]) > 1 for place in self.written)
        writes_to_source = any(place in self.gradients for place in self.written)
        if returns_view_of_input or writes_to_aliases or writes_to_source:
            raise Untraceable("a result with a history is a view of an input, or depends on an input that it changes")

    def simplify(self) -> None:
        simplifier = Simplifier(compute)
        forward = with_writes_in_place(self.forward, {ref.buffer for ref in self.backward_reads()})
        backward = with_writes_in_place(self.backward, ())
        forward, backward = simplifier.simplified(forward), simplifier.simplified(backward)
        self.handed = {name: simplifier.final(ref) for name, ref in self.handed.items()}
        self.gradients = {place: simplifier.final(ref) for place, ref in self.gradients.items()}
        self.masks = {place: simplifier.final(ref) for place, ref in self.masks.items()}
        self.flags = {place: simplifier.final(ref) for place, ref in self.flags.items()}

        handed = [ref.buffer for ref in self.handed.values()]
        needed = {ref.buffer for ref in self.backward_results()}
        fold_constants(without_dead_ops(forward + backward, needed | set(handed)))
        forward = [op for op in forward if not op.out.buffer.is_constant]
        backward = [op for op in backward if not op.out.buffer.is_constant]

        self.backward = without_dead_ops(backward, needed)  # which adds to `needed` what these ops read
        self.read_by_backward = needed
        made = [buffer for buffer in handed if not buffer.is_input]
        made += [op.out.buffer for op in forward if op.out.buffer in needed]
        self.made = list(dict.fromkeys(made))
        self.forward = without_dead_ops(forward, set(made))

    def device(self) -> str:
        devices = {ref.layout.device for op in (*self.forward, *self.backward) for ref in (op.out, *op.reads)}
        if len(devices) > 1:
            raise Untraceable("it moves tensors between devices, maybe a 0-d one from the CPU; move them outside")
        return devices.pop() if devices else "cpu"


def _derivatives(
    program: _CallProgram, steps: list[Step], outputs: Outputs, backward: BackwardTrace, fuses_sums: bool
) -> Derivatives:
    first_made = len(program.inputs) + len(outputs.differentiable)
    first_earlier = first_made + len(program.made)
    places = dict(enumerate(program.inputs)) | dict(enumerate(program.made, first_made))
    saved = {place: buffer for place, buffer in places.items() if buffer in program.read_by_backward}
    operands = [*saved.values(), *program.seeds]
    results = list(dict.fromkeys(ref.buffer for ref in program.backward_results()))
    flags: dict[ResultPlace, list[int]] = {}
    for place, ref in program.flags.items():
        flags.setdefault(ResultPlace.of(ref, results), []).append(place)
    return Derivatives(
        steps=steps,
        inputs=program.input_names,
        constants=program.constants,
        results=outputs.differentiable,
        earlier={written: place for place, written in enumerate(program.written, first_earlier)},
        watched_parts=_watched_parts(program),
        saved=list(saved),
        saved_parts=_parts_read(program.inputs, [*program.backward_reads(), *program.backward_results()]),
        seeds=backward.seeds,
        gradients={place: ResultPlace.of(ref, results) for place, ref in program.gradients.items()},
        masks={place: ResultPlace.of(ref, results) for place, ref in program.masks.items()},
        flags=flags,
        build_kernels=functools.partial(Executable, program.backward, operands, results, program.device(), fuses_sums),
    )


def _watched_parts(program: _CallProgram) -> dict[int, Parts]:
    """Ops that take indices are left out, since checking all that they might read could cost far more than they do."""
    reads = [ref for op in program.forward if not op.may_raise for ref in op.reads]
    read = {ref.buffer for ref in reads}
    parts = _parts_read(program.inputs, reads)
    return {
        place: parts.get(place, [])
        for place, buffer in enumerate(program.inputs)
        if buffer.layout.nbytes > ALWAYS_WATCHED_BYTES and (place in parts or buffer not in read)
    }


def _parts_read(inputs: list[TraceBuffer], reads: list[Ref]) -> dict[int, Parts]:
    """By place, what is read of the inputs that are not read whole."""
    found: dict[TraceBuffer, list[tuple[int, Layout]]] = {}
    for ref in dict.fromkeys(reads):
        found.setdefault(ref.buffer, []).append((ref.offset, ref.layout))
    return {
        place: parts
        for place, buffer in enumerate(inputs)
        if (parts := found.get(buffer)) and not any(_is_all_of(buffer.layout, layout) for _, layout in parts)
    }


def _is_all_of(whole: Layout, part: Layout) -> bool:
    distinct = math.prod(size for size, stride in zip(part.shape, part.strides) if stride)
    return part is whole or (distinct >= whole.numel and part.span >= whole.span)
