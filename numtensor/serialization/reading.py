"""Reads safetensors files: plain ones, and those of format 1."""

from __future__ import annotations

import base64
import json
import zlib
from collections import OrderedDict, defaultdict
from typing import IO, Any

import safetensors

from numtensor.base import dtypes
from numtensor.base.layout import Size, ordered
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import Array
from numtensor.kernels.stacks import on_large_stack
from numtensor.serialization import arrays, format, values
from numtensor.serialization.tensors import (
    CheckpointError,
    Placer,
    as_memory,
    elements,
    expect,
    extents,
    leaf,
    set_attributes,
    set_attributes_of_dict,
    unsupported,
    view_of,
    with_metadata,
)


def read_safetensors(file: IO[bytes], size: int, place: Placer) -> Any:
    try:
        header = _header(file, size)
        text = (header.pop("__metadata__", None) or {}).get(format.METADATA_KEY)
        document = None if text is None else on_large_stack(json.loads, text)
        if document is not None and expect(document["format"], int, "the format's version") != format.VERSION:
            raise CheckpointError(
                f"it has checkpoint format {document['format']}, and this numtensor knows only {format.VERSION}; "
                "upgrade numtensor"
            )
        file.seek(0)
        entries = dict(safetensors.deserialize(file.read()))
        reader = _Reader(entries, place)
        if document is None:
            return {name: reader.tensor(Tensor, {"data": name}) for name in header}
        for name, entry in entries.items():
            if zlib.crc32(entry["data"]) != document["crc32"][name]:
                raise CheckpointError(f"it is damaged: the data of {name!r} does not match its checksum")
        return reader.value(document["tree"], 0)
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"it is damaged: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"its header is damaged ({type(error).__name__}: {str(error)[:200]})") from error


def _header(file: IO[bytes], size: int) -> dict[str, Any]:
    length = int.from_bytes(file.read(8), "little")
    if length > format.MAX_HEADER_BYTES:
        raise CheckpointError(f"it is damaged: its header claims {length} bytes, and 100 MB is the limit")
    if 8 + length > size:
        raise CheckpointError(f"it is truncated: it ends after {size} bytes, within its header")
    header = on_large_stack(json.loads, file.read(length))
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    if (needed := 8 + length + max(ends, default=0)) > size:
        raise CheckpointError(f"it is truncated: it has {size} of {needed} bytes")
    return header


class _Reader:
    def __init__(self, entries: dict[str, Any], place: Placer) -> None:
        self.entries, self.place = entries, place
        self.arrays: dict[str, Array] = {}
        self.memories: dict[str, tuple[Tensor, Any, str]] = {}
        self.tensors: list[Tensor] = []

    def value(self, node: Any, depth: int) -> Any:
        if not isinstance(node, (list, dict)):
            return node
        if depth >= format.MAX_DEPTH:
            raise CheckpointError(f"it is damaged: containers nest over {format.MAX_DEPTH} deep")
        if isinstance(node, list):
            return [self.value(item, depth + 1) for item in node]
        ((tag, body),) = node.items()
        if tag in format.COLLECTIONS:
            return format.COLLECTIONS[tag](self.value(expect(body, list, f"a {tag}"), depth))
        if tag in format.MAPPINGS:
            return format.MAPPINGS[tag](self.mapping(body, depth))
        if tag in format.NAMESPACES or tag in format.TENSORS:
            is_tensor = tag in format.TENSORS
            result = self.tensor(format.TENSORS[tag], body) if is_tensor else format.NAMESPACES[tag]()
            set_attributes(result, self.mapping(body.get("attributes", []) if is_tensor else body, depth))
            return result
        if tag == format.IN_PAIRS:
            (record,) = body.values()
            self.join_pairs(record["data"])
            return self.value(body, depth + 1)
        if tag == "defaultdict":
            return defaultdict(None if body[0] is None else format.FACTORIES[body[0]], self.mapping(body[1], depth))
        if tag == "state_dict":
            return self.state_dict(depth, *expect(body, list, "a state_dict"))
        if tag == "same":
            return self.tensors[extents([body], "a tensor's number")[0]]
        if tag == "Size":
            return Size([expect(each, int, "a size") for each in body])
        if tag in ("ndarray", "numpy_scalar"):
            return self.array(body) if tag == "ndarray" else self.array(body).reshape(())[()]
        if tag in ("typed_ndarray", "typed_numpy_scalar"):
            code, shape, content = body
            content = self.value(content, depth) if type(content) is list else self.entries.pop(content)["data"]
            array = arrays.array_of(content, arrays.dtype_named(code), shape)
            return array if tag == "typed_ndarray" else array.reshape(())[()]
        if tag in values.KINDS:
            return values.KINDS[tag].build(*self.value(expect(body, list, f"a {tag}"), depth))
        if tag == "Enum":
            return values.enum_member(*body)
        if tag == "namedtuple":
            return values.named_tuple(body[0], body[1], self.mapping(body[2], depth))
        if tag == "dataclass":
            return values.dataclass_instance(body[0], body[1], self.mapping(body[2], depth))
        if tag not in _FROM_TEXT:
            raise CheckpointError(f"it holds a value of the unknown kind {tag[:40]!r}; upgrade numtensor")
        return _FROM_TEXT[tag](expect(body, str, f"a {tag}"))

    def state_dict(self, depth: int, pairs: Any, metadata: Any, attributes: Any = None) -> Any:
        result = OrderedDict(self.mapping(pairs, depth))
        if metadata is not None:
            with_metadata(result, OrderedDict(self.mapping(metadata, depth)))
        if attributes is not None:
            set_attributes_of_dict(result, self.mapping(attributes, depth))
        return result

    def mapping(self, pairs: Any, depth: int) -> dict[Any, Any]:
        return {self.value(key, depth + 1): self.value(item, depth + 1) for key, item in expect(pairs, list, "a dict")}

    def array(self, name: str) -> Array:
        if name not in self.arrays:
            entry = self.entries.pop(name)
            if entry["dtype"] not in format.ELEMENT_TYPES:
                raise unsupported(repr(name), entry["dtype"])
            shape = extents(entry["shape"], f"the shape of {name!r}")
            self.arrays[name] = elements(entry["data"], format.ELEMENT_TYPES[entry["dtype"]]).reshape(shape)
        return self.arrays[name]

    def join_pairs(self, name: str) -> None:
        """From now on the entry is an array of complex128."""
        array = self.array(name)
        if array.dtype == "complex128":  # another tensor shares it
            return
        if array.dtype != "float64" or array.shape[-1:] != (2,) or name in self.memories:
            raise CheckpointError(f"it is damaged: {name!r} holds no pairs of float64 for a complex128 tensor")
        self.arrays[name] = array.view("complex128")[..., 0]

    def tensor(self, kind: type[Tensor], record: dict[str, Any]) -> Tensor:
        name, device = record["data"], expect(record.get("device", "cpu"), str, "a device")
        array = self.array(name)
        order = extents(record.get("order", [*range(array.ndim)]), "an order of dims")
        if name not in self.memories:
            memory = as_memory(array.transpose(order).ravel(), repr(name))
            self.memories[name] = self.place(memory, device), order, device
        memory = self.memories[name][0]
        if self.memories[name][1:] != (order, device):
            raise CheckpointError(f"it is damaged: the tensors in {name!r} disagree about its order or device")
        view = record.get("view") or (0, array.shape, ordered(array.shape, order, memory.dtype, "cpu").strides)
        self.tensors.append(leaf(kind, view_of(memory, *view), record.get("requires_grad", False)))
        return self.tensors[-1]


def _device(name: str) -> devices.device:
    try:
        return devices.device(name[:40])
    except RuntimeError as error:
        raise CheckpointError(f"it is damaged: {error}") from None


_FROM_TEXT: dict[str, Any] = {
    "float": float,
    "dtype": dtypes.BY_NAME.__getitem__,
    "device": _device,
    "numpy_dtype": arrays.dtype_named,
    "numpy_type": arrays.SCALAR_TYPES.__getitem__,
    "bytes": lambda text: base64.b64decode(text, validate=True),
}
