"""What the traced branches and loops share: they repeat a body that hands on carries.

The operands are the body's inputs: the *carries*, then the *sequences* of which each step gets a row, and then the
*constants*. The results are the last carries, and then the stacked outputs of the steps. In a *conditional* loop the
first carry is a bool, and a step runs only if that holds. A branch is such a loop with at most one step.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from numtensor.autograd.conditions import Condition
from numtensor.autograd.custom import Tensors
from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.control import dependence, series
from numtensor.control.bodies import Body
from numtensor.control.levels import Transformable
from numtensor.control.masking import only_if
from numtensor.control.staging import stage
from numtensor.core.tensor import Tensor
from numtensor.primitives.views import expand, move
from numtensor.transforms.forward import TangentLevel
from numtensor.transforms.running import run_at
from numtensor.transforms.steps import TracedTensor
from numtensor.transforms.taylor.taylor_level import Derivatives, TaylorLevel
from numtensor.transforms.vmap import BatchLevel


def packed(layout: Layout) -> Layout:
    return layout.resized(layout.shape)


@dataclass(eq=False, repr=False)
class Loop(Transformable):
    op: str
    body: Body
    carries: int
    may_raise: bool
    sequences: int = 0
    is_masked: bool = False  # it runs a batch whose samples take different numbers of steps
    read_either_way: Collection[TracedTensor] = ()  # inputs of a branch that the other reads too, so no mask is needed

    is_conditional: ClassVar[bool] = False
    repeats: ClassVar[bool] = True

    @property
    def layouts(self) -> list[Layout]:
        return [packed(name.layout) for name in self.body.inputs[: self.carries]]

    @property
    def first_constant(self) -> int:
        return self.carries + self.sequences

    def input_layouts(self) -> list[Layout]:
        """Of the body."""
        return [packed(name.layout) for name in self.body.inputs]

    def mask_like(self, carry: Layout) -> Layout:
        """For the derivative of a carry that starts without one. One bool will do if all samples are at one step."""
        return carry.resized(carry.shape if self.is_masked else (), dtypes.bool)

    def has_users_rules(self) -> bool:
        return self.body.has_users_rules()

    def dependent_inputs(self, places: Collection[int]) -> set[int]:
        """With the carries that come to depend on these operands in some step."""
        found = set(places)
        while more := {place for place in self.body.dependent_outputs(found) if place < self.carries} - found:
            found |= more
        return found

    def dependent_results(self, places: Collection[int]) -> set[int]:
        inputs = self.dependent_inputs(places)
        return self.body.dependent_outputs(inputs) | {place for place in inputs if place < self.carries}

    @property
    def branches(self) -> bool:
        return self.is_conditional or dependence.has_branches(self.body)

    def reaches(
        self, operands: Sequence[Tensor], seeds: Mapping[int, Condition], wanted: Collection[int]
    ) -> dict[int, Condition]:
        return dependence.reached_operands(self, operands, seeds, wanted)

    def unused_if_skipped(self) -> list[int]:
        constants = enumerate(self.body.inputs[self.first_constant :], self.first_constant)
        return [place for place, name in constants if self.is_conditional and name not in self.read_either_way]

    def batched(self, operands: Sequence[Tensor], mapped: Collection[int], size: int) -> list[Tensor]:
        step = _BatchedStep(self, mapped, size)
        body, captured = step.staged()
        given = []
        for place, x in enumerate(operands):
            if place in step.mapped and place not in mapped:
                x = expand(x, (size, *x._layout.shape))
            given.append(move(x, 0, 1) if place in mapped and self.carries <= place < self.first_constant else x)
        head = [given[0].any()] if step.is_masked else []
        loop = replace(self, body=body, carries=len(head) + self.carries, is_masked=self.is_masked or step.is_masked)
        results = loop([*head, *given, *captured])[len(head) :]
        return [move(y, 1, 0) if place in step.mapped_outputs else y for place, y in enumerate(results)]

    def pushed_forward(
        self, kind: type[TangentLevel], operands: Sequence[Tensor], tangents: Tensors
    ) -> tuple[list[Tensor], Tensors]:
        return series.pushed_forward(self, kind, operands, tangents)

    def expanded(
        self, level: TaylorLevel, operands: Sequence[Tensor], derivatives: Sequence[Derivatives | None]
    ) -> tuple[list[Tensor], dict[int, Derivatives]]:
        return series.expanded(self, level, operands, derivatives)


class _BatchedStep:
    """A body for a whole batch. A carry needs a batch dim if any step gives it one, which only staging can tell.

    If the condition differs between the samples, each step is masked. A new first carry says whether any is active.
    """

    def __init__(self, loop: Loop, mapped: Collection[int], size: int) -> None:
        self.loop = loop
        self.size = size
        self.mapped = set(mapped)  # among the inputs
        self.mapped_outputs: set[int] = set()  # among the outputs that are no carries

    @property
    def is_masked(self) -> bool:
        return self.loop.is_conditional and 0 in self.mapped

    def staged(self) -> tuple[Body, list[Tensor]]:
        while True:
            if self.is_masked:
                self.mapped.update(range(self.loop.carries))
            before = set(self.mapped)
            layouts = self.loop.input_layouts()
            head = layouts[: self.is_masked]
            for place in self.mapped:
                layouts[place] = layouts[place].resized((self.size, *layouts[place].shape))
            body, captured = stage(self.loop.op, self._run, head, layouts)
            if self.mapped == before:
                return body.pruned(), captured

    def _for_one_sample(self, *inputs: Tensor) -> list[Tensor]:
        loop = self.loop
        if not self.is_masked:
            return loop.body(*inputs)
        return only_if(loop.op, inputs[0], lambda: loop.body(*inputs), inputs[: loop.carries])

    def _run(self, head: list[Tensor], values: list[Tensor]) -> list[Tensor]:
        level = BatchLevel(self.size)
        inputs = [level.enter(x) if place in self.mapped else x for place, x in enumerate(values)]
        self.mapped_outputs = set()
        results = []
        for place, y in enumerate(run_at(level, self._for_one_sample, inputs, {})):
            inner = level.counterpart(y)
            is_carry = place < self.loop.carries
            if level.is_batched(y):
                (self.mapped if is_carry else self.mapped_outputs).add(place)
            elif is_carry and place in self.mapped:
                inner = expand(inner, (self.size, *y._layout.shape))
            results.append(inner)
        return [results[0].any(), *results] if head else results
