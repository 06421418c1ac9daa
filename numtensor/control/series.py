"""Forward and Taylor mode for a traced loop: a loop whose body is the old one at such a level, and carries derivatives.

For `jet`, the first-order rule would give the same numbers. But that is a loop with twice the carries for each order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from numtensor.autograd.custom import Tensors
from numtensor.control.bodies import Body
from numtensor.control.masking import carried_mask
from numtensor.control.staging import stage
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import as_tensor, known, masked
from numtensor.primitives.views import zeros
from numtensor.transforms.forward import TangentLevel
from numtensor.transforms.running import run_at
from numtensor.transforms.taylor.indices import Index
from numtensor.transforms.taylor.taylor_level import Derivatives, TaylorLevel

if TYPE_CHECKING:
    from numtensor.control.loops import Loop

Key = tuple[int, Index]  # the place of a tensor, and one of its derivatives
# Runs the old body on values and their derivatives, and gives the same for its outputs.
RunBody = Callable[[list[Tensor], dict[Key, Any]], tuple[list[Tensor], dict[Key, Any]]]
TANGENT: Index = (1,)


def _by_key(derivatives: Sequence[Derivatives | None]) -> dict[Key, Any]:
    return {(place, index): x for place, each in enumerate(derivatives) for index, x in (each or {}).items()}


def _by_place(coefficients: dict[Key, Any]) -> dict[int, Derivatives]:
    found: dict[int, Derivatives] = {}
    for (place, index), x in coefficients.items():
        found.setdefault(place, {})[index] = x
    return found


class _SeriesStep:
    """A body that also carries derivatives. One that a carry lacks at the start gets a flag: whether it has it yet."""

    def __init__(self, loop: Loop, run_body: RunBody, given: Sequence[Key]) -> None:
        self.loop, self.run_body = loop, run_body
        self.moving = sorted(given)  # of the inputs
        self.flagged: list[Key] = []
        self.moving_outputs: list[Key] = []  # of the outputs that are no carries

    def grouped(self, values: Sequence[Any], derivatives: dict[Key, Any], flags: dict[Key, Any]) -> list[list[Any]]:
        """The carries, sequences and constants of the new loop. Each has the old ones first."""
        bounds = 0, self.loop.carries, self.loop.first_constant, len(values)
        kinds = {(place, ()): x for place, x in enumerate(values)}, derivatives, flags
        return [
            [{key: x for key, x in kind.items() if start <= key[0] < stop} for kind in kinds]
            for start, stop in pairwise(bounds)
        ]

    def staged(self) -> tuple[Body, list[Tensor]]:
        """Only staging can tell which derivatives the carries get, and with those it may find more."""
        layouts = self.loop.input_layouts()
        while True:
            before = list(self.moving)
            derivatives = {key: layouts[key[0]] for key in self.moving}
            flags = {key: self.loop.mask_like(layouts[key[0]]) for key in self.flagged}
            body, captured = stage(self.loop.op, self._run, *self.grouped(layouts, derivatives, flags))
            if self.moving == before:
                return body.pruned(), captured

    def _run(self, carries: list[Any], rows: list[Any], constants: list[Any]) -> list[list[Tensor]]:
        values, given, flags = (a | b | c for a, b, c in zip(carries, rows, constants))
        seeds = {key: masked(x, known(flags.get(key)), True) for key, x in given.items()}
        results, found = self.run_body(list(values.values()), seeds)

        count = self.loop.carries
        new = [key for key in found if key[0] < count and key not in given]
        self.moving = sorted([*self.moving, *new])
        self.flagged = sorted([*self.flagged, *new])
        self.moving_outputs = [key for key in found if key[0] >= count]
        return [
            results[:count],
            [as_tensor(found[key]) if key in found else zeros(x._layout) for key, x in carries[1].items()],
            [carried_mask(found.get(key), flag._layout) for key, flag in flags.items()],
            results[count:],
            [as_tensor(found[key]) for key in self.moving_outputs],
        ]


def _carrying(
    loop: Loop, run_body: RunBody, operands: Sequence[Tensor], given: dict[Key, Any]
) -> tuple[list[Tensor], dict[Key, Tensor]]:
    step = _SeriesStep(loop, run_body, list(given))
    body, captured = step.staged()
    moving = {key: as_tensor(given[key]) if key in given else zeros(operands[key[0]]._layout) for key in step.moving}
    flags = {key: carried_mask(None, loop.mask_like(operands[key[0]]._layout)) for key in step.flagged}
    carries, sequences, constants = step.grouped(operands, moving, flags)
    count = sum(map(len, carries))
    longer = replace(loop, body=body, carries=count, sequences=sum(map(len, sequences)))
    results = longer([*(x for group in (*carries, *sequences, *constants) for x in group.values()), *captured])
    first_derivative = count + len(loop.body.outputs) - loop.carries
    found = dict(zip(carries[1], results[loop.carries :])) | dict(zip(step.moving_outputs, results[first_derivative:]))
    return [*results[: loop.carries], *results[count:first_derivative]], found


def pushed_forward(
    loop: Loop, kind: type[TangentLevel], operands: Sequence[Tensor], tangents: Tensors
) -> tuple[list[Tensor], Tensors]:
    """The results and their tangents."""

    def run_body(values: list[Tensor], seeds: dict[Key, Any]) -> tuple[list[Tensor], dict[Key, Any]]:
        level = kind("jvp")
        for (place, _), tangent in seeds.items():
            values[place] = level.enter(values[place], tangent)
        outputs = run_at(level, loop.body, values, {})
        found = {(place, TANGENT): x for place, x in enumerate(level.masked_tangents(outputs)) if x is not None}
        return list(map(level.counterpart, outputs)), found

    results, found = _carrying(loop, run_body, operands, {(place, TANGENT): x for place, x in tangents.items()})
    return results, {place: x for (place, _), x in found.items()}


def expanded(
    loop: Loop, like: TaylorLevel, operands: Sequence[Tensor], derivatives: Sequence[Derivatives | None]
) -> tuple[list[Tensor], dict[int, Derivatives]]:
    """The results and their derivatives, one level below `like`."""

    def run_body(values: list[Tensor], seeds: dict[Key, Any]) -> tuple[list[Tensor], dict[Key, Any]]:
        level = TaylorLevel(like.name, like.indices)
        by_place = _by_place(seeds)
        inputs = [level.enter(x, by_place[place]) if place in by_place else x for place, x in enumerate(values)]
        outputs = run_at(level, loop.body, inputs, {})
        found = _by_key(list(map(level.derivatives_of, outputs)))
        return list(map(level.counterpart, outputs)), found

    results, found = _carrying(loop, run_body, operands, _by_key(derivatives))
    return results, _by_place(found)
