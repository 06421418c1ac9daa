"""The records of a zip file around its arrays.

`zipfile` takes each checksum at a time of its own and goes back to note it, but a `Container` needs all bytes in order.
"""

from __future__ import annotations

import struct

import numpy as np

from numtensor.serialization.container import Container, Entry

ALIGNMENT = 64  # of each member's data, so that a reader can map it
MAX_32_BITS = 0xFFFF_FFFF  # sizes and offsets from here on are in the fields of zip64
MAX_MEMBERS = 0xFFFF
_IN_ZIP64 = 0xFFFF_FFFF
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_FIRST_DAY = 0x21  # of 1980, so that the same object always gives the same file
_PADDING_FIELD = 0x4246


def as_entry(content: bytes) -> Entry:
    return Entry(np.frombuffer(content, np.uint8))


class ZipContainer(Container):
    def __init__(self, members: dict[str, Entry]) -> None:
        super().__init__({f"archive/{name}": entry for name, entry in members.items()})

    def frame(self, checksums: dict[str, int]) -> list[bytes]:
        headers, directory, position = [], [], 0
        for name, entry in self.entries.items():
            header, listing = _records(name.encode(), entry.nbytes, checksums[name], position)
            headers.append(header)
            directory.append(listing)
            position += len(header) + entry.nbytes
        return [*headers, b"".join(directory) + _ending(len(directory), sum(map(len, directory)), position)]


def _zip64_field(*numbers: int) -> bytes:
    return struct.pack(f"<HH{len(numbers)}Q", 1, 8 * len(numbers), *numbers) if numbers else b""


def _records(name: bytes, size: int, checksum: int, position: int) -> tuple[bytes, bytes]:
    """The header before a member's data, and its line in the directory."""
    sizes = (size, size) if size >= MAX_32_BITS else ()
    offset = (position,) if position >= MAX_32_BITS else ()
    version = _ZIP64_VERSION if sizes or offset else _PLAIN_VERSION
    short_size = _IN_ZIP64 if sizes else size
    facts = struct.pack("<5H3IH", version, 0, 0, 0, _FIRST_DAY, checksum, short_size, short_size, len(name))

    extra = _zip64_field(*sizes)
    padding = -(position + 4 + len(facts) + 2 + len(name) + len(extra) + 4) % ALIGNMENT
    extra += struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
    header = b"PK\x03\x04" + facts + struct.pack("<H", len(extra)) + name + extra

    extra = _zip64_field(*sizes, *offset)
    place = struct.pack("<4H2I", len(extra), 0, 0, 0, 0, _IN_ZIP64 if offset else position)
    return header, b"PK\x01\x02" + struct.pack("<H", version) + facts + place + name + extra


def _ending(count: int, size: int, position: int) -> bytes:
    """What follows a directory of `count` members."""
    if count < MAX_MEMBERS and position + size < MAX_32_BITS:
        return b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, count, count, size, position, 0)
    record = struct.pack("<2H2I4Q", _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, position)
    locator = b"PK\x06\x07" + struct.pack("<IQI", 0, position + size, 1)
    last = b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 0xFFFF, 0xFFFF, _IN_ZIP64, _IN_ZIP64, 0)
    return b"PK\x06\x06" + struct.pack("<Q", len(record)) + record + locator + last
