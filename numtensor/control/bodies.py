"""A *body* is a traced pure function of tensors: what a branch does, or one step of a loop."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numtensor.autograd.custom import attach
from numtensor.compilation.constructs import Construct, control_flow
from numtensor.core.primitive import Primitive
from numtensor.core.tensor import Tensor
from numtensor.transforms.steps import Step, TracedTensor, replay


def results_of(step: Step) -> tuple[TracedTensor, ...]:
    return step.out if type(step.out) is tuple else (step.out,)


def _may_raise(step: Step) -> bool:
    subject: Any = step.args[0] if step.op is control_flow else step.op
    return step.op is not attach and subject.may_raise


@dataclass(frozen=True, repr=False)
class Body:
    """Its steps are primitives, `control_flow` for a nested construct, and `attach` for the rule of a Function."""

    inputs: list[TracedTensor]
    steps: list[Step]
    outputs: list[TracedTensor]

    def __call__(self, *args: Tensor) -> list[Tensor]:
        """Runs the steps at the running level, which is how a transform gets at them."""
        values = dict(zip(self.inputs, args, strict=True))
        replay(self.steps, values)
        return [values[name] for name in self.outputs]

    def may_raise(self) -> bool:
        return any(map(_may_raise, self.steps))

    def has_users_rules(self) -> bool:
        subjects = [step.args[0] for step in self.steps if step.op in (attach, control_flow)]
        constructs = [getattr(each, "construct", each) for each in subjects]  # the rule of one counts as that one
        return any(not isinstance(each, Construct) or each.has_users_rules() for each in constructs)

    def pruned(self, keeps_checks: bool = True) -> Body:
        """Without the steps that no output needs. With `keeps_checks`, those that may raise stay."""
        needed = set(self.outputs)
        living = []
        for step in reversed(self.steps):
            if not needed.isdisjoint(results_of(step)) or (keeps_checks and _may_raise(step)):
                needed.update(arg for arg in step.args if type(arg) is TracedTensor)
                living.append(step)
        return replace(self, steps=living[::-1])

    def inputs_read(self) -> set[int]:
        """By place."""
        read = {*self.outputs, *(arg for step in self.steps for arg in step.args if type(arg) is TracedTensor)}
        return {place for place, name in enumerate(self.inputs) if name in read}

    def inputs_behind_saved_values(self) -> set[int]:
        """The places of those that a backward pass is likely to read, when it runs the steps again."""
        saved: list[Any] = []
        for step in self.steps:
            if isinstance(step.op, Primitive):
                values = (*step.args, step.out)
                saved += [values[place] for places in step.op.saves for place in places if place < len(values)]
            else:
                saved += step.args
        outputs = [each for each in saved if type(each) is TracedTensor]
        return replace(self, outputs=outputs).pruned(keeps_checks=False).inputs_read()

    def dependent_outputs(self, places: Collection[int]) -> set[int]:
        """The places of the outputs that would require a gradient if the inputs at these places did."""
        tracked = {self.inputs[place] for place in places}
        for step in self.steps:
            operands = step.args if isinstance(step.op, Primitive) else step.args[1:]
            sources = {place for place, arg in enumerate(operands) if type(arg) is TracedTensor and arg in tracked}
            if not (sources and step.records):
                continue
            if step.op is control_flow:
                tracked.update(step.out[place] for place in step.args[0].dependent_results(sources))
            elif not isinstance(step.op, Primitive) or step.op.differentiable:
                tracked.update(name for name in results_of(step) if name.layout.dtype.has_gradients)
        return {place for place, name in enumerate(self.outputs) if name in tracked}

    def __repr__(self) -> str:
        lines = [*map(str, self.steps), f"return {_listed(self.outputs)}"]
        text = textwrap.indent("\n".join(lines), "    ")
        return f"({_listed(self.inputs)}) {{\n{text}\n}}"


def _listed(names: Sequence[TracedTensor]) -> str:
    return ", ".join(map(str, names))
