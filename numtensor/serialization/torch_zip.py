"""Reads the zip files of `torch.save`, without PyTorch: a pickle, and one file for each storage."""

from __future__ import annotations

import re
import struct
import zipfile
import zlib
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from numtensor import devices, dtypes
from numtensor.core.tensor import Tensor
from numtensor.layout import Size
from numtensor.nn.parameter import Parameter
from numtensor.serialization.format import FACTORIES
from numtensor.serialization.tensors import (
    CheckpointError,
    Placer,
    as_memory,
    elements,
    expect,
    extents,
    leaf,
    set_attributes,
    unsupported,
    view_of,
)
from numtensor.serialization.unpickling import Builder, Internal, Unfinished, Unpickler, keys

MAX_INFLATION = 64  # PyTorch compresses nothing, but someone may have packed the file again
_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
}  # fmt: skip
_STORAGE_DTYPES = {f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()}
_OLD_NAMES = {"__builtin__": "builtins", "numpy.core.multiarray": "numpy._core.multiarray"}
_OLD_NAMES["numpy.core.numeric"] = "numpy._core.numeric"
_MALFORMED = (
    AttributeError, EOFError, LookupError, NotImplementedError, OSError, OverflowError, TypeError, ValueError,
    struct.error, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_torch_zip(file: IO[bytes], size: int, place: Placer) -> Any:
    try:
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise CheckpointError(f"it is a truncated or damaged zip file ({error})") from None
        with archive:
            return _Archive(archive, size, place).load()
    except _MALFORMED as error:
        raise CheckpointError(f"it is damaged ({type(error).__name__}: {str(error)[:200]})") from error


class _Storage(Internal):
    name = "storage"

    def __init__(self, memory: Tensor, dtype: str) -> None:
        self.memory, self.dtype = memory, dtype


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, size: int, place: Placer) -> None:
        self.archive, self.place = archive, place
        self.credit = MAX_INFLATION * size + (1 << 20)
        self.storages: dict[str, _Storage] = {}
        self.members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in self.members:
            raise CheckpointError("it is a TorchScript program; in PyTorch, save the module's state_dict()")
        if "data.pkl" not in self.members:
            raise CheckpointError("it is a zip file without data.pkl, so torch.save did not write it")
        self.byte_order = {b"little": "<", b"big": ">"}[self.read("byteorder")] if "byteorder" in self.members else "<"

    def load(self) -> Any:
        return Unpickler(self.read("data.pkl"), _find, self.storage).run()

    def read(self, name: str) -> bytes:
        if name not in self.members:
            raise CheckpointError(f"it is damaged: {name[:60]} is missing from the zip file")
        member = self.members[name]
        self.credit -= member.file_size
        if self.credit < 0:
            raise CheckpointError(
                f"it would unpack to over {MAX_INFLATION} times its size; pack it without compression"
            )
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CheckpointError(f"{name[:60]} is encrypted, or compressed by an unusual method")
        if getattr(member, "CRC", None) == 0:  # PyTorch can be told to skip checksums
            del member.CRC
        with self.archive.open(member) as file:
            return file.read(member.file_size)

    def storage(self, reference: Any) -> _Storage:
        _, kind, key, location, count = expect(reference, tuple, "a reference to a storage")
        dtype = _STORAGE_DTYPES.get(expect(kind, Builder, "a storage's type").name)
        if dtype is None:
            raise unsupported("a tensor", "float8, uint16 or the like")
        if expect(key, str, "a storage's key") not in self.storages:
            flat = elements(self.read(f"data/{key}"), dtype, self.byte_order)
            if flat.size != extents([count], "a storage's size")[0]:
                raise CheckpointError(f"it is damaged: storage {key[:40]} has {flat.size} elements in place of {count}")
            memory = self.place(as_memory(flat, "a tensor"), expect(location, str, "a device"))
            self.storages[key] = _Storage(memory, dtype)
        if self.storages[key].dtype != dtype:
            raise CheckpointError(f"it is damaged: storage {key[:40]} is used with two dtypes")
        return self.storages[key]


def _tensor(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any = False, hooks: Any = None,
    flags: Any = None,
) -> Tensor:  # fmt: skip
    if expect(flags, (dict, type(None)), "a tensor's flags"):
        raise CheckpointError("a tensor is a lazy negation or conjugate; in PyTorch, save its resolve_neg()")
    return leaf(Tensor, view_of(expect(storage, _Storage, "a storage").memory, offset, shape, strides), requires_grad)


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Tensor:
    parameter = leaf(Parameter, expect(data, Tensor, "a parameter's data"), requires_grad)
    return parameter if state is None else _with_attributes(parameter, state)


def _tensor_with_attributes(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
    if expect(rebuild, Builder, "a constructor").build is not _tensor:
        raise CheckpointError(f"it makes a tensor with {rebuild.name}, which is not allowed")
    return _with_attributes(_tensor(*expect(arguments, tuple, "a list of arguments")), state)


def _with_attributes(target: Any, state: Any) -> Any:
    set_attributes(target, state)
    return target


def _namespace(kind: Any) -> Callable[[], Unfinished]:
    def start() -> Unfinished:
        return Unfinished(lambda state: _with_attributes(kind(), state))

    return start


def _device(kind: Any, index: Any = None) -> Any:
    """One that numtensor lacks, such as mps, stays a string."""
    name = expect(kind, str, "a device") + ("" if index is None else f":{expect(index, int, 'a device index')}")
    return devices.device(name) if re.fullmatch(r"(cpu|cuda)(:\d{1,9})?", name) else name


def _default_dict(factory: Any = None) -> Any:
    name = None if factory is None else expect(factory, Builder, "a factory").name.removeprefix("builtins.")
    return defaultdict(None if name is None else FACTORIES["int" if name == "long" else name])


def _ordered_dict(pairs: Any = ()) -> Any:
    pairs = [expect(pair, (list, tuple), "a dict's item") for pair in expect(pairs, (list, tuple), "a dict")]
    return OrderedDict(zip(keys(key for key, _ in pairs), (value for _, value in pairs)))


def _latin1(text: Any, encoding: Any) -> bytes:
    if expect(encoding, str, "an encoding") != "latin1":
        raise CheckpointError("its pickle asks for a codec other than latin1, which is not allowed")
    return expect(text, str, "a string").encode("latin1")


class _ElementType(Internal):
    name = "numpy.dtype"

    def __init__(self, code: Any, byte_order: Any) -> None:
        if not re.fullmatch(r"b1|[iu][1248]|f[248]", expect(code, str, "a NumPy dtype")):
            raise CheckpointError(f"it holds NumPy values of dtype {code[:20]}; only numbers and bools are allowed")
        self.dtype, self.byte_order = np.dtype(code).name, ">" if byte_order == ">" else "<"


def _array(content: Any, kind: Any, shape: Any, order: Any = "C") -> Any:
    kind, content = expect(kind, _ElementType, "a NumPy dtype"), expect(content, (bytes, bytearray), "an array's data")
    flat = elements(bytes(content), kind.dtype, kind.byte_order)
    return flat.reshape(extents(shape, "an array's shape"), order="F" if order == "F" else "C")


def _array_from_state(state: Any) -> Any:
    _, shape, kind, is_fortran, content = expect(state, tuple, "an array")
    return _array(content, kind, shape, "F" if is_fortran is True else "C")


def _collection(kind: Any) -> Callable[..., Any]:
    return lambda items=(): kind(keys(expect(items, (list, tuple), f"a {kind.__name__}")))


# The allow-list. A name with None may be mentioned, but not called.
_ALLOWED: dict[str, Callable[..., Any] | None] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch.Size": lambda sizes: Size([expect(size, int, "a size") for size in expect(sizes, tuple, "a Size")]),
    "torch.device": _device,
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda counts: Counter(expect(counts, dict, "a Counter")),
    "collections.defaultdict": _default_dict,
    "builtins.set": _collection(set),
    "builtins.frozenset": _collection(frozenset),
    "builtins.bytes": lambda: b"",
    "_codecs.encode": _latin1,
    "argparse.Namespace": _namespace(Namespace),
    "types.SimpleNamespace": _namespace(SimpleNamespace),
    "numpy.dtype": lambda code, *_: Unfinished(lambda state: _ElementType(code, expect(state, tuple, "a dtype")[1])),
    "numpy._core.multiarray.scalar": lambda kind, content: _array(content, kind, ())[()],
    "numpy._core.multiarray._reconstruct": lambda *_: Unfinished(_array_from_state),
    "numpy._core.numeric._frombuffer": _array,
    **dict.fromkeys(_STORAGE_DTYPES),
    **dict.fromkeys(
        ("torch.Tensor", "numpy.ndarray", "torch._utils._rebuild_tensor_v3", "torch.storage.UntypedStorage")
    ),
    **dict.fromkeys(f"builtins.{name}" for name in ("list", "dict", "int", "long", "float")),
}


def _find(module: str, name: str) -> Any:
    full = f"{_OLD_NAMES.get(module, module)}.{name}"
    if module == "torch" and name in (*dtypes.BY_NAME, "float16", "bfloat16"):
        return dtypes.BY_NAME.get(name, dtypes.float32)
    if module == "torch" and name.endswith("Storage") and full not in _ALLOWED:
        raise unsupported("a tensor", name[:40].removesuffix("Storage"))
    if full not in _ALLOWED:
        raise CheckpointError(
            f"its pickle refers to {full[:200]}, which is not on the allow-list, since no code from a file is run. "
            "In PyTorch, save a state_dict() and plain values."
        )
    return Builder(full, _ALLOWED[full])
