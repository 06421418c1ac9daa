"""Checks the options of ops that slide a window over an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numtensor.base.layout import Ints
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.windows import Windows
from numtensor.operations.arguments.dims import as_ints

Sizes = int | Sequence[int]


def per_dim(what: str, value: Any, count: int, lowest: int = 1) -> Ints:
    """One int for each spatial dim, from that many or from one."""
    values = (value,) if type(value) is int else as_ints(what, value)
    if len(values) not in (1, count) or min(values) < lowest:
        raise RuntimeError(f"{what} must be one int or {count} of them, each at least {lowest}, not {value}")
    return values if len(values) == count else values * count


def spatial_shape(x: Tensor, count: int) -> Ints:
    shape = x._layout.shape
    if len(shape) not in (count + 1, count + 2):
        raise RuntimeError(
            f"the input must have {count + 2} dims (batch, channels and {count} of space), or {count + 1} without "
            f"the batch, but has shape {list(shape)}"
        )
    return shape[-count:]


def fitted(image: Ints, taps: Ints, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False) -> Windows:
    """As many windows as fit the padded image. With `ceil_mode` the last may stick out, if it starts in the image."""
    rank = len(image)
    stride, dilation = per_dim("stride", stride, rank), per_dim("dilation", dilation, rank)
    padding, counts = per_dim("padding", padding, rank, 0), []
    for size, k, step, width, gap in zip(image, taps, stride, padding, dilation):
        count = (size + 2 * width - (k - 1) * gap - 1 + (step - 1) * ceil_mode) // step + 1
        counts.append(count - (ceil_mode and (count - 1) * step >= size + width))
    if min(*counts, *taps) < 1:
        raise RuntimeError(
            f"a kernel of size {list(taps)} with dilation {list(dilation)} does not fit an input of size "
            f"{list(image)} with padding {list(padding)}; use a larger input or more padding"
        )
    return Windows(image, taps, tuple(counts), stride, padding, dilation)


def adaptive_counts(image: Ints, output_size: Any) -> Ints:
    """The windows of an adaptive pool in each dim, where None stands for the size of the dim."""
    if isinstance(output_size, (tuple, list)) and len(output_size) == len(image):
        output_size = [size if count is None else count for size, count in zip(image, output_size)]
    counts = per_dim("output_size", output_size, len(image), 0)
    if 0 in image:
        raise RuntimeError(f"an input of size {list(image)} has nothing to pool")
    return counts
