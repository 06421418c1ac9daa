"""What a logged write means for another base over the same storage. Addresses and layouts alone decide that."""

from __future__ import annotations

from typing import Any, NamedTuple

from numtensor.base import dtypes
from numtensor.base.layout import Layout
from numtensor.core.aliases import LoggedWrite, batch_stride
from numtensor.core.overlap import overlap
from numtensor.core.tensor import Tensor


class _Elements(NamedTuple):
    """Some elements of a storage. Under vmap they are those of the first sample."""

    address: int
    layout: Layout
    batch_stride: int | None  # in bytes

    def in_samples(self, level: Any, start: int = 0) -> _Elements:
        """The same elements in all samples from `start` on."""
        if self.batch_stride is None:
            return self
        own = self.layout.in_parts(dtypes.uint8) if self.batch_stride % self.layout.dtype.itemsize else self.layout
        shape = (max(level.size - start, 0), *own.shape)
        layout = own.restrided(shape, (self.batch_stride // own.dtype.itemsize, *own.strides))
        return _Elements(self.address + start * self.batch_stride, layout, None)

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
