"""What a few slices of a tensor cover. That follows from shapes alone, so it is known on a GPU and in a trace too."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from numtensor.base.layout import Ints, Layout
from numtensor.primitives.views import Region

Box = tuple[range, ...]  # the indices that it takes in each dim


class Outline(NamedTuple):
    """Regions of a frame that has size 1 in the dims along which nothing changes."""

    regions: tuple[Region, ...]

    @property
    def is_full(self) -> bool:
        return not self.regions


@lru_cache(maxsize=4096)
def _box(region: Region) -> Box | None:
    """None for a region that is no box, such as a diagonal or sliding windows."""
    frame, layout, offset = region
    if not layout.numel:
        return None
    outermost_first = [dim for dim in frame.order if frame.shape[dim] > 1]
    box = [range(1)] * frame.ndim
    for dim in outermost_first:
        start, offset = divmod(offset, frame.strides[dim])
        box[dim] = range(start, start + 1)
    for size, stride in zip(layout.shape, layout.strides):
        if size == 1:
            continue
        along = next((dim for dim in outermost_first if frame.strides[dim] <= stride), None)
        if along is None or stride % frame.strides[along] or len(box[along]) > 1:
            return None
        start, step = box[along].start, stride // frame.strides[along]
        box[along] = range(start, start + size * step, step)
        if box[along][-1] >= frame.shape[along]:
            return None
    return tuple(box)


def _region(box: Box, frame: Layout) -> Region:
    layout = frame.restrided(map(len, box), [each.step * stride for each, stride in zip(box, frame.strides)])
    return Region(frame, layout, sum(each.start * stride for each, stride in zip(box, frame.strides)))


@lru_cache(maxsize=256)
def outline(regions: tuple[Region, ...], dims: Ints) -> Outline | None:
    """What the regions cover, seen along `dims`, which count from the end. None unless all of them are boxes."""
    boxes = [box for box in map(_box, regions) if box is not None]
    if len(boxes) < len(regions):
        return None
    frame = regions[0].frame
    matters = [
        dim - frame.ndim not in dims and any(len(box[dim]) < size for box in boxes)
        for dim, size in enumerate(frame.shape)
    ]
    small = frame.resized([size if kept else 1 for size, kept in zip(frame.shape, matters)])
    seen = dict.fromkeys(tuple([each if kept else range(1) for each, kept in zip(box, matters)]) for box in boxes)
    covered = np.zeros(small.shape, bool)
    for box in seen:
        covered[tuple([slice(each.start, each.stop, each.step) for each in box])] = True
    return Outline(() if covered.all() else tuple([_region(box, small) for box in seen]))


class Untouched:
    """The part of a tensor that a series of regions has surely left alone. It keeps the indices touched in each dim."""

    def __init__(self, frame: Layout) -> None:
        self.touched: list[bytearray] | None = [bytearray(size) for size in frame.shape]

    def touch(self, region: Region) -> bool:
        """Whether the region surely misses all earlier ones."""
        box = _box(region)
        if box is None or self.touched is None:
            self.touched = None
            return False
        is_new = False
        for touched, indices in zip(self.touched, box):
            span = slice(indices.start, indices.stop, indices.step)
            is_new = is_new or 1 not in touched[span]
            touched[span] = b"\1" * len(indices)
        return is_new
