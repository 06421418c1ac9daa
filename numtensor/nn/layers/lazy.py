"""Layers that learn the number of their input features from their first call, and then become the ordinary layer."""

from __future__ import annotations

from typing import Any, ClassVar

from numtensor.core.state import switched
from numtensor.core.tensor import Tensor
from numtensor.nn.functional.windows import Sizes, spatial_shape
from numtensor.nn.layers import convolutions, normalization
from numtensor.nn.layers.linear import Linear
from numtensor.nn.uninitialized import UninitializedBuffer, UninitializedParameter, is_lazy
from numtensor.operations.arguments.tensors import require_rank


class LazyModuleMixin:
    """A first base for a Module with uninitialised tensors, which its `initialize_parameters` must materialise.

    That method gets the arguments of the first call. The module then becomes a `cls_to_become`, if there is one.
    """

    cls_to_become: ClassVar[Any] = None
    _has_been_called = False
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} is a lazy module, and must define initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        """Whether one of the module's own parameters or buffers still has no shape."""
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = super().__call__  # type: ignore[misc]
        if not self._has_been_called:
            self.initialize_parameters(*args, **kwargs)
            if self.has_uninitialized_params():
                raise RuntimeError(f"{type(self).__name__}.initialize_parameters left a tensor uninitialised")
            if self.cls_to_become is None:
                self._has_been_called = True
            else:
                self.__class__ = self.cls_to_become
        return call(*args, **kwargs)


class _LazyLayer(LazyModuleMixin):
    def _make_lazy(self, device: Any, dtype: Any, **wanted: bool) -> None:
        for name, is_wanted in wanted.items():
            if is_wanted:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=device, dtype=dtype))

    def _materialize(self, **shapes: tuple[int, ...]) -> None:
        """A `state_dict` may have done it already."""
        tensors = {name: x for name in shapes if (x := getattr(self, name)) is not None}
        for name, x in tensors.items():
            if not is_lazy(x) and x.shape != shapes[name]:
                raise RuntimeError(f"the input needs a {name} of shape {list(shapes[name])}, not {list(x.shape)}")
        if self.has_uninitialized_params():
            with switched(level=None):  # the first call may be inside a transform, which the weights must outlive
                kept = {name: x.detach().clone() for name, x in tensors.items() if not is_lazy(x)}
                for name in tensors.keys() - kept.keys():
                    tensors[name].materialize(shapes[name])
                self.reset_parameters()
                for name, values in kept.items():
                    tensors[name].detach().copy_(values)

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]


class LazyLinear(_LazyLayer, Linear):
    """A Linear that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None) -> None:
        super().__init__(0, 0, False)
        self.out_features = out_features
        self._make_lazy(device, dtype, weight=True, bias=bias)

    def initialize_parameters(self, input: Tensor) -> None:
        self.in_features = require_rank("input", input, 1).shape[-1]
        self._materialize(weight=(self.out_features, self.in_features), bias=(self.out_features,))


class _LazyConvNd(_LazyLayer, convolutions._ConvNd):
    def _defer(self, out_channels: int, bias: bool, device: Any, dtype: Any) -> None:
        if out_channels % self.groups:
            raise ValueError(f"{type(self).__name__}: {out_channels} channels do not split into {self.groups} groups")
        self.out_channels = out_channels
        self._make_lazy(device, dtype, weight=True, bias=bias)

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        channels = input.shape[-1 - len(spatial_shape(input, self._rank))]
        if channels % self.groups:
            raise ValueError(f"{type(self).__name__}: {channels} channels do not split into {self.groups} groups")
        self.in_channels = channels
        first, second = (channels, self.out_channels) if self.transposed else (self.out_channels, channels)
        self._materialize(weight=(first, second // self.groups, *self.kernel_size), bias=(self.out_channels,))


class _LazyConv(_LazyConvNd):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0, dilation: Sizes = 1,
        groups: int = 1, bias: bool = True, padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(0, 0, kernel_size, stride, padding, dilation, groups, False, padding_mode)
        self._defer(out_channels, bias, device, dtype)


class _LazyConvTranspose(_LazyConvNd, convolutions._ConvTranspose):
    def __init__(
        self, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0, output_padding: Sizes = 0,
        groups: int = 1, bias: bool = True, dilation: Sizes = 1, padding_mode: str = "zeros", device: Any = None,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(0, 0, kernel_size, stride, padding, output_padding, groups, False, dilation, padding_mode)
        self._defer(out_channels, bias, device, dtype)


class _LazyNorm(_LazyLayer, normalization._ChannelNorm):
    def __init__(
        self, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True, track_running_stats: bool = True,
        device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(0, eps, momentum, False, track_running_stats, device, dtype)
        self.affine = affine
        self._make_lazy(device, dtype, weight=affine, bias=affine and bias)
        self._make_lazy(device, dtype, running_mean=track_running_stats, running_var=track_running_stats)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_rank(input)
        is_one_sample = isinstance(self, normalization._InstanceNorm) and input.ndim == self._ranks[0]
        self.num_features = input.shape[0 if is_one_sample else 1]
        self._materialize(**dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self.num_features,)))


class LazyConv1d(_LazyConv, convolutions.Conv1d):
    """A Conv1d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.Conv1d


class LazyConv2d(_LazyConv, convolutions.Conv2d):
    """A Conv2d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.Conv2d


class LazyConv3d(_LazyConv, convolutions.Conv3d):
    """A Conv3d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, convolutions.ConvTranspose1d):
    """A ConvTranspose1d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, convolutions.ConvTranspose2d):
    """A ConvTranspose2d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, convolutions.ConvTranspose3d):
    """A ConvTranspose3d that takes `in_channels` from its first input."""

    cls_to_become = convolutions.ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, normalization.BatchNorm1d):
    """A BatchNorm1d that takes `num_features` from its first input."""

    cls_to_become = normalization.BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, normalization.BatchNorm2d):
    """A BatchNorm2d that takes `num_features` from its first input."""

    cls_to_become = normalization.BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, normalization.BatchNorm3d):
    """A BatchNorm3d that takes `num_features` from its first input."""

    cls_to_become = normalization.BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, normalization.InstanceNorm1d):
    """An InstanceNorm1d that takes `num_features` from its first input."""

    cls_to_become = normalization.InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, normalization.InstanceNorm2d):
    """An InstanceNorm2d that takes `num_features` from its first input."""

    cls_to_become = normalization.InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, normalization.InstanceNorm3d):
    """An InstanceNorm3d that takes `num_features` from its first input."""

    cls_to_become = normalization.InstanceNorm3d
