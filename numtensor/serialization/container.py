"""The bytes of a checkpoint: a safetensors file, whose checksums hold even if other threads write to its tensors.

The safetensors package would read the memory at a time of its own, after we have summed it.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from numtensor.base.dtypes import numpy_name
from numtensor.interop.exchange import Array
from numtensor.kernels.cpu.runtime.capacity import require
from numtensor.kernels.cpu.runtime.pausing import between_kernels
from numtensor.kernels.stacks import on_large_stack
from numtensor.serialization import format

CHUNK_BYTES = 1 << 20  # a copy of this size is still in the cache when it is summed and written
_TYPE_CODES = {name: code for code, name in format.ELEMENT_TYPES.items()}


class Entry(NamedTuple):
    """One array of the file. Its memory may be a tensor's own."""

    array: Array
    is_used: Array | None = None  # for an array with gaps, which are nobody's business and are written as zeros
    owners: Any = None  # what keeps the memory alive, if the array alone does not

    def content(self) -> memoryview:
        array = self.array
        if self.is_used is not None:
            array = np.where(self.is_used, array, np.zeros((), array.dtype))
        return np.asarray(array, array.dtype.newbyteorder("<"), order="C").reshape(-1).view(np.uint8).data


class Container:
    def __init__(self, tree: Any, entries: dict[str, Entry]) -> None:
        self.tree, self.entries = tree, entries
        # With the widest elements first, every array is aligned.
        self.order = sorted(entries, key=lambda name: -entries[name].array.itemsize)

    def write(self, file: IO[bytes]) -> None:
        """Fill an empty file that can seek. It takes no copy of the tensors unless they change meanwhile."""
        if not self._write_if_unchanged(file):
            file.seek(0)
            file.truncate()
            file.writelines(self.snapshot())

    def _write_if_unchanged(self, file: IO[bytes]) -> bool:
        """What is the same before and after a moment between kernels is what the memory held at that moment."""
        checksums = {name: zlib.crc32(entry.content()) for name, entry in self.entries.items()}
        between_kernels([])
        file.write(self._header(checksums))
        for name in self.order:
            checksum = 0
            for chunk in chunks(self.entries[name].content()):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
            if checksum != checksums[name]:
                return False
        return True

    def snapshot(self) -> list[memoryview]:
        """The file in pieces, from a copy of all arrays as they are at one moment."""
        copies = _copies([entry.array for entry in self.entries.values()])
        contents = {}
        for name, entry in self.entries.items():
            contents[name] = entry._replace(array=copies.pop()).content()
        header = self._header({name: zlib.crc32(content) for name, content in contents.items()})
        return [memoryview(header), *(contents[name] for name in self.order)]

    def _header(self, checksums: dict[str, int]) -> bytes:
        document = {"format": format.VERSION, "tree": self.tree, "crc32": checksums}
        table: dict[str, Any] = {"__metadata__": {format.METADATA_KEY: on_large_stack(_compact_json, document)}}
        start = 0
        for name in self.order:
            array = self.entries[name].array
            offsets = [start, start + array.nbytes]
            code = _TYPE_CODES[numpy_name(array.dtype)]
            table[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
            start += array.nbytes
        text = _compact_json(table).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > format.MAX_HEADER_BYTES:
            raise ValueError("save: the values other than tensors take over 100 MB; put long lists into tensors")
        return len(text).to_bytes(8, "little") + text


def chunks(content: memoryview) -> Iterator[bytes]:
    return (content[start : start + CHUNK_BYTES].tobytes() for start in range(0, len(content), CHUNK_BYTES))


def _compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _copies(arrays: list[Array]) -> list[Array]:
    """A copy of each array, the last first. Other threads wait meanwhile, so each is read in the order of memory."""
    require(sum(array.nbytes for array in arrays))
    orders = [np.argsort(array.strides)[::-1] for array in arrays]
    sources = [array.transpose(order) for array, order in zip(arrays, orders)]
    contents = between_kernels(source.data.tobytes for source in sources)
    copies = [np.ndarray(source.shape, source.dtype, content) for source, content in zip(sources, contents)]
    return [copy.transpose(np.argsort(order)) for copy, order in zip(copies, orders)][::-1]
