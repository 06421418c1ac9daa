"""`torch.nn.utils.fusion`: folds a batch norm in eval mode into the layer before it."""

from __future__ import annotations

import copy
from typing import Any

from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]


def fuse_conv_bn_weights(
    conv_w: Tensor, conv_b: Tensor | None, bn_rm: Tensor, bn_rv: Tensor, bn_eps: float, bn_w: Tensor | None,
    bn_b: Tensor | None, transpose: bool = False,
) -> tuple[Parameter, Parameter]:  # fmt: skip
    """The weight and bias of one layer that does both. With `transpose`, the output channels are the second dim."""
    gain = (1 if bn_w is None else bn_w) / (bn_rv + bn_eps).sqrt()
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * gain + (0 if bn_b is None else bn_b)
    weight = (conv_w.movedim(int(transpose), -1) * gain).movedim(-1, int(transpose)).contiguous()
    trains_bias = conv_b is not None and conv_b.requires_grad
    return Parameter(weight.to(conv_w.dtype), conv_w.requires_grad), Parameter(bias.to(conv_w.dtype), trains_bias)


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that gives `bn(conv(x))`."""
    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusion needs both modules in eval mode, and a batch norm with running statistics")
    fused = copy.deepcopy(conv)
    statistics = bn.running_mean, bn.running_var, bn.eps
    fused.weight, fused.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, bn.weight, bn.bias, transpose)
    return fused


def fuse_linear_bn_weights(linear_w: Tensor, linear_b: Tensor | None, *norm: Any, **named: Any) -> Any:
    return fuse_conv_bn_weights(linear_w, linear_b, *norm, **named)


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    return fuse_conv_bn_eval(linear, bn)
