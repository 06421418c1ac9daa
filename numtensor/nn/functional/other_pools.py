"""Pooling beyond the usual windows: adaptive and fractional maxima, power means, and the inverse of max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Ints
from numtensor.core.dispatch import apply2
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.windows import Windows
from numtensor.nn.functional import pooling
from numtensor.nn.functional.windows import Sizes, adaptive_counts, per_dim, spatial_shape
from numtensor.operations.arguments.dims import as_ints
from numtensor.operations.arguments.scalars import as_number
from numtensor.operations.arguments.tensors import require_floats
from numtensor.operations.declaring.declaration import op
from numtensor.operations.random import rand
from numtensor.primitives.copies import cast
from numtensor.primitives.indexing import gather, iota, require, scatter
from numtensor.primitives.pointwise import where
from numtensor.primitives.pooling import GATHER_MAXIMA, has_max_pools
from numtensor.primitives.views import detach, expand, reshape, zeros

MAX_POOLS = {1: pooling.max_pool1d, 2: pooling.max_pool2d, 3: pooling.max_pool3d}
AVG_POOLS = {1: pooling.avg_pool1d, 2: pooling.avg_pool2d, 3: pooling.avg_pool3d}


def _maxima(x: Tensor, windows_by_dim: list[Tensor], return_indices: bool) -> Any:
    """Max pooling over windows that are listed for each dim, as places of shape (..., windows, taps).

    It takes one dim at a time, the last first, so of equal maxima the first in the flattened image wins.
    """
    rank = len(windows_by_dim)
    lead, image = x._layout.shape[:-rank], x._layout.shape[-rank:]
    values = detach(x)
    origins = expand(reshape(iota(math.prod(image), x._layout.device), image), x._layout.shape)
    for windows in reversed(windows_by_dim):
        *planes, count, taps = windows._layout.shape
        rows, last = values._layout.shape[:-1], values._layout.ndim - 1
        places = expand(reshape(windows, (*planes, *(1,) * (rank - 1), count * taps)), (*rows, count * taps))
        best = reshape(gather(values, places, last), (*rows, count, taps)).argmax(-1)
        chosen = gather(places, best + iota(count, x._layout.device) * taps, last)
        values, origins = (gather(each, chosen, last).movedim(-1, -rank) for each in (values, origins))
    origins = origins.contiguous()
    flat_origins = reshape(origins, (*lead, math.prod(origins._layout.shape[-rank:])))
    maxima = apply2(GATHER_MAXIMA, reshape(x, (*lead, math.prod(image))), flat_origins, len(lead))
    maxima = reshape(maxima, origins._layout.shape)
    return (maxima, origins) if return_indices else maxima


def _adaptive_windows(size: int, count: int, device: str) -> Tensor:
    """Those of `adaptive_avg_pool2d`. A short one repeats its last place."""
    index, divisor = reshape(iota(count, device), (count, 1)), max(count, 1)
    starts, lasts = index * size // divisor, ((index + 1) * size - 1) // divisor
    return (starts + iota(min(size // divisor + 2, size), device)).minimum(lasts)


def _adaptive_maxima(rank: int, x: Tensor, output_size: Any, return_indices: bool) -> Any:
    image = spatial_shape(require_floats(x), rank)
    counts = adaptive_counts(image, output_size)
    if all(count and size % count == 0 for size, count in zip(image, counts)):
        taps = [size // count for size, count in zip(image, counts)]
        return MAX_POOLS[rank](x, taps, return_indices=return_indices)
    if all(counts) and has_max_pools(x, windows := Windows.adaptive(image, counts)):
        return pooling.max_pool_by_kernel(x, windows, return_indices)
    return _maxima(x, [_adaptive_windows(*pair, x._layout.device) for pair in zip(image, counts)], return_indices)


@op("nn.functional")
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for (N, C, L)."""
    return _adaptive_maxima(1, input, output_size, return_indices)


@op("nn.functional")
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`max_pool2d` over `output_size` windows that cover (N, C, H, W) evenly. None keeps a dim's size."""
    return _adaptive_maxima(2, input, output_size, return_indices)


@op("nn.functional")
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for (N, C, D, H, W)."""
    return _adaptive_maxima(3, input, output_size, return_indices)


def _fractional_counts(image: Ints, output_size: Any, output_ratio: Any) -> Ints:
    if output_size is not None:
        return per_dim("output_size", output_size, len(image))
    ratios = output_ratio if isinstance(output_ratio, (tuple, list)) else [output_ratio] * len(image)
    if output_ratio is None or len(ratios) != len(image):
        raise ValueError(f"give output_size, or one or {len(image)} numbers as output_ratio")
    ratios = [as_number("output_ratio", ratio) for ratio in ratios]
    if not all(0 < ratio <= 1 for ratio in ratios):
        raise ValueError(f"output_ratio must lie between 0 and 1, not {output_ratio}")
    return tuple([int(size * ratio) for size, ratio in zip(image, ratios)])


def _fractional_windows(size: int, taps: int, count: int, phases: Tensor) -> Tensor:
    """The starts are evenly spaced, shifted by each plane's phase and rounded down. The last window ends the dim."""
    index = iota(count, phases._layout.device)
    step, phases = (size - taps) / max(count - 1, 1), phases.unsqueeze(-1)
    starts = cast((index + phases) * step, dtypes.int64) - cast(phases * step, dtypes.int64)
    starts = where(index == count - 1, size - taps, starts.clamp(0, size - taps))
    return starts.unsqueeze(-1) + iota(taps, phases._layout.device)


def _fractional_maxima(
    rank: int, x: Tensor, kernel_size: Sizes, output_size: Any, output_ratio: Any, return_indices: bool,
    phases: Tensor | None,
) -> Any:  # fmt: skip
    image, lead = spatial_shape(require_floats(x), rank), x._layout.shape[:-rank]
    taps, counts = per_dim("kernel_size", kernel_size, rank), _fractional_counts(image, output_size, output_ratio)
    if any(not 1 <= count <= size - each + 1 for size, each, count in zip(image, taps, counts)):
        raise RuntimeError(f"{list(counts)} windows of size {list(taps)} do not fit an input of size {list(image)}")
    dtype, wanted = x._layout.dtype.compute, (*(1, *lead)[-2:], rank)
    if phases is None:
        phases = rand(wanted, dtype=dtype, device=x._layout.device)
    if phases._layout.shape[1:] != wanted[1:] or len(phases) < wanted[0]:
        raise RuntimeError(f"_random_samples must have shape {list(wanted)}, not {list(phases.shape)}")
    by_dim = reshape(cast(detach(phases)[: wanted[0]], dtype), (*lead, rank)).unbind(-1)
    by_dim = by_dim[::-1] if rank == 2 else by_dim  # PyTorch's order
    return _maxima(x, [_fractional_windows(*each) for each in zip(image, taps, counts, by_dim)], return_indices)


@op("nn.functional")
def fractional_max_pool2d(
    input: Tensor, kernel_size: Sizes, output_size: Any = None, output_ratio: Any = None, return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """`max_pool2d` with random strides, which shrink (N, C, H, W) to `output_size` or by `output_ratio`.

    `_random_samples` (N, C, 2), in [0, 1), takes the place of the random numbers.
    """
    return _fractional_maxima(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@op("nn.functional")
def fractional_max_pool3d(
    input: Tensor, kernel_size: Sizes, output_size: Any = None, output_ratio: Any = None, return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    """`fractional_max_pool2d` for (N, C, D, H, W)."""
    return _fractional_maxima(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def _power_pool(rank: int, x: Tensor, norm_type: float, size: Sizes, stride: Sizes | None, ceil_mode: bool) -> Tensor:
    power, taps = as_number("norm_type", norm_type), per_dim("kernel_size", size, rank)
    if not power:
        raise ValueError("norm_type cannot be 0")
    require_floats(x)
    if math.isinf(power):
        sign = math.copysign(1, power)
        return MAX_POOLS[rank](x.abs() * sign, taps, stride, ceil_mode=ceil_mode) * sign
    totals = AVG_POOLS[rank](x**power, taps, stride, 0, ceil_mode) * math.prod(taps)
    if power <= 1:
        return totals ** (1 / power)
    return where(totals == 0, 0, where(totals == 0, 1, totals) ** (1 / power))  # the root has no slope at 0


@op("nn.functional", widens=True)
def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool2d` for (N, C, L)."""
    return _power_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@op("nn.functional", widens=True)
def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """sum(window ** p) ** (1 / p) for each window of (N, C, H, W), where p is `norm_type`.

    With `ceil_mode`, the sum of a window that sticks out is scaled up to the full size.
    """
    return _power_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@op("nn.functional", widens=True)
def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`lp_pool2d` for (N, C, D, H, W)."""
    return _power_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def _unpooled_size(counts: Ints, size: Sizes, stride: Sizes | None, padding: Sizes, output_size: Any) -> Ints:
    rank = len(counts)
    taps, padding = per_dim("kernel_size", size, rank), per_dim("padding", padding, rank, 0)
    stride = taps if stride is None else per_dim("stride", stride, rank)
    usual = tuple([(n - 1) * step + k - 2 * width for n, step, k, width in zip(counts, stride, taps, padding)])
    given = usual if output_size is None else as_ints("output_size", output_size)
    image = given[-rank:]
    is_near = all(abs(wanted - each) < step for wanted, each, step in zip(image, usual, stride))
    if len(given) not in (rank, rank + 2) or not is_near or min(image) < 0:
        raise ValueError(f"output_size {list(given)} must be a size within less than the stride of {list(usual)}")
    return image


def _unpool(rank: int, x: Tensor, indices: Tensor, *options: Any) -> Tensor:
    counts, lead = spatial_shape(require_floats(x), rank), x._layout.shape[:-rank]
    if indices._layout.shape != x._layout.shape or indices._layout.dtype is not dtypes.int64:
        raise RuntimeError(f"indices must be int64 of the input's shape {list(x.shape)}, not {indices._layout}")
    image = _unpooled_size(counts, *options)
    pixels, flat = math.prod(image), (*lead, math.prod(counts))
    canvas = zeros(x._layout.resized((*lead, pixels)))  # first, since it refuses an impossible size
    require((indices >= 0) & (indices < pixels), f"max_unpool: an index lies outside the output of size {list(image)}")
    return reshape(scatter(canvas, reshape(indices, flat), reshape(x, flat), len(lead)), (*lead, *image))


@op("nn.functional")
def max_unpool1d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """`max_unpool2d` for (N, C, L)."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


@op("nn.functional")
def max_unpool2d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """Zeros, with the maxima of `max_pool2d` back at their `indices`. Of several for one place, the last is kept."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


@op("nn.functional")
def max_unpool3d(
    input: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:  # fmt: skip
    """`max_unpool2d` for (N, C, D, H, W)."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)
