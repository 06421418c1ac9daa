"""Convolutions. Weights and biases start uniform within 1 / sqrt(fan_in)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from numtensor.core.tensor import Tensor
from numtensor.kernels.planning.padding import MODES
from numtensor.kernels.planning.windows import Windows
from numtensor.nn import functional as F
from numtensor.nn.functional.convolutions import same_padding
from numtensor.nn.functional.windows import Sizes, per_dim, spatial_shape
from numtensor.nn.layers.linear import blank, fill_by_fan_in
from numtensor.nn.module import Module

PADDING_MODES = ["zeros", *(mode for mode in MODES if mode != "constant")]


class _ConvNd(Module):
    _rank: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        name, rank = type(self).__name__, self._rank
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not split into {groups} groups")
        if padding_mode not in (modes := PADDING_MODES[: 1 if self.transposed else None]):
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = per_dim("kernel_size", kernel_size, rank), per_dim("stride", stride, rank)
        self.dilation, self.output_padding = per_dim("dilation", dilation, rank), (0,) * rank
        allowed = () if self.transposed else ("valid", "same") if max(self.stride) == 1 else ("valid",)
        if isinstance(padding, str) and padding not in allowed:
            raise ValueError(f"{name}: with stride {stride}, padding must be ints or in {allowed}, not {padding!r}")
        self.padding: Any = padding if isinstance(padding, str) else per_dim("padding", padding, rank, 0)
        self.padding_mode = padding_mode
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = blank(first, second // groups, *self.kernel_size, device=device, dtype=dtype)
        self.register_parameter("bias", blank(out_channels, device=device, dtype=dtype, wanted=bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        rank, parts = self._rank, [f"{self.in_channels}, {self.out_channels}"]
        usual = {"kernel_size": None, "stride": None, "padding": (0,) * rank, "dilation": (1,) * rank}
        usual |= {"output_padding": (0,) * rank, "groups": 1}  # type: ignore[dict-item]
        parts += [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
        parts += ["bias=False"] * (self.bias is None)
        return ", ".join(parts + [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros"))


class _Conv(_ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call it with a weight of their own."""
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            same = padding == "same"
            pairs = same_padding(self.kernel_size, self.stride, self.dilation) if same else zip(padding, padding)
            input, padding = F.pad(input, sum(list(pairs)[::-1], ()), self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Conv2d for (N, C, L)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution of (N, C, H, W). `padding_mode` is "zeros" or a mode of `pad`."""

    _rank = 2


class Conv3d(_Conv):
    """Conv2d for (N, C, D, H, W)."""

    _rank = 3


class _ConvTranspose(_ConvNd):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_dim("output_padding", output_padding, self._rank, 0)

    def _output_padding(
        self, input: Tensor, output_size: Sequence[int] | None, stride: Sequence[int], padding: Sequence[int],
        kernel_size: Sequence[int], num_spatial_dims: int, dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:  # fmt: skip
        """The padding that gives `output_size`. Libraries call it for their own layers, with None for `self`."""
        if output_size is None:
            return self.output_padding
        rank, gaps = num_spatial_dims, tuple(dilation or [1] * num_spatial_dims)
        spans = Windows((), tuple(kernel_size), spatial_shape(input, rank), tuple(stride), (), gaps).spans()
        least = [span - 2 * width for span, width in zip(spans, padding)]
        extra = [wanted - size for wanted, size in zip(output_size[-rank:], least)]
        if len(output_size) not in (rank, input.ndim) or not all(0 <= a < b for a, b in zip(extra, stride)):
            raise ValueError(f"output_size {list(output_size)} must be {least}, or more by less than the stride")
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` takes the place of `output_padding`."""
        rank = self._rank
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_ConvTranspose):
    """ConvTranspose2d for (N, C, L)."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of Conv2d, which with a stride enlarges (N, C, H, W)."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """ConvTranspose2d for (N, C, D, H, W)."""

    _rank = 3


class Unfold(Module):
    """The patches of an image as the columns of a matrix."""

    _shown = "kernel_size={kernel_size}, dilation={dilation}, padding={padding}, stride={stride}"

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """The transpose of Unfold, which adds up overlapping patches."""

    _shown = "output_size={output_size}, " + Unfold._shown

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)
