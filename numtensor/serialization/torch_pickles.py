"""Runs the pickles of `torch.save`, in any of its formats, with builders of our own for the names that they use."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import Any

from numtensor.base import dtypes
from numtensor.base.layout import Size
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.nn.parameter import Parameter
from numtensor.serialization import arrays, python_pickles
from numtensor.serialization.tensors import CheckpointError, expect, leaf, set_attributes, unsupported, view_of
from numtensor.serialization.unpickling import Builder, Internal, Unfinished, Unpickler, check_finished

_STORAGES = {names.pytorch: dtype for dtype, names in dtypes.NAMES_IN_FILES.items() if names.pytorch}
_STORAGE_DTYPES = {f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()}


class PickledStorage(Internal):
    name = "storage"

    def __init__(self, memory: Tensor, dtype: str) -> None:
        self.memory, self.dtype = memory, dtype
        self._resolved = {(False, False): memory}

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
    dtype = _STORAGE_DTYPES.get(expect(kind, Builder, "a storage's type").name)
    if dtype is None:
        raise unsupported("a tensor", "float8, uint16 or the like")
    return dtype


def _refuse_reference(reference: Any) -> Any:
    raise CheckpointError("it is damaged: it refers to a storage where none belongs")


def unpickle(stream: io.BytesIO, storage: Callable[[Any], Any] = _refuse_reference, is_result: bool = True) -> Any:
    """The next pickle's value. One that is no result may hold the names of classes."""
    value = Unpickler(stream, _find, storage).run()
    if is_result:
        check_finished(value)
    return value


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


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Tensor:
    parameter = leaf(Parameter, expect(data, Tensor, "a parameter's data"), requires_grad)
    return parameter if state is None else _with_attributes(parameter, state)


def _tensor_with_attributes(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
    if expect(rebuild, Builder, "a constructor").build is not rebuild_tensor:
        raise CheckpointError(f"it makes a tensor with {rebuild.name}, which is not allowed")
    return _with_attributes(rebuild_tensor(*expect(arguments, tuple, "a list of arguments")), state)


def _with_attributes(target: Any, state: Any) -> Any:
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
_ALLOWED: dict[str, Callable[..., Any] | None] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch.nn.parameter.Parameter": _early_parameter,
    "torch.Size": lambda sizes: Size([expect(size, int, "a size") for size in expect(sizes, tuple, "a Size")]),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": lambda text: expect(text, str, "a version"),
    **{f"torch.{name}Tensor": _early_tensor for name in _STORAGES},
    **dict.fromkeys(_STORAGE_DTYPES),
    **dict.fromkeys(("torch.Tensor", "torch._utils._rebuild_tensor_v3", "torch.storage.UntypedStorage")),
    **python_pickles.ALLOWED,
}
_OTHER_NAMES = {"torch.cuda": "torch", **python_pickles.OTHER_NAMES}


def _find(module: str, name: str) -> Any:
    full = f"{_OTHER_NAMES.get(module, module)}.{name}"
    if full in _ALLOWED:
        return Builder(full, _ALLOWED[full])
    if full == "builtins.Ellipsis":
        return ...
    if module == "numpy" and name in arrays.SCALAR_TYPES:
        return arrays.SCALAR_TYPES[name]
    if module == "torch" and name in dtypes.BY_NAME:
        return dtypes.BY_NAME[name]
    if module == "torch" and name.endswith("Storage"):
        raise unsupported("a tensor", name[:40].removesuffix("Storage"))
    if builder := python_pickles.builder_of_known_class(module, name):
        return builder
    raise CheckpointError(
        f"its pickle refers to {full[:200]}, which is not on the allow-list, since no code from a file is run. "
        "In PyTorch, save a state_dict() and plain values. If it is an enum or a named tuple, import it first."
    )
