"""Tensors that share memory with other libraries through DLPack, on either device."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

import numpy as np

from numtensor.base import dtypes
from numtensor.base.interrupts import QuietFinaliser
from numtensor.core import devices
from numtensor.core.lending import lend
from numtensor.core.sharing import Sharing
from numtensor.core.tensor import Tensor
from numtensor.errors import no_values_message
from numtensor.interop.exchange import LEGACY_STREAM, Borrowed, adopt, lendable
from numtensor.kernels import BACKENDS
from numtensor.kernels.cpu.runtime.memory import as_array
from numtensor.primitives.copies import clone
from numtensor.primitives.transfer import to_device
from numtensor.primitives.views import detach

VERSION = (1, 0)
CPU, CUDA, PAGE_LOCKED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2
NO_STREAM = -1
_BACKEND_OF = {CPU: "cpu", PAGE_LOCKED: "cpu", CUDA: "cuda", MANAGED: "cuda"}
_DTYPES = {(each.names.dlpack, 8 * each.itemsize): each for each in dtypes.ALL}  # by type code and bits
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}  # to name a type that is refused


class _Description(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )  # fmt: skip


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Description), ("context", ctypes.c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("context", ctypes.c_void_p), ("deleter", _Deleter),
        ("flags", ctypes.c_uint64), ("tensor", _Description),
    )  # fmt: skip


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((f"PyCapsule_{name}", ctypes.pythonapi))


_is_named = _capsule_function("IsValid", ctypes.c_int)
_contents = _capsule_function("GetPointer", ctypes.c_void_p)
_rename = _capsule_function("SetName", ctypes.c_int)
_USED = {_Versioned: b"used_dltensor_versioned", _Managed: b"used_dltensor"}
for _name in _USED.values():  # a capsule points into its name, and may outlive this module
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_name))


def _opened(capsule: Any) -> Any:
    for form, used in _USED.items():
        if _is_named(capsule, name := used.removeprefix(b"used_")):
            return form.from_address(_contents(capsule, name))
    if type(capsule).__name__ == "PyCapsule":
        raise RuntimeError("from_dlpack: this capsule holds no tensor; each can be used only once")
    raise TypeError(f"from_dlpack: expected an object with __dlpack__, got {type(capsule).__name__}")


def dlpack_device(self: Tensor) -> tuple[int, int]:
    """DLPack's type and number for this tensor's device."""
    if self._layout.device == "meta":
        raise BufferError(no_values_message("__dlpack__"))
    return CPU if self._layout.device == "cpu" else CUDA, 0


def to_capsule(
    self: Tensor, *, stream: int | None = None, max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None, copy: bool | None = None,
) -> Any:  # fmt: skip
    """A DLPack capsule. On the GPU, later work on `stream` waits for the ops that were launched so far."""
    tensor = own = lendable(self, "__dlpack__", BufferError)
    if dl_device is not None and tuple(dl_device) != dlpack_device(own):
        if tuple(dl_device) not in ((CPU, 0), (CUDA, 0)) or copy is False:
            raise BufferError(f"__dlpack__: a tensor on {own._layout.device} cannot be shared with device {dl_device}")
        tensor = to_device(own, devices.resolve(_BACKEND_OF[dl_device[0]]))
    elif copy:
        tensor = clone(own)
    if stream is not None and not isinstance(stream, int):
        raise TypeError(f"__dlpack__: stream must be an int or None, not {type(stream).__name__}")
    if tensor._layout.device == "cpu":
        if stream not in (None, NO_STREAM) and own._layout.device == "cpu":
            raise ValueError(f"__dlpack__: the CPU has no streams, so stream must be None, not {stream}")
    elif stream is not None and stream not in (LEGACY_STREAM, NO_STREAM):
        if stream <= 0:
            raise ValueError(f"__dlpack__: {stream} names no stream; the legacy default stream is 1")
        BACKENDS["cuda"].device.gpu().hold_back(stream)

    # NumPy writes the capsule, since its deleter is C code that is safe on any thread. It never reads the memory.
    knows_versions = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    options: dict[str, Any] = {"max_version": max_version} if knows_versions and max_version else {}
    array = as_array(tensor._layout, tensor._address, tensor._storage)
    array = lend(array) if tensor is own and own._layout.is_on_cpu else array
    element = tensor._layout.dtype
    capsule = (array if element.names.numpy else array.view(element.storage)).__dlpack__(**options)
    managed = _opened(capsule)
    managed.tensor.code = element.names.dlpack  # for bfloat16, which NumPy takes for uint16
    managed.tensor.device_type = dlpack_device(tensor)[0]
    if not tensor._layout.numel and tensor._layout.device != "cpu":
        managed.tensor.data = None
    if tensor is not own and isinstance(managed, _Versioned):
        managed.flags |= IS_COPIED
    return capsule


def _lease(managed: Any) -> QuietFinaliser | None:
    """Tells the producer when its memory is no longer used."""
    return QuietFinaliser(partial(managed.deleter, ctypes.addressof(managed))) if managed.deleter else None


def _backend(device_type: int, device_id: int) -> str:
    if device_type not in _BACKEND_OF:
        raise BufferError(f"from_dlpack: device type {device_type} is neither the CPU nor CUDA; move the data to one")
    return "cpu" if _BACKEND_OF[device_type] == "cpu" else devices.resolve(device_id)


def _exported(producer: Any, options: dict[str, Any], wishes: dict[str, Any]) -> Any:
    try:
        return producer.__dlpack__(**options, max_version=VERSION, **wishes)
    except TypeError:  # a producer from before the wishes, or from before versions
        return _exported(producer, options, {}) if wishes else producer.__dlpack__(**options)


def _requested(producer: Any, place: str | None, copy: bool | None) -> Any:
    """A capsule that is on `place`, and a copy, if the producer can do that. It makes our stream wait for its work."""
    device_type, device_id = producer.__dlpack_device__()
    on_our_stream = {"stream": LEGACY_STREAM} if _BACKEND_OF.get(device_type) == "cuda" else {}
    wishes: dict[str, Any] = {} if copy is None else {"copy": copy}
    if place is None:
        _backend(device_type, device_id)
    else:
        wishes["dl_device"] = CPU if place == "cpu" else CUDA, 0
    try:
        return _exported(producer, {} if place == "cpu" else on_our_stream, wishes)
    except (BufferError, RuntimeError, ValueError):  # libraries differ in how they decline
        if device_type not in _BACKEND_OF or (place is None and not copy):
            raise
    # We can move and copy it ourselves.
    return _exported(producer, on_our_stream, {"copy": False} if copy is False else {})


def _is_copied(capsule: Any) -> bool:
    return bool(getattr(_opened(capsule), "flags", 0) & IS_COPIED)


def _consumed(capsule: Any, may_copy: bool) -> Tensor:
    managed = _opened(capsule)
    if getattr(managed, "major", 1) != VERSION[0]:
        raise BufferError(f"from_dlpack: version {managed.major} of DLPack is not supported; ask the producer for 1")
    found = managed.tensor
    backend = _backend(found.device_type, found.device_id)
    dtype = _DTYPES.get((found.code, found.bits))
    if dtype is None or found.lanes != 1:
        name = f"{_KINDS.get(found.code, 'other')}{found.bits}"
        raise dtypes.refusal("from_dlpack", name if found.lanes == 1 else f"{name}x{found.lanes}")
    shape = tuple(found.shape[: found.ndim])
    strides = [stride * dtype.itemsize for stride in found.strides[: found.ndim]] if found.strides else None
    address, read_only = (found.data or 0) + found.byte_offset, bool(getattr(managed, "flags", 0) & READ_ONLY)
    _rename(capsule, _USED[type(managed)])
    storage = Borrowed(_lease(managed))
    if backend == "cpu":
        storage.sharing = Sharing(storage)
    return adopt("from_dlpack", storage, address, shape, strides, dtype, backend, read_only, may_copy)


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of an object with `__dlpack__`, or of a DLPack capsule.

    Memory that is read-only, has negative strides or is on a device other than `device` is copied. `copy=False` makes
    that an error, and `copy=True` always copies. Both arguments are passed on to the producer, so `device="cpu"` can
    also fetch data from devices that numtensor does not support.

    >>> import numpy, numtensor as torch
    >>> array = numpy.zeros(2)
    >>> _ = torch.from_dlpack(array).add_(1)
    >>> array
    array([1., 1.])
    """
    place, is_copied = None if device is None else devices.resolve(device), False
    if isinstance(ext_tensor, Tensor):  # it keeps its storage, so that each knows of writes through the other
        shared = detach(lendable(ext_tensor, "from_dlpack", BufferError))
    elif hasattr(ext_tensor, "__dlpack__"):
        capsule = _requested(ext_tensor, place, copy)
        is_copied = _is_copied(capsule)
        if is_copied and copy is False:
            raise BufferError("from_dlpack: the producer made a copy; leave out copy=False")
        shared = _consumed(capsule, copy is not False)
    else:
        shared = _consumed(ext_tensor, copy is not False)
    own = shared._layout.device
    if place is None or place == own:
        return clone(shared) if copy and not is_copied else shared
    if copy is False:
        raise BufferError(f"from_dlpack: memory on {own} cannot be shared with {place}; leave out copy=False")
    return to_device(shared, place)
