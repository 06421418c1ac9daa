"""What a logged write means for another base over the same storage. Addresses and layouts alone decide that."""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.base.layout import Layout
from numtensor.core.aliases import LoggedWrite, batch_stride
from numtensor.core.overlap import overlap
from numtensor.core.tensor import Tensor
from numtensor.primitives.copies import clone
from numtensor.primitives.views import Region, window, zeros
from numtensor.primitives.writes import put


class _Elements(NamedTuple):
    """Some elements of a storage. Under vmap they are those of the first sample."""

    address: int
    layout: Layout
    batch_stride: int | None

    def in_samples(self, level: Any, start: int = 0) -> _Elements:
        """The same elements in all samples from `start` on."""
        if self.batch_stride is None:
            return self
        shape = (max(level.size - start, 0), *self.layout.shape)
        layout = self.layout.restrided(shape, (self.batch_stride, *self.layout.strides))
        return _Elements(self.address + start * self.batch_stride * layout.dtype.itemsize, layout, None)

    def overlaps(self, other: _Elements) -> bool:
        return bool(overlap(self.address, self.layout, other.address, other.layout))


def reaches(write: LoggedWrite, base: Tensor, level: Any) -> bool:
    """Whether a write changes `base`.

    Under vmap a sample may see only its own writes, as the samples run at once and in no order. So it raises for
    `vmap(f)(a[1:], a[:-1])` if `f` writes to its first argument and then reads the second.
    """
    own = _Elements(base._address, base._layout, batch_stride(base))
    written = _Elements(write.address, write.layout, write.batch_stride)
    if not own.in_samples(level).overlaps(written.in_samples(level)):
        return False
    if write.layout.dtype is not base._layout.dtype:
        raise RuntimeError(f"{level.name}: a tensor was changed through an alias of another dtype; clone one of them")
    if _crosses_samples(own, written, level):
        raise RuntimeError(
            "vmap: a write to one sample of an input changes a tensor that another sample reads, so the result "
            "would depend on their order. Pass a clone."
        )
    return True


def _crosses_samples(a: _Elements, b: _Elements, level: Any) -> bool:
    """Of elements that overlap. With equal strides, any two samples lie as the first and some later one do."""
    if a.batch_stride != b.batch_stride:
        return True
    if a.batch_stride is None:
        return False
    return a.overlaps(b.in_samples(level, start=1)) or b.overlaps(a.in_samples(level, start=1))


def values_after(write: LoggedWrite, base: Tensor) -> Tensor:
    """The values of `base` after a write, which may lie partly outside it and have any strides.

    It does what memory would: both are put into one flat buffer, the write last, and `base` is read back out.
    """
    itemsize = base._layout.dtype.itemsize
    start = min(base._address, write.address)
    base_offset = (base._address - start) // itemsize
    write_offset = (write.address - start) // itemsize
    frame = base._layout.resized([max(base_offset + base._layout.span, write_offset + write.layout.span)])
    base_region = Region(frame, base._layout, base_offset)
    buffer = put(zeros(frame), base, base_region)
    buffer = put(buffer, write.value, Region(frame, write.layout, write_offset))
    return clone(window(buffer, base_region))
