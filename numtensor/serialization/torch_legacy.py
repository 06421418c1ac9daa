"""Reads what `torch.save` wrote before PyTorch 1.6: a run of pickles and storages, or at first a tar file."""

from __future__ import annotations

import io
import itertools
import struct
import tarfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from numtensor.base.layout import MAX_RANK
from numtensor.core.tensor import Tensor
from numtensor.interop.exchange import from_own_array
from numtensor.serialization.names import Names
from numtensor.serialization.tensors import CheckpointError, Placer, as_memory, elements, expect, extents, view_of
from numtensor.serialization.torch_pickles import PickledStorage, rebuild_tensor, storage_dtype

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # the number in a file's first pickle
REVISION = 1001  # the one in its second
MAX_TAR_MEMBERS = 16  # it has four, and a negative size would send tarfile round in circles


def unpickle(stream: io.BytesIO, is_result: bool = True) -> Any:
    """A pickle that is part of the format."""
    return Names().unpickle(stream, is_result=is_result)


def _itemsize(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def _take(stream: io.BytesIO, nbytes: int) -> bytes:
    content = stream.read(nbytes)
    if len(content) != nbytes:
        raise CheckpointError("it is truncated: it ends within a storage")
    return content


def _next_storage(stream: io.BytesIO, dtype: str, location: Any, place: Placer) -> PickledStorage:
    """The number of its elements, and then those, all little-endian."""
    (count,) = extents(struct.unpack("<q", _take(stream, 8)), "a storage's size")
    flat = elements(_take(stream, count * _itemsize(dtype)), dtype)
    return PickledStorage(place(as_memory(flat, "a tensor"), expect(location, str, "a device")), dtype)


def _part_of(storage: PickledStorage, offset: Any, count: Any) -> PickledStorage:
    return PickledStorage(view_of(storage.memory, offset, [count], [1]), storage.dtype)


def _storage_finder(root: Callable[[str, str, Any, int], PickledStorage]) -> Callable[[Any], PickledStorage]:
    """What resolves a pickle's references, given `root(key, dtype, location, count)` for whole storages."""

    def find(reference: Any) -> PickledStorage:
        _, kind, key, location, count, view = expect(reference, tuple, "a reference to a storage")
        (count,), dtype = extents([count], "a storage's size"), storage_dtype(kind)
        storage = root(expect(key, str, "a storage's key"), dtype, location, count)
        if (storage.dtype, storage.memory.numel()) != (dtype, count):
            raise CheckpointError(f"it is damaged: storage {key[:40]} has two dtypes or two sizes")
        return storage if view is None else _part_of(storage, *expect(view, tuple, "a view of a storage")[1:])

    return find


def read_torch_stream(file: IO[bytes], size: int, place: Placer, names: Names) -> Any:
    """The storages follow the object's pickle, which alone tells their dtypes. So that pickle is run twice."""
    stream = io.BytesIO(file.read())
    _magic, revision, _system = unpickle(stream), unpickle(stream), unpickle(stream)
    if expect(revision, int, "the format's version") != REVISION:
        raise CheckpointError("it is damaged: it has a version of PyTorch's older format that never existed")
    start = stream.tell()
    placeholders: dict[str, PickledStorage] = {}
    locations: dict[str, Any] = {}
    elements_left = size

    def placeholder(key: str, dtype: str, location: Any, count: int) -> PickledStorage:
        nonlocal elements_left
        if key not in placeholders:
            elements_left -= count
            if elements_left < 0:
                raise CheckpointError(f"it is truncated: its storages have more elements than its {size} bytes")
            untouched = from_own_array(np.empty(count, np.float32))
            placeholders[key], locations[key] = PickledStorage(untouched, dtype), location
        return placeholders[key]

    names.unpickle(stream, _storage_finder(placeholder))
    storages = {}
    for key in expect(unpickle(stream), list, "the list of storages"):
        dtype = placeholders[expect(key, str, "a storage's key")].dtype
        storages[key] = _next_storage(stream, dtype, locations[key], place)
    stream.seek(start)
    return names.unpickle(stream, _storage_finder(lambda key, *_: storages[key]))


def read_torch_tar(file: IO[bytes], size: int, place: Placer, names: Names) -> Any:
    stream = io.BytesIO(file.read())  # a real file would allocate as many bytes as a header claims
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        listed = itertools.islice(archive, MAX_TAR_MEMBERS)
        members = {member.name: member for member in listed if member.isreg() and not member.issparse()}
    if not members.keys() >= {"storages", "tensors", "pickle"}:
        raise CheckpointError("it is a tar file that is truncated, or that torch.save did not write; unpack it first")

    def opened(name: str) -> io.BytesIO:
        stream.seek(members[name].offset_data)
        return io.BytesIO(stream.read(members[name].size))

    storages = _tar_storages(opened("storages"), place)
    tensors = _tar_tensors(opened("tensors"), storages)
    return names.unpickle(opened("pickle"), lambda key: tensors[int(expect(key, (str, int), "a tensor's key"))])


def _tar_storages(stream: io.BytesIO, place: Placer) -> dict[int, PickledStorage]:
    storages = {}
    for _ in range(expect(unpickle(stream), int, "the number of storages")):
        key, location, kind = expect(unpickle(stream, is_result=False), tuple, "a storage's description")
        storages[expect(key, int, "a storage's key")] = _next_storage(stream, storage_dtype(kind), location, place)
    for view in expect(unpickle(stream), list, "the list of views"):
        key, root, offset, count = (expect(each, int, "a part of a view") for each in expect(view, tuple, "a view"))
        storages[key] = _part_of(storages[root], offset, count)
    return storages


def _tar_tensors(stream: io.BytesIO, storages: dict[int, PickledStorage]) -> dict[int, Tensor]:
    tensors = {}
    for _ in range(expect(unpickle(stream), int, "the number of tensors")):
        key, storage, _type = expect(unpickle(stream, is_result=False), tuple, "a tensor's description")
        (ndim,) = struct.unpack("<I4x", _take(stream, 8))
        if ndim > MAX_RANK:
            raise CheckpointError(f"it is damaged: a tensor has {ndim} dims")
        *sizes, offset = struct.unpack(f"<{2 * ndim + 1}q", _take(stream, 16 * ndim + 8))
        storage = storages[expect(storage, int, "a storage's key")]
        tensors[expect(key, int, "a tensor's key")] = rebuild_tensor(storage, offset, sizes[:ndim], sizes[ndim:])
    return tensors
