"""Convolutions, which as in PyTorch do not flip their kernels, and the patches that they work on."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Ints, Layout
from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.windows import Windows
from numtensor.nn.functional.windows import Sizes, fitted, per_dim, spatial_shape
from numtensor.operations.arguments.dims import as_int
from numtensor.operations.arguments.tensors import require_rank
from numtensor.operations.declaring.declaration import op
from numtensor.primitives.convolution import convolve, convolve_transposed, convolve_with_bias, overlaid, patches
from numtensor.primitives.copies import cast, contiguous_copy
from numtensor.primitives.views import reshape


def _check_operands(rank: int, x: Layout, weight: Layout, groups: int, channels: int) -> None:
    if x.ndim != rank + 2 or weight.ndim != rank + 2:
        raise RuntimeError(f"the weight must have {rank + 2} dims, but has shape {list(weight.shape)}")
    if groups < 1 or weight.shape[0] % groups:
        raise RuntimeError(f"dim 0 of a weight of shape {list(weight.shape)} does not split into {groups} groups")
    if x.shape[1] != channels:
        raise RuntimeError(
            f"a weight of shape {list(weight.shape)} with groups={groups} needs {channels} input channels, "
            f"but the input of shape {list(x.shape)} has {x.shape[1]}"
        )
    if x.dtype is not weight.dtype or x.dtype.name == "bool":
        raise RuntimeError(f"the input is {x.dtype.name} and the weight {weight.dtype.name}; give both one number type")


def same_padding(taps: Ints, stride: Ints, dilation: Ints) -> list[tuple[int, int]]:
    """The widths that keep the size. An odd total puts the extra one after."""
    if max(stride) > 1:
        raise RuntimeError(f"padding='same' needs a stride of 1, not {list(stride)}")
    return [((k - 1) * gap // 2, ((k - 1) * gap + 1) // 2) for k, gap in zip(taps, dilation)]


@lru_cache(maxsize=1024)
def _forward_windows(rank: int, x: Layout, w: Layout, groups: int, stride: Any, padding: Any, dilation: Any) -> Windows:
    _check_operands(rank, x, w, groups, math.prod(w.shape[1:2]) * groups)
    image, taps = x.shape[2:], w.shape[2:]
    if padding == "same":
        stride, dilation = per_dim("stride", stride, rank), per_dim("dilation", dilation, rank)
        before, after = zip(*same_padding(taps, stride, dilation))
        return fitted(image, taps, stride, after, dilation)._replace(counts=image, padding=before)
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"padding must be ints, 'valid' or 'same', not {padding!r}")
    return fitted(image, taps, stride, 0 if padding == "valid" else padding, dilation)


@lru_cache(maxsize=1024)
def _transposed_windows(
    rank: int, x: Layout, w: Layout, groups: int, stride: Any, padding: Any, dilation: Any, extra: Any
) -> Windows:
    _check_operands(rank, x, w, groups, math.prod(w.shape[:1]))
    stride, dilation = per_dim("stride", stride, rank), per_dim("dilation", dilation, rank)
    padding, extra = per_dim("padding", padding, rank, 0), per_dim("output_padding", extra, rank, 0)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, dilation)):
        raise RuntimeError(f"output_padding {list(extra)} must be smaller than the stride or the dilation")
    windows = Windows((), w.shape[2:], x.shape[2:], stride, padding, dilation)
    image = tuple([span - 2 * width + more for span, width, more in zip(windows.spans(), padding, extra)])
    if min(*image, *windows.taps, *windows.counts) < 1:
        raise RuntimeError(
            f"an input of size {list(windows.counts)}, a kernel of size {list(windows.taps)} and padding "
            f"{list(padding)} leave an output of size {list(image)}; none of them may be empty"
        )
    return windows._replace(image=image)


def _convolved(
    rank: int, transposed: bool, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, *options: Any
) -> Tensor:
    spatial_shape(input, rank)
    x = input if input._layout.ndim == rank + 2 else reshape(input, (1, *input._layout.shape))
    find: Callable[..., Windows] = _transposed_windows if transposed else _forward_windows
    keys = [each if type(each) in (int, str) else per_dim("each option", each, rank, -(2**63)) for each in options]
    windows = find(rank, x._layout, weight._layout, groups := as_int("groups", groups), *keys)
    if bias is None:
        out = (convolve_transposed if transposed else convolve)(x, weight, windows, groups)
    else:
        channels = weight._layout.shape[1] * groups if transposed else weight._layout.shape[0]
        if bias._layout.shape != (channels,) or bias._layout.dtype is not x._layout.dtype:
            raise RuntimeError(f"the bias must be like {x._layout.resized((channels,))}, not {bias._layout}")
        out = convolve_with_bias(x, weight, bias, windows, groups, transposed)
    return out if x is input else reshape(out, out._layout.shape[1:])


@op("nn.functional")
def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """`conv2d` for (N, C, L)."""
    return _convolved(1, False, input, weight, bias, groups, stride, padding, dilation)


@op("nn.functional")
def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Slides `weight` (O, C / groups, kH, kW) over `input` (N, C, H, W) or (C, H, W).

    `padding` is the width of a border of zeros, "valid" for none, or "same" to keep the size.

    >>> import numtensor as torch
    >>> torch.nn.functional.conv2d(torch.ones(1, 2, 3), torch.ones(1, 1, 3, 3), padding="same")
    tensor([[[4., 6., 4.],
             [4., 6., 4.]]])
    """
    return _convolved(2, False, input, weight, bias, groups, stride, padding, dilation)


@op("nn.functional")
def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """`conv2d` for (N, C, D, H, W)."""
    return _convolved(3, False, input, weight, bias, groups, stride, padding, dilation)


@op("nn.functional")
def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """`conv_transpose2d` for (N, C, L)."""
    return _convolved(1, True, input, weight, bias, groups, stride, padding, dilation, output_padding)


@op("nn.functional")
def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d` in its input, with `weight` (C, O / groups, kH, kW).

    With a stride, `conv2d` maps several sizes to one, and `output_padding` says which of them to give.
    """
    return _convolved(2, True, input, weight, bias, groups, stride, padding, dilation, output_padding)


@op("nn.functional")
def conv_transpose3d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """`conv_transpose2d` for (N, C, D, H, W)."""
    return _convolved(3, True, input, weight, bias, groups, stride, padding, dilation, output_padding)


@op("nn.functional")
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The patches of (N, C, H, W) as the columns of (N, C * kH * kW, patches)."""
    windows = fitted(spatial_shape(input, 2), per_dim("kernel_size", kernel_size, 2), stride, padding, dilation)
    *lead, channels = input._layout.shape[:-2]
    shape = (*lead, channels * math.prod(windows.taps), math.prod(windows.counts))
    return reshape(contiguous_copy(patches(input, windows)), shape)


@op("nn.functional")
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`, which adds up overlapping patches."""
    image, taps = per_dim("output_size", output_size, 2), per_dim("kernel_size", kernel_size, 2)
    windows = fitted(image, taps, stride, padding, dilation)
    *lead, rows, columns = require_rank("input", input, 2, 3)._layout.shape
    if rows % math.prod(taps) or columns != math.prod(windows.counts):
        raise RuntimeError(
            f"the input must have a multiple of {math.prod(taps)} rows and {math.prod(windows.counts)} columns, "
            f"one for each patch, but has shape {list(input.shape)}"
        )
    values = reshape(input, (*lead, rows // math.prod(taps), *taps, *windows.counts))
    if input._layout.dtype is dtypes.bool:  # the kernels add only numbers
        return cast(overlaid(cast(values, dtypes.int32), windows), dtypes.bool)
    return overlaid(values, windows)
