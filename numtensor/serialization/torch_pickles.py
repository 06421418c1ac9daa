"""How the pickles of `torch.save` spell tensors, in any of its formats, and what builds each in place of PyTorch."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes, memory_formats
from numtensor.base.layout import Size, strided
from numtensor.core import devices
from numtensor.core.tensor import Tensor, handle
from numtensor.nn.parameter import Buffer, Parameter
from numtensor.operations.strided import empty_strided
from numtensor.serialization import format
from numtensor.serialization.tensors import CheckpointError, expect, extents, leaf, set_attributes, view_of
from numtensor.serialization.unpickling import Builder, Internal, Unfinished

_STORAGES = {names.pytorch: dtype for dtype, names in dtypes.NAMES_IN_FILES.items() if names.pytorch}
_STORAGE_DTYPES = {f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()}
_STORAGE_DTYPES["torch.storage.UntypedStorage"] = "uint8"


class PickledStorage(Internal):
    name = "storage"

    def __init__(self, memory: Tensor, dtype: str) -> None:
        self.memory, self.dtype = memory, dtype
        self._resolved = {(False, False): memory}
        self._retyped: dict[dtypes.dtype, PickledStorage] = {}

    def retyped(self, dtype: dtypes.dtype) -> PickledStorage:
        """The same bytes as other elements. Bools are a copy, since kernels rely on their being 0 or 1."""
        if dtype not in self._retyped:
            own = self.memory
            if dtype is dtypes.bool:
                memory = own != 0
            elif own._address % dtype.numpy.alignment:
                memory = PickledStorage(own.clone(), self.dtype).retyped(dtype).memory
            else:
                layout = strided((own.nbytes // dtype.itemsize,), (1,), dtype, own._layout.device)
                memory = handle(layout, own._storage, own._address)
            self._retyped[dtype] = PickledStorage(memory, dtype.name)
        return self._retyped[dtype]

    def resolved(self, is_conjugate: bool, is_negated: bool) -> Tensor:
        """The values that PyTorch's lazy views show. One copy serves all such tensors, however many a file has."""
        key = is_conjugate, is_negated
        if key not in self._resolved:
            if self.memory.dtype.is_exact:
                raise CheckpointError(f"it is damaged: a tensor of {self.dtype} is a lazy negation or conjugate")
            values = self.memory.conj_physical() if is_conjugate else self.memory
            self._resolved[key] = -values if is_negated else values
        return self._resolved[key]


def storage_dtype(kind: Any) -> str:
    return _STORAGE_DTYPES[expect(kind, Builder, "a storage's type").name]


def rebuild_tensor(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any = False, hooks: Any = None,
    flags: Any = None,
) -> Tensor:  # fmt: skip
    flags = expect(flags, (dict, type(None)), "a tensor's flags") or {}
    if flags.keys() - {"conj", "neg"}:
        raise CheckpointError("a tensor has flags other than those of a lazy negation or conjugate")
    is_conjugate, is_negated = (expect(flags.get(name, False), bool, "a tensor's flag") for name in ("conj", "neg"))
    memory = expect(storage, PickledStorage, "a storage").resolved(is_conjugate, is_negated)
    return leaf(Tensor, view_of(memory, offset, shape, strides), requires_grad)


def _tensor_of_dtype(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any, hooks: Any, dtype: Any, flags: Any = None
) -> Tensor:
    typed = expect(storage, PickledStorage, "a storage").retyped(expect(dtype, dtypes.dtype, "a tensor's dtype"))
    return rebuild_tensor(typed, offset, shape, strides, requires_grad, hooks, flags)


def _meta_tensor(dtype: Any, shape: Any, strides: Any, requires_grad: Any) -> Tensor:
    shape, strides = extents(shape, "a shape"), extents(strides, "a stride")
    try:
        tensor = empty_strided(shape, strides, dtype=expect(dtype, dtypes.dtype, "a tensor's dtype"), device="meta")
    except RuntimeError as error:
        raise CheckpointError(f"it is damaged: {error}") from None
    return leaf(Tensor, tensor, requires_grad)


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Tensor:
    parameter = leaf(Parameter, expect(data, Tensor, "a parameter's data"), requires_grad)
    return parameter if state is None else _with_attributes(parameter, state)


def _tensor_with_attributes(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
    if expect(rebuild, Builder, "a constructor").build not in (rebuild_tensor, _tensor_of_dtype, _meta_tensor):
        raise CheckpointError(f"it makes a tensor with {rebuild.name}, which is not allowed")
    tensor = rebuild.build(*expect(arguments, tuple, "a list of arguments"))
    attributes = dict(expect(state, dict, "the table of a tensor's attributes"))
    if not (isinstance(kind, type) and issubclass(kind, Tensor)):
        kind = Buffer if attributes.pop(format.IS_BUFFER, None) is True else Tensor
    return _with_attributes(leaf(kind, tensor, tensor.requires_grad), attributes)


def _with_attributes(target: Any, state: Any) -> Any:
    if not isinstance(target, Tensor):
        raise CheckpointError(f"it sets the attributes of a {type(target).__name__}, which is not allowed")
    set_attributes(target, state)
    return target


def _device(kind: Any, index: Any = None) -> Any:
    """One that numtensor lacks, such as mps, stays a string."""
    name = expect(kind, str, "a device") + ("" if index is None else f":{expect(index, int, 'a device index')}")
    return devices.device(name) if re.fullmatch(r"(cpu|cuda)(:\d{1,9})?", name) else name


def _early_parameter(data: Any, requires_grad: Any = True) -> Tensor:
    return _parameter(data, requires_grad, None)


def _early_tensor() -> Unfinished:
    return Unfinished(lambda state: rebuild_tensor(*expect(state, tuple, "a tensor")))


# The allow-list. A name with None may be mentioned, but not called.
ALLOWED: dict[str, Callable[..., Any] | None] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_dtype,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch.nn.parameter.Parameter": _early_parameter,
    "torch.Size": lambda sizes: Size([expect(size, int, "a size") for size in expect(sizes, tuple, "a Size")]),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": lambda text: expect(text, str, "a version"),
    **{f"torch.{name}Tensor": _early_tensor for name in _STORAGES},
    **dict.fromkeys(_STORAGE_DTYPES),
    "torch.Tensor": None,
    "torch.serialization._get_layout": lambda name: {"torch.strided": memory_formats.strided}[
        expect(name, str, "a layout")
    ],
    format.SET_ATTRIBUTES: _with_attributes,
}
