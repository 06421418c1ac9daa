"""The window functions of spectral analysis, with their top-level spellings. `signal.windows` has all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.dtypes import Number, dtype
from numtensor.core.tensor import Operand, Tensor
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.scalars import as_scalar, require_that
from numtensor.operations.creation import as_leaf, new_layout
from numtensor.operations.declaring.declaration import op
from numtensor.operations.gamma import i0
from numtensor.primitives.copies import cast, full
from numtensor.primitives.indexing import iota

# From the samples' distances to the middle and the distance from the middle to an end, to the window's values.
Shape = Callable[[Tensor, float], Tensor]
HANN = (0.5, 0.5)
BLACKMAN = (0.42, 0.5, 0.08)
MOST_KAISER_BETA = 700  # a little further, i0 overflows


def taper(shape: Shape, count: int, is_symmetric: bool, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
    """A window in float64, rounded once. A periodic one is a symmetric one that is longer by 1, without its end."""
    if (count := as_int("the length", count)) < 0:
        raise RuntimeError(f"the length cannot be negative, but is {count}")
    layout = new_layout((count,), dtype, device)
    if not layout.dtype.is_real_float:
        raise RuntimeError(f"a window needs a float dtype, not {layout.dtype.name}")
    if count < 2:
        return as_leaf(full(layout, 1), requires_grad)
    reach = (count - 1 if is_symmetric else count) / 2
    offsets = cast(iota(count, layout.device), dtypes.float64) - reach
    return as_leaf(cast(shape(offsets, reach), layout.dtype), requires_grad)


def cosine_sum(coefficients: Sequence[Operand]) -> Shape:
    def shape(offsets: Tensor, reach: float) -> Tensor:
        terms = [
            (offsets * (k * math.pi / reach)).cos() * as_scalar("each coefficient", coefficient, offsets)
            for k, coefficient in enumerate(coefficients)
        ]
        return sum(reversed(terms[:-1]), terms[-1])

    return shape


def triangle(offsets: Tensor, reach: float) -> Tensor:
    return 1 - offsets.abs() / reach


def bessel_arch(beta: Number | Tensor) -> Shape:
    def shape(offsets: Tensor, reach: float) -> Tensor:
        steepness = as_scalar("beta", beta, offsets)
        is_in_range = (steepness >= -MOST_KAISER_BETA) & (steepness <= MOST_KAISER_BETA)
        require_that(is_in_range, "beta", beta, f"must lie within {MOST_KAISER_BETA} of 0", ValueError)
        semicircle = ((reach - offsets) * (reach + offsets)).sqrt() / reach
        return i0(semicircle * steepness) / i0(full(offsets._layout.resized(()), 1) * steepness)

    return shape


@op("numtensor")
def hann_window(
    window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """One period of a raised cosine, from 0 to 1 and back. A `periodic` window leaves out the last 0, as `stft` wants.

    >>> import numtensor as torch
    >>> torch.hann_window(4)
    tensor([0.0000, 0.5000, 1.0000, 0.5000])
    """
    return taper(cosine_sum(HANN), window_length, not periodic, dtype, device, requires_grad)


@op("numtensor")
def hamming_window(
    window_length: int, periodic: bool = True, alpha: Number | Tensor = 0.54, beta: Number | Tensor = 0.46, *,
    dtype: dtype | None = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`alpha - beta * cos(t)` for t from 0 to 2 pi. A `periodic` window leaves out the end."""
    return taper(cosine_sum((alpha, beta)), window_length, not periodic, dtype, device, requires_grad)


@op("numtensor")
def blackman_window(
    window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)` for t from 0 to 2 pi. A `periodic` window leaves out the end."""
    return taper(cosine_sum(BLACKMAN), window_length, not periodic, dtype, device, requires_grad)


@op("numtensor")
def bartlett_window(
    window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """A triangle, from 0 to 1 and back. A `periodic` window leaves out the last 0."""
    return taper(triangle, window_length, not periodic, dtype, device, requires_grad)


@op("numtensor")
def kaiser_window(
    window_length: int, periodic: bool = True, beta: Number | Tensor = 12.0, *, dtype: dtype | None = None,
    device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`i0(beta * sqrt(1 - t ** 2)) / i0(beta)` for t from -1 to 1. A `periodic` window leaves out the end."""
    return taper(bessel_arch(beta), window_length, not periodic, dtype, device, requires_grad)
