"""Where a view lies in its base, and how it is read from or written into any value of that base.

However many view ops lie between the two, the view is an offset and strides in the base's memory. A Region gives those
in a *frame*, which is the base's layout without gaps, so that it applies to any new value of the base too.

If the two differ in dtype, the Region counts in the narrower one. For `z` of complex64[3], `z.imag[1:]` has the shape
(2,), the strides (2,) and the offset 3 in the frame float32[3, 2].

In a base with gaps, a view can be *irregular*: its steps in memory are even, but those in the frame would not be. It
has no Region, and each read or write of it goes through a copy of the base that has the gaps.
"""

from __future__ import annotations

from functools import lru_cache

from numtensor.base.dtypes import dtype
from numtensor.base.layout import Layout, collapse
from numtensor.core.dispatch import apply
from numtensor.core.tape import Node
from numtensor.core.tensor import Tensor
from numtensor.primitives.retyping import PAIRING, retyped
from numtensor.primitives.strides import AS_STRIDED, Relocation, overlaid, relocated, stays_within
from numtensor.primitives.views import ALIAS, WINDOW, Region, StridedRegion, window
from numtensor.primitives.writes import put


def relocation_to(address: int, layout: Layout, base: Tensor) -> Relocation:
    """From `base` to other elements of its storage, in the narrower of the two dtypes."""
    unit = layout.dtype if layout.dtype.itemsize < base._layout.dtype.itemsize else base._layout.dtype
    return Relocation(base._layout.in_parts(unit), layout.in_parts(unit), (address - base._address) // unit.itemsize)


def is_within(relocation: Relocation) -> bool:
    return region_in(relocation) is not None or stays_within(relocation)


def lies_within(view: Tensor, base: Tensor) -> bool:
    return is_within(relocation_to(view._address, view._layout, base))


def region_of(view: Tensor, base: Tensor) -> Region | None:
    """Of two tensors with one storage. None if the view is irregular, or reaches outside the base."""
    outer, inner = base._layout, view._layout
    if outer.dtype is not inner.dtype:
        return region_in(relocation_to(view._address, inner, base))
    return region_in((outer, inner, (view._address - base._address) // inner.dtype.itemsize))


def region_in(relocation: tuple[Layout, Layout, int]) -> Region | None:
    outer, inner, offset = relocation
    if not inner.numel:
        return Region(outer.dense(), inner, 0)
    if offset < 0 or offset + inner.span > outer.span:
        return None
    return Region(outer, inner, offset) if outer.is_dense else _region_among_gaps(outer, inner, offset)


@lru_cache(maxsize=1024)
def _region_among_gaps(outer: Layout, inner: Layout, offset: int) -> Region | None:
    """The view's start and each of its steps are split into moves along the dims of the base, outermost first."""
    frame = outer.dense()
    dims = collapse((outer.shape[dim], outer.strides[dim], frame.strides[dim]) for dim in outer.order)
    reached = [0] * len(dims)  # the highest index in each
    in_frame = []
    for count, distance in [(1, offset), *zip([size - 1 for size in inner.shape], inner.strides)]:
        total = 0
        for dim, (_, stride, frame_stride) in enumerate(dims):
            if stride and count:
                moves, distance = divmod(distance, stride)
                reached[dim] += count * moves
                total += moves * frame_stride
        if count and distance:
            return None
        in_frame.append(total)
    if any(index >= size for index, (size, _, _) in zip(reached, dims)):
        return None
    return Region(frame, inner.restrided(inner.shape, in_frame[1:]), in_frame[0])


def alias_in(base: Tensor, relocation: Relocation, to: dtype) -> Tensor:
    """The target of a relocation from `base`, in the memory of `base` if that has the strides of the source."""
    source, target, offset = relocation
    parts = retyped(base, source.dtype)
    if (region := region_in(relocation)) is None:
        return retyped(apply(AS_STRIDED, parts, params=relocation), to)
    return retyped(apply(ALIAS, parts, params=StridedRegion(region, source.strides, target, offset)), to)


def taken_from(base: Tensor, view: Tensor, region: Region | None) -> Tensor:
    """The view anew, from the value that its base has now."""
    if region is None:
        relocation = relocation_to(view._address, view._layout, base)
        part = relocated(retyped(base, relocation.source.dtype), relocation)
    else:
        part = window(retyped(base, region.frame.dtype), region)
    return retyped(part, view._layout.dtype)


def node_from(base: Tensor, view: Tensor, region: Region) -> Node:
    """The node that `taken_from` would give, at no cost for values."""
    node = retyped_node(base._node, base._layout.dense(), region.frame.dtype)
    layout = view._layout
    if layout.dtype is region.layout.dtype:
        return Node(WINDOW.plan((region, region.frame)), (node,), layout)
    node = Node(WINDOW.plan((region, region.frame)), (node,), region.layout)
    return Node(PAIRING.plan((layout.dtype, region.layout.resized(region.layout.shape))), (node,), layout)


def retyped_node(node: Node | None, layout: Layout, to: dtype) -> Node | None:
    """The history of the real parts of a complex tensor with this history and layout, if `to` is their dtype."""
    if node is None or layout.dtype is to:
        return node
    plan = PAIRING.plan((to, layout))
    return Node(plan, (node,), plan.layout)


def with_value(base: Tensor, view: Tensor, region: Region | None, value: Tensor) -> Tensor:
    """A copy of `base` after a write of `value`, which has the shape and dtype of `view`, to that view."""
    if region is None:
        return after_write(base, view._address, view._layout, value)
    unit = region.frame.dtype
    return retyped(put(retyped(base, unit), retyped(value, unit), region), base._layout.dtype)


def after_write(base: Tensor, address: int, layout: Layout, value: Tensor) -> Tensor:
    """The values of `base` after a write that may lie partly outside it, and have any strides and dtype."""
    relocation = relocation_to(address, layout, base)
    unit = relocation.source.dtype
    return retyped(overlaid(retyped(base, unit), retyped(value, unit), relocation), base._layout.dtype)
