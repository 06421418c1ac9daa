"""Computes the entries of a pattern from a recording, by one pass for each colour. The passes run in batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.masked import known, masked
from numtensor.interop.exchange import peek
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import gather, iota
from numtensor.primitives.shape import cat
from numtensor.primitives.transfer import to_device
from numtensor.primitives.views import narrow, reshape
from numtensor.transforms.running import run_at
from numtensor.transforms.sparse.constants import Constant
from numtensor.transforms.sparse.matrix import Entries, SparseMatrix
from numtensor.transforms.sparse.recording import Recording
from numtensor.transforms.sparse.tangents import FixedPart, Sweep, of_results, stacked
from numtensor.transforms.vmap import BatchLevel

MOST_KEPT_BYTES = 16 << 20  # of the tangents that a pattern keeps between calls


class Batch(NamedTuple):
    """Passes that run together, under vmap."""

    is_forward: bool
    colours: Sequence[Constant]  # of the elements of each input, or in reverse mode of each result
    chosen: range  # the colours of these passes
    places: Constant  # of its entries, in the flat results of all its passes


class Schedule:
    """`order` has the place of each entry among those of all batches, if there are several."""

    def __init__(
        self, recording: Recording, blocks: list[Entries], batches: Sequence[Batch], order: Constant | None
    ) -> None:
        structure = self.structure = recording.structure
        self.blocks = blocks  # by result, and then by input
        self.batches = batches
        self.order = order
        self.sweep = Sweep.over(structure, list(range(len(structure.steps))), structure.results)
        self.device = structure.inputs[0].device
        self.dtype = reduce(dtypes.promote_types, [layout.dtype for layout in structure.inputs])
        self.is_on_cpu = all(layout.is_on_cpu for layout in (*structure.inputs, *structure.outputs))
        passes = sum(len(batch.chosen) for batch in batches)
        for block in blocks:
            block.passes = passes
        fixed = FixedPart(recording)
        fits = passes * sum(layout.nbytes for layout in fixed.border.values()) <= MOST_KEPT_BYTES
        self.fixed = fixed if fits and len(batches) == 1 and batches[0].is_forward else None

    def matrices(self, recording: Recording) -> list[SparseMatrix]:
        values = self._values(recording)
        if len(self.blocks) == 1:
            return [SparseMatrix(values, self.blocks[0])]
        found = []
        start = 0
        for block, x in zip(self.blocks, self.structure.inputs * len(self.structure.outputs)):
            own = narrow(values, 0, start, len(block.rows))
            found.append(SparseMatrix(to_device(cast(own, x.dtype), x.device), block))
            start += len(block.rows)
        return found

    def _values(self, recording: Recording) -> Tensor:
        """A zero of a seed times an infinite slope is NaN, and would spoil the other entries of that row.

        Masks prevent that, at several times the cost. So a *quick* run comes first if nothing will differentiate or
        trace the entries, and it is cheap to look at them. It has no masks, and reuses the fixed tangents.
        """
        if not self.batches:
            return full(self.structure.inputs[0].resized((0,), self.dtype), 0)
        is_differentiated = state.level is not None or (state.grad_enabled and recording.has_outer_history)
        if self.is_on_cpu and not (is_differentiated or state.observers):
            values = self._run(recording, is_quick=True)
            if not math.isnan(peek(values)[0].min()):
                return values
        return self._run(recording, is_quick=False)

    def _run(self, recording: Recording, is_quick: bool) -> Tensor:
        parts = [self._entries(batch, recording, is_quick) for batch in self.batches]
        return parts[0] if self.order is None else gather(cat(parts, 0), self.order.on(self.device), 0)

    def _entries(self, batch: Batch, recording: Recording, is_quick: bool) -> Tensor:
        size = len(batch.chosen)
        with switched(levels_in_backward=(*state.levels_in_backward, recording.level)):
            stacks = self.fixed.stacked_results(recording) if is_quick and self.fixed else None
            if stacks is None:
                level = BatchLevel(size, "same")  # a Function's rule may run its forward again, and repeat its draws
                found = run_at(level, self._passes, (level, batch, recording, is_quick), {})
                stacks = [stacked(level, each) for each in found]
        rows = [to_device(cast(stack, self.dtype), self.device) for stack in stacks]
        results = rows[0] if len(rows) == 1 else cat([reshape(x, (size, x._layout.numel // size)) for x in rows], 1)
        return gather(reshape(results, (results._layout.numel,)), batch.places.on(self.device), 0)

    def _passes(self, level: BatchLevel, batch: Batch, recording: Recording, is_quick: bool) -> list[Tensor]:
        """The tangents of the results or the gradients of the inputs."""
        structure = self.structure

        def seeds() -> dict[int, Any]:
            pairs = zip(batch.colours, structure.inputs if batch.is_forward else structure.outputs)
            return dict(enumerate(_seed(level, batch.chosen, *pair, has_mask=not is_quick) for pair in pairs))

        if not batch.is_forward:
            return recording.gradients(list(seeds().values()))
        if is_quick and self.fixed is not None:
            sweep, found = self.fixed.rest, self.fixed.tangents(recording, level, seeds)
        else:
            sweep, found = self.sweep, seeds()
        sweep.run(recording, found)
        return of_results(structure, found)


def _seed(level: BatchLevel, chosen: range, colours: Constant, like: Layout, has_mask: bool) -> Any:
    """In each pass, ones at the elements of its colour."""
    with switched(level=level.parent):
        numbers = iota(len(chosen), like.device) + chosen.start
    hits = colours.on(like.device) == level.enter(numbers)
    ones = cast(hits, like.dtype)
    return masked(ones, known(hits), True) if has_mask else ones
