"""`nn.grad`: the gradient of a convolution by its input or its weight, from that of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn import functional as F
from numtensor.transforms.reverse import vjp

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _by_input(
    convolve: Callable[..., Tensor], input_size: Sequence[int], weight: Tensor, grad_output: Tensor, stride: Any = 1,
    padding: Any = 0, dilation: Any = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    _, pull_back = vjp(
        lambda x: convolve(x, weight, None, stride, padding, dilation, groups), weight.new_zeros(input_size)
    )
    return pull_back(grad_output)[0]


def _by_weight(
    convolve: Callable[..., Tensor], input: Tensor, weight_size: Sequence[int], grad_output: Tensor, stride: Any = 1,
    padding: Any = 0, dilation: Any = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    _, pull_back = vjp(
        lambda w: convolve(input, w, None, stride, padding, dilation, groups), input.new_zeros(weight_size)
    )
    return pull_back(grad_output)[0]


conv1d_input, conv2d_input, conv3d_input = (partial(_by_input, each) for each in (F.conv1d, F.conv2d, F.conv3d))
conv1d_weight, conv2d_weight, conv3d_weight = (partial(_by_weight, each) for each in (F.conv1d, F.conv2d, F.conv3d))
