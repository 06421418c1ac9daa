"""Where the sliding windows of convolution and pooling lie, for every back end."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from numtensor.base.layout import Ints

IMAGE, WEIGHT, RESPONSE = range(3)  # the three tensors of a convolution, which gives the last from the other two


class Divisor(Enum):
    """What average pooling divides a window's sum by."""

    ONE = auto()
    INSIDE = auto()  # its taps in the image
    PADDED = auto()  # its taps in the padded image


class Windows(NamedTuple):
    """In each spatial dim, tap k of window p lies at `p * stride + k * dilation - padding`, maybe outside the image."""

    image: Ints
    taps: Ints
    counts: Ints
    stride: Ints
    padding: Ints
    dilation: Ints

    @staticmethod
    def adaptive(image: Ints, counts: Ints) -> Windows:
        """Those of adaptive max pooling, which have no stride. To all but its kernel, each is the whole image."""
        zeros = (0,) * len(image)
        return Windows(image, image, counts, zeros, zeros, (1,) * len(image))

    def spans(self) -> Ints:
        """From the first tap of the first window to the last tap of the last."""
        sizes = zip(self.counts, self.stride, self.taps, self.dilation)
        return tuple([(count - 1) * stride + (taps - 1) * dilation + 1 for count, stride, taps, dilation in sizes])

    def widths(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after the image that holds all taps. Nothing is cropped."""
        sizes = zip(self.padding, self.spans(), self.image)
        return tuple([(before, max(span - before - size, 0)) for before, span, size in sizes])
