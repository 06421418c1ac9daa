"""An object as format 1: named arrays, and a JSON tree that says where they belong."""

from __future__ import annotations

import base64
import dataclasses
import enum
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numtensor.base import dtypes
from numtensor.base.layout import Layout, Size
from numtensor.core import devices
from numtensor.core.dispatch import current
from numtensor.core.state import switched
from numtensor.core.tensor import Tensor, handle
from numtensor.interop.exchange import Array, read
from numtensor.serialization import arrays, format, values
from numtensor.serialization.container import Container, Entry
from numtensor.serialization.tensors import CheckpointError

Path = tuple[Any, ...]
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
    memory: Tensor  # what it held when we came to it, even if another thread gives it new memory
    path: Path
    record: dict[str, Any]
    layout: Layout
    start: int  # its address, in elements


def encode(value: Any) -> Container:
    writer = _Writer()
    tree = writer.node(value, ())
    for group in _neighbours(writer.found):
        writer.store(group)
    return Container(tree, writer.entries)


def _values(memory: Tensor) -> Array:
    with switched(level=None):
        return read(memory, "save", as_stored=True)


def _refusal(value: Any, path: Path) -> TypeError:
    if hasattr(value, "state_dict"):
        remedy = "save its state_dict()"
    elif dataclasses.is_dataclass(value):
        remedy = "save dataclasses.asdict of it"
    elif isinstance(value, Tensor):
        remedy = "save its detach()"
    else:
        remedy = "convert it to tensors, numbers, strings, lists and dicts"
    kind = f"{type(value).__name__} of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    where = "obj" + "".join(f"[{key!r}]" for key in path)
    return TypeError(f"save: {where} is a {kind}, and a checkpoint holds no code; {remedy}")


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
            raise ValueError(f"save: containers nest at most {format.MAX_DEPTH} deep; does one hold itself?")
        if kind is list:
            return self.items(value, path)
        if kind is defaultdict and value.default_factory in _FACTORY_NAMES:
            return {"defaultdict": [_FACTORY_NAMES[value.default_factory], self.pairs(value, path)]}
        if kind is OrderedDict and hasattr(value, "_metadata"):
            return {"state_dict": [self.pairs(value, path), self.pairs(value._metadata, (*path, "_metadata"))]}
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
            if values.known_class(kind.__module__, kind.__qualname__) is kind:  # or `load` could never find it
                return {"Enum": [kind.__module__, kind.__qualname__, value.name]}
        elif (fields := values.fields_of(kind)) is not None and len(fields) <= values.MAX_FIELDS:
            return {"namedtuple": [kind.__module__, kind.__qualname__, self.pairs(dict(zip(fields, value)), path)]}
        elif values.is_plain_dataclass(kind) and not hasattr(kind, "state_dict"):
            return {"dataclass": [kind.__module__, kind.__qualname__, self.pairs(values.attributes_of(value), path)]}
        if (kind.__module__, kind.__name__) == ("torch.torch_version", "TorchVersion"):
            return str(value)
        raise _refusal(value, path)

    def plain_value(self, tag: str, value: Any, path: Path) -> Any:
        parts = values.KINDS[tag].parts(value)
        try:
            values.KINDS[tag].build(*parts)
        except CheckpointError:  # it has a part that `load` would refuse, such as a time zone of the user's own
            raise _refusal(value, path) from None
        return {tag: self.items(parts, path)}

    def numpy(self, value: Any, path: Path) -> Any:
        tag, array = "ndarray" if type(value) is np.ndarray else "numpy_scalar", np.asarray(value)
        if array.dtype.name in format.ELEMENT_TYPES.values():
            return {tag: self.add(path, Entry(array))}
        if not arrays.is_plain(array.dtype):
            raise _refusal(value, path)
        if not array.dtype.hasobject:
            content: Any = self.add(path, Entry(np.frombuffer(array.tobytes(), np.uint8)))
        elif arrays.holds_plain_objects(items := array.ravel().tolist()):
            content = self.items(items, path)
        else:
            raise _refusal(value, path)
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
        plain = current(tensor)
        if plain._level is not None:
            read(tensor, "save")  # which refuses a batched one
        while plain._level is not None:
            plain = plain._inner
        record: dict[str, Any] = {}
        memory = handle(plain._layout, plain._storage, plain._address)
        layout = memory._layout
        self.found.append(_Found(tensor, memory, path, record, layout, memory._address // layout.dtype.itemsize))
        if layout.device != "cpu":
            record["device"] = str(tensor.device)
        if tensor.requires_grad:
            record["requires_grad"] = True
        attributes = {name: value for name, value in vars(tensor).copy().items() if not hasattr(type(tensor), name)}
        if attributes:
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

    def store(self, group: list[_Found]) -> None:
        """Give entries to tensors whose ranges of memory meet. What they share is written once."""
        start = min(each.start for each in group)
        span = max(each.start + each.layout.span for each in group) - start
        whole = next((each for each in group if each.layout.is_dense and each.layout.numel == span), None)
        if whole is not None:
            entry = self.own_entry(whole)
        elif not _repeat_elements(group, start, span):
            for each in group:
                each.record.update(self.own_entry(each))
            return
        else:
            first = min(group, key=lambda each: each.start).memory
            memory = _values(handle(first._layout.resized((span,)), first._storage, first._address))
            stored = Entry(memory, _used_elements(group, start, span), [each.memory for each in group])
            entry = {"data": self.add((*group[0].path, "memory"), stored)}
        for each in group:
            each.record.update(entry)
            if each is not whole:
                each.record["view"] = [each.start - start, each.layout.shape, each.layout.strides]

    def own_entry(self, found: _Found) -> dict[str, Any]:
        entry = {"data": self.add(found.path, Entry(_values(found.memory)))}
        return entry if found.layout.dense().is_contiguous else entry | {"order": found.layout.order}


def _in_pairs(entry: Entry) -> Entry:
    is_used = None if entry.is_used is None else entry.is_used[..., None]
    return Entry(entry.array[..., None].view(np.float64), is_used, entry.owners)


def _neighbours(found: list[_Found]) -> Iterator[list[_Found]]:
    """Groups of tensors whose ranges of addresses meet, all in the order of the tree."""
    groups: list[list[int]] = []
    space, end = None, 0
    places = [(each.layout.device, each.layout.dtype.name, each.start) for each in found]
    for number in sorted(range(len(found)), key=places.__getitem__):
        layout, start = found[number].layout, found[number].start
        if not layout.numel:
            groups.insert(0, [number])
        elif places[number][:2] == space and start < end:
            groups[-1].append(number)
            end = max(end, start + layout.span)
        else:
            groups.append([number])
            space, end = places[number][:2], start + layout.span
    for group in sorted(map(sorted, groups)):
        yield [found[number] for number in group]


def _distinct(layout: Layout) -> tuple[Any, ...]:
    """An index that undoes `expand`."""
    return (*(slice(None if stride else 1) for stride in layout.strides), ...)


def _window(memory: Array, found: _Found, start: int) -> Array:
    strides = [stride * memory.itemsize for stride in found.layout.strides]
    return as_strided(memory[found.start - start :], found.layout.shape, strides)[_distinct(found.layout)]


def _used_elements(group: list[_Found], start: int, span: int) -> Array:
    is_used = np.zeros(span, bool)
    for each in group:
        _window(is_used, each, start)[...] = True
    return is_used


def _repeat_elements(group: list[_Found], start: int, span: int) -> bool:
    if len(group) == 1:
        return group[0].layout.repeats_elements()
    return bool(np.count_nonzero(_used_elements(group, start, span)) < sum(each.layout.numel for each in group))
