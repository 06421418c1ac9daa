"""Derivatives and their masks through a chain of writes, each of which may cost only what it wrote."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan, Values
from numtensor.core.reuse import is_small_part
from numtensor.core.state import state, switched
from numtensor.core.tensor import Tensor
from numtensor.history.masks.boxes import Untouched
from numtensor.history.masks.masked import Mask, Masked, cleaned, mask_of, masked, tensor_of
from numtensor.history.masks.sparse import Placed, terms_of
from numtensor.history.masks.tensors import as_counts, from_counts, unless_full
from numtensor.history.sparse_gradients import Pieces
from numtensor.primitives.writes import Footprint


class _Counts:
    """A second buffer that goes through all that the gradient does, and is not zero where the gradient counts.

    Its steps are put off until it is read. A loop that fills a tensor never reads it, if the whole result is used.
    """

    def __init__(self, frame: Layout, in_place: bool, starts_full: bool) -> None:
        self.buffer = Pieces(frame, in_place)
        self.is_full = starts_full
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

    def take(self, footprint: Footprint, is_wanted: bool) -> Mask | None:
        """The mask of a written value. The elements that it replaced count no more."""
        if self.is_full and not footprint.replaces:
            return None
        self.is_full = False
        if footprint.index is not None:  # it may have gone anywhere
            self.surely_full = None
        is_full = self.surely_full is not None and self.surely_full.touch(footprint.region)
        mask = None
        if is_wanted and not is_full:
            self.total()
            taken = self.buffer.read(footprint)
            mask = Mask(lambda _: from_counts(taken))
        if footprint.replaces:
            self.steps.append(partial(self.buffer.clear, footprint))
        return mask


class _Counted(Mask):
    """The mask of the buffer `gradient`."""

    __slots__ = ("counts", "gradient")

    def __init__(self, counts: _Counts, gradient: Pieces) -> None:
        super().__init__(lambda _: from_counts(counts.total()))
        self.counts, self.gradient = counts, gradient


def _counts_for(gradient: Pieces, mask: Mask | None) -> _Counts:
    """Only the gradient that a buffer of counts was made for may change it: any other may share it."""
    parts = terms_of(mask)
    own = next((part for part in parts if type(part) is _Counted and part.gradient is gradient), None)
    counts = _Counts(gradient.frame, gradient.in_place, starts_full=mask is None) if own is None else own.counts
    for part in parts:
        if own is None or part is not own:
            counts.add(part)
    return counts


def _is_small(plan: Plan, operands: Values) -> bool:
    """Whether the plan writes to a small part of a large target."""
    if plan.primitive.target(plan) is None:
        return False
    return is_small_part(sum(each.numel for each in plan.primitive.footprints(plan, operands)), plan.layout)


def is_in_chain(plan: Plan, saved: Values, edges: Values, in_place: bool) -> bool:
    """Whether the node of a write follows another, so that its gradient should go on in one buffer."""
    position = plan.primitive.target(plan)
    if in_place and position == 0:  # then even one write is quicker that way
        return True
    before = None if position is None or edges[position] is None else edges[position].plan
    if before is None or not before.primitive.writes or not _is_small(plan, saved):
        return False
    return plan.primitive.footprints(plan, saved)[0].region.frame.dtype is plan.layout.dtype  # not among real parts


def through_write(plan: Plan, g: Any, saved: Values, edges: Values, in_place: bool) -> Values:
    """The gradients of the operands of a write that `is_in_chain`."""
    buffer = cleaned(g)
    if type(buffer) is not Pieces or buffer.in_place != in_place or not buffer.frame.has_strides(plan.layout.strides):
        buffer = Pieces(plan.layout, in_place).add(buffer)
    counts = _counts_for(buffer, mask_of(g))
    grads: list[Any] = [None] * len(edges)
    for footprint in plan.primitive.footprints(plan, saved):
        is_wanted = edges[footprint.position] is not None
        by_value = buffer.read(footprint) if is_wanted else None
        if footprint.replaces:
            buffer.clear(footprint)
        grads[footprint.position] = masked(by_value, counts.take(footprint, is_wanted), True)
    grads[plan.primitive.target(plan)] = Masked(buffer, _Counted(counts, buffer), True)
    return grads


class CountedTangent(Mask):
    """The mask of a tangent that is being written in parts. It is not zero in `counts`, which only this mask holds.

    The counts go through each write and each view as the tangent does. Only another kind of op turns them into a mask.
    """

    __slots__ = ("counts", "level")

    def __init__(self, counts: Tensor) -> None:
        super().__init__(None)
        self.counts, self.level = counts, state.level

    def evaluate(self) -> Tensor | None:
        with switched(level=self.level):  # a rule may ask from a level of its own
            return unless_full(from_counts(self.counts))


def moves_counts(plan: Plan, tangents: Values, args: Values) -> bool:
    """Whether the tangent of this op must be found `with_counts`, or its mask would cost more than the op."""
    if plan.primitive.writes:
        return _is_small(plan, args)
    return not plan.primitive.keeps_operand and type(mask_of(tangents[0])) is CountedTangent


def with_counts(plan: Plan, tangents: Values, args: Values, out: Tensor) -> Any:
    primitive = plan.primitive
    tangent = primitive.jvp(plan, list(map(cleaned, tangents)), args, out)
    if primitive.writes:
        replacing = [each.position for each in primitive.footprints(plan, args) if each.replaces]
        sources = [tangents[position] for position in (primitive.target(plan), *replacing)]
        if all(each is not None and mask_of(each) is None for each in sources):
            return tangent
    counts = [None if each is None else _as_counts(mask_of(each), like) for each, like in zip(tangents, plan.operands)]
    return Masked(tangent, CountedTangent(primitive.jvp(plan, counts, args, out)), True)


def _as_counts(mask: Mask | None, like: Layout) -> Tensor:
    return mask.counts if type(mask) is CountedTangent else as_counts(tensor_of(mask), like)
