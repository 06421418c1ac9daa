"""Gradients that are zero almost everywhere, and how they add up without a full tensor for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numtensor.base.layout import Ints, Layout
from numtensor.core.primitive import Plan
from numtensor.core.reuse import is_large, is_small_part, reusing
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import snapshot
from numtensor.primitives.indexing import Scattered
from numtensor.primitives.retyping import PAIRING, retyped
from numtensor.primitives.scatter_into import ScatterPlace, gathered_back, scatter_in_place, scatter_into
from numtensor.primitives.views import Patch, Region, window, zeros
from numtensor.primitives.writes import Footprint, adder, assemble, copier, put

_MOST_VIEWS = 8


def _needs_float32(part: Patch | Scattered) -> bool:
    """Whether many 16-bit values may meet in one element. Added in place, each would be rounded."""
    return part.value._layout.dtype.is_half and (type(part) is not Patch or part.region.layout.repeats_elements())


class Viewed(NamedTuple):
    """A few elements of a view's gradient, on their way to its base. `views` lead from there to the view.

    A loop that takes a view for each read would otherwise fill a gradient of the view's size for each.
    """

    part: Patch | Scattered
    views: tuple[Plan, ...]

    @property
    def frame(self) -> Layout:
        return self.views[0].operands[0].dense()

    def for_the_base(self) -> Any:
        g: Any = self.part
        for plan in reversed(self.views):
            (g,) = plan.primitive.vjp(plan, dense(g), (), ())
        return g


def through_view(plan: Plan, g: Any, base: Any) -> Viewed | None:
    if not plan.primitive.passes_sparse_gradients or base.layout is not plan.operands[0]:
        return None
    # The mask of all real or all imaginary parts is known from shapes alone, but only in the view's own frame.
    if plan.primitive is PAIRING and type(g) is Patch and 2 * g.region.layout.numel >= plan.layout.numel:
        return None
    if type(g) is Viewed:
        return Viewed(g.part, (plan, *g.views)) if len(g.views) < _MOST_VIEWS else None
    return Viewed(g, (plan,)) if type(g) in (Patch, Scattered) else None


def _in_strides(region: Region, strides: Ints) -> tuple[Layout, int] | None:
    """The layout and the offset of a region if its frame has other strides, unless its steps are then uneven."""
    frame, layout, offset = region
    if frame.has_strides(strides):
        return layout, offset
    dims = [dim for dim in frame.order if frame.shape[dim] > 1]
    reached = [0] * frame.ndim  # the highest index in each dim
    distances = []
    for count, distance in [(1, offset), *zip([size - 1 for size in layout.shape], layout.strides)]:
        distances.append(0)
        for dim in dims if count > 0 else ():
            moves, distance = divmod(distance, frame.strides[dim])
            reached[dim] += count * moves
            distances[-1] += moves * strides[dim]
    if any(index >= size for index, size in zip(reached, frame.shape)):
        return None
    return layout.restrided(layout.shape, distances[1:]), distances[0]


def _located(frame: Layout, part: Patch | Scattered, views: Sequence[Plan]) -> Region | None:
    """The patch, or all that the index counts in, as a region of the base from which `views` lead to it."""
    layout, offset = frame, 0
    for view in views:
        plan = view.primitive.plan((view.params, layout))
        if plan.layout is None or offset % plan.layout.dtype.itemsize:
            return None
        layout, offset = plan.layout, offset + plan.offset
    if part.value._layout.dtype is not layout.dtype or _needs_float32(part):
        return None
    offset //= layout.dtype.itemsize
    if isinstance(part, Scattered):
        return None if layout.repeats_elements() else Region(frame, layout, offset)  # or a GPU's threads would collide
    found = _in_strides(part.region, layout.strides)
    return found and Region(frame, found[0], offset + found[1])


class Pieces:
    """A gradient that arrives in parts, each of which costs only its own size. It has a buffer that nobody shares.

    With `in_place`, kernels change the buffer. Otherwise a tape, a level or an observer must see each step, and so
    primitives do, which may still take its memory (`core/reuse.py`). Patches then wait, and are added in one step.
    """

    __slots__ = ("buffer", "frame", "in_place", "patches", "size", "waiting")

    def __init__(self, frame: Layout, in_place: bool) -> None:
        self.frame, self.in_place = frame, in_place
        self.buffer: list[Tensor] = []  # at most one, in a list that can be its only holder
        self.patches: list[Patch] = []
        self.waiting: list[Scattered | Viewed] = []  # for as long as it `is_sparse`
        self.size = 0  # of those two together

    def is_sparse(self) -> bool:
        """Whether its parts should go on one by one, as they do to the base of a view that was read a few times."""
        return not self.buffer and is_small_part(self.size, self.frame)

    def parts(self) -> list[Any]:
        return [*self.patches, *self.waiting]

    def add(self, part: Any) -> Pieces:
        """`part` is a tensor or any other form of gradient."""
        if type(part) is Pieces and part.is_sparse():
            for each in part.parts():
                self.add(each)
        elif type(part) in (Scattered, Viewed) and self.is_sparse():
            self.waiting.append(part)
            self.size += (part.part if type(part) is Viewed else part).value._layout.numel
        else:
            self._add_now(part)
        return self

    def _add_now(self, part: Any) -> None:
        has_values = self.patches or self.buffer or self.waiting
        if type(part) is Viewed:
            if has_values and self._added_through(*part):
                return
            part = part.for_the_base()
        elif type(part) is Scattered and has_values and self._added_through(part, ()):
            return
        if type(part) is not Patch or not part.region.frame.has_strides(self.frame.strides):
            part = Patch(Region(self.frame, self.frame, 0), dense(part))
        (_, region, offset), value = part
        if self.in_place and self.buffer and value._level is None and not _needs_float32(part):
            adder(region, value._layout)(self.buffer[0]._address + offset * region.dtype.itemsize, value._address)
            return
        self.patches.append(part)
        self.size += region.numel
        if self.size > 16 * self.frame.numel or (self.size > 2 * self.frame.numel and self.size > 1 << 20):
            self.total()  # so that many large patches are not all held at once

    def _added_through(self, part: Patch | Scattered, views: Sequence[Plan]) -> bool:
        """Add to the same views of the buffer, if it has them."""
        region, value = _located(self.frame, part, views), part.value
        if region is None:
            return False
        if not self.in_place:
            if region.layout.dtype is not self.frame.dtype:
                return False
            if isinstance(part, Patch):
                self._add_now(Patch(region, value))
            else:
                self._change(scatter_into, part.places, value, ScatterPlace(region, part.dim, "sum"))
        elif value._level is not None:
            return False
        elif isinstance(part, Patch):
            start = self.total()._address + region.offset * region.layout.dtype.itemsize
            adder(region.layout, value._layout)(start, value._address)
        elif part.places._level is None:
            scatter_in_place(self.total()._address, ScatterPlace(region, part.dim, "sum"), part.places, value)
        else:
            return False
        return True

    def _change(self, write: Callable[..., Tensor], *args: Any) -> None:
        """The buffer becomes `write(buffer, *args)`."""
        self.total()
        with reusing(self.buffer):
            self.buffer = [write(self.buffer[0], *args)]

    def total(self) -> Tensor:
        if self.waiting:
            waiting, self.waiting = self.waiting, []
            for part in waiting:
                self._add_now(part)
        if self.patches:
            patches, self.patches, self.size = self.patches, [], 0
            if not self.buffer:
                self.buffer = [assemble(patches)]
            else:
                self._change(_with_patches, patches, self.frame)
        return self.buffer[0]

    def read(self, footprint: Footprint) -> Tensor:
        """Of the gradient of a write's result, that of the written values. It is no view of the buffer."""
        if footprint.index is not None:
            return gathered_back(self.total(), footprint)
        return snapshot(window(retyped(self.total(), footprint.region.frame.dtype), footprint.region))

    def clear(self, footprint: Footprint) -> None:
        """Turns the gradient of the result of a write that replaces elements into that of its target."""
        _, region, _, index, dim = footprint
        if index is not None:
            nothing, place = zeros(region.layout.resized(index._layout.shape)), ScatterPlace(region, dim, "set")
            if self.in_place and index._level is None:
                scatter_in_place(self.total()._address, place, index, nothing)
            else:
                self._change(scatter_into, index, nothing, place)
        elif self.in_place:
            copier(region.layout, None)(self.total()._address + region.offset * region.layout.dtype.itemsize, 0)
        else:
            self._change(put, zeros(region.layout), region)


def _with_patches(buffer: Tensor, patches: Sequence[Patch], frame: Layout) -> Tensor:
    is_few = is_small_part(sum(region.layout.numel for region, _ in patches), frame)
    if not (frame.dtype.is_half and is_few and len(patches) == 1 and not _needs_float32(patches[0])):
        return assemble([Patch(Region(frame, frame, 0), buffer), *patches])
    ((region, value),) = patches  # `assemble` would widen all of the buffer
    return put(buffer, snapshot(window(buffer, region)) + value, region)


def dense(gradient: Any) -> Any:
    """Patches as one tensor. A dict, which is the gradient of a node with several results, stays one."""
    kind = type(gradient)
    if kind is Tensor:
        return gradient
    if kind is Scattered:
        return gradient.dense()
    if kind is Viewed:
        return dense(gradient.for_the_base())
    return assemble([gradient]) if kind is Patch else gradient.total() if kind is Pieces else gradient


def joined(old: Any, new: Any, in_place: bool) -> Any:
    if type(old) is dict:
        return old | new
    if type(new) is Pieces and not (type(old) is Pieces and new.is_sparse()):
        return new.add(old)
    if type(old) is Pieces:
        return old.add(new)
    part = new if isinstance(old, Tensor) else old
    if isinstance(part, Tensor):
        return old + new
    frame = part.region.frame if type(part) is Patch else part.frame
    if in_place or Patch in (type(old), type(new)) or is_large(frame):
        return Pieces(frame, in_place).add(old).add(new)
    return dense(old) + dense(new)
