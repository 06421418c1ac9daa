"""An object as format 1: named arrays, and a JSON tree that says where they belong."""

from __future__ import annotations

import base64
import enum
import math
from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple

import numpy as np

from numtensor.base import dtypes
from numtensor.base.layout import Size
from numtensor.core import devices
from numtensor.core.tensor import Tensor
from numtensor.serialization import arrays, format, values
from numtensor.serialization.blocks import Block, blocks_of, memory_of, own_attributes
from numtensor.serialization.container import Entry
from numtensor.serialization.refusals import Path, metadata_of, too_deep, unsavable
from numtensor.serialization.safetensors_container import SafetensorsContainer

_TAGS = {
    kind: tag
    for table in (format.COLLECTIONS, format.MAPPINGS, format.NAMESPACES, format.TENSORS)
    for tag, kind in table.items()
}
_VALUE_TAGS = {kind.cls: tag for tag, kind in values.KINDS.items()}
_FACTORY_NAMES = {None: None} | {factory: name for name, factory in format.FACTORIES.items()}


class _Found(NamedTuple):
    """A tensor, and its record in the tree, which still lacks the place of its data."""

    tensor: Tensor  # kept, so that no other gets its id
    memory: Tensor
    path: Path
    record: dict[str, Any]


def encode_as_safetensors(value: Any) -> SafetensorsContainer:
    writer = _Writer()
    tree = writer.node(value, ())
    for block in blocks_of([each.memory for each in writer.found], mixes_dtypes=False):
        writer.store(block)
    return SafetensorsContainer(tree, writer.entries)


class _Writer:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.found: list[_Found] = []
        self.numbers: dict[int, int] = {}  # by a tensor's id, its place in `found`

    def node(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if len(path) >= format.MAX_DEPTH:
            raise too_deep()
        if kind is list:
            return self.items(value, path)
        if kind is defaultdict and value.default_factory in _FACTORY_NAMES:
            return {"defaultdict": [_FACTORY_NAMES[value.default_factory], self.pairs(value, path)]}
        if kind is OrderedDict and vars(value):
            return {"state_dict": self.state_dict(value, path)}
        tag = _TAGS.get(kind)
        if tag in format.COLLECTIONS:
            return {tag: self.items(value, path)}
        if tag in format.MAPPINGS or tag in format.NAMESPACES:
            return {tag: self.pairs(value if tag in format.MAPPINGS else vars(value), path)}
        if tag in format.TENSORS:
            return self.tensor(tag, value, path)
        if kind is np.ndarray or isinstance(value, np.generic):
            return self.numpy(value, path)
        if kind is Size:
            return {"Size": list(map(int, value))}
        if kind is bytes:
            return {"bytes": base64.b64encode(value).decode()}
        if kind in (float, dtypes.dtype, devices.device):
            return {kind.__name__: value.name if kind is dtypes.dtype else str(value)}
        if kind in _VALUE_TAGS:
            return self.plain_value(_VALUE_TAGS[kind], value, path)
        if isinstance(value, np.dtype) and arrays.is_plain(value):
            return {"numpy_dtype": value.str}
        if kind is type and value in arrays.SCALAR_TYPES.values():
            return {"numpy_type": value.__name__}
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            if values.is_findable(kind):
                return {"Enum": [kind.__module__, kind.__qualname__, value.name]}
        elif (fields := values.fields_of(kind)) is not None and len(fields) <= values.MAX_FIELDS:
            return {"namedtuple": [kind.__module__, kind.__qualname__, self.pairs(dict(zip(fields, value)), path)]}
        elif values.is_plain_dataclass(kind) and not hasattr(kind, "state_dict"):
            return {"dataclass": [kind.__module__, kind.__qualname__, self.pairs(values.attributes_of(value), path)]}
        if isinstance(value, str) and kind.__name__ == "TorchVersion":
            return str(value)
        raise unsavable(value, path)

    def state_dict(self, value: Any, path: Path) -> list[Any]:
        body: list[Any] = [self.pairs(value, path), None]
        attributes = vars(value).copy()
        if "_metadata" in attributes:
            del attributes["_metadata"]
            body[1] = self.pairs(metadata_of(value, path), (*path, "_metadata"))
        return [*body, self.pairs(attributes, (*path, "__dict__"))] if attributes else body

    def plain_value(self, tag: str, value: Any, path: Path) -> Any:
        parts = values.loadable_parts(values.KINDS[tag], value)
        if parts is None:
            raise unsavable(value, path)
        return {tag: self.items(parts, path)}

    def numpy(self, value: Any, path: Path) -> Any:
        tag, array = "ndarray" if type(value) is np.ndarray else "numpy_scalar", np.asarray(value)
        if array.dtype.name in format.ELEMENT_TYPES.values():
            return {tag: self.add(path, Entry(array))}
        if not arrays.is_plain(array.dtype):
            raise unsavable(value, path)
        if not array.dtype.hasobject:
            content: Any = self.add(path, Entry(np.frombuffer(array.tobytes(), np.uint8)))
        elif arrays.holds_plain_objects(items := array.ravel().tolist()):
            content = self.items(items, path)
        else:
            raise unsavable(value, path)
        return {f"typed_{tag}": [array.dtype.str, array.shape, content]}

    # Another thread may add to a container meanwhile, so these two go through a copy.
    def items(self, collection: Any, path: Path) -> list[Any]:
        return [self.node(item, (*path, index)) for index, item in enumerate(list(collection))]

    def pairs(self, mapping: Any, path: Path) -> list[Any]:
        pairs = mapping.copy().items()
        return [[self.node(key, (*path, "key")), self.node(item, (*path, key))] for key, item in pairs]

    def tensor(self, tag: str, tensor: Tensor, path: Path) -> Any:
        if id(tensor) in self.numbers:
            return {"same": self.numbers[id(tensor)]}
        self.numbers[id(tensor)] = len(self.found)
        record: dict[str, Any] = {}
        memory = memory_of(tensor)
        layout = memory._layout
        self.found.append(_Found(tensor, memory, path, record))
        if layout.device != "cpu":
            record["device"] = str(tensor.device)
        if tensor.requires_grad:
            record["requires_grad"] = True
        if attributes := own_attributes(tensor):
            record["attributes"] = self.pairs(attributes, path)
        return {format.IN_PAIRS: {tag: record}} if layout.dtype is dtypes.complex128 else {tag: record}

    def add(self, path: Path, entry: Entry) -> str:
        """An entry named after its path, so that a flat state_dict is what any reader of safetensors expects."""
        parts = [str(key) if type(key) in (str, int) else type(key).__name__ for key in path]
        name = ".".join(parts).encode(errors="replace").decode() or "tensor"
        while name in self.entries or name == "__metadata__":
            name += f"#{len(self.entries)}"
        self.entries[name] = _in_pairs(entry) if entry.array.dtype == np.complex128 else entry
        return name

    def store(self, block: Block) -> None:
        if block.whole is None:
            place: dict[str, Any] = {"data": self.add((*self.found[block.members[0]].path, "memory"), block.entry)}
        else:
            whole = self.found[block.whole]
            place = {"data": self.add(whole.path, block.entry)}
            if not whole.memory._layout.dense().is_contiguous:
                place["order"] = whole.memory._layout.order
        for number in block.members:
            _, memory, _, record = self.found[number]
            record.update(place)
            if number != block.whole:
                offset = (memory._address - block.origin) // memory.dtype.itemsize
                record["view"] = [offset, memory._layout.shape, memory._layout.strides]


def _in_pairs(entry: Entry) -> Entry:
    is_used = None if entry.is_used is None else entry.is_used[..., None]
    return Entry(entry.array[..., None].view(np.float64), is_used, entry.owners)
