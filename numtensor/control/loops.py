"""What the traced branches and loops share: they repeat a body that hands on carries.

The operands are the body's inputs: the *carries*, then the *sequences* of which each step gets a row, and then the
*constants*. The results are the last carries, and then the stacked outputs of the steps. In a *conditional* loop the
first carry is a bool, and a step runs only if that holds. A branch is such a loop with at most one step.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

from numtensor.autograd.custom import Tensors
from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.control.bodies import Body
from numtensor.control.levels import Transformable
from numtensor.control.masking import carried_mask, only_if
from numtensor.control.series import expanded
from numtensor.control.staging import stage
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import as_tensor, known, masked
from numtensor.primitives.views import expand, move, zeros
from numtensor.transforms.forward import TangentLevel
from numtensor.transforms.running import run_at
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

    is_conditional: ClassVar[bool] = False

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
        step = _TangentStep(self, kind, tangents.keys())
        body, captured = step.staged()
        moving = {
            place: tangents[place] if place in tangents else zeros(operands[place]._layout) for place in step.moving
        }
        flags = {place: carried_mask(None, self.mask_like(operands[place]._layout)) for place in step.flagged}
        carries, sequences, constants = step.grouped(operands, moving, flags)
        count = sum(map(len, carries))
        loop = replace(self, body=body, carries=count, sequences=sum(map(len, sequences)))
        results = loop([*(x for group in (*carries, *sequences, *constants) for x in group.values()), *captured])
        first_tangent = count + len(self.body.outputs) - self.carries
        found = dict(zip(carries[1], results[self.carries :])) | dict(zip(step.moving_outputs, results[first_tangent:]))
        return [*results[: self.carries], *results[count:first_tangent]], found

    def expanded(
        self, level: TaylorLevel, operands: Sequence[Tensor], derivatives: Sequence[Derivatives | None]
    ) -> tuple[list[Tensor], dict[int, Derivatives]]:
        return expanded(self, level, operands, derivatives)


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


class _TangentStep:
    """A body that also carries tangents. A carry that starts without one gets a flag: whether it has one yet."""

    def __init__(self, loop: Loop, kind: type[TangentLevel], given: Collection[int]) -> None:
        self.loop = loop
        self.kind = kind
        self.moving = sorted(given)  # the inputs with a tangent
        self.flagged: list[int] = []
        self.moving_outputs: list[int] = []  # among the outputs that are no carries

    def grouped(self, values: Sequence[Any], tangents: dict[int, Any], flags: dict[int, Any]) -> list[list[Any]]:
        """The carries, sequences and constants of the new loop. Each has the old ones first, and then the tangents."""
        bounds = 0, self.loop.carries, self.loop.first_constant, len(values)
        kinds = dict(enumerate(values)), tangents, flags
        return [
            [{place: x for place, x in kind.items() if start <= place < stop} for kind in kinds]
            for start, stop in pairwise(bounds)
        ]

    def staged(self) -> tuple[Body, list[Tensor]]:
        layouts = self.loop.input_layouts()
        while True:
            before = list(self.moving)
            tangents = {place: layouts[place] for place in self.moving}
            flags = {place: self.loop.mask_like(layouts[place]) for place in self.flagged}
            body, captured = stage(self.loop.op, self._run, *self.grouped(layouts, tangents, flags))
            if self.moving == before:
                return body.pruned(), captured

    def _run(self, carries: list[Tensors], rows: list[Tensors], constants: list[Tensors]) -> list[list[Tensor]]:
        values, tangents, flags = (a | b | c for a, b, c in zip(carries, rows, constants))
        level = self.kind("jvp")
        for place, tangent in tangents.items():
            values[place] = level.enter(values[place], masked(tangent, known(flags.get(place)), True))
        outputs = run_at(level, self.loop.body, list(values.values()), {})
        found = {place: each for place, each in enumerate(level.masked_tangents(outputs)) if each is not None}

        count = self.loop.carries
        new = [place for place in found if place < count and place not in tangents]
        self.moving = sorted([*self.moving, *new])
        self.flagged = sorted([*self.flagged, *new])
        self.moving_outputs = [place for place in found if place >= count]
        results = list(map(level.counterpart, outputs))
        return [
            results[:count],
            [as_tensor(found[place]) if place in found else zeros(x._layout) for place, x in carries[1].items()],
            [carried_mask(found.get(place), flag._layout) for place, flag in flags.items()],
            results[count:],
            [as_tensor(found[place]) for place in self.moving_outputs],
        ]
