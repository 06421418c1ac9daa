"""The bytes of a checkpoint, whose checksums hold even if other threads write to its tensors."""

from __future__ import annotations

import abc
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from numtensor.interop.exchange import Array
from numtensor.kernels.cpu.runtime.capacity import require
from numtensor.kernels.cpu.runtime.pausing import between_kernels

CHUNK_BYTES = 1 << 20  # a copy of this size is still in the cache when it is summed and written


class Entry(NamedTuple):
    """One array of the file. Its memory may be a tensor's own."""

    array: Array
    is_used: Array | None = None  # for an array with gaps, which are nobody's business and are written as zeros
    owners: Any = None  # what keeps the memory alive, if the array alone does not
    lead: int = 0  # the number of zeros before a flat array

    @property
    def nbytes(self) -> int:
        return self.array.nbytes + self.lead * self.array.itemsize

    def content(self) -> memoryview:
        array = self.array
        if self.is_used is not None:
            array = np.where(self.is_used, array, np.zeros((), array.dtype))
        if self.lead:
            array = np.concatenate([np.zeros(self.lead, array.dtype), array])
        return np.asarray(array, array.dtype.newbyteorder("<"), order="C").reshape(-1).view(np.uint8).data


class Container(abc.ABC):
    """A file that has the bytes of its entries in their order, and a frame around them."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries

    @abc.abstractmethod
    def frame(self, checksums: dict[str, int]) -> list[bytes]:
        """What comes before each entry, and what comes after the last."""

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
        *headers, ending = self.frame(checksums)
        for name, header in zip(self.entries, headers):
            file.write(header)
            checksum = 0
            for chunk in chunks(self.entries[name].content()):
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
            if checksum != checksums[name]:
                return False
        file.write(ending)
        return True

    def snapshot(self) -> list[memoryview]:
        """The file in pieces, from a copy of all arrays as they are at one moment."""
        copies = _copies([entry.array for entry in self.entries.values()])
        contents = {}
        for name, entry in self.entries.items():
            contents[name] = entry._replace(array=copies.pop()).content()
        *headers, ending = self.frame({name: zlib.crc32(content) for name, content in contents.items()})
        pieces = [memoryview(piece) for pair in zip(headers, contents.values()) for piece in pair]
        return [*pieces, memoryview(ending)]


def chunks(content: memoryview) -> Iterator[bytes]:
    return (content[start : start + CHUNK_BYTES].tobytes() for start in range(0, len(content), CHUNK_BYTES))


def _copies(arrays: list[Array]) -> list[Array]:
    """A copy of each array, the last first. Other threads wait meanwhile, so each is read in the order of memory."""
    require(sum(array.nbytes for array in arrays))
    orders = [np.argsort(array.strides)[::-1] for array in arrays]
    sources = [array.transpose(order) for array, order in zip(arrays, orders)]
    contents = between_kernels(source.data.tobytes for source in sources)
    copies = [np.ndarray(source.shape, source.dtype, content) for source, content in zip(sources, contents)]
    return [copy.transpose(np.argsort(order)) for copy, order in zip(copies, orders)][::-1]
