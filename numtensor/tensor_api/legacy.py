"""What older PyTorch scripts use in place of dtypes and `requires_grad_`: tensor types, `type` and `new`."""

from __future__ import annotations

from typing import Any

from numtensor.base import dtypes
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.operations.conversion import to
from numtensor.operations.creation import from_sizes_or_data, set_default_dtype
from numtensor.operations.declaring.declaration import op

_BY_NAME: dict[str, TensorType] = {}


class TensorType(type):
    """The type of `FloatTensor` and its kin, which make tensors and which `isinstance` takes."""

    dtype: dtypes.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return from_sizes_or_data(args, cls.dtype, device or _device_of(cls))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor) and (value._layout.dtype, value._layout.device) == (cls.dtype, _device_of(cls))


def _device_of(kind: TensorType) -> str:
    return "cuda" if kind.is_cuda else "cpu"


def _type_name(dtype: dtypes.dtype, device: str) -> str:
    return f"torch.{'' if device == 'cpu' else f'{device}.'}{dtype.names.pytorch}Tensor"


def tensor_types(device: str) -> list[Any]:
    """One type for each dtype, in the order of `dtypes.ALL`."""
    found = []
    for dtype in dtypes.ALL:
        module, _, name = _type_name(dtype, device).replace("torch", "numtensor").rpartition(".")
        doc = f"Makes a tensor of {dtype.name} on {device} from data, or an empty one from sizes."
        members = {"dtype": dtype, "is_cuda": device == "cuda", "__module__": module, "__doc__": doc}
        found.append(_BY_NAME.setdefault(_type_name(dtype, device), TensorType(name, (), members)))
    return found


@op("Tensor", name="type")
def tensor_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor as a dtype, a type such as `FloatTensor`, or its name. With no argument, PyTorch's name for it."""
    if dtype is None:
        return _type_name(self._layout.dtype, self._layout.device)
    if isinstance(dtype, str):
        if (name := dtype.replace("numtensor.", "torch.")) not in _BY_NAME:
            raise ValueError(f"type: {dtype!r} names no tensor type of numtensor; pass a dtype")
        dtype = _BY_NAME[name]
    if dtype is Tensor:
        return to(self, "cpu", dtypes.default)
    return to(self, _device_of(dtype), dtype.dtype) if isinstance(dtype, TensorType) else to(self, dtype=dtype)


def set_default_tensor_type(t: Any, /) -> None:
    """`set_default_dtype` and `set_default_device` by a type such as `cuda.FloatTensor`, or by its PyTorch name."""
    kind = _BY_NAME.get(t.replace("numtensor.", "torch.")) if isinstance(t, str) else t
    if not isinstance(kind, TensorType):
        raise TypeError(f"set_default_tensor_type: expected a type such as FloatTensor or DoubleTensor, not {t!r}")
    device = devices.resolve(_device_of(kind))
    set_default_dtype(kind.dtype)
    devices.set_default_device(device)


@op("Tensor")
def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    """A tensor with this one's dtype and device: from data, or an empty one from sizes."""
    return from_sizes_or_data(args, self._layout.dtype, device or self._layout.device)


@op("numtensor")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._layout.numel


@op("numtensor")
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is float16, bfloat16, float32 or float64."""
    return input._layout.dtype.is_floating_point


def is_tensor(obj: Any, /) -> bool:
    """`isinstance(obj, Tensor)`"""
    return isinstance(obj, Tensor)
