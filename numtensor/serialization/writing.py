"""An object as format 1: named arrays, and a JSON tree that says where they belong."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numtensor import devices, dtypes
from numtensor.core.dispatch import current
from numtensor.core.tensor import Tensor
from numtensor.exchange import Array, read
from numtensor.layout import Layout, Size
from numtensor.serialization import format

Path = tuple[Any, ...]
_TAGS = {
    kind: tag
    for table in (format.COLLECTIONS, format.MAPPINGS, format.NAMESPACES, format.TENSORS)
    for tag, kind in table.items()
}
_FACTORY_NAMES = {None: None} | {factory: name for name, factory in format.FACTORIES.items()}


class _Found(NamedTuple):
    """A tensor, and its record in the tree, which still lacks the place of its data."""

    tensor: Tensor
    path: Path
    record: dict[str, Any]
    layout: Layout
    start: int  # its address, in elements


def encode(value: Any) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the metadata of a safetensors file."""
    writer = _Writer()
    tree = writer.node(value, ())
    for group in _neighbours(writer.found):
        writer.store(group)
    checksums = {name: zlib.crc32(array.reshape(-1).view(np.uint8).data) for name, array in writer.arrays.items()}
    document = {"format": format.VERSION, "tree": tree, "crc32": checksums}
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    table = sum(len(json.dumps(name)) + 80 + 20 * array.ndim for name, array in writer.arrays.items())
    if len(json.dumps(text)) + table + 64 > format.MAX_HEADER_BYTES:
        raise ValueError("save: the values other than tensors take over 100 MB; put long lists into tensors")
    return writer.arrays, {format.METADATA_KEY: text}


def _refusal(value: Any, path: Path) -> TypeError:
    if hasattr(value, "state_dict"):
        remedy = "save its state_dict()"
    elif isinstance(value, Tensor):
        remedy = "save its detach()"
    else:
        remedy = "convert it to tensors, numbers, strings, lists and dicts"
    kind = f"{type(value).__name__} of {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    where = "obj" + "".join(f"[{key!r}]" for key in path)
    return TypeError(f"save: {where} is a {kind}, and a checkpoint holds no code; {remedy}")


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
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
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.name in format.ELEMENT_TYPES.values():
            return {"ndarray" if kind is np.ndarray else "numpy_scalar": self.add(path, value)}
        if kind is Size:
            return {"Size": list(map(int, value))}
        if kind is bytes:
            return {"bytes": base64.b64encode(value).decode()}
        if kind in (float, dtypes.dtype, devices.device):
            return {kind.__name__: value.name if kind is dtypes.dtype else str(value)}
        raise _refusal(value, path)

    def items(self, values: Any, path: Path) -> list[Any]:
        return [self.node(item, (*path, index)) for index, item in enumerate(values)]

    def pairs(self, mapping: Any, path: Path) -> list[Any]:
        return [[self.node(key, (*path, "key")), self.node(item, (*path, key))] for key, item in mapping.items()]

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
        layout = plain._layout
        self.found.append(_Found(tensor, path, record, layout, plain._address // layout.dtype.itemsize))
        if layout.device != "cpu":
            record["device"] = str(tensor.device)
        if tensor.requires_grad:
            record["requires_grad"] = True
        if attributes := {name: value for name, value in vars(tensor).items() if not hasattr(type(tensor), name)}:
            record["attributes"] = self.pairs(attributes, path)
        return {tag: record}

    def add(self, path: Path, array: Any) -> str:
        """An entry named after its path, so that a flat state_dict is what any reader of safetensors expects."""
        parts = [str(key) if type(key) in (str, int) else type(key).__name__ for key in path]
        name = ".".join(parts).encode(errors="replace").decode() or "tensor"
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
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
            memory = np.zeros(span, group[0].layout.dtype.numpy)  # what lies in the gaps is nobody's business
            for each in group:
                _window(memory, each, start)[...] = read(each.tensor, "save")[_distinct(each.layout)]
            entry = {"data": self.add((*group[0].path, "memory"), memory)}
        for each in group:
            each.record.update(entry)
            if each is not whole:
                each.record["view"] = [each.start - start, each.layout.shape, each.layout.strides]

    def own_entry(self, found: _Found) -> dict[str, Any]:
        entry = {"data": self.add(found.path, read(found.tensor, "save"))}
        return entry if found.layout.dense().is_contiguous else entry | {"order": found.layout.order}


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


def _repeat_elements(group: list[_Found], start: int, span: int) -> bool:
    if len(group) == 1:
        return group[0].layout.repeats_elements()
    taken = np.zeros(span, bool)
    for each in group:
        _window(taken, each, start)[...] = True
    return bool(np.count_nonzero(taken) < sum(each.layout.numel for each in group))
