"""Taylor mode for a traced loop: a loop whose body is the old one at a level of `jet`, and which carries the series.

The first-order rule would give the same numbers. But that is a loop with twice the carries, and so on for each order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from numtensor.control.bodies import Body
from numtensor.control.masking import carried_mask
from numtensor.control.staging import stage
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import as_tensor, known, masked
from numtensor.primitives.views import zeros
from numtensor.transforms.running import run_at
from numtensor.transforms.taylor.indices import Index
from numtensor.transforms.taylor.taylor_level import Derivatives, TaylorLevel

if TYPE_CHECKING:
    from numtensor.control.loops import Loop

Key = tuple[int, Index]  # the place of a tensor, and one of its derivatives


def _by_key(derivatives: Sequence[Derivatives | None]) -> dict[Key, Any]:
    return {(place, index): x for place, each in enumerate(derivatives) for index, x in (each or {}).items()}


def _by_place(coefficients: dict[Key, Any]) -> dict[int, Derivatives]:
    found: dict[int, Derivatives] = {}
    for (place, index), x in coefficients.items():
        found.setdefault(place, {})[index] = x
    return found


class _SeriesStep:
    """A body that also carries derivatives. One that a carry lacks at the start gets a flag: whether it has it yet."""

    def __init__(self, loop: Loop, like: TaylorLevel, given: Sequence[Key]) -> None:
        self.loop, self.like = loop, like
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
        level = TaylorLevel(self.like.name, self.like.indices)
        seeds = _by_place({key: masked(x, known(flags.get(key)), True) for key, x in given.items()})
        inputs = [level.enter(x, seeds[place]) if place in seeds else x for (place, _), x in values.items()]
        outputs = run_at(level, self.loop.body, inputs, {})
        found = _by_key(list(map(level.derivatives_of, outputs)))

        count = self.loop.carries
        new = [key for key in found if key[0] < count and key not in given]
        self.moving = sorted([*self.moving, *new])
        self.flagged = sorted([*self.flagged, *new])
        self.moving_outputs = [key for key in found if key[0] >= count]
        results = list(map(level.counterpart, outputs))
        return [
            results[:count],
            [as_tensor(found[key]) if key in found else zeros(x._layout) for key, x in carries[1].items()],
            [carried_mask(found.get(key), flag._layout) for key, flag in flags.items()],
            results[count:],
            [as_tensor(found[key]) for key in self.moving_outputs],
        ]


def expanded(
    loop: Loop, level: TaylorLevel, operands: Sequence[Tensor], derivatives: Sequence[Derivatives | None]
) -> tuple[list[Tensor], dict[int, Derivatives]]:
    """The results and their derivatives, one level below `level`."""
    given = _by_key(derivatives)
    step = _SeriesStep(loop, level, list(given))
    body, captured = step.staged()
    moving = {key: as_tensor(given[key]) if key in given else zeros(operands[key[0]]._layout) for key in step.moving}
    flags = {key: carried_mask(None, loop.mask_like(operands[key[0]]._layout)) for key in step.flagged}
    carries, sequences, constants = step.grouped(operands, moving, flags)
    count = sum(map(len, carries))
    longer = replace(loop, body=body, carries=count, sequences=sum(map(len, sequences)))
    results = longer([*(x for group in (*carries, *sequences, *constants) for x in group.values()), *captured])
    first_derivative = count + len(loop.body.outputs) - loop.carries
    found = dict(zip(carries[1], results[loop.carries :])) | dict(zip(step.moving_outputs, results[first_derivative:]))
    return [*results[: loop.carries], *results[count:first_derivative]], _by_place(found)
