"""Adaptive and fractional max pooling, power means, and the inverse of max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.nn.functional.windows import Sizes, per_dim
from numtensor.nn.module import Module


class _AdaptiveMaxPool(Module):
    _shown = "output_size={output_size}"
    _pool: Any

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (N, C, L)."""

    _pool = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (N, C, H, W)."""

    _pool = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows that cover (N, C, D, H, W)."""

    _pool = staticmethod(F.adaptive_max_pool3d)


class _FractionalMaxPool(Module):
    _pool: Any

    def __init__(
        self, kernel_size: Sizes, output_size: Any = None, output_ratio: Any = None, return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{type(self).__name__}: give either output_size or output_ratio")
        self.kernel_size, self.output_size, self.output_ratio = kernel_size, output_size, output_ratio
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        return self._pool(
            input, self.kernel_size, self.output_size, self.output_ratio, self.return_indices, self._random_samples
        )


class FractionalMaxPool2d(_FractionalMaxPool):
    """Max pooling of (N, C, H, W) with random strides."""

    _pool = staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPool):
    """Max pooling of (N, C, D, H, W) with random strides."""

    _pool = staticmethod(F.fractional_max_pool3d)


class _LPPool(Module):
    _shown = "norm_type={norm_type}, kernel_size={kernel_size}, stride={stride}, ceil_mode={ceil_mode}"
    _pool: Any

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPool):
    """sum(window ** p) ** (1 / p) for each window of (N, C, L)."""

    _pool = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPool):
    """sum(window ** p) ** (1 / p) for each window of (N, C, H, W)."""

    _pool = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPool):
    """sum(window ** p) ** (1 / p) for each window of (N, C, D, H, W)."""

    _pool = staticmethod(F.lp_pool3d)


class _MaxUnpool(Module):
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"
    _rank: ClassVar[int]
    _pool: Any

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = per_dim("kernel_size", kernel_size, self._rank)
        self.stride = self.kernel_size if stride is None else per_dim("stride", stride, self._rank)
        self.padding = per_dim("padding", padding, self._rank, 0)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._pool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Zeros, with the maxima of MaxPool1d back at their indices."""

    _rank = 1
    _pool = staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """Zeros, with the maxima of MaxPool2d back at their indices."""

    _rank = 2
    _pool = staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """Zeros, with the maxima of MaxPool3d back at their indices."""

    _rank = 3
    _pool = staticmethod(F.max_unpool3d)
