"""The mask of a gradient that passes back through recorded writes, each of which may cost only its own region."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan, Values
from numtensor.core.tensor import Tensor
from numtensor.history.masks.boxes import Untouched
from numtensor.history.masks.masked import PENDING, Mask, Masked, cleaned, mask_of, masked, tensor_of
from numtensor.history.masks.sparse import Placed, Union
from numtensor.history.masks.tensors import as_counts, from_counts
from numtensor.history.sparse_gradients import Pieces


def _clear(counts: Pieces, write: Plan) -> None:
    write.primitive.vjp_in_place(write, counts.total(), (), (None, None))


class _Counts:
    """A second buffer that goes through all that the gradient does, and is not zero where the gradient counts.

    Its steps are put off until it is read. A loop that fills a tensor never reads it, if the whole result is used.
    """

    def __init__(self, frame: Layout, starts_full: bool) -> None:
        self.buffer = Pieces(frame, True)
        self.steps: list[Callable[[], Any]] = []
        self.surely_full = Untouched(frame) if starts_full else None

    def add(self, mask: Mask | None) -> None:
        """The masks that it needs are found now, so that no chain of such buffers takes recursion later."""
        buffer = self.buffer
        if type(mask) is Placed:
            tensor_of(mask.inner)
            self.steps.append(lambda: buffer.add(mask.counts()))
        else:
            tensor = tensor_of(mask)
            self.steps.append(lambda: buffer.add(as_counts(tensor, buffer.frame)))

    def total(self) -> Tensor:
        for step in self.steps:
            step()
        self.steps = []
        return self.buffer.total()

    def take(self, plan: Plan, saved: Values, edges: Values) -> Mask | None:
        """The mask of the written value. The elements that it replaced count no more."""
        if saved:  # the write had an index, so it may have gone anywhere
            self.surely_full = None
        if self.surely_full is not None and self.surely_full.touch(plan.params):
            self.steps.append(partial(_clear, self.buffer, plan))
            return None
        taken = plan.primitive.vjp_in_place(plan, self.total(), saved, edges)
        return Mask(lambda _: from_counts(taken))


class _Counted(Mask):
    """The mask of the buffer `gradient`."""

    __slots__ = ("counts", "gradient")

    def __init__(self, counts: _Counts, gradient: Pieces) -> None:
        super().__init__(lambda _: from_counts(counts.total()))
        self.counts, self.gradient = counts, gradient


def _counts_for(gradient: Pieces, mask: Mask | None) -> _Counts:
    """Only the gradient that a buffer of counts was made for may change it: any other may share it."""
    parts = mask.parts() if type(mask) is Union and mask.found is PENDING else [mask]
    own = next((part for part in parts if type(part) is _Counted and part.gradient is gradient), None)
    counts = _Counts(gradient.frame, starts_full=mask is None) if own is None else own.counts
    for part in parts:
        if own is None or part is not own:
            counts.add(part)
    return counts


def through_write(plan: Plan, g: Any, saved: Values, edges: Values) -> Values:
    """The gradients of the base and of the value of a recorded write."""
    buffer = cleaned(g)
    if type(buffer) is not Pieces or not buffer.frame.has_strides(plan.layout.strides):
        buffer = Pieces(plan.layout, True).add(buffer)
    counts = _counts_for(buffer, mask_of(g))
    by_value = plan.primitive.vjp_in_place(plan, buffer.total(), saved, edges)
    value_mask = counts.take(plan, saved, edges)
    return Masked(buffer, _Counted(counts, buffer), True), masked(by_value, value_mask, True)
