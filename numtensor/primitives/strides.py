"""Elements that are chosen by their places in memory, and not by their indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numtensor.base.layout import Layout
from numtensor.core.primitive import Plan, Values, View
from numtensor.core.tensor import Tensor
from numtensor.primitives.views import Patch, Region, window, zeros
from numtensor.primitives.writes import assemble, put


class Relocation(NamedTuple):
    """Two layouts of one dtype in one memory. The first element of `target` lies `offset` after that of `source`."""

    source: Layout
    target: Layout
    offset: int

    def regions(self) -> tuple[Region, Region]:
        """The source and the target, in a flat frame that has room for both."""
        start = min(self.offset, 0)
        frame = self.source.resized([max(self.source.span, self.offset + self.target.span) - start])
        return Region(frame, self.source, -start), Region(frame, self.target, self.offset - start)

    def __repr__(self) -> str:
        return repr(Region(self.source, self.target, self.offset))


def _occupied(layout: Layout) -> np.ndarray[Any, Any]:
    """Which places of its span hold an element. Doubling keeps the time free of how often elements repeat."""
    places = np.zeros(layout.span, bool)
    places[0] = True
    for size, stride in zip(layout.shape, layout.strides):
        done = 1
        while stride and done < size:
            more = min(done, size - done)
            places[more * stride :] |= places[: -more * stride]
            done += more
    return places


@lru_cache(maxsize=256)
def stays_within(relocation: Relocation) -> bool:
    """Whether every element of the target is one of the source. It looks at each place in their spans."""
    source, target, offset = relocation
    if not target.numel:
        return True
    if offset < 0 or offset + target.span > source.span:
        return False
    return bool(_occupied(source)[offset : offset + target.span][_occupied(target)].all())


def _read_back(x: Tensor, own: Region, wanted: Region) -> Tensor:
    return window(put(zeros(own.frame), x, own), wanted)


def relocated(x: Tensor, relocation: Relocation) -> Tensor:
    """What the target would show if `x` lay as the source, among zeros. The strides that `x` has do not matter."""
    return _read_back(x, *relocation.regions())


def overlaid(x: Tensor, value: Tensor, relocation: Relocation) -> Tensor:
    """`x`, which lies as the source, after a write of `value` to the target. What falls outside `x` is lost.

    It does what memory would: both are put into one flat buffer, the value last, and `x` is read back out.
    """
    own, written = relocation.regions()
    return window(put(put(zeros(own.frame), x, own), value, written), own)


class AsStrided(View):
    """params: a Relocation, whose source repeats no element if derivatives are needed.

    Elements of the target that the source lacks are constants. Only plain tensors have the memory for those, and the
    caller must check its bounds.
    """

    drops = True

    def view(self, source: Layout, params: Relocation) -> tuple[Layout, int] | None:
        Region(params.source, params.target, params.offset).check_frame("as_strided", source)
        return (params.target, params.offset) if source.has_strides(params.source.strides) else None

    def reframed(self, x: Tensor, params: Relocation) -> Tensor:
        own, _ = params.regions()
        return _read_back(x, own, own)

    def vjp(self, plan: Plan, g: Tensor, saved: Values, wanted: Values) -> Values:
        own, read = plan.params.regions()
        return (window(assemble([Patch(read, g)]), own),)

    def jvp(self, plan: Plan, tangents: Values, args: Values, out: Tensor) -> Tensor:
        return relocated(tangents[0], plan.params)

    def batch(self, plan: Plan, args: Values, batched: Sequence[bool], size: int) -> Tensor:
        return _read_back(args[0], *[region.batched(size) for region in plan.params.regions()])


AS_STRIDED = AsStrided("as_strided")
