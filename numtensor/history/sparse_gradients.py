"""Gradients that are zero almost everywhere, and how they add up without a full tensor for each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan
from numtensor.core.tensor import Tensor
from numtensor.kernels import BACKENDS
from numtensor.kernels.backend import Run
from numtensor.primitives.indexing import Scattered, out_of_range
from numtensor.primitives.retyping import PAIRING
from numtensor.primitives.views import Patch, Region
from numtensor.primitives.writes import assemble

_MOST_VIEWS = 8


@lru_cache(maxsize=1024)
def _adder(region: Layout, value: Layout) -> Run:
    if not region.dtype.is_half:
        return BACKENDS[region.device].copy.accumulate(region, value)
    add = BACKENDS[region.device].pointwise.pointwise("add", region, (region, value))
    return lambda target, source: add(target, target, source)


def _needs_float32(part: Patch | Scattered) -> bool:
    """Whether many 16-bit values may meet in one element. Added in place, each would be rounded."""
    return part.value._layout.dtype.is_half and (type(part) is not Patch or part.region.layout.repeats_elements())


@lru_cache(maxsize=1024)
def _scatter_adder(frame: Layout, index: Layout, value: Layout, dim: int) -> Run:
    complain = out_of_range("backward", frame.shape[dim])
    return BACKENDS[frame.device].rows.scatter("sum", frame, None, index, value, dim, complain)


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


class Pieces:
    """A gradient that arrives as patches. With `in_place` it owns a buffer and adds them to that."""

    __slots__ = ("buffer", "frame", "in_place", "patches", "size")

    def __init__(self, frame: Layout, in_place: bool) -> None:
        self.frame, self.in_place = frame, in_place
        self.patches: list[Patch] = []
        self.size = 0
        self.buffer: Tensor | None = None

    def add(self, part: Any) -> Pieces:
        """`part` is a tensor or any other form of gradient."""
        has_values = self.in_place and (self.patches or self.buffer is not None)
        if type(part) is Viewed:
            if has_values and self._added_through(*part):
                return self
            part = part.for_the_base()
        elif type(part) is Scattered and has_values and self._added_through(part, ()):
            return self
        if type(part) is not Patch or not part.region.frame.has_strides(self.frame.strides):
            part = Patch(Region(self.frame, self.frame, 0), dense(part))
        (_, region, offset), value = part
        if self.buffer is not None and value._level is None and not _needs_float32(part):
            _adder(region, value._layout)(self.buffer._address + offset * region.dtype.itemsize, value._address)
            return self
        self.patches.append(part)
        self.size += region.numel
        if self.size > 16 * self.frame.numel or (self.size > 2 * self.frame.numel and self.size > 1 << 20):
            self.total()  # so that many large patches are not all held at once
        return self

    def _added_through(self, part: Patch | Scattered, views: Sequence[Plan]) -> bool:
        """Add to the same views of the buffer, if it has them."""
        layout, offset, value = self.frame, 0, part.value
        for view in views:
            plan = view.primitive.plan((view.params, layout))
            if plan.layout is None or offset % plan.layout.dtype.itemsize:
                return False
            layout, offset = plan.layout, offset + plan.offset
        if value._level is not None or value._layout.dtype is not layout.dtype or _needs_float32(part):
            return False
        if isinstance(part, Patch):
            if not layout.has_strides(part.region.frame.strides):
                return False
            offset += part.region.offset * layout.dtype.itemsize
            _adder(part.region.layout, value._layout)(self.total()._address + offset, value._address)
        elif part.places._level is None and not layout.repeats_elements():  # or a GPU's threads would collide
            run = _scatter_adder(layout, part.places._layout, value._layout, part.dim)
            run(self.total()._address + offset, 0, part.places._address, value._address)
        else:
            return False
        return True

    def total(self) -> Tensor:
        if self.buffer is not None and not self.patches:
            return self.buffer
        whole = Region(self.frame, self.frame, 0)
        total = assemble(self.patches if self.buffer is None else [Patch(whole, self.buffer), *self.patches])
        if self.in_place:
            self.buffer, self.patches, self.size = total, [], 0
        else:
            self.patches, self.size = [Patch(whole, total)], self.frame.numel
        return total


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
    if type(new) in (Scattered, Viewed) and type(old) is not Pieces:
        return Pieces(new.frame, True).add(old).add(new) if in_place else dense(old) + new.dense()
    if type(old) is Scattered:
        old = old.dense()
    elif type(old) is Viewed:
        old = old.for_the_base()
    if type(new) is Pieces or (type(new) is Patch and type(old) is not Pieces):
        old, new = new, old
    if type(old) is Patch:
        old = Pieces(old.region.frame, in_place).add(old)
    return old.add(new) if type(old) is Pieces else old + new
